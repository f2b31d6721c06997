//! Python's `torch` as the compiler's host. Each method calls its namesake in `tch2trt._host`.

mod tensor;
mod value;

use std::path::Path;

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use tch2trt_core::host::{Data, Extension, Host, Mode, Result, Script, Tensor};
use tch2trt_network::Weights;
use tch2trt_tensorrt::manifest::Distribution;

use self::tensor::TorchTensor;
pub(crate) use self::value::Value;
use crate::entry::{call_back, insist};

pub(crate) static PYTHON: &dyn Host = &PythonHost;

struct PythonHost;

/// It is imported on first use, so that a command that needs no torch does not wait for it.
fn module(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("tch2trt._host").map(Bound::unbind))?.bind(py))
}

/// Keeps weights alive for a tensor that shares their bytes.
#[pyclass(frozen)]
struct Owner(#[allow(dead_code, reason = "it is only kept")] Weights);

/// Calls a function of `tch2trt._host`.
fn ask<T>(function: &str, arguments: impl for<'py> PyCallArgs<'py>) -> Result<T>
where
    T: for<'a, 'py> FromPyObject<'a, 'py>,
{
    call_back(|py| module(py)?.call_method1(function, arguments)?.extract().map_err(Into::into))
}

impl Host for PythonHost {
    fn version(&self) -> String {
        ask("version", ()).unwrap_or_else(|error| format!("missing: {error}"))
    }

    fn schema(&self, name: &str, overload: &str) -> Result<Option<Data>> {
        Ok(ask::<Option<Value>>("schema", (name, overload))?.map(|schema| schema.0))
    }

    fn call(&self, name: &str, overload: &str, arguments: &[Data], most_bytes: usize) -> Result<Vec<Data>> {
        let limit = Some(most_bytes).filter(|bytes| *bytes < usize::MAX);
        let results: Vec<Value> = ask("call", (name, overload, Value::all(arguments), limit))?;
        Ok(results.into_iter().map(|result| result.0).collect())
    }

    fn tensor(&self, weights: &Weights) -> Result<Tensor> {
        let bytes = weights.bytes();
        let memory = (bytes.as_ptr() as usize, bytes.len(), Owner(weights.clone()));
        let tensor = ask("tensor", (memory, weights.dtype().to_torch(), weights.shape().to_vec()))?;
        Ok(Tensor::new(PYTHON, TorchTensor(tensor)))
    }

    fn load_script(&self, path: &Path, gpu: Option<usize>) -> Result<Box<dyn Script>> {
        Ok(Box::new(TorchScript(ask("load_script", (path, gpu))?)))
    }

    fn extend(&self, extension: Extension<'_>) -> Result<()> {
        match extension {
            Extension::Library(path) => ask::<Py<PyAny>>("load_library", (path,)),
            Extension::Declare { schema, source } => ask("declare", (schema, source)),
            Extension::Retract(schema) => ask("retract", (schema,)),
        }
        .map(drop)
    }

    fn within(&self, mode: Mode, body: &mut dyn FnMut()) -> Result<bool> {
        let manager: Py<PyAny> = match mode {
            Mode::Gradients => ask("gradients", ())?,
            Mode::TiesByIndex => ask("ties_by_index", ())?,
            Mode::Noise(draws) => {
                let pair = |(distribution, values): &(Distribution, Tensor)| {
                    (*distribution == Distribution::Normal, Value(values.into()))
                };
                ask("SuppliedNoise", (draws.iter().map(pair).collect::<Vec<_>>(),))?
            }
        };
        let state = call_back(|py| manager.call_method0(py, "__enter__"))?;
        body();
        insist(|py| {
            manager.call_method1(py, "__exit__", (py.None(), py.None(), py.None()))?;
            Ok(!state.is_none(py) && state.getattr(py, "has_changed")?.is_truthy(py)?)
        })
    }

    fn enable_cuda(&self) -> bool {
        ask("has_cuda", ()).unwrap_or(false)
    }

    fn current_stream(&self, gpu: usize) -> Result<usize> {
        ask("current_stream", (gpu,))
    }

    fn unlocked(&self, work: Box<dyn FnOnce() + Send + '_>) {
        Python::attach(|py| py.detach(work));
    }
}

/// A `tch2trt._host.Script`.
pub(crate) struct TorchScript(pub(crate) Py<PyAny>);

impl TorchScript {
    fn ask(&self, method: &str, arguments: impl for<'py> PyCallArgs<'py>) -> Result<Data> {
        call_back(|py| Ok(self.0.bind(py).call_method1(method, arguments)?.extract::<Value>()?.0))
    }
}

impl Script for TorchScript {
    fn root(&self) -> Result<Data> {
        self.ask("root", ())
    }

    fn was_training(&self) -> bool {
        matches!(self.ask("was_training", ()), Ok(Data::Bool(true)))
    }

    fn hooks(&self) -> Result<Data> {
        self.ask("hooks", ())
    }

    fn signature(&self, function: &str) -> Result<Data> {
        self.ask("signature", (function,))
    }

    fn body(&self, function: &str) -> Result<Data> {
        self.ask("body", (function,))
    }

    fn call(&self, function: &str, arguments: &[Data]) -> Result<Data> {
        self.ask("call", (function, Value::all(arguments)))
    }

    fn set_attribute(&self, owner: &str, name: &str, value: &Data) -> Result<()> {
        self.ask("set_attribute", (owner, name, Value(value.clone()))).map(drop)
    }
}
