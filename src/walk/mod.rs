//! The walk: partial evaluation of a model, which leaves a network behind.
//!
//! Everything that is known in advance is computed now: control flow, containers, arithmetic on sizes,
//! and any operator whose inputs are constants. Each remaining operator goes to its converter, and each remaining
//! branch or loop becomes one of TensorRT's.
//!
//! A walk is first tried without running the model. It starts again, with libtorch computing every node on
//! the samples beside it, if it needs what only that can tell: the result of an unsupported operator, or
//! whether a tensor that is written to shares memory with another.

mod aliases;
mod arguments;
mod branches;
mod calls;
mod containers;
mod control;
mod copies;
mod counts;
mod dispatch;
mod floats;
mod folding;
mod guards;
mod items;
mod language;
mod loops;
mod nested;
mod numbers;
mod queries;
mod regions;
mod size_tensors;
mod stacks;
mod traces;
mod value;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use tch2trt_network::converter::{Args, Context, Converter, Registry};
use tch2trt_network::{DType, Network, Origin, Scalar, Tensor, TensorId};
use tch2trt_tensorrt::manifest::{Key, Structure};
use value::{Content, TensorRef, Value};

use crate::frontend::{Module, Source};
use crate::inputs::Inputs;
use crate::{Assumption, Error, Obstacle, Options, Report, Result, limits};

/// A model as a network.
pub(crate) struct Walked {
    pub(crate) network: Network,
    /// The model's result, with the names of the network's outputs as leaves.
    pub(crate) result: Structure,
    /// If asked for, each converter's results beside libtorch's.
    pub(crate) probes: Vec<Probe>,
    pub(crate) warnings: BTreeSet<String>,
    pub(crate) assumptions: Vec<Assumption>,
}

pub(crate) struct Probe {
    pub(crate) origin: Arc<Origin>,
    pub(crate) tensor: Tensor,
    pub(crate) expected: tch::Tensor,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Quick,
    /// libtorch runs every node on the samples.
    Sampling,
    /// As `Sampling`, and the results are kept.
    Probing,
}

/// Walks `forward`. Sizes of `inputs` that turn out to have to be equal become one symbol.
pub(crate) fn walk(
    module: &Module,
    inputs: &mut Inputs,
    options: &Options,
    mut mode: Mode,
) -> Result<Walked> {
    let registry = Registry::global()?;
    loop {
        let mut walk = Walk::new(module, registry, options, mode);
        let outcome = walk.forward(inputs);
        if inputs.merge_equated_sizes(walk.network.requirements()) {
            continue;
        }
        return match outcome {
            Err(Stop::NeedsSamples) if mode == Mode::Quick => {
                mode = Mode::Sampling;
                continue;
            }
            _ if !walk.obstacles.is_empty() => Err(Report::new(walk.obstacles).into()),
            Err(stop) => Err(stop.into_error(&walk.origin)),
            Ok(result) => Ok(walk.finish(result)),
        };
    }
}

/// Why a node gave no values.
enum Stop {
    /// We cannot do it. The walk notes that, and goes on.
    Unsupported(Option<String>),
    /// It cannot be done with these inputs.
    Invalid(String),
    /// The walk must start again in [`Mode::Sampling`].
    NeedsSamples,
    /// The walk is over.
    Failed(Box<Error>),
}

type Step<T> = std::result::Result<T, Stop>;

impl Stop {
    fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported(Some(reason.into()))
    }

    fn into_error(self, origin: &Origin) -> Error {
        match self {
            Self::Failed(error) => *error,
            Self::Unsupported(reason) => {
                Report::new([Obstacle::new(origin.clone(), reason, Vec::new())]).into()
            }
            Self::Invalid(message) => Error::Operator { origin: origin.clone(), message },
            Self::NeedsSamples => Error::Model(format!("{origin} could not be run on the samples")),
        }
    }
}

