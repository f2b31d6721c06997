//! From a model to a verified program, which can be evaluated and built.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use tch2trt_core::calls::Caller;
use tch2trt_core::host::Data;
use tch2trt_core::{Conversion, Parts, Result, Rounding, Stage};
use tch2trt_network::converter::{Converter, Registry};
use tch2trt_network::program::{Profile, Program, Size};

use crate::account::Account;
use crate::contexts::State;
use crate::entry::{call_back, call_user, enter, enter_with_logs};
use crate::host::{PYTHON, Value};
use crate::options::Options;
use crate::plan::{Plan, arguments};
use crate::samples::{Arguments, in_order};
use crate::source::Source;

/// The GIL stays held, because taking it back for each of the host's calls would wait for other threads each time.
/// PyTorch releases it inside each operator.
#[pyfunction]
#[pyo3(signature = (source, samples, options, progress = None))]
pub(crate) fn compile(
    py: Python<'_>,
    source: Source,
    samples: Arguments,
    options: &Options,
    progress: Option<Py<PyAny>>,
) -> PyResult<Compiled> {
    let mut options = options.all.clone();
    if let Some(progress) = progress.map(Arc::new) {
        let counter = progress.clone();
        let report = move |stage: Stage| drop(call_back(|py| progress.call1(py, (stage.to_string(),))));
        let count = move |done: usize, total: Option<usize>| {
            drop(call_back(|py| counter.call_method1(py, "count", (done, total))))
        };
        options.compiler.progress = Some(Arc::new(report));
        options.compiler.count_progress = Some(Arc::new(count));
    }
    let mut account = options.account();
    let compiled = |conversion: &Conversion| {
        let program = conversion.compile()?;
        options.files.save_scales.iter().try_for_each(|path| conversion.save_scales(path))?;
        let verification = program.verification;
        let compiled = Compiled {
            borrowed: conversion.borrowed_memory(),
            assumptions: conversion.assumptions().iter().map(ToString::to_string).collect(),
            idle_patterns: conversion.idle_patterns().to_vec(),
            ..Compiled::of(program)
        };
        Ok((compiled, verification))
    };
    let outcome = converting(py, || {
        options.accounted(PYTHON, || source.load(), samples.samples()?, &mut account, compiled)
    });
    let account = Py::new(py, Account(account))?;
    match outcome {
        Ok(compiled) => Ok(Compiled { account: Some(account), ..compiled }),
        Err(error) if options.files.report.is_none() => Err(error),
        Err(error) => error.value(py).setattr("_account", account).and(Err(error)),
    }
}

#[pyfunction]
pub(crate) fn function_converters(py: Python<'_>) -> PyResult<Vec<&'static str>> {
    enter(py, || {
        Ok(Registry::global()?.iter().map(Converter::op).filter(|name| !name.contains("::")).collect())
    })
}

#[pyclass(frozen, get_all, module = "tch2trt._native")]
pub(crate) struct Unproved {
    number: usize,
    subject: String,
    bounds: Option<(i64, i64)>,
    is_on_data: bool,
    witnesses: Vec<Vec<Vec<i64>>>,
}

#[pyfunction]
pub(crate) fn unproved(
    py: Python<'_>,
    source: Source,
    samples: Arguments,
    options: &Options,
) -> PyResult<Vec<Unproved>> {
    let walk = || tch2trt_core::unproved(&source.load()?, samples.samples()?, &options.all.compiler);
    let own = |tch2trt_core::Unproved { number, subject, bounds, is_on_data, witnesses }| Unproved {
        number,
        subject,
        bounds,
        is_on_data,
        witnesses,
    };
    Ok(converting(py, walk)?.into_iter().map(own).collect())
}

/// A `tch2trt._conversion.trial.Trial`.
#[derive(FromPyObject)]
pub(crate) struct Runs<'py> {
    exact: Vec<PyRef<'py, Compiled>>,
    is_reduced: bool,
    written: Vec<usize>,
    run_exact: Py<PyAny>,
    run_perturbed: Py<PyAny>,
    run_reduced: Py<PyAny>,
}

/// What one of those runs gives: the result, or why a part does not take the arguments.
#[derive(FromPyObject)]
struct Ran(Value, Option<String>);

#[pyfunction]
pub(crate) fn verify_parts(
    py: Python<'_>,
    guards: Source,
    samples: Arguments,
    options: &Options,
    runs: Runs,
) -> PyResult<(bool, f64)> {
    let Runs { exact, is_reduced, written, run_exact, run_perturbed, run_reduced } = runs;
    let forward = Box::new(move |rounding, arguments: &[Data]| {
        let run = match rounding {
            Rounding::Exact => &run_exact,
            Rounding::Perturbed => &run_perturbed,
            Rounding::Reduced => &run_reduced,
        };
        let Ran(result, refusal) = call_user(|py| run.bind(py).call1((Value::all(arguments),))?.extract())?;
        Ok(refusal.map_or(Ok(result.0), Err))
    });
    let exact = exact.iter().map(|part| part.program.network.clone()).collect();
    converting(py, || {
        let conversion = options.all.prepare(PYTHON, || guards.load(), samples.samples()?)?;
        conversion.verify_parts(Parts { exact, is_reduced, written, forward })
    })
}

