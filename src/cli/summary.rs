//! The closing summaries.

use std::path::Path;

use indicatif::HumanBytes;
use tch2trt::tensorrt::manifest::TensorSpec;
use tch2trt::{Engine, Precision, Verification};

pub fn tensors(inputs: &[TensorSpec], outputs: &[TensorSpec]) -> String {
    let width = inputs.iter().chain(outputs).map(|spec| spec.name.len()).max().unwrap_or(0);
    let line = |label: &str, spec: &TensorSpec| {
        format!("{label:7} {:width$}  {spec}\n", spec.name.escape_debug().to_string())
    };
    inputs
        .iter()
        .map(|spec| line("input", spec))
        .chain(outputs.iter().map(|spec| line("output", spec)))
        .collect()
}

pub fn verification(verification: Option<Verification>, precision: Precision) -> String {
    let Some(Verification { error, tolerance, reduced_error, .. }) = verification else {
        return "error   not verified\n".into();
    };
    let reduced = reduced_error.map(|error| format!("; {error:.1e} in {precision}")).unwrap_or_default();
    format!("error   {error:.1e} against PyTorch (tolerance {tolerance:.1e}){reduced}\n")
}

pub fn engine(engine: &Engine, path: &Path) -> String {
    let (manifest, size) = (engine.manifest(), HumanBytes(engine.plan().len() as u64));
    format!("engine  {}  ({size}, {}, {})\n", path.display(), manifest.precision, manifest.tensorrt)
        + &tensors(&manifest.inputs, &manifest.outputs)
        + &verification(manifest.verification, manifest.precision)
}