impl From<tch2trt_network::Error> for Stop {
    fn from(error: tch2trt_network::Error) -> Self {
        match error {
            tch2trt_network::Error::Unsupported(reason) | tch2trt_network::Error::Declined(reason) => {
                Self::unsupported(reason)
            }
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl From<tch::TchError> for Stop {
    fn from(error: tch::TchError) -> Self {
        Self::Invalid(crate::tensors::message(&error))
    }
}

/// Where the function being walked was called from.
#[derive(Clone, Default)]
struct Scope {
    module: Rc<str>,
    /// The innermost line of the user's own code.
    caller: Option<Source>,
}

struct Walk<'a> {
    module: &'a Module,
    registry: &'static Registry,
    options: &'a Options,
    mode: Mode,
    network: Network,
    scope: Scope,
    /// The node being walked.
    origin: Arc<Origin>,
    /// Once there is one, the network is useless, and the walk goes on only to find the rest.
    obstacles: Vec<Obstacle>,
    warnings: BTreeSet<String>,
    /// The first place where a Python float that is known only at run time became a tensor.
    narrowed_float: Option<Arc<Origin>>,
    traced_constants: traces::TracedConstants,
    probes: Vec<Probe>,
    /// The innermost branch or loop body that the data decides on.
    region: Option<regions::Region>,
    /// The calls that gave a number of rows that depends on the data, by their results.
    shortenable: HashMap<TensorId, (&'static Converter, Args)>,
    /// What each placeholder in a list stands for.
    stacks: Vec<(Rc<str>, Value)>,
    nesting: nested::Nesting,
    floats: floats::Floats,
    /// The lists that have been read inside branches and loops.
    lists_read: Vec<stacks::List>,
    /// The value of each count on the samples.
    counts: HashMap<String, i64>,
    /// The nodes walked, and the bytes by which folding has outgrown its inputs.
    steps: usize,
    folded_bytes: usize,
}

impl<'a> Walk<'a> {
    fn new(module: &'a Module, registry: &'static Registry, options: &'a Options, mode: Mode) -> Self {
        Self {
            module,
            registry,
            options,
            mode,
            network: Network::default(),
            scope: Scope::default(),
            origin: Origin::new("the model's inputs", "", None).into(),
            obstacles: Vec::new(),
            warnings: BTreeSet::new(),
            narrowed_float: None,
            traced_constants: Default::default(),
            probes: Vec::new(),
            region: None,
            shortenable: HashMap::new(),
            stacks: Vec::new(),
            nesting: nested::Nesting::default(),
            floats: floats::Floats::default(),
            lists_read: Vec::new(),
            counts: HashMap::new(),
            steps: 0,
            folded_bytes: 0,
        }
    }

    fn finish(self, result: Structure) -> Walked {
        let suspects = self.traced_constants.suspects(&self.network);
        let traced = suspects.map(|suspects| Assumption::TracedSizes { suspects });
        let narrowed = self.narrowed_float.map(|origin| Assumption::Narrowed {
            what: format!("Python's arithmetic on floats, as for {origin},"),
        });
        let assumptions = traced.into_iter().chain(narrowed).collect();
        Walked { network: self.network, result, probes: self.probes, warnings: self.warnings, assumptions }
    }

    /// The arguments of `forward`, without `self`.
    fn inputs(&mut self, inputs: &Inputs) -> Step<Vec<Value>> {
        let mut values = Vec::new();
        for input in &inputs.tensors {
            let tensor = self.network.add_input(&input.name, input.ty.clone())?;
            values.push(match input.integer() {
                Some(sample) => Value::Number(tensor, Some(Scalar::Int(sample))),
                None => {
                    let sample = (self.mode > Mode::Quick).then(|| input.sample.copy());
                    Value::Tensor(TensorRef::new(Content::Network(tensor), sample))
                }
            });
        }
        let arguments = |values: &[Value]| -> Vec<_> {
            inputs.arguments.iter().map(|(_, structure)| Value::of_structure(structure, values)).collect()
        };
        let mut bindings = self.guard(&arguments(&values))?;
        for (input, value) in inputs.tensors.iter().zip(&mut values) {
            if let Some(size) = self.integer_argument(&input.path, &mut bindings)? {
                *value = size;
            }
        }
        Ok(arguments(&values))
    }

    fn forward(&mut self, inputs: &Inputs) -> Step<Structure> {
        let mut arguments = vec![Value::of_module(&self.module.root, "")];
        arguments.extend(self.inputs(inputs)?);
        let result = self.call_method("forward", arguments)?.pop().unwrap_or(Value::None);

        self.enter(Origin::new("the model's result", "", None));
        let result = self.structure(&result, 0)?;
        let count = result.leaves("").len();
        if count == 0 {
            return Err(Stop::unsupported("it holds no tensor"));
        }
        let mut names =
            self.options.output_names_for(count).map_err(|error| Stop::Failed(error.into()))?.iter();
        result.try_map("output", &mut |path, tensor| {
            let name = names.next().map_or(path, String::as_str);
            self.network.add_output(name, tensor)?;
            Ok(name.to_owned())
        })
    }

    /// A number that is known only at run time becomes a tensor of rank 0.
    fn structure(&mut self, value: &Value, depth: usize) -> Step<Structure<Tensor>> {
        if depth > limits::NESTING {
            return Err(Stop::Failed(limits::too_deep("the model's result").into()));
        }
        if let Value::Missing(refusal) = value {
            return Err(Stop::unsupported(&**refusal));
        }
        let mut each =
            |items: &[Value]| items.iter().map(|item| self.structure(item, depth + 1)).collect::<Step<_>>();
        Ok(match value {
            Value::List(list) => Structure::List(each(&list.items())?),
            Value::Tuple(items) => Structure::Tuple(each(items)?),
            Value::Dict(dict) => {
                let (keys, items): (Vec<_>, Vec<_>) = dict.items().into_iter().unzip();
                let key = |key: Value| match (key.int(), key) {
                    (Some(key), _) => Ok(Key::Int(key)),
                    (_, Value::Str(key)) => Ok(Key::Str(key.to_string())),
                    _ => {
                        Err(Stop::unsupported("it holds a dict whose keys are neither strings nor integers"))
                    }
                };
                let keys = keys.into_iter().map(key).collect::<Step<Vec<_>>>()?;
                Structure::Dict(keys.into_iter().zip(each(&items)?).collect())
            }
            Value::Tensor(tensor) => {
                self.refresh(&tensor.slot())?;
                Structure::Tensor(self.tensor(&tensor.content())?)
            }
            other => match other.known().map(|data| data.to_structure()) {
                Some(Ok(constant)) => {
                    constant.try_map("", &mut |_, _| Err(Stop::Invalid("a stray tensor".into())))?
                }
                Some(Err(what)) => return Err(Stop::unsupported(format!("it holds {what}"))),
                None => Structure::Tensor(self.number(other)?),
            },
        })
    }

    /// A number as a tensor of rank 0.
    fn number(&mut self, value: &Value) -> Step<Tensor> {
        if matches!(value, Value::Float(real) if real.constant().is_none()) {
            self.narrowed_float.get_or_insert_with(|| self.origin.clone());
        }
        let mut ctx = Context::new(&mut self.network);
        Ok(match value {
            Value::Bool(truth) if truth.constant().is_some() => ctx.cast(truth, DType::Bool)?,
            Value::Bool(truth) => ctx.greater(truth, 0)?,
            Value::Int(dim) => ctx.cast(dim, DType::I64)?,
            Value::Float(real) => ctx.real(real)?,
            Value::Number(tensor, _) => tensor.clone(),
            // Only after an obstacle, which is what will be reported.
            Value::Unknown => return Err(Stop::Invalid("a value is unknown".into())),
            other => return Err(Stop::unsupported(format!("it needs {} as a tensor", other.describe()))),
        })
    }

    fn context(&mut self) -> Context<'_> {
        Context::new(&mut self.network)
            .preferring_plugins(self.options.plugins)
            .with_capacity(self.options.capacity)
    }

    fn enter(&mut self, origin: Origin) {
        self.origin = origin.into();
        self.network.set_origin(self.origin.clone());
    }

    /// Notes an obstacle at the current node. Any other stop is passed on, unless it may only be the
    /// consequence of an earlier obstacle.
    fn survive(&mut self, stop: Stop, inputs: &[Value]) -> Step<()> {
        match stop {
            Stop::Unsupported(_) if self.mode == Mode::Quick => Err(Stop::NeedsSamples),
            Stop::Unsupported(reason) => {
                let types = inputs.iter().flat_map(Value::tensors).map(|tensor| tensor.describe()).collect();
                self.obstacles.push(Obstacle::new(Origin::clone(&self.origin), reason, types));
                Ok(())
            }
            Stop::Invalid(_) if !self.obstacles.is_empty() => Ok(()),
            Stop::Invalid(_) => Err(Stop::Failed(stop.into_error(&self.origin).into())),
            Stop::NeedsSamples | Stop::Failed(_) => Err(stop),
        }
    }
}
