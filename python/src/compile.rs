//! From a model to a verified network, which can be evaluated and built.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use tch2trt_core::host::{Data, Tensor};
use tch2trt_core::{Conversion, Doubt, Model, Original, Program, Result, Stage};
use tch2trt_tensorrt::manifest::CallRules;

use crate::contexts::State;
use crate::entry::{call_back, enter, enter_with_logs};
use crate::host::{PYTHON, TorchScript, Value};
use crate::options::Settings;
use crate::plan::{Plan, arguments};
use crate::samples::{Given, in_order};

#[derive(FromPyObject)]
pub(crate) enum Source {
    File(PathBuf),
    /// A `tch2trt._program.Program`.
    Program {
        graph: String,
        weights: HashMap<String, Value>,
        samples: Vec<Value>,
        original: Option<Live>,
        rules: Option<Rules>,
    },
    /// A `tch2trt._host.Script`.
    Script(Py<PyAny>),
}

/// A `tch2trt._program.Reference`.
#[derive(FromPyObject)]
pub(crate) struct Live {
    step: Py<PyAny>,
    numbers: Vec<String>,
    doubts: Vec<GivenDoubt>,
    owns_weights: bool,
}

/// A `tch2trt._capture.original.Doubt`.
#[derive(FromPyObject)]
struct GivenDoubt {
    shapes: Vec<Vec<i64>>,
    samples: Vec<Value>,
    reason: String,
}

/// A `tch2trt._calls.Rules`.
#[derive(FromPyObject)]
pub(crate) struct Rules {
    required: Vec<String>,
    ordered: Vec<String>,
}

impl Live {
    fn into_original(self) -> Result<Original> {
        let Self { step, numbers, doubts, owns_weights } = self;
        let doubt =
            |GivenDoubt { shapes, samples, reason }| Ok(Doubt { shapes, samples: tensors(samples)?, reason });
        Ok(Original {
            forward: Box::new(move |arguments, state| {
                let before: Vec<_> = state.iter().map(|(path, x)| (path.clone(), Value(x.clone()))).collect();
                let (result, after): (Value, Vec<Value>) =
                    call_back(|py| step.bind(py).call1((Value::all(arguments), before))?.extract())?;
                state.iter_mut().zip(after).for_each(|((_, value), next)| *value = next.0);
                Ok(result.0)
            }),
            numbers,
            doubts: doubts.into_iter().map(doubt).collect::<Result<_>>()?,
            owns_weights,
        })
    }
}

impl From<Rules> for CallRules {
    fn from(given: Rules) -> Self {
        let mut rules = Self::default();
        rules.required = given.required;
        rules.ordered = given.ordered;
        rules
    }
}

fn tensors(values: Vec<Value>) -> Result<Vec<Tensor>> {
    values.into_iter().map(Value::into_tensor).collect()
}

impl Source {
    pub(crate) fn load(self) -> Result<Model> {
        match self {
            Self::File(path) => Model::load(PYTHON, &path),
            Self::Script(script) => Model::from_script(PYTHON, Box::new(TorchScript(script))),
            Self::Program { graph, weights, samples, original, rules } => {
                let weights = weights.into_iter().map(|(name, value)| Ok((name, value.into_tensor()?)));
                let program = Program {
                    graph: graph.into_bytes(),
                    weights: weights.collect::<Result<_>>()?,
                    samples: tensors(samples)?,
                    original: original.map(Live::into_original).transpose()?,
                    rules: rules.map(CallRules::from),
                };
                Model::from_program(PYTHON, program)
            }
        }
    }
}

#[pyfunction]
#[pyo3(signature = (settings, model = None))]
pub(crate) fn check(py: Python<'_>, settings: Settings, model: Option<PathBuf>) -> PyResult<String> {
    enter_with_logs(py, || {
        let options = settings.options()?;
        options.validate()?;
        settings.check_outputs(model.as_ref())?;
        if !settings.build {
            return Ok(options.build.effective_target().to_string());
        }
        options.check_can_build()?;
        Ok(tch2trt_tensorrt::version()?.to_string())
    })
}

