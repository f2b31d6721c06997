//! The inputs on which a reduced precision or a quantization must hold. The samples alone may be all zeros, may be far
//! smaller than real inputs, and show a state only at its first value.

use tch2trt_network::program::Padding;
use tch2trt_network::{Layer, Network};

use crate::Result;
use crate::eval::{self, largest_finite};
use crate::host::{Host, Tensor};
use crate::inputs::Inputs;

/// How many calls a state gets to settle in.
const SETTLING_CALLS: usize = 32;
/// A state that is this many times as large after those as halfway is taken to go on growing,
const STILL_GROWING: f64 = 1.5;
/// and is made this many times as large again, as some 8,000 calls would make it.
const EXTRAPOLATION: i64 = 256;

/// All the inputs of one run.
pub(crate) type Batch = Vec<Tensor>;

pub(crate) struct Trials {
    pub(crate) samples: Batch,
    /// Random values, if the samples are degenerate.
    varied: Option<Batch>,
    /// Values of 0 to 255, if the samples are made up. They must not overflow, and no more is asked of them.
    pixels: Option<Batch>,
    /// A call after the state has settled.
    pub(crate) settled: Option<Batch>,
    /// A call after thousands of others, if the state keeps growing.
    grown: Option<Batch>,
}

impl Trials {
    pub(crate) fn new(
        host: &dyn Host,
        network: &Network,
        padding: &Padding,
        inputs: &Inputs,
    ) -> Result<Self> {
        let varied = inputs.varied()?;
        let run = |batch: &Batch| eval::run(host, network, padding, batch);
        let varied = varied.filter(|varied| run(&varied.samples()).is_ok());
        let [settled, grown] = later_calls(network, varied.as_ref().unwrap_or(inputs), &run)?;
        let pixels = inputs.with_pixels()?;
        Ok(Self {
            samples: inputs.samples(),
            varied: varied.map(|varied| varied.samples()),
            pixels,
            settled,
            grown,
        })
    }

    /// Those beside the samples on which the error is limited.
    pub(crate) fn others(&self) -> impl Iterator<Item = &Batch> {
        self.varied.iter().chain(self.later())
    }

    /// Those that start from another state than the first.
    pub(crate) fn later(&self) -> impl Iterator<Item = &Batch> {
        self.settled.iter().chain(&self.grown)
    }

    /// Those beside the samples on which nothing may overflow.
    pub(crate) fn probes(&self) -> Vec<Batch> {
        self.others().chain(&self.pixels).cloned().collect()
    }
}

/// The settled and the grown call, as far as the network can make them.
fn later_calls(
    network: &Network,
    inputs: &Inputs,
    run: &dyn Fn(&Batch) -> Result<Vec<Tensor>>,
) -> Result<[Option<Batch>; 2]> {
    let position = |name: &str| network.outputs().iter().position(|port| port.name == name);
    let outputs: Vec<_> = network.states().iter().filter_map(|state| position(&state.output)).collect();
    let is_cache = |output: &usize| {
        let next = &network.outputs()[*output].tensor;
        let writer = network.producer(next).map(|node| &node.layer);
        !next.dtype().is_float() || matches!(writer, Some(Layer::CacheUpdate | Layer::ScatterElements { .. }))
    };
    if outputs.is_empty() {
        return Ok([None, None]);
    }
    // A cache holds each value as it was written, so a second call shows all that a later one would.
    let calls = if outputs.iter().all(is_cache) { 1 } else { SETTLING_CALLS };
    let mut batch = inputs.samples();
    let mut settled = None;
    let mut halfway = Vec::new();
    let mut state = Vec::new();
    for call in 0..=calls {
        let Ok(results) = run(&batch) else { return Ok([settled, None]) };
        settled = (call > 0).then_some(batch);
        state = outputs.iter().map(|output| results[*output].clone()).collect();
        if call == calls / 2 {
            halfway.clone_from(&state);
        }
        batch = inputs.samples_after(&state, call % 2 == 0)?;
    }

    let mut grows = false;
    for (now, before) in state.iter_mut().zip(&halfway).filter(|_| calls > 1) {
        let is_number = now.dtype().is_some_and(|dtype| dtype.is_float() || dtype.is_integer());
        if is_number && largest_finite(now)? > STILL_GROWING * largest_finite(before)? {
            *now = now.mul(EXTRAPOLATION)?;
            grows = true;
        }
    }
    let grown = grows.then(|| inputs.samples_after(&state, false)).transpose()?;
    Ok([settled, grown.filter(|batch| run(batch).is_ok())])
}
