//! What carries a state from call to call: the evaluator's on the CPU, and a context on a GPU.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::MutexExt;
use pyo3::types::PyByteArray;
use tch2trt_core::calls::Callee;
use tch2trt_core::host::{Data, Tensor};
use tch2trt_core::{CarriedState, EngineUnderTest, Error, Result};
use tch2trt_network::program::{Interface, Swappable};
use tch2trt_tensorrt::runtime::{Context, LoadOptions, Runtime, Sequence, Weights};

use crate::entry::{enter, enter_with_logs};
use crate::host::{PYTHON, Value};
use crate::samples::in_order;

fn to_python(state: Vec<(String, Tensor)>) -> Vec<(String, Value)> {
    state.into_iter().map(|(name, value)| (name, Value(Data::Tensor(value)))).collect()
}

fn from_python(state: HashMap<String, Value>) -> Result<Vec<(String, Tensor)>> {
    state.into_iter().map(|(name, value)| Ok((name, value.into_tensor()?))).collect()
}

/// A state on the CPU. Threads take turns with it.
#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct State(Mutex<CarriedState>);

impl State {
    pub(crate) fn first_of(interface: &Interface) -> Self {
        Self(CarriedState::new(interface).into())
    }

    pub(crate) fn weights(&self, py: Python<'_>) -> PyResult<Vec<Swappable>> {
        self.with(py, |state| Ok(state.weights().to_vec()))
    }

    pub(crate) fn with<T>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut CarriedState) -> Result<T>,
    ) -> PyResult<T> {
        enter_with_logs(py, || work(&mut self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pymethods]
impl State {
    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |state| {
            state.reset();
            Ok(())
        })
    }

    fn get_state(&self, py: Python<'_>) -> PyResult<Vec<(String, Value)>> {
        self.with(py, |state| state.get(PYTHON).map(to_python))
    }

    fn set_state(&self, py: Python<'_>, values: HashMap<String, Value>) -> PyResult<()> {
        self.with(py, |state| state.set(&from_python(values)?))
    }

    fn set_weights(&self, py: Python<'_>, values: HashMap<String, Value>) -> PyResult<()> {
        self.with(py, |state| state.set_weights(&from_python(values)?))
    }
}

/// A tensor's name, element type, shape and bytes.
type Raw<Bytes> = (String, String, Vec<i64>, Bytes);

/// One state in an execution context. Threads, and the runners that share the context, take turns with it.
#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Runner(Option<Share>);

struct Share {
    /// The state, unless that is the context's own.
    sequence: Option<Mutex<Sequence>>,
    runner: Arc<Mutex<tch2trt_driver::Runner>>,
}

impl Runner {
    pub(crate) fn new(context: Context) -> Self {
        let runner = Arc::new(tch2trt_driver::Runner::new(PYTHON, context).into());
        Self(Some(Share { sequence: None, runner }))
    }

    fn share(&self) -> &Share {
        self.0.as_ref().expect("only `drop` takes it")
    }

    fn with<T>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut tch2trt_driver::Runner) -> Result<T>,
    ) -> PyResult<T> {
        let Share { sequence, runner } = self.share();
        enter(py, || {
            let mut runner = runner.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
            let Some(sequence) = sequence else { return work(&mut runner) };
            let sequence = &mut *sequence.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
            runner.swap(sequence)?;
            let result = work(&mut runner);
            runner.swap(sequence).and(result)
        })
    }
}

/// Dropping a context waits for the GPU, and for any of TensorRT's threads that log.
impl Drop for Runner {
    fn drop(&mut self) {
        let share = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(share)));
    }
}

#[pymethods]
impl Runner {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        let load = || Runtime::load(&path, &LoadOptions::default())?.context();
        enter_with_logs(py, || py.detach(load)).map(Self::new)
    }

    fn another(&self, py: Python<'_>) -> PyResult<Self> {
        self.with(py, |runner| runner.with_context(|context| context.runtime().context())).map(Self::new)
    }

    fn sibling(&self, py: Python<'_>) -> PyResult<Self> {
        let sequence = self.with(py, |runner| runner.with_context(|context| context.sequence()))?;
        Ok(Self(Some(Share { sequence: Some(sequence.into()), runner: self.share().runner.clone() })))
    }

    fn run_raw<'py>(
        &self,
        py: Python<'py>,
        inputs: Vec<Raw<PyBackedBytes>>,
        trims: bool,
    ) -> PyResult<Vec<Raw<Bound<'py, PyByteArray>>>> {
        self.with(py, |runner| {
            let mut tensors = Vec::new();
            for (name, dtype, shape, bytes) in &inputs {
                let tensor = dtype.parse().and_then(|dtype| Weights::new(dtype, shape, bytes.clone_ref(py)));
                tensors.push((&**name, tensor.map_err(|error| Error::Inputs(format!("`{name}`: {error}")))?));
            }
            let run = if trims { Context::run } else { Context::run_padded };
            let outputs = runner.with_context(|context| run(context, &tensors))?;
            let raw = |(name, y): (String, Weights)| {
                (name, y.dtype().to_string(), y.shape().to_vec(), PyByteArray::new(py, y.bytes()))
            };
            Ok(runner
                .runtime()
                .outputs()
                .iter()
                .map(|spec| spec.name.clone())
                .zip(outputs)
                .map(raw)
                .collect())
        })
    }

    fn run(&self, py: Python<'_>, values: Vec<Value>) -> PyResult<Value> {
        self.with(py, |runner| Ok(Value(Data::from(&runner.run(in_order(values))?))))
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, tch2trt_driver::Runner::reset)
    }

    fn get_state(&self, py: Python<'_>) -> PyResult<Vec<(String, Value)>> {
        self.with(py, |runner| runner.state().map(to_python))
    }

    fn set_state(&self, py: Python<'_>, values: HashMap<String, Value>) -> PyResult<()> {
        self.with(py, |runner| runner.set_state(&from_python(values)?))
    }

    fn set_weights(&self, py: Python<'_>, values: HashMap<String, Value>) -> PyResult<()> {
        self.with(py, |runner| runner.set_weights(&from_python(values)?))
    }

    fn save_cache(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |runner| runner.with_context(|context| context.runtime().save_cache()))
    }
}
