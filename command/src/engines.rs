//! The subcommands that start from an engine.

use std::path::{Path, PathBuf};

use tch2trt_core::host::Host;
use tch2trt_core::{Result, Runner};
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::{LoadOptions, Runtime};
use tch2trt_tensorrt::triton::{EntryOptions, write_entry};

use crate::arguments::{Feed, Loading, Triton};
use crate::calls::Calls;
use crate::files::check_destinations;
use crate::{interrupt, summary};

pub fn run(host: &'static dyn Host, engine: &PathBuf, files: &Feed, loading: &Loading) -> Result<()> {
    let manifest = Engine::manifest_path(engine);
    let calls = Calls::read(host, files, &[engine, &manifest])?;
    // A feed that is wrong anywhere is reported as such even on a machine with no GPU.
    if manifest.exists() {
        let engine = Engine::load(engine)?;
        calls.feeds.iter().try_for_each(|feed| Runner::check(host, &engine, feed.clone()))?;
    }
    let others = files.feed.iter().chain(&files.state);
    with_options(host, engine, &loading.options(), others, |runner| calls.make(runner))
}

/// Loads an engine to be checked or timed, which must be on its final kernels. `read` are the command's other inputs.
pub fn with_runner<'a, T>(
    host: &'static dyn Host,
    engine: &Path,
    loading: &Loading,
    read: impl Iterator<Item = &'a PathBuf>,
    work: impl FnOnce(&mut Runner) -> Result<T>,
) -> Result<T> {
    let mut options = loading.options();
    options.eager_kernels = true;
    with_options(host, engine, &options, read, work)
}

/// Loads an engine for `work`, and saves its runtime cache afterwards.
fn with_options<'a, T>(
    host: &'static dyn Host,
    engine: &Path,
    options: &LoadOptions,
    read: impl Iterator<Item = &'a PathBuf>,
    work: impl FnOnce(&mut Runner) -> Result<T>,
) -> Result<T> {
    if let Some(cache) = &options.runtime_cache {
        let read: Vec<_> = read.cloned().chain([engine.to_owned(), Engine::manifest_path(engine)]).collect();
        check_destinations(&[cache], &read.iter().collect::<Vec<_>>())?;
    }
    let mut runner = Runner::new(host, Runtime::load(engine, options)?.context()?);
    let result = work(&mut runner)?;
    interrupt::finish_first();
    runner.runtime().save_cache()?;
    Ok(result)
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

/// The libraries that were named, or else if `wanted` our own, which is beside this program or in the wheel.
pub fn plugin_libraries(named: &[PathBuf], wanted: bool) -> Vec<PathBuf> {
    let own = tch2trt_tensorrt::find_plugin_library().filter(|_| wanted && named.is_empty());
    named.iter().cloned().chain(own).collect()
}
