//! A built engine.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tch2trt_core::CarriedState;
use tch2trt_core::host::{Data, Tensor};
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::manifest::{Argument, CallRules, Noise};
use tch2trt_tensorrt::runtime::{LoadOptions, Runtime};

use crate::contexts::{Runner, State};
use crate::entry::{enter, enter_with_logs};
use crate::host::{PYTHON, Value};
use crate::samples::in_order;

/// Each argument's name, with its value if it is fixed and may be left out. Any noise follows, with
/// `None` as its value.
pub(crate) fn arguments(
    arguments: &[Argument],
    rules: &CallRules,
    noise: &[Noise],
) -> Vec<(String, Option<(Value,)>)> {
    let argument = |argument: &Argument| {
        let fixed = argument.value.try_map("", &mut |_, _| Err::<Tensor, _>(())).ok();
        let fixed = fixed.filter(|_| !rules.required.contains(&argument.name));
        (argument.name.clone(), fixed.map(|value| (Value(Data::from(&value)),)))
    };
    let noise = noise.iter().map(|noise| (noise.input.clone(), Some((Value(Data::None),))));
    arguments.iter().map(argument).chain(noise).collect()
}

#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Plan(Engine);

impl Plan {
    pub(crate) fn new(mut engine: Engine, python: &str) -> Self {
        engine.manifest_mut().python = serde_json::from_str(python).ok();
        Self(engine)
    }
}

/// A `tch2trt._options.Loading`.
#[derive(FromPyObject)]
struct Loading {
    cuda_graphs: bool,
    runtime_cache: Option<PathBuf>,
    plugin_libraries: Vec<PathBuf>,
    allow_host_code: bool,
}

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
        enter(py, || Ok(py.detach(|| Engine::save_all(&engines))?))
    }

    #[staticmethod]
    fn check_destination(py: Python<'_>, path: PathBuf) -> PyResult<()> {
        enter(py, || Ok(Engine::check_destination(path)?))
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
    fn stats(&self) -> Option<String> {
        tch2trt_command::stats(&self.0).map(|stats| stats.to_string())
    }

    #[getter]
    fn arguments(&self) -> Vec<(String, Option<(Value,)>)> {
        let manifest = self.0.manifest();
        arguments(&manifest.arguments, &manifest.calling, &manifest.noise)
    }

    fn first_state(&self) -> State {
        State::new(CarriedState::new(&self.0.manifest().state))
    }

    fn check(&self, py: Python<'_>, values: Vec<Value>) -> PyResult<()> {
        enter(py, || tch2trt_core::Runner::check(PYTHON, &self.0, in_order(values)))
    }

    fn runner(&self, py: Python<'_>, device: usize, loading: Loading) -> PyResult<Runner> {
        let mut options = LoadOptions::default();
        options.device = device;
        options.cuda_graphs = loading.cuda_graphs;
        options.runtime_cache = loading.runtime_cache;
        options.plugin_libraries = loading.plugin_libraries;
        options.allow_host_code = loading.allow_host_code;
        let context = enter_with_logs(py, || Ok(py.detach(|| Runtime::new(&self.0, &options)?.context())?))?;
        Ok(Runner::new(context))
    }
}
