//! A model as Python hands it over.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use tch2trt_core::host::Tensor;
use tch2trt_core::{Doubt, Exported, Model, Original, Result};
use tch2trt_network::program::CallRules;

use crate::entry::call_back;
use crate::host::{PYTHON, TorchScript, Value};

#[derive(FromPyObject)]
pub(crate) enum Source {
    File(PathBuf),
    /// A `tch2trt._host.program.Program`.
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

/// A `tch2trt._host.program.Reference`.
#[derive(FromPyObject)]
pub(crate) struct Live {
    step: Py<PyAny>,
    numbers: Vec<String>,
    doubts: Vec<GivenDoubt>,
    owns_weights: bool,
    is_live: bool,
}

/// A `tch2trt._capture.original.Doubt`.
#[derive(FromPyObject)]
struct GivenDoubt {
    shapes: Vec<Vec<i64>>,
    samples: Vec<Value>,
    reason: String,
}

/// A `tch2trt._host.calls.Rules`.
#[derive(FromPyObject)]
pub(crate) struct Rules {
    required: Vec<String>,
    ordered: Vec<String>,
    distinct: bool,
}

impl Live {
    fn into_original(self) -> Result<Original> {
        let Self { step, numbers, doubts, owns_weights, is_live } = self;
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
            is_live,
        })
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
                let call_rules = |Rules { required, ordered, distinct }| CallRules {
                    required,
                    ordered,
                    distinct,
                    ..CallRules::default()
                };
                let program = Exported {
                    graph: graph.into_bytes(),
                    weights: weights.collect::<Result<_>>()?,
                    samples: tensors(samples)?,
                    original: original.map(Live::into_original).transpose()?,
                    rules: rules.map(call_rules),
                };
                Model::from_program(PYTHON, program)
            }
        }
    }
}
