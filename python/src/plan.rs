//! A built engine.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tch2trt_core::Result;
use tch2trt_core::host::{Data, Tensor};
use tch2trt_network::program::{Argument, Interface};
use tch2trt_report::summary::inspection;
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::Runtime;

use crate::contexts::{Runner, State};
use crate::entry::{enter, enter_with_logs};
use crate::host::{PYTHON, Value};
use crate::options::Options;
use crate::samples::in_order;

/// Each argument's name, with its value if it is fixed and may be left out. Any noise follows, with
/// `None` as its value.
pub(crate) fn arguments(interface: &Interface) -> Vec<(String, Option<(Value,)>)> {
    let Interface { arguments, calling, noise, .. } = interface;
    let argument = |argument: &Argument| {
        let fixed = argument.value.try_map("", &mut |_, _| Err::<Tensor, _>(())).ok();
        let fixed = fixed.filter(|_| !calling.required.contains(&argument.name));
        (argument.name.clone(), fixed.map(|value| (Value(Data::from(&value)),)))
    };
    let noise = noise.iter().map(|noise| (noise.input.clone(), Some((Value(Data::None),))));
    arguments.iter().map(argument).chain(noise).collect()
}

#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Plan(pub(crate) Engine);

#[pymethods]
impl Plan {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        enter(py, || Ok(Self(py.detach(|| Engine::load(path))?)))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, plan: &[u8], manifest: &[u8]) -> PyResult<Self> {
        enter(py, || Ok(Self(Engine::from_bytes(plan.to_vec(), manifest)?)))
    }

    #[staticmethod]
    fn save_all(py: Python<'_>, plans: Vec<(PyRef<'_, Self>, PathBuf)>) -> PyResult<()> {
        let engines: Vec<_> = plans.iter().map(|(plan, path)| (&plan.0, &**path)).collect();
        enter(py, || py.detach(|| Engine::save_all(&engines)))
    }

    #[getter]
    fn plan<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.0.plan())
    }

    #[getter]
    fn manifest(&self) -> String {
        serde_json::json!(self.0.manifest()).to_string()
    }

    #[getter]
    fn summary(&self) -> String {
        inspection("engine", "", self.0.manifest())
    }

    #[getter]
    fn stats(&self) -> Option<String> {
        tch2trt_command::stats(&self.0).map(|stats| stats.to_string())
    }

    #[getter]
    fn arguments(&self) -> Vec<(String, Option<(Value,)>)> {
        arguments(self.0.manifest())
    }

    fn first_state(&self) -> State {
        State::first_of(self.0.manifest())
    }

    fn with_weights(&self, py: Python<'_>, state: &State) -> PyResult<Self> {
        let weights = state.weights(py)?;
        enter(py, || {
            let values = weights.iter().map(|weight| Ok((&*weight.name, weight.value()?)));
            let mut engine = self.0.clone();
            engine.set_weights(&values.collect::<Result<Vec<_>>>()?)?;
            Ok(Self(engine))
        })
    }

    fn check(&self, py: Python<'_>, values: Vec<Value>) -> PyResult<()> {
        enter(py, || tch2trt_driver::Runner::check(PYTHON, &self.0, in_order(values)))
    }

    fn runner(&self, py: Python<'_>, device: usize, options: &Options) -> PyResult<Runner> {
        let mut options = options.loading.clone();
        options.device = device;
        let context = enter_with_logs(py, || py.detach(|| Runtime::new(&self.0, &options)?.context()))?;
        Ok(Runner::new(context))
    }
}
