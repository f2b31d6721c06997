//! A model to convert, and the things that can become one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use tch::nn::VarStore;
use tch::{CModule, Tensor};
use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::host::{self, LIBTORCH};

/// A TorchScript model or an exported program, on the CPU and in evaluation mode. Clones share it.
#[derive(Clone, derive_more::Debug)]
#[debug("{_0:?}")]
pub struct Model(pub(crate) tch2trt_core::Model);

impl Model {
    /// Loads what `torch.jit.save` or `torch.export.save` wrote, on whatever device that was.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(tch2trt_core::Model::load(LIBTORCH, path.as_ref())?))
    }

    /// Traces a model that is written in Rust, whose weights are in `variables`.
    ///
    /// As with any trace, Rust's control flow is fixed as it goes for `samples`. So is every number that
    /// `forward` reads with [`Tensor::size`]: to keep an axis dynamic, use `flatten` or a size of -1.
    pub fn trace(
        variables: &VarStore,
        samples: &[Tensor],
        mut forward: impl FnMut(&[Tensor]) -> Vec<Tensor>,
    ) -> Result<Self> {
        // The tracer records a tensor as a constant only if it needs no gradient.
        let trainable: Vec<_> =
            variables.trainable_variables().into_iter().filter(Tensor::requires_grad).collect();
        let set =
            |wanted| trainable.iter().try_for_each(|tensor| tensor.f_set_requires_grad(wanted).map(drop));
        let samples: Vec<_> = samples.iter().map(|sample| sample.detach().copy()).collect();
        set(false)?;
        let traced = catch_unwind(AssertUnwindSafe(|| {
            CModule::create_by_tracing("Model", "forward", &samples, &mut forward)
        }));
        host::abandon_tracing();
        let failed = |reason| Error::Model(format!("cannot trace the model: {reason}"));
        let model = match traced {
            Ok(traced) => traced.map_err(|error| failed(host::message(&error))).and_then(|module| {
                Ok(Self(tch2trt_core::Model::load_trace(LIBTORCH, saved(&module)?.path())?))
            }),
            Err(_) => Err(failed("it panicked".into())),
        };
        set(true)?;
        model
    }
}

/// A [`Model`], a [`CModule`], or the path of a saved model.
pub trait ToModel {
    /// Loads it, if it is not a [`Model`] already.
    fn to_model(&self) -> Result<Model>;
}

impl ToModel for Model {
    fn to_model(&self) -> Result<Model> {
        Ok(self.clone())
    }
}

/// tch keeps the module's pointer to itself, so this goes through a temporary file. The module is left as it is.
impl ToModel for CModule {
    fn to_model(&self) -> Result<Model> {
        Model::load(saved(self)?.path())
    }
}

fn saved(module: &CModule) -> Result<NamedTempFile> {
    let failed = |reason| Error::Model(format!("cannot copy the model through a temporary file: {reason}"));
    let file =
        tempfile::Builder::new().suffix(".pt").tempfile().map_err(|error| failed(error.to_string()))?;
    module.save(file.path()).map_err(|error| failed(host::message(&error)))?;
    Ok(file)
}

impl<T: ToModel + ?Sized> ToModel for &T {
    fn to_model(&self) -> Result<Model> {
        T::to_model(self)
    }
}

macro_rules! paths {
    ($($path:ty),*) => {$(
        impl ToModel for $path {
            fn to_model(&self) -> Result<Model> {
                Model::load(self)
            }
        }
    )*};
}
paths!(str, String, Path, PathBuf);
