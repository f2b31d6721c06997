//! Timing an engine beside libtorch.

use std::time::{Duration, Instant};

use tch2trt_core::calls::Callee;
use tch2trt_core::{Conversion, Error, Result, Samples};

use crate::runner::Runner;

/// TorchScript optimises during the first runs, and TensorRT compiles kernels and captures its graph.
const WARM_UP: usize = 20;

/// The times of single runs, one after another, each from its call until the GPU has finished.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Latency(Vec<Duration>);

impl Latency {
    fn measure(runs: usize, mut run: impl FnMut() -> Result<()>) -> Result<Self> {
        let timed = (0..WARM_UP.saturating_add(runs.max(1))).map(|_| {
            let started = Instant::now();
            run().map(|()| started.elapsed())
        });
        let mut times = timed.collect::<Result<Vec<_>>>()?.split_off(WARM_UP);
        times.sort();
        Ok(Self(times))
    }

    /// The time that `percent` of the runs took at most.
    pub fn percentile(&self, percent: f64) -> Duration {
        self.0[((percent / 100.0 * self.0.len() as f64).ceil() as usize).clamp(1, self.0.len()) - 1]
    }

    /// The throughput of one stream.
    pub fn runs_per_second(&self) -> f64 {
        self.0.len() as f64 / self.0.iter().sum::<Duration>().as_secs_f64()
    }
}

/// An engine and libtorch on the same GPU, with inputs and outputs staying there.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Benchmark {
    /// The engine's times.
    pub engine: Latency,
    /// libtorch's times in the model's own types, or why there are none. If libtorch has no CUDA, the engine's
    /// times include the copies to and from the GPU.
    pub libtorch: std::result::Result<Latency, String>,
}

impl Runner {
    /// Times the engine on the samples of its model's conversion, and then libtorch on the same GPU if it can use one.
    pub fn bench(&mut self, conversion: &Conversion, runs: usize) -> Result<Benchmark> {
        let runtime = self.runtime().clone();
        let gpu = runtime.cuda().ordinal();
        let has_cuda = conversion.host().enable_cuda();
        let device = if has_cuda { format!("cuda:{gpu}") } else { "cpu".into() };
        let finish = || runtime.synchronize();

        let mut feed = self.caller().inputs_for(conversion.samples_for(self)?)?;
        for (_, x) in &mut feed {
            *x = x.to_device(&device)?;
        }
        let engine = self.eagerly(|runner| {
            Latency::measure(runs, || {
                runner.run_named(Samples::Named(feed.clone()))?;
                runner.undo_run();
                finish()
            })
        })?;

        let libtorch = || {
            if !has_cuda {
                return Err(Error::Model("this libtorch cannot use the GPU".into()));
            }
            let run = conversion.model_on_gpu(gpu)?;
            Latency::measure(runs, || run().and_then(|()| finish()))
        };
        Ok(Benchmark { engine, libtorch: libtorch().map_err(|error| error.to_string()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let latency = Latency((1..=200).map(Duration::from_millis).collect());
        let milliseconds =
            [0.0, 50.0, 99.0, 99.9, 100.0].map(|percent| latency.percentile(percent).as_millis());
        assert_eq!(milliseconds, [1, 100, 198, 200, 200]);
        assert!((latency.runs_per_second() - 200.0 / 20.1).abs() < 1e-9);
    }

    #[test]
    fn the_warm_up_is_not_counted() {
        let mut calls = 0;
        let count = || {
            calls += 1;
            Ok(())
        };
        assert_eq!((Latency::measure(5, count).unwrap().0.len(), calls), (5, WARM_UP + 5));
    }
}
