//! The TorchScript front end, over libtorch's own loader and interpreter.
//!
//! The module is neither frozen nor inlined. The walk follows attributes and calls itself, which gives
//! each node its exact module path, and never lets libtorch run a node that names a GPU.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use tch2trt_network::Origin;

use super::{Hooks, Module, Schema, Source, extensions, identify};
use crate::host::{self, Data, Host, Script};
use crate::zip_file::Zip;
use crate::{Error, Obstacle, Report, Result};

pub(super) fn load(host: &'static dyn Host, path: &Path) -> Result<Module> {
    check_entries(path)?;
    let mut declared: Vec<Origin> = Vec::new();
    let is_missing = |origin: &Origin| extensions::supplied(&origin.op).is_none();
    let script = loop {
        let message = match host.load_script(path, None) {
            Ok(loaded) => break loaded,
            Err(error) => error.to_string(),
        };
        // libtorch refuses a model with an operator that it lacks. Declaring that operator lets the
        // walk go on, to report it with all the others.
        match unknown_operator(&message) {
            Some(origin) if declared.iter().all(|known| known.op != origin.op) => {
                extensions::stand_in_for(host, &origin.op)
                    .map_err(|error| Error::Model(error.to_string()))?;
                declared.push(origin);
            }
            _ if declared.iter().any(is_missing) => {
                return Err(Report::new(declared.into_iter().filter(is_missing).map(not_loaded)).into());
            }
            _ if message.contains("maximum supported version") => {
                return Err(Error::Model(identify::newer_than(host)));
            }
            _ => return Err(Error::Model(message)),
        }
    };
    Ok(Module { file: Some(path.to_owned()), ..read(host, script)? })
}

pub(super) fn read(host: &'static dyn Host, script: Box<dyn Script>) -> Result<Module> {
    let root = script.root()?;
    let Data::Object(class, _) = &root else { return Err(Error::Model("the host sent no module".into())) };
    let forward =
        script.signature(&format!("{class}.forward")).map_err(|error| Error::Model(error.to_string()))?;
    let forward =
        Schema::read(forward).ok_or_else(|| Error::Model("the host sent a malformed schema".into()))?;
    // A function that was traced is saved as a module, which nobody could have put in evaluation mode.
    if script.was_training() && !class.ends_with(".PlaceholderModule") {
        log::warn!("the model was saved in training mode; converting it as if after `model.eval()`");
    }
    let arguments = forward.arguments.into_iter().skip(1).collect();
    let hooks =
        Hooks::read(&script.hooks()?).ok_or_else(|| Error::Model("the host sent malformed hooks".into()))?;
    Ok(Module {
        host,
        hooks,
        rules: None,
        script: Some(script),
        file: None,
        original: None,
        root,
        buffers: Vec::new(),
        arguments,
        stored: Vec::new(),
        guards: Default::default(),
        is_traced: false,
        is_recorded: false,
        functions: Default::default(),
    })
}

/// This comes first, so that libtorch never parses what is damaged.
fn check_entries(path: &Path) -> Result<()> {
    let file = File::open(path).map_err(|error| Error::Model(error.to_string()))?;
    let checked = Zip::open(BufReader::new(file)).and_then(|mut zip| zip.check_unread());
    checked.map_err(|fault| Error::Model(fault.to_string()))
}

/// The error is the last line of the traceback.
pub(super) fn call(script: &dyn Script, function: &str, arguments: &[Data]) -> host::Result<Data> {
    script.call(function, arguments).map_err(|error| {
        let traceback = error.to_string();
        log::debug!("{traceback}");
        let start = traceback.rfind("Error: ").map_or(0, |at| at + "Error: ".len());
        traceback[start..].trim().into()
    })
}

/// Reads `Unknown builtin op: name.`, and the place that follows it.
fn unknown_operator(message: &str) -> Option<Origin> {
    let (op, rest) = message.split_once("Unknown builtin op: ")?.1.split_once('.')?;
    Some(Origin::new(op, "", rest.lines().find_map(Source::of_frame).map(|source| source.line)))
}

fn not_loaded(origin: Origin) -> Obstacle {
    Obstacle::new(
        origin,
        Some(format!("{}. The rest of the model was not examined", Obstacle::NOT_LOADED)),
        Vec::new(),
    )
}