#[pyfunction]
pub(crate) fn compare(py: Python<'_>, got: Value, expected: Value) -> PyResult<(String, f64, String)> {
    enter(py, || tch2trt_core::compare(&got.0, &expected.0))
}

/// Does `work`, and then retracts any operators that it has declared.
fn converting<T>(py: Python<'_>, work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    let outcome = enter_with_logs(py, work);
    // This is a call of its own, so that it happens after an interruption too.
    enter(py, || tch2trt_core::retract_declarations(PYTHON))?;
    outcome
}

/// The name of each input, with the least, the tuned and the greatest size of each axis.
type Ranges = Vec<(String, Vec<[i64; 3]>)>;

#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Compiled {
    program: Program,
    /// The addresses of the model's own tensors, which the program may share.
    borrowed: Vec<Range<usize>>,
    is_cancelled: AtomicBool,
    #[pyo3(get)]
    account: Option<Py<Account>>,
    #[pyo3(get)]
    assumptions: Vec<String>,
    #[pyo3(get)]
    idle_patterns: Vec<String>,
}

impl Compiled {
    fn of(program: Program) -> Self {
        Self {
            program,
            borrowed: Vec::new(),
            is_cancelled: false.into(),
            account: None,
            assumptions: Vec::new(),
            idle_patterns: Vec::new(),
        }
    }

    /// `python` is JSON for the manifest's field of that name.
    pub(crate) fn program_for(&self, python: &str) -> Program {
        Program { python: serde_json::from_str(python).ok(), ..self.program.clone() }
    }

    fn caller(&self) -> Caller<'_> {
        Caller::new(PYTHON, &self.program.interface)
    }
}

#[pymethods]
impl Compiled {
    #[getter]
    fn arguments(&self) -> Vec<(String, Option<(Value,)>)> {
        arguments(&self.program.interface)
    }

    #[getter]
    fn error(&self) -> Option<f64> {
        self.program.verification.map(|found| found.reduced_error.unwrap_or(found.error))
    }

    #[getter]
    fn ranges(&self) -> Vec<Ranges> {
        let ranges_in = |profile: &Profile| {
            let range = |size: &Size| size.range_in(profile);
            self.program
                .interface
                .inputs
                .iter()
                .map(|spec| (spec.name.clone(), spec.shape.iter().map(range).collect()))
                .collect()
        };
        let profiles = &self.program.profiles;
        if profiles.is_empty() {
            vec![ranges_in(&Profile::default())]
        } else {
            profiles.iter().map(ranges_in).collect()
        }
    }

    #[getter]
    fn quantization(&self) -> String {
        serde_json::json!(self.program.quantization).to_string()
    }

    fn samples(&self, py: Python<'_>) -> PyResult<Vec<Value>> {
        let copy = |sample| Ok(Value(Data::Tensor(PYTHON.tensor(sample)?.copy()?)));
        enter(py, || self.program.samples.iter().map(copy).collect())
    }

    fn order(&self, py: Python<'_>, values: Vec<Value>) -> PyResult<Vec<Value>> {
        let tensors = enter(py, || self.caller().check(&self.program.profiles, in_order(values)))?;
        Ok(tensors.into_iter().map(|(_, tensor)| Value(Data::Tensor(tensor))).collect())
    }

    fn perturbed(&self, py: Python<'_>) -> PyResult<Self> {
        let mut program = self.program.clone();
        enter(py, || Conversion::perturb(&mut program))?;
        Ok(Self::of(program))
    }

    fn with_weights(&self, py: Python<'_>, state: &State) -> PyResult<Self> {
        let mut program = self.program.clone();
        program.interface.weights = state.weights(py)?;
        Ok(Self::of(program))
    }

    fn first_state(&self) -> State {
        State::first_of(&self.program.interface)
    }

    #[pyo3(signature = (values, state = None))]
    fn evaluate(&self, py: Python<'_>, values: Vec<Value>, state: Option<&State>) -> PyResult<Value> {
        state.unwrap_or(&self.first_state()).with(py, |state| {
            let outputs = self.caller().evaluate(&self.program.network, in_order(values), state)?;
            Ok(Value(Data::from(&self.caller().nest(&outputs)?)))
        })
    }

    fn run_plugin(&self, py: Python<'_>, x: Value, on_gpu: bool) -> PyResult<Value> {
        let run = || tch2trt_driver::run_plugin(PYTHON, &self.program.network, &x.into_tensor()?, on_gpu);
        Ok(Value(Data::Tensor(enter_with_logs(py, run)?)))
    }

    fn build(&self, py: Python<'_>, options: &Options, python: &str) -> PyResult<Plan> {
        let program = self.program_for(python);
        let builder = options.all.for_builder();
        let build = || tch2trt_driver::build_program(PYTHON, &program, &builder, Some(&self.is_cancelled));
        enter_with_logs(py, || py.detach(build)).map(Plan)
    }

    fn apart_from_model(&self, py: Python<'_>) -> PyResult<Self> {
        let copy = || tch2trt_core::with_own_weights(&self.program.network, &self.borrowed);
        let network = enter(py, || py.detach(copy))?;
        Ok(Self {
            account: self.account.as_ref().map(|account| account.clone_ref(py)),
            assumptions: self.assumptions.clone(),
            idle_patterns: self.idle_patterns.clone(),
            ..Self::of(Program { network, ..self.program.clone() })
        })
    }

    fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}
