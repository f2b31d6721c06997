//! The closing summaries.

use std::path::Path;

use indicatif::HumanBytes;
use tch2trt_core::{Assumption, Conversion, Deviation};
use tch2trt_driver::{Benchmark, Latency, trtexec_command};
use tch2trt_network::program::{Interface, TensorSpec, Verification};
use tch2trt_onnx::Saved;
use tch2trt_tensorrt::triton::Entry;
use tch2trt_tensorrt::{BuildOptions, Engine, Manifest};

pub fn tensors(interface: &Interface) -> String {
    const STATES_SHOWN: usize = 6;
    let Interface { state, weights, .. } = interface;
    let passed = |label, specs: Vec<TensorSpec>| -> Vec<_> {
        specs.iter().map(|spec| (label, spec.name.clone(), spec.to_string())).collect()
    };
    let kept = state.iter().take(STATES_SHOWN).map(|state| {
        let how = if state.in_place { ", updated in place" } else { "" };
        ("state", state.name.clone(), format!("{}{:?}{how}", state.dtype, state.shape))
    });
    let rows = [
        passed("input", interface.call_inputs()),
        passed("output", interface.call_outputs()),
        kept.collect(),
    ]
    .concat();
    let width = rows.iter().map(|(_, name, _)| name.len()).max().unwrap_or(0);
    let line = |(label, name, ty): &(&str, String, String)| {
        format!("{label:7} {:width$}  {ty}\n", name.escape_debug().to_string())
    };
    let mut text: String = rows.iter().map(line).collect();
    if state.len() > STATES_SHOWN {
        text += &format!("state   the manifest lists all {}\n", state.len());
    }
    if let Some(first) = weights.first() {
        text += &format!("weights {} are swappable, such as {}\n", weights.len(), first.name.escape_debug());
    }
    text
}

/// What the engine requires of its sizes, what the conversion assumed, and the sizes that it was verified at.
pub fn conditions(conversion: &Conversion) -> String {
    const SHOWN: usize = 3;
    const LONGEST: usize = 200;
    let requirements = conversion.network().requirements();
    let brief = requirements.iter().map(ToString::to_string).filter(|text| text.len() <= LONGEST);
    let mut lines: Vec<_> = brief.take(SHOWN).map(|text| ("sizes", text)).collect();
    if lines.len() < requirements.len() {
        lines.push(("sizes", format!("the manifest lists all {} requirements", requirements.len())));
    }
    for assumption in conversion.assumptions() {
        let label = match assumption {
            Assumption::Frozen { .. } | Assumption::Limited { .. } => "sizes",
            Assumption::GeneratedSamples { .. } | Assumption::ResizedSamples { .. } => "samples",
            Assumption::Narrowed { .. } => "types",
            _ => "assumed",
        };
        lines.push((label, assumption.to_string()));
    }
    lines.extend(conversion.tried_sizes().map(|tried| ("tried", tried.to_string())));
    let printable = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    let line = |(label, text): (&str, String)| {
        format!("{label:7} {}\n", text.chars().map(printable).collect::<String>())
    };
    lines.into_iter().map(line).collect()
}

pub fn verification(verification: Option<Verification>, precision: &str) -> String {
    let Some(Verification { error, tolerance, reduced_error, .. }) = verification else {
        return "error   not verified\n".into();
    };
    let reduced = reduced_error.map(|error| format!("; {error:.1e} in {precision}")).unwrap_or_default();
    format!("error   {error:.1e} against PyTorch (tolerance {tolerance:.1e}){reduced}\n")
}

pub fn deviations(heading: &str, deviations: &[Deviation], precision: &str) -> String {
    let Some(first) = deviations.first() else { return String::new() };
    let names: Vec<_> =
        deviations.iter().map(|deviation| deviation.name.escape_debug().to_string()).collect();
    let width = names.iter().map(String::len).fold(heading.len(), usize::max);
    let reduced = first.reduced_error.map(|_| format!("  in {precision}")).unwrap_or_default();
    let row = |(name, deviation): (&String, &Deviation)| {
        let reduced = deviation.reduced_error.map(|error| format!("  {error:7.1e}")).unwrap_or_default();
        format!("{name:width$}  {:7.1e}{reduced}\n", deviation.error)
    };
    format!(
        "\n{heading:width$}    error{reduced}\n{}\n",
        names.iter().zip(deviations).map(row).collect::<String>()
    )
}

pub fn engine(engine: &Engine, path: &Path) -> String {
    output("engine", engine.manifest(), path)
}

pub fn onnx(manifest: &Manifest, path: &Path) -> String {
    output("onnx", manifest, path)
}

fn output(label: &str, manifest: &Manifest, path: &Path) -> String {
    let size = HumanBytes(manifest.plan.bytes);
    let precision = match &manifest.quantization {
        Some(quantization) => format!("{} and {}", quantization.scheme, manifest.precision),
        None => manifest.precision.to_string(),
    };
    format!("{label:7} {}  ({size}, {precision}, {})\n", path.display(), manifest.tensorrt)
        + &tensors(manifest)
        + &verification(manifest.verification, &precision)
        + if manifest.tf32 {
            "tf32    allowed; only `verify --engine` on a GPU shows what it costs\n"
        } else {
            ""
        }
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
