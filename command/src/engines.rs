//! The subcommands that start from an engine.

use std::path::{Path, PathBuf};

use tch2trt_core::Result;
use tch2trt_core::host::Host;
use tch2trt_driver::{Runner, check_destinations, plugin_libraries};
use tch2trt_network::files::{failed, is_onnx_name};
use tch2trt_onnx::OnnxFile;
use tch2trt_report::summary::inspection;
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::{LoadOptions, Runtime};
use tch2trt_tensorrt::triton::{EntryOptions, write_entry};

use crate::arguments::{Feed, Triton};
use crate::calls::Calls;
use crate::{interrupt, summary};

pub fn run(host: &'static dyn Host, engine: &Path, files: &Feed, loading: &LoadOptions) -> Result<()> {
    let manifest = Engine::manifest_path(engine);
    let calls = Calls::read(host, files, &[engine, &manifest])?;
    // A feed that is wrong anywhere is reported as such even on a machine with no GPU.
    if manifest.exists() {
        let engine = Engine::load(engine)?;
        calls.feeds.iter().try_for_each(|feed| Runner::check(host, &engine, feed.clone()))?;
    }
    let others: Vec<_> = files.feed.iter().chain(&files.state).map(PathBuf::as_path).collect();
    with_runner(host, engine, loading, &others, |runner| calls.make(runner))
}

/// Loads an engine for `work`, and saves its runtime cache afterwards. `read` are the command's other inputs.
pub fn with_runner<T>(
    host: &'static dyn Host,
    engine: &Path,
    options: &LoadOptions,
    read: &[&Path],
    work: impl FnOnce(&mut Runner) -> Result<T>,
) -> Result<T> {
    let manifest = Engine::manifest_path(engine);
    check_destinations(options.runtime_cache.as_deref(), [read, &[engine, &manifest]].concat())?;
    let mut runner = Runner::new(host, Runtime::load(engine, options)?.context()?);
    let result = work(&mut runner)?;
    interrupt::finish_first();
    runner.runtime().save_cache()?;
    Ok(result)
}

pub fn inspect(path: &Path, as_json: bool) -> Result<String> {
    // An earlier release could give a plan such a name.
    let is_onnx = is_onnx_name(path) && !Engine::manifest_path(path).exists();
    let manifest = if is_onnx {
        OnnxFile::read(path)?.manifest().clone()
    } else {
        Engine::load(path)?.manifest().clone()
    };
    if as_json {
        return manifest.to_json().map_err(failed("describe", path));
    }
    Ok(inspection(if is_onnx { "onnx" } else { "engine" }, &path.to_string_lossy(), &manifest))
}

pub fn triton(arguments: &Triton) -> Result<String> {
    let engine = Engine::load(&arguments.engine)?;
    let stem = arguments.engine.file_stem().unwrap_or_default().to_string_lossy();
    let all_ours = engine
        .manifest()
        .plugins
        .iter()
        .all(|plugin| tch2trt_tensorrt::plugin::Creator::find(plugin).is_ok());
    let mut options = EntryOptions::default();
    options.version = arguments.model_version;
    options.assume_independent_rows = arguments.assume_independent_rows;
    options.plugin_libraries = plugin_libraries(&arguments.plugin_libraries, all_ours);
    interrupt::finish_first();
    let entry =
        write_entry(&engine, &arguments.repository, arguments.name.as_deref().unwrap_or(&stem), &options)?;
    Ok(summary::entry(engine.manifest(), &entry))
}
