//! Entries in a model repository of the Triton Inference Server.
//!
//! A standard plan is served by Triton's TensorRT back end where that can. The rest get its Python back end, and run in
//! the wheel's runtime.

mod config;

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tch2trt_network::files::{failed, write_atomically};
use tch2trt_network::program::{Error, Result};

use crate::engine::Engine;
use crate::manifest::State;

const PYTHON_MODEL: &str = include_str!("../../python/triton_model.py");

/// How to write an entry.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EntryOptions {
    /// The version to write. The default is one more than the highest there is.
    pub version: Option<u32>,
    /// Batch requests even though the rows of a batch could not be proved independent.
    pub assume_independent_rows: bool,
    /// The libraries that hold the engine's plugins, if it has any that are not embedded.
    pub plugin_libraries: Vec<PathBuf>,
}

/// What was written.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Entry {
    /// The folder of the new version.
    pub folder: PathBuf,
    /// The most rows in a batch, or 0 if requests are not batched.
    pub max_batch_size: i64,
    /// What Triton's TensorRT back end cannot do for this engine. If there is anything, the Python back end serves it.
    pub obstacle: Option<&'static str>,
    /// The words of a command that starts the server.
    pub command: Vec<String>,
}

/// Adds `engine` to `repository` as a new version of the model `name`.
///
/// Nothing that is there is ever changed. An existing `config.pbtxt` is kept if it holds the one that we
/// would write, with or without additions, and is otherwise an error.
pub fn write_entry(engine: &Engine, repository: &Path, name: &str, options: &EntryOptions) -> Result<Entry> {
    let manifest = engine.manifest();
    if name.is_empty()
        || name.starts_with('.')
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    {
        return Err(Error::Serving(format!(
            "{name:?} cannot name a model; use letters, digits, `_`, `-` and `.`"
        )));
    }
    let max_batch_size = match &manifest.batching {
        Some(batching) if batching.obstacle.is_none() || options.assume_independent_rows => batching.max_size,
        None if options.assume_independent_rows => {
            return Err(Error::Serving(
                "the inputs and outputs share no leading size from 1, so they cannot be batched".into(),
            ));
        }
        _ => 0,
    };
    let config = config::config(manifest, name, max_batch_size)?;
    let obstacle = config::obstacle(manifest);
    let is_python = obstacle.is_some();
    let mut libraries = read_libraries(engine, options)?;

    let model = std::path::absolute(repository).map_err(failed("write", repository))?.join(name);
    let config_path = model.join("config.pbtxt");
    let folder = model.join(next_version(&model, options.version)?.to_string());
    let existing = if config_path.exists() {
        Some(fs::read_to_string(&config_path).map_err(failed("read", &config_path))?)
    } else {
        None
    };
    if existing.as_ref().is_some_and(|text| !text.replace("\r\n", "\n").contains(&config)) {
        let advice = "Choose another name, or remove that file if no version needs it";
        return Err(Error::Serving(format!(
            "{} does not describe this engine. {advice}.",
            config_path.display()
        )));
    }
    let mut command = vec![
        "tritonserver".into(),
        format!("--model-repository={}", model.parent().unwrap_or(&model).display()),
        // Without this, Triton may turn on batching that we left off.
        "--disable-auto-complete-config".into(),
    ];
    if is_python {
        libraries.iter_mut().for_each(|(name, _)| name.insert_str(0, "plugins/"));
    } else {
        command.extend(backend_flags(engine, libraries.iter().map(|(name, _)| folder.join(name)).collect())?);
    }

    let json = manifest.to_json().map_err(failed("write", &folder))?;
    let mut files: Vec<(&str, &[u8])> =
        vec![("model.plan", engine.plan()), ("model.plan.json", json.as_bytes())];
    files.extend(libraries.iter().map(|(name, bytes)| (&**name, &**bytes)));
    if is_python {
        files.push(("model.py", PYTHON_MODEL.as_bytes()));
    }
    let staged = stage(&model, &files).map_err(failed("write", &folder))?;
    if !is_python {
        write_first_values(&manifest.state, &model.join("initial_state"))?;
    }
    if existing.is_none() {
        write_atomically(&[(&config_path, config.as_bytes())])?;
    }
    // A server that polls sees the whole version or none. Renaming onto one that has files fails.
    fs::rename(staged.path(), &folder).map_err(failed("write", &folder))?;
    Ok(Entry { folder, max_batch_size, obstacle, command })
}

fn write_first_values(states: &[State], folder: &Path) -> Result<()> {
    for state in states.iter().filter(|state| !state.starts_at_zero()) {
        fs::create_dir_all(folder).map_err(failed("write", folder))?;
        write_atomically(&[(&folder.join(config::first_value_file(state)?), state.first_value()?.bytes())])?;
    }
    Ok(())
}

fn read_libraries(engine: &Engine, options: &EntryOptions) -> Result<Vec<(String, Vec<u8>)>> {
    let Some(plugin) = engine.manifest().plugins.first().filter(|_| !engine.manifest().plugins_embedded)
    else {
        return Ok(Vec::new());
    };
    if options.plugin_libraries.is_empty() {
        return Err(Error::Serving(format!(
            "the engine needs the plugin {plugin}; name the library that holds it"
        )));
    }
    let read = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok((name, fs::read(path).map_err(failed("read", path))?))
    };
    options.plugin_libraries.iter().map(read).collect()
}

fn next_version(model: &Path, wanted: Option<u32>) -> Result<u64> {
    let entries = fs::read_dir(model).into_iter().flatten().flatten();
    let taken: Vec<u64> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    match wanted.map(u64::from) {
        Some(version) if taken.contains(&version) => Err(Error::Serving(format!(
            "{} has a version {version} already, and it is never overwritten",
            model.display()
        ))),
        Some(version) => Ok(version),
        None => Ok(taken.into_iter().max().unwrap_or(0).saturating_add(1)),
    }
}

fn stage(model: &Path, files: &[(&str, &[u8])]) -> std::io::Result<tempfile::TempDir> {
    fs::create_dir_all(model)?;
    let folder = tempfile::Builder::new()
        .prefix(".tch2trt")
        .permissions(Permissions::from_mode(0o777))
        .tempdir_in(model)?;
    for (name, bytes) in files {
        let path = folder.path().join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = fs::File::create_new(path)?;
        file.write_all(bytes).and_then(|()| file.sync_all())?;
    }
    Ok(folder)
}

/// What Triton's TensorRT back end must be told.
fn backend_flags(engine: &Engine, libraries: Vec<PathBuf>) -> Result<Vec<String>> {
    let mut words = Vec::new();
    let libraries: Vec<_> = libraries.iter().map(|path| path.display().to_string()).collect();
    if let Some(path) = libraries.iter().find(|path| path.contains(';')) {
        return Err(Error::Serving(format!("Triton would split the path {path} at its semicolon")));
    } else if !libraries.is_empty() {
        words.push(format!("--backend-config=tensorrt,plugins={}", libraries.join(";")));
    }
    // This is also what lets Triton load the code in a plan with embedded plugins.
    if engine.manifest().version_compatible || engine.manifest().plugins_embedded {
        words.push("--backend-config=tensorrt,version-compatible=true".into());
    }
    Ok(words)
}
