//! A model to convert.

use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use crate::Result;
use crate::frontend::{Exported, Module, attributes};
use crate::host::{Host, Script};

/// A TorchScript model or an exported program, on the CPU and in evaluation mode. Clones share it.
#[derive(Clone, derive_more::Debug)]
#[debug("Model {{ .. }}")]
pub struct Model(pub(crate) Rc<Module>);

impl Model {
    /// Loads what `torch.jit.save` or `torch.export.save` wrote, on whatever device that was.
    pub fn load(host: &'static dyn Host, path: &Path) -> Result<Self> {
        Ok(Self(Module::load(host, path)?.into()))
    }

    /// As [`Model::load`], for a trace that records no Python source, which is how others are recognised.
    pub fn load_trace(host: &'static dyn Host, path: &Path) -> Result<Self> {
        let mut module = Module::load(host, path)?;
        module.is_traced = true;
        Ok(Self(module.into()))
    }

    /// Reads a TorchScript module that `host` has loaded as [`Host::load_script`] would.
    pub fn from_script(host: &'static dyn Host, script: Box<dyn Script>) -> Result<Self> {
        Ok(Self(Module::from_script(host, script)?.into()))
    }

    /// The path of each parameter, with its number of elements. In TorchScript, buffers count too.
    pub fn parameters(&self) -> Vec<(String, u64)> {
        let mut seen = HashSet::new();
        let tensors = attributes::tensors(&self.0.root).into_iter();
        let own = tensors.filter(|(path, x)| !self.0.is_buffer(path) && seen.insert(x.addresses()));
        own.map(|(path, x)| (path, x.numel() as u64)).collect()
    }

    /// Reads an exported program that was never saved.
    pub fn from_program(host: &'static dyn Host, program: Exported) -> Result<Self> {
        Ok(Self(Module::from_program(host, program)?.into()))
    }
}
