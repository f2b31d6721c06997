//! The TorchScript front end: a saved module as objects and the graphs of their methods.
//!
//! The module is neither frozen nor inlined. The walk follows attributes and calls itself, which gives
//! each node its exact module path, and never lets libtorch run a node that names a GPU.

pub(crate) mod bridge;
mod data;
pub(crate) mod extensions;
mod graph;
mod schema;
mod source;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bridge::ModuleHandle;
pub(crate) use data::Data;
pub(crate) use graph::{Block, Node, ValueId};
pub(crate) use schema::{Operator, Parameter, Schema, Type, TypeKind};
pub(crate) use source::Source;
use tch2trt_network::Origin;

use crate::{Error, Obstacle, Report, Result};

pub(crate) struct Module {
    handle: ModuleHandle,
    path: PathBuf,
    /// The module and its submodules, as they were when loaded.
    pub(crate) root: Data,
    /// The arguments of `forward`, without `self`.
    pub(crate) arguments: Vec<Parameter>,
    functions: RefCell<HashMap<String, Rc<Block>>>,
}

impl Module {
    /// Loads a module onto the CPU, in evaluation mode.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let failed = |reason: String| Error::Model(format!("cannot load {}: {reason}", path.display()));
        check_is_archive(path).map_err(failed)?;
        let mut declared: Vec<Origin> = Vec::new();
        let (handle, description) = loop {
            let message = match ModuleHandle::load(path) {
                Ok(loaded) => break loaded,
                Err(message) => message,
            };
            // libtorch refuses a model with an operator that it lacks. Declaring that operator lets the
            // walk go on, to report it with all the others.
            match unknown_operator(&message) {
                Some(origin) if declared.iter().all(|known| known.op != origin.op) => {
                    extensions::stand_in_for(&origin.op).map_err(failed)?;
                    declared.push(origin);
                }
                _ if declared.is_empty() => return Err(failed(explain(&message))),
                _ => return Err(Report::new(declared.into_iter().map(Obstacle::not_loaded)).into()),
            }
        };
        let read = || {
            let [training, root, forward] = description.into_fields()?;
            Some((training.into_bool()?, root, Schema::read(forward)?))
        };
        let (training, root, forward) =
            read().ok_or_else(|| failed("the bridge sent a malformed module".into()))?;
        if training {
            log::warn!("the model was saved in training mode; converting it as if after `model.eval()`");
        }
        let arguments = forward.arguments.into_iter().skip(1).collect();
        Ok(Self { handle, path: path.to_owned(), root, arguments, functions: RefCell::default() })
    }

    /// The file that libtorch can load it from again.
    pub(crate) fn file(&self) -> Option<&Path> {
        self.path.exists().then_some(&self.path)
    }

    /// The body of a function, or of the method `class.name`.
    pub(crate) fn function(&self, name: &str) -> bridge::Result<Rc<Block>> {
        if let Some(block) = self.functions.borrow().get(name) {
            return Ok(block.clone());
        }
        let block =
            Rc::new(Block::read(self.handle.function(name)?).ok_or("the bridge sent a malformed graph")?);
        self.functions.borrow_mut().insert(name.to_owned(), block.clone());
        Ok(block)
    }

    /// What PyTorch's own interpreter computes. The error is the last line of its traceback.
    pub(crate) fn forward(&self, arguments: &[Data]) -> bridge::Result<Data> {
        self.handle.forward(arguments).map_err(|traceback| {
            log::debug!("{traceback}");
            let start = traceback.rfind("Error: ").map_or(0, |at| at + "Error: ".len());
            traceback[start..].trim().to_owned()
        })
    }

    /// The type of the module's largest floating-point tensor, or of its code's if it is frozen or traced from Rust.
    pub(crate) fn float_kind(&self) -> Option<tch::Kind> {
        fn attributes(data: &Data) -> Vec<&tch::Tensor> {
            match data {
                Data::Object(_, all) => all.iter().flat_map(|(_, value)| attributes(value)).collect(),
                other => other.tensors(),
            }
        }
        let Data::Object(class, _) = &self.root else { return None };
        let forward = self.function(&format!("{class}.forward")).ok()?;
        let all = attributes(&self.root)
            .into_iter()
            .chain(forward.nodes.iter().flat_map(|node| node.attribute.tensors()));
        all.filter(|tensor| tensor.is_floating_point() && tensor.dim() > 0)
            .max_by_key(|tensor| tensor.numel())?
            .f_kind()
            .ok()
    }
}

fn check_is_archive(path: &Path) -> Result<(), String> {
    let mut magic = Vec::new();
    File::open(path)
        .and_then(|file| file.take(2).read_to_end(&mut magic))
        .map_err(|error| error.to_string())?;
    if magic == b"PK" { Ok(()) } else { Err(format!("it is not a TorchScript file. {HOW_TO_SAVE}")) }
}

const HOW_TO_SAVE: &str =
    "Make one with `torch.jit.trace(model, inputs).save(path)` or `torch.jit.script(model).save(path)`.";

fn explain(message: &str) -> String {
    if message.contains("constants.pkl") {
        format!(
            "it holds no TorchScript code, as when `torch.save` or `torch.export.save` wrote it. {HOW_TO_SAVE}"
        )
    } else if message.contains("failed finding central directory") {
        "the file is cut short or damaged".into()
    } else {
        message.into()
    }
}

/// Reads `Unknown builtin op: name.`, and the `File "path", line 41` that follows it.
fn unknown_operator(message: &str) -> Option<Origin> {
    let (op, rest) = message.split_once("Unknown builtin op: ")?.1.split_once('.')?;
    let source = || {
        let (file, rest) = rest.split_once("File \"")?.1.split_once("\", line ")?;
        Source::new(file, rest.lines().next()?.parse().ok()?)
    };
    Some(Origin::new(op, "", source().map(|source| source.line)))
}