/// The GIL stays held, because taking it back for each of the host's calls would wait for other threads each time.
/// PyTorch releases it inside each operator.
#[pyfunction]
pub(crate) fn compile(
    py: Python<'_>,
    source: Source,
    samples: Given,
    settings: Settings,
    progress: Py<PyAny>,
) -> PyResult<Compiled> {
    let progress = Arc::new(progress);
    let counter = progress.clone();
    let report = move |stage| {
        let activity = match stage {
            Stage::Loading => "loading the model",
            Stage::Verifying => "comparing with PyTorch",
            Stage::Calibrating => "calibrating",
            Stage::Quantizing => "measuring what quantisation costs",
            _ => "converting",
        };
        let _ = call_back(|py| progress.call1(py, (activity,)));
    };
    let count = move |done: usize, total: Option<usize>| {
        let _ = call_back(|py| counter.call_method1(py, "count", (done, total)));
    };
    let compiled = enter_with_logs(py, || {
        settings
            .load_libraries
            .iter()
            .try_for_each(|path| tch2trt_core::load_operator_library(PYTHON, path))?;
        settings.declare_ops.iter().try_for_each(|schema| tch2trt_core::declare_operator(PYTHON, schema))?;
        let mut options = settings.options()?;
        options.progress = Some(Arc::new(report));
        options.calibration_progress = Some(Arc::new(count));
        let conversion = Conversion::new(|| source.load(), samples.samples()?, options)?;
        if let Some(path) = &settings.dump_network {
            conversion.dump_network(path)?;
        }
        settings.save_scales.iter().try_for_each(|path| conversion.save_scales(path))?;
        Ok(Compiled {
            network: conversion.compile()?,
            is_cancelled: false.into(),
            assumptions: conversion.assumptions().iter().map(ToString::to_string).collect(),
        })
    });
    // This is a call of its own, so that it happens after an interruption too.
    enter(py, || tch2trt_core::retract_declarations(PYTHON))?;
    compiled
}

#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Compiled {
    pub(crate) network: tch2trt_core::Compiled,
    is_cancelled: AtomicBool,
    #[pyo3(get)]
    assumptions: Vec<String>,
}

#[pymethods]
impl Compiled {
    #[getter]
    fn arguments(&self) -> Vec<(String, Option<(Value,)>)> {
        arguments(self.network.arguments(), self.network.rules(), self.network.noise())
    }

    #[getter]
    fn error(&self) -> Option<f64> {
        self.network.verification().map(|found| found.reduced_error.unwrap_or(found.error))
    }

    #[getter]
    fn inputs(&self) -> String {
        serde_json::json!({ "inputs": self.network.inputs(), "profiles": self.network.profiles() })
            .to_string()
    }

    #[getter]
    fn quantization(&self) -> String {
        serde_json::json!(self.network.quantization()).to_string()
    }

    #[getter]
    fn default_tolerance(&self) -> f64 {
        self.network.default_tolerance()
    }

    fn order(&self, py: Python<'_>, values: Vec<Value>) -> PyResult<Vec<Value>> {
        let tensors = enter(py, || self.network.order(in_order(values)))?;
        Ok(tensors.into_iter().map(|tensor| Value(Data::Tensor(tensor))).collect())
    }

    fn perturbed(&self, py: Python<'_>) -> PyResult<Self> {
        let network = enter(py, || self.network.perturbed())?;
        Ok(Self { network, is_cancelled: false.into(), assumptions: Vec::new() })
    }

    fn first_state(&self) -> State {
        State::new(self.network.first_state())
    }

    #[pyo3(signature = (values, state = None))]
    fn evaluate(&self, py: Python<'_>, values: Vec<Value>, state: Option<&State>) -> PyResult<Value> {
        let evaluate =
            |state: &mut _| Ok(Value(Data::from(&self.network.evaluate(in_order(values), state)?)));
        state.unwrap_or(&self.first_state()).with(py, evaluate)
    }

    fn run_plugin(&self, py: Python<'_>, x: Value, on_gpu: bool) -> PyResult<Value> {
        enter_with_logs(py, || Ok(Value(Data::Tensor(self.network.run_plugin(&x.into_tensor()?, on_gpu)?))))
    }

    fn build(&self, py: Python<'_>, python: &str) -> PyResult<Plan> {
        enter_with_logs(py, || {
            Ok(Plan::new(py.detach(|| self.network.build(Some(&self.is_cancelled)))?, python))
        })
    }

    fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}
