//! The way through an ONNX file: the command that builds one elsewhere, and building one here.

use std::path::{Path, PathBuf};

use tch2trt_core::{Error, Result};
use tch2trt_network::program::{HardwareCompatibility, Manifest, profile_shapes};
use tch2trt_onnx::OnnxFile;
use tch2trt_tensorrt::__private::build_parsed;
use tch2trt_tensorrt::{BuildOptions, Engine};

/// Builds the plan of `file` with NVIDIA's parser. It needs no host.
pub fn build_onnx(file: &OnnxFile, options: &BuildOptions) -> Result<Engine> {
    let builder = options.effective_target();
    if file.opset() > builder.onnx_opset() {
        return Err(Error::Library(format!(
            "{} is for {} and has opset {}, which {} does not parse; convert the model with --tensorrt {builder}",
            file.path().display(),
            file.manifest().tensorrt,
            file.opset(),
            builder.name(),
        )));
    }
    build_parsed(file.path(), file.manifest(), file.has_fp8(), options)
}

/// Where the encoder of the language model at `path` is saved: `model.encoder.onnx`, or `model.engine.encoder`.
pub fn encoder_path(path: &Path) -> PathBuf {
    match path.extension() {
        Some(extension) if tch2trt_network::files::is_onnx_name(path) => {
            path.with_extension("encoder").with_added_extension(extension)
        }
        _ => path.with_added_extension("encoder"),
    }
}

/// Whether the model is a language model whose encoder is a second file.
pub fn has_encoder(manifest: &Manifest) -> bool {
    manifest.python.as_ref().is_some_and(|python| python["generation"]["has_encoder"] == true)
}

/// The line for a shell that builds the ONNX file at `path` as `options` say. There is none if an input has a name that
/// `trtexec` cannot read.
pub fn trtexec_command(path: &Path, manifest: &Manifest, options: &BuildOptions) -> Option<String> {
    // The command is for the machine that the file is copied to, so it has no folders.
    let name = Path::new(path.file_name()?);
    let mut words = vec![
        "trtexec".into(),
        flag("onnx", name.display())?,
        flag("saveEngine", name.with_extension("engine").display())?,
    ];
    words.push("--stronglyTyped".into());
    words.extend((!options.tf32).then(|| "--noTF32".into()));
    let profiles = profile_shapes(&manifest.inputs, &manifest.profiles);
    for (number, inputs) in profiles.iter().enumerate() {
        if inputs.iter().any(|(name, _)| name.contains([',', '\''])) {
            return None;
        }
        words.extend((profiles.len() > 1).then(|| format!("--profile={number}")));
        for (at, end) in ["minShapes", "optShapes", "maxShapes"].into_iter().enumerate() {
            let shape = |sizes: &[i64]| sizes.iter().map(i64::to_string).collect::<Vec<_>>().join("x");
            let shapes: Vec<_> =
                inputs.iter().map(|(name, ends)| format!("{name}:{}", shape(&ends[at]))).collect();
            words.push(flag(end, shapes.join(","))?);
        }
    }
    let compatibility = options.hardware_compatibility.map(|level| match level {
        HardwareCompatibility::AmperePlus => "ampere+",
        HardwareCompatibility::SameCapability => "sameComputeCapability",
    });
    words.extend(compatibility.map(|level| format!("--hardwareCompatibilityLevel={level}")));
    words.extend(options.version_compatible.then(|| "--versionCompatible".into()));
    words.extend(options.workspace_bytes.map(|bytes| format!("--memPoolSize=workspace:{bytes}B")));
    words.extend(options.optimization_level.map(|level| format!("--builderOptimizationLevel={level}")));
    words.extend(options.timing_cache.as_ref().and_then(|cache| flag("timingCacheFile", cache.display())));
    for library in plugin_libraries(manifest, options) {
        words.push(flag("dynamicPlugins", library.display())?);
        words.extend(flag("setPluginsToSerialize", library.display()).filter(|_| options.embed_plugins));
    }
    Some(words.join(" "))
}

fn plugin_libraries<'a>(manifest: &Manifest, options: &'a BuildOptions) -> Vec<&'a Path> {
    let named: Vec<_> = options.plugin_libraries.iter().map(PathBuf::as_path).collect();
    match (manifest.plugins.is_empty(), named.is_empty()) {
        (true, _) => Vec::new(),
        (false, true) => vec![Path::new("./libtch2trt_plugins.so")],
        (false, false) => named,
    }
}

fn flag(name: &str, value: impl ToString) -> Option<String> {
    Some(format!("--{name}={}", shlex::try_quote(&value.to_string()).ok()?))
}
