//! The host: whose PyTorch does the arithmetic.
//!
//! The compiler links no PyTorch. It asks a [`Host`] for an operator's schema, for a call of that operator, for
//! tensors over its own bytes, and for TorchScript. Every operator of [`Tensor`] is such a call.
//!
//! # Descriptions
//!
//! A host describes schemas and graphs as nested [`Data`], so that it needs to convert values and nothing else.
//!
//! | What | Its form |
//! |---|---|
//! | type | `(kind, as Python writes it, [type])`, with libtorch's kinds, such as `"TensorType"` |
//! | parameter | `(name, type, [default] or [], is written to, may alias)` |
//! | schema | `(name, overload, [parameter], [result, as a parameter], is random)` |
//! | block | `([input], [node], [output])`, in which a value is a number that is unique in its function |
//! | node | `(kind, [input], [output], [block], attribute, overload, source)` |
//! | attribute | a constant's value; the name of an attribute, method, function or class; the `[type]` of `prim::isinstance`; the block of `prim::fork`; or `None` |
//! | overload | the name of the overload that the node resolves to, or `None` if it is part of the language |
//! | source | `(file, line, text)` or `None`; in a trace, the text is Python's whole stack |

#[cfg(test)]
mod absent;
mod complex;
mod data;
mod operators;
mod tensor;

use std::path::Path;

#[cfg(test)]
pub(crate) use absent::Absent;
pub(crate) use complex::{complex_type, part_type};
pub use data::Data;
use tch2trt_network::Weights;
use tch2trt_network::program::Distribution;
pub use tensor::{Bytes, Handle, Layout, Tensor};

/// One PyTorch. Unless a [`Mode`] says otherwise, it records no gradients.
pub trait Host: Sync {
    /// PyTorch's version, such as `2.15.0`.
    fn version(&self) -> String;

    /// The [description](self#descriptions) of one overload's schema, if there is such an overload.
    fn schema(&self, name: &str, overload: &str) -> Result<Option<Data>>;

    /// The results of an operator. It fails with [`Error::TooLarge`] before it allocates more than `most_bytes`
    /// for one tensor.
    ///
    /// The arguments are in the schema's order, and any that are left off take their defaults. A number may stand for
    /// a tensor, as it does in Python, and a string for a device.
    fn call(&self, name: &str, overload: &str, arguments: &[Data], most_bytes: usize) -> Result<Vec<Data>>;

    /// A tensor that shares the bytes of `weights` if it can. Nothing may write to it.
    fn tensor(&self, weights: &Weights) -> Result<Tensor>;

    /// Loads a TorchScript file in evaluation mode, or onto `gpu` to be timed there.
    ///
    /// For the CPU, every device that its code names becomes the CPU, and a Python float that a trace saved as a
    /// tensor is a number again.
    fn load_script(&self, path: &Path, gpu: Option<usize>) -> Result<Box<dyn Script>>;

    /// Changes which operators there are, for the whole process.
    fn extend(&self, extension: Extension<'_>) -> Result<()>;

    /// Runs `body` with this thread in `mode`, and says whether the mode has changed a value.
    fn within(&self, mode: Mode, body: &mut dyn FnMut()) -> Result<bool>;

    /// Loads what PyTorch needs for a GPU, and says whether it can then use one.
    fn enable_cuda(&self) -> bool;

    /// The address of PyTorch's current `cudaStream_t` on a GPU.
    fn current_stream(&self, gpu: usize) -> Result<usize>;

    /// Runs `work`, which needs nothing of the host, while the host's other threads go on. Python's lets go of the GIL.
    fn unlocked(&self, work: Box<dyn FnOnce() + Send + '_>) {
        work();
    }
}

/// A loaded TorchScript module. A function goes by its qualified name, and a method by `class.name`.
pub trait Script {
    /// The module as a [`Data::Object`], with its submodules.
    fn root(&self) -> Result<Data>;

    /// Whether it was saved in training mode.
    fn was_training(&self) -> bool;

    /// The functions that a call of the module runs around `forward`, as two lists of names: those before, and those after.
    fn hooks(&self) -> Result<Data>;

    /// The [description](self#descriptions) of a function's schema.
    fn signature(&self, function: &str) -> Result<Data>;

    /// The [description](self#descriptions) of a function's body, as a block.
    fn body(&self, function: &str) -> Result<Data>;

    /// Runs a function in PyTorch's own interpreter, which on the CPU fuses nothing.
    fn call(&self, function: &str, arguments: &[Data]) -> Result<Data>;

    /// Sets the attribute `name` of the part of the model at the path `owner`.
    fn set_attribute(&self, owner: &str, name: &str, value: &Data) -> Result<()>;
}

/// A change to a host's operators.
#[derive(Debug, Clone, Copy)]
pub enum Extension<'a> {
    /// Loads a library of operators, as `torch.ops.load_library` does.
    Library(&'a Path),
    /// Lets models that use an operator load. It fails if the host has that operator.
    Declare {
        /// Such as `mine::swish(Tensor x) -> Tensor`.
        schema: &'a str,
        /// TorchScript with a function of the operator's name, without which a call fails.
        source: Option<&'a str>,
    },
    /// Undoes the declaration with this schema.
    Retract(&'a str),
}

/// A way of computing that a host takes on for a while.
#[derive(Debug, Clone, Copy)]
pub enum Mode<'a> {
    /// Operators record what `aten::grad` needs.
    Gradients,
    /// `sort`, `topk` and `kthvalue` order equal values by their indices, `topk` always sorts, and `mode` gives the
    /// last of equal values.
    TiesByIndex,
    /// Each draw of random numbers takes the next of these tensors, cropped to its own shape. A draw that the next
    /// one does not suit, by its distribution or its shape, is left to PyTorch.
    Noise(&'a [(Distribution, Tensor)]),
}

/// Runs `body` in `mode`. It gives the result, and whether the mode has changed a value.
pub(crate) fn within<T>(host: &dyn Host, mode: Mode, mut body: impl FnMut() -> T) -> Result<(T, bool)> {
    let mut result = None;
    let has_changed = host.within(mode, &mut || result = Some(body()))?;
    Ok((result.ok_or("the host skipped its work")?, has_changed))
}

/// Why a host failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, derive_more::From)]
#[non_exhaustive]
pub enum Error {
    /// An operator asked for this many bytes, which is more than it was allowed.
    #[error("it needs {0} bytes")]
    TooLarge(usize),
    /// PyTorch's message, with no backtrace of its own code.
    #[error("{0}")]
    #[from(String, &str)]
    Other(String),
}

impl From<tch2trt_network::Error> for Error {
    fn from(error: tch2trt_network::Error) -> Self {
        Self::Other(error.to_string())
    }
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        Self::Host(error.to_string())
    }
}

/// The result of asking a host.
pub type Result<T, E = Error> = std::result::Result<T, E>;
