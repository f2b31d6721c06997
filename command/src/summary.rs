//! What the subcommands print, beyond the summary of a conversion.

use std::path::Path;

use tch2trt_core::Loss;
use tch2trt_driver::{Benchmark, Latency, trtexec_command};
use tch2trt_network::program::Precision;
use tch2trt_onnx::Saved;
use tch2trt_tensorrt::triton::Entry;
use tch2trt_tensorrt::{BuildOptions, Engine, Manifest};

/// The operators that add the most error.
pub fn losses(losses: &[Loss], precision: Precision) -> String {
    const SHOWN: usize = 5;
    let line = |loss: &Loss| format!("{precision} loses {:.1e} at {}\n", loss.added_error, loss.origin);
    losses.iter().take(SHOWN).map(line).collect()
}

/// How to build the ONNX file at `path` on its target.
pub fn next_steps(Saved { manifest, data }: &Saved, path: &Path, options: &BuildOptions) -> String {
    let weights =
        data.as_ref().map(|data| format!("weights {}, which must stay beside it\n", data.display()));
    let command = trtexec_command(path, manifest, options);
    let command = command
        .unwrap_or("with `tch2trt build`, since trtexec takes no comma or quote in an input's name".into());
    format!("{}build   {command}\n", weights.unwrap_or_default())
}

pub fn benchmark(benchmark: &Benchmark) -> String {
    let row = |name: &str, latency: &Latency| {
        let times = [50.0, 90.0, 99.0]
            .map(|percent| format!("{:9.3}", latency.percentile(percent).as_secs_f64() * 1e3));
        format!("{name:8} {} {:9.1}\n", times.join(" "), latency.runs_per_second())
    };
    let libtorch = match &benchmark.libtorch {
        Ok(latency) => row("libtorch", latency),
        Err(reason) => format!("libtorch was not timed: {reason}\n"),
    };
    format!(
        "            p50 ms    p90 ms    p99 ms    runs/s\n{}{libtorch}",
        row("engine", &benchmark.engine)
    )
}

pub fn entry(manifest: &Manifest, entry: &Entry) -> String {
    let tensorrt = &manifest.tensorrt;
    let back_end = if let Some(obstacle) = entry.obstacle {
        format!(
            "Python, because Triton's TensorRT back end cannot {obstacle}\n          \
             its Python needs numpy, tch2trt and {tensorrt}, and no PyTorch"
        )
    } else {
        format!("tensorrt_plan, in a Triton that has {tensorrt}")
    };
    let batching = match manifest.batching.as_ref().map(|batching| &batching.obstacle) {
        _ if !manifest.state.is_empty() => "by sequences, each with its own state".into(),
        _ if entry.max_batch_size > 0 => format!("up to {} rows", entry.max_batch_size),
        Some(Some(obstacle)) => {
            format!("off, because {obstacle} may mix rows; --assume-independent-rows turns it on")
        }
        _ => "off, because the inputs and outputs share no leading size that starts at 1".into(),
    };
    let command = shlex::try_join(entry.command.iter().map(String::as_str)).unwrap_or_default();
    format!(
        "wrote     {}\nback end  {back_end}\nbatching  {batching}\nstart     {command}\n",
        entry.folder.display()
    )
}

/// What `--stats` prints, if the builder's figures were gathered.
pub fn stats(engine: &Engine) -> Option<serde_json::Value> {
    let stats = engine.stats()?;
    Some(serde_json::json!({
        "build_seconds": stats.build_time.as_secs_f64(),
        "plan_bytes": engine.plan().len(),
        "kernels": stats.kernels,
        "traffic_bytes": stats.traffic_bytes,
        "activation_bytes": stats.activation_bytes,
    }))
}
