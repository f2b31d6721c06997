//! What carries a state from call to call: the evaluator's on the CPU, and a context on a GPU.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use tch2trt_core::calls::Callee;
use tch2trt_core::host::{Data, Tensor};
use tch2trt_core::{CarriedState, EngineUnderTest, Result};
use tch2trt_network::program::Interface;
use tch2trt_tensorrt::runtime::{Context, LoadOptions, Runtime};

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
        Self(CarriedState::new(&interface.state).into())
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
}

/// Threads take turns with the one execution context.
#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Runner(Mutex<tch2trt_driver::Runner>);

impl Runner {
    pub(crate) fn new(context: Context) -> Self {
        Self(tch2trt_driver::Runner::new(PYTHON, context).into())
    }

    fn with<T>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut tch2trt_driver::Runner) -> Result<T>,
    ) -> PyResult<T> {
        enter(py, || work(&mut self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)))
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
        self.with(py, |runner| runner.runtime().context()).map(Self::new)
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

    fn save_cache(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |runner| runner.runtime().save_cache())
    }
}
