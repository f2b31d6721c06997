//! The front ends: a saved model as objects, and the graphs of their methods.
//!
//! TorchScript files and `torch.export` archives both become the same [`Block`]s of libtorch's operators, so
//! one walk and one set of converters serve both.

pub(crate) mod attributes;
mod export;
pub(crate) mod extensions;
mod graph;
pub(crate) mod guards;
mod hooks;
mod identify;
mod operator;
mod schema;
mod source;
mod torchscript;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use attributes::StateValues;
pub(crate) use export::StoredInput;
pub use export::{Doubt, Exported, Original};
pub(crate) use graph::{Assumed, Block, Node, ValueId};
pub(crate) use hooks::{Hooks, Passed};
use identify::Format;
pub(crate) use operator::Operator;
pub(crate) use schema::{Parameter, Schema, Type, TypeKind};
pub(crate) use source::Source;
use tch2trt_network::DType;
use tch2trt_network::program::CallRules;

use crate::host::{self, Data, Host, Script, Tensor};
use crate::{Error, Result};

pub(crate) struct Module {
    pub(crate) host: &'static dyn Host,
    /// The host's own copy of a TorchScript module.
    script: Option<Box<dyn Script>>,
    /// The file that it came from.
    file: Option<PathBuf>,
    /// The model that a program was exported from, if that is still at hand.
    pub(crate) original: Option<Original>,
    /// What is known of how that model depends on the way that it is called.
    pub(crate) rules: Option<CallRules>,
    pub(crate) hooks: Hooks,
    /// The module and its submodules, as they were when loaded.
    pub(crate) root: Data,
    /// The paths of an exported program's tensors that are not parameters.
    buffers: Vec<String>,
    /// The arguments of `forward`, without `self`.
    pub(crate) arguments: Vec<Parameter>,
    /// What an exported program records of its inputs, and the sizes that it is right for.
    pub(crate) stored: Vec<StoredInput>,
    pub(crate) guards: guards::Guards,
    /// It was traced from Rust. A trace from Python shows in the source of each node.
    pub(crate) is_traced: bool,
    /// It was recorded from runs of a model, and assumes nothing of sizes but what its nodes say.
    pub(crate) is_recorded: bool,
    functions: RefCell<HashMap<String, Rc<Block>>>,
}

impl Module {
    /// Whether the tensor at `path` is known to be no parameter.
    pub(crate) fn is_buffer(&self, path: &str) -> bool {
        self.buffers.iter().any(|buffer| buffer == path)
    }

    /// Loads a model onto the CPU.
    pub(crate) fn load(host: &'static dyn Host, path: &Path) -> Result<Self> {
        let loaded = identify::format(path).map_err(Error::Model).and_then(|format| match format {
            Format::TorchScript => torchscript::load(host, path),
            Format::Export => export::load(host, path),
        });
        loaded.map_err(|error| match error {
            Error::Model(reason) => Error::Model(format!("cannot load {}: {reason}", path.display())),
            other => other,
        })
    }

    pub(crate) fn from_script(host: &'static dyn Host, script: Box<dyn Script>) -> Result<Self> {
        torchscript::read(host, script)
    }

    pub(crate) fn from_program(host: &'static dyn Host, program: Exported) -> Result<Self> {
        export::read(host, program)
    }

    pub(crate) fn is_exported(&self) -> bool {
        self.script.is_none()
    }

    /// The file that libtorch can load it from again.
    pub(crate) fn file(&self) -> Option<&Path> {
        self.file.as_deref().filter(|path| path.exists())
    }

    /// The body of a function, or of the method `class.name`.
    pub(crate) fn function(&self, name: &str) -> host::Result<Rc<Block>> {
        if let Some(block) = self.functions.borrow().get(name) {
            return Ok(block.clone());
        }

        let body = self.script(name)?.body(name)?;
        let block = Rc::new(Block::read(self.host, body).ok_or("the host sent a malformed graph")?);
        self.functions.borrow_mut().insert(name.to_owned(), block.clone());
        Ok(block)
    }

    /// What libtorch computes, with no part taken by the walk or the converters. The model starts from `state`, to
    /// which it may write, and leaves its next state there.
    pub(crate) fn forward(&self, arguments: &[Data], state: &mut StateValues) -> host::Result<Data> {
        match (&self.script, &self.root) {
            (Some(script), Data::Object(class, _)) => {
                attributes::write(&**script, &self.root, "", state)?;
                let module = Data::Part(String::new());
                let call = |function: &str, arguments: Vec<Data>| self.call(function, &arguments);
                let result =
                    self.hooks.call_around(&format!("{class}.forward"), &module, arguments.to_vec(), call)?;
                if !state.is_empty() {
                    attributes::read(&script.root()?, state);
                }
                Ok(result)
            }
            _ if let Some(original) = &self.original => (original.forward)(arguments, state),
            _ => self.run_program(arguments, state),
        }
    }

    /// Gives the places that `replaced` names their first values again, after [`Module::forward`] has had others there.
    pub(crate) fn restore(&self, replaced: &StateValues) -> host::Result<()> {
        let Some(script) = self.script.as_deref().filter(|_| !replaced.is_empty()) else { return Ok(()) };
        let first = attributes::leaves(&self.root, "").into_iter().map(|(path, leaf)| (path, leaf.clone()));
        let first = first.filter(|(path, _)| replaced.iter().any(|(own, _)| own == path));
        attributes::write(script, &self.root, "", &first.collect())
    }

    /// Whether [`Module::forward`] is the model that the program was exported from.
    pub(crate) fn has_original(&self) -> bool {
        self.original.is_some()
    }

    /// What an exported program computes. It changes the tensors of `state` in place.
    pub(crate) fn run_program(&self, arguments: &[Data], state: &StateValues) -> host::Result<Data> {
        // Until a walk has found the state, any buffer may be a part of it, and its first value must be kept.
        let held = |(path, value): &(String, Data)| {
            Ok((path.clone(), Data::Tensor(attributes::as_tensor(self.host, value)?)))
        };
        let mut values = state.iter().map(held).collect::<host::Result<StateValues>>()?;
        for (path, leaf) in attributes::leaves(&self.root, "") {
            if let Data::Tensor(buffer) = leaf
                && self.is_buffer(&path)
                && state.iter().all(|(own, _)| *own != path)
            {
                values.push((path, Data::Tensor(buffer.copy()?)));
            }
        }
        export::forward(
            &*self.function(export::FORWARD)?,
            &attributes::replaced(&self.root, "", &values),
            arguments,
        )
    }

    /// Runs one of a TorchScript model's functions or methods in libtorch.
    pub(crate) fn call(&self, function: &str, arguments: &[Data]) -> host::Result<Data> {
        torchscript::call(self.script(function)?, function, arguments)
    }

    pub(crate) fn signature(&self, function: &str) -> host::Result<Schema> {
        Ok(Schema::read(self.script(function)?.signature(function)?)
            .ok_or("the host sent a malformed schema")?)
    }

    fn script(&self, function: &str) -> host::Result<&dyn Script> {
        self.script.as_deref().ok_or_else(|| format!("there is no function {function}").into())
    }

    /// The type of the module's largest floating-point tensor, or of its code's if it is frozen or traced from Rust.
    pub(crate) fn float_type(&self) -> Option<DType> {
        fn attributes(data: &Data) -> Vec<&Tensor> {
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
            .dtype()
    }
}
