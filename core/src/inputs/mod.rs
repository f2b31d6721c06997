//! A model's inputs: samples, shapes and names, brought together as a flat list of tensors.

mod feed;
mod generate;
mod integers;
mod nesting;
mod noise;
mod probes;
mod ranges;
mod resize;
mod state;
mod stored;
mod supply;
pub(crate) mod swappable;

pub(crate) use feed::{as_engine_takes, check_rules, order};
pub(crate) use probes::nudged;
use supply::Supplied;
use tch2trt_network::program::{Argument, CallRules, Distribution, Structure};
use tch2trt_network::{DType, Origin, Scalar, TensorType};

use crate::assumption::Assumption;
use crate::frontend::attributes::{self, StateValues};
use crate::frontend::{Module, Parameter};
use crate::host::{self, Data, Tensor};
use crate::options::Options;
use crate::samples::Samples;
use crate::shape::Shape;
use crate::{Error, Obstacle, Report, Result, limits};

#[derive(Clone)]
pub(crate) struct Inputs {
    /// Each argument's name and value, with indices into `tensors` as leaves.
    pub(crate) arguments: Vec<(String, Structure<usize>)>,
    pub(crate) tensors: Vec<Input>,
    pub(crate) assumptions: Vec<Assumption>,
}

#[derive(Clone)]
pub(crate) struct Input {
    /// Its name in the engine.
    pub(crate) name: String,
    /// Its path from the argument's name.
    pub(crate) path: String,
    pub(crate) ty: TensorType,
    pub(crate) sample: Tensor,
    /// The sample as the user gave it, if that has another type or other strides.
    as_given: Option<Tensor>,
    /// The model writes to it.
    is_written: bool,
    /// The model takes it as a Python `int`, and the engine as a tensor of rank 0.
    is_integer: bool,
    /// The model takes it as a complex tensor. Its type and its sample have a last axis for the two parts.
    pub(crate) is_complex: bool,
    source: Source,
    /// The range of each axis in each profile, if there are several.
    profiles: Vec<Vec<[i64; 3]>>,
}

/// Where the value of an input comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Argument,
    /// The model keeps it at the input's path, as a Python number or as a tensor.
    State {
        is_number: bool,
    },
    /// It is the model's parameter at the input's path.
    Swappable,
    /// It stands for random numbers.
    Noise(Distribution),
}

impl Input {
    fn new(name: &str, path: &str, ty: TensorType, sample: Tensor, source: Source) -> Self {
        Self {
            name: name.to_owned(),
            path: path.to_owned(),
            ty,
            sample,
            as_given: None,
            is_written: false,
            is_integer: false,
            is_complex: false,
            source,
            profiles: Vec::new(),
        }
    }

    /// A value of this input, in the type that the model has for it.
    pub(crate) fn as_model_takes(&self, value: &Tensor) -> host::Result<Tensor> {
        if self.is_complex { value.view_as_complex() } else { Ok(value.clone()) }
    }
}

impl Inputs {
    /// Does `work` with the inputs. Where samples must be made, they are small unless that fails.
    pub(crate) fn resolved<T>(
        module: &Module,
        samples: &Samples,
        options: &Options,
        work: impl Fn(Self) -> Result<T>,
    ) -> Result<T> {
        options.shapes.iter().try_for_each(Shape::validate)?;
        if let Some(small) = Shape::for_small_samples(&options.shapes)
            && let Ok((inputs, true)) = Self::resolve(module, samples, options, &small)
            && let outcome @ (Ok(_) | Err(Error::Unsupported(_))) = work(inputs)
        {
            return outcome;
        }
        work(Self::resolve(module, samples, options, &options.shapes)?.0)
    }

    /// Missing samples are made for `shapes`. This also says whether there were any.
    fn resolve(
        module: &Module,
        samples: &Samples,
        options: &Options,
        shapes: &[Shape],
    ) -> Result<(Self, bool)> {
        let supplied = Self::supplied(module, samples, options, shapes, true);
        // Inputs are taken as f32, which a model that is f64 throughout cannot run on.
        if module.float_type() == Some(DType::F64)
            && !supplied.as_ref().is_ok_and(|(inputs, _)| inputs.run(module, &inputs.samples()).is_ok())
        {
            let reason =
                "its weights are f64, which TensorRT does not have; call `model.float()` before saving it";
            let obstacle = Obstacle::new(Origin::new("the model", "", None), Some(reason.into()), Vec::new());
            return Err(Report::new([obstacle]).into());
        }
        let (inputs, supplied) = supplied?;
        // Cropping can leave indices that point into what was cut off.
        let has_indices = inputs.tensors.iter().any(|input| input.ty.dtype.is_integer());
        if supplied.has_cropped && has_indices && inputs.run(module, &inputs.samples()).is_err() {
            return Ok((Self::supplied(module, samples, options, shapes, false)?.0, true));
        }
        Ok((inputs, !supplied.is_empty()))
    }

    /// Without `uses_stored`, missing samples are all generated.
    fn supplied(
        module: &Module,
        samples: &Samples,
        options: &Options,
        shapes: &[Shape],
        uses_stored: bool,
    ) -> Result<(Self, Supplied)> {
        let mut inputs = Self { arguments: Vec::new(), tensors: Vec::new(), assumptions: Vec::new() };
        let (arguments, supplied) = supply::arguments(module, samples, options, shapes, uses_stored)?;
        inputs.assumptions.extend(supplied.assumptions());
        for (parameter, value) in module.arguments.iter().zip(arguments) {
            if parameter.template.is_none() {
                inputs.assumptions.extend(frozen_argument(&parameter.name, &value));
            }
            let structure = value.try_map(&parameter.name, &mut |path, sample| inputs.push(path, sample))?;
            inputs.arguments.push((parameter.name.clone(), structure));
        }
        for (input, stored) in inputs.tensors.iter_mut().zip(&module.stored) {
            input.is_integer = stored.is_integer && input.ty.shape.is_empty();
        }
        if supplied.has_integers {
            inputs.align_integers(module)?;
        }
        let names = options.input_names_for(inputs.tensors.len())?;
        inputs.tensors.iter_mut().zip(names).for_each(|(input, name)| input.name.clone_from(name));

        for (index, shape) in inputs.assign(&options.shapes)? {
            let input = &mut inputs.tensors[index];
            input.widen(&if supplied.has(&input.path) {
                shape.tuned_for_largest()
            } else {
                shape.clone()
            })?;
        }
        if !options.shapes.is_empty() && options.profiles.is_empty() {
            inputs.follow_relations(module, &|path| supplied.has(path))?;
        }
        inputs.add_profiles(&options.profiles)?;
        for (input, stored) in inputs.tensors.iter().zip(&module.stored) {
            if stored.is_complex != input.is_complex {
                let kind = if stored.is_complex { "complex" } else { "real" };
                return Err(Error::Inputs(format!("the program was exported for a {kind} `{}`", input.name)));
            }
            if let Some(dtype) = stored.dtype.filter(|dtype| *dtype != input.ty.dtype) {
                return Err(Error::Inputs(format!(
                    "`{}` is {}, and the program was exported for {dtype}",
                    input.name, input.ty
                )));
            }
        }
        Ok((inputs, supplied))
    }

    pub(crate) fn samples(&self) -> Vec<Tensor> {
        self.tensors.iter().map(|input| input.sample.clone()).collect()
    }

    /// Drops the inputs that a walk has added.
    pub(crate) fn keep_only_arguments(&mut self) {
        self.tensors.retain(|input| input.source == Source::Argument);
    }

    pub(crate) fn note_writes(&mut self, rules: &CallRules) {
        self.tensors.iter_mut().for_each(|input| input.is_written = rules.writes.contains_key(&input.name));
    }

    /// What PyTorch computes, with `values` in place of the samples: the model's result, and what the call leaves
    /// behind. That is the next state, and then the inputs that it writes to.
    pub(crate) fn run(&self, module: &Module, values: &[Tensor]) -> Result<(Data, Vec<Tensor>)> {
        self.run_with_weights(module, values, Vec::new())
    }

    /// As [`Inputs::run`], with `weights` in place of the model's own for this one call.
    pub(crate) fn run_with_weights(
        &self,
        module: &Module,
        values: &[Tensor],
        weights: StateValues,
    ) -> Result<(Data, Vec<Tensor>)> {
        let copies = values.iter().map(Tensor::copy).collect::<Result<Vec<_>, _>>()?;
        self.run_in_place(module, &copies, weights)
    }

    /// As [`Inputs::run_with_weights`], where the model gets the very tensors of `values`, and may write to them.
    pub(crate) fn run_in_place(
        &self,
        module: &Module,
        values: &[Tensor],
        weights: StateValues,
    ) -> Result<(Data, Vec<Tensor>)> {
        let arguments = self.arguments_with(values)?;
        let mut state = self.state_with(values)?;
        let count = state.len();
        state.extend(weights);
        // These aliases keep their shapes even if the model changes an argument's, as with `unsqueeze_`.
        let written = self.tensors.iter().zip(values).filter(|(input, _)| input.is_written);
        let written = written.map(|(_, value)| value.detach()).collect::<host::Result<Vec<_>>>()?;
        let result = self.with_noise(module.host, values, || module.forward(&arguments, &mut state))?;
        module.restore(&state.split_off(count))?;
        let result = result.map_err(|message| {
            Error::Model(format!("PyTorch cannot run the model on these inputs: {message}"))
        })?;
        let next = state.iter().map(|(_, value)| attributes::as_tensor(module.host, value));
        let written = written.iter().map(Tensor::as_network_holds);
        Ok((result, next.chain(written).collect::<Result<_, _>>()?))
    }

    /// The arguments of `forward`, with `values` in place of the samples.
    pub(crate) fn arguments_with(&self, values: &[Tensor]) -> Result<Vec<Data>> {
        let typed = self.tensors.iter().zip(values).map(|(input, value)| input.as_model_takes(value));
        let values = typed.collect::<Result<Vec<_>, _>>()?;
        let argument = |(_, value): &(String, Structure<usize>)| {
            let with_integers = integers::substitute(value, &|index| {
                let value = &values[*index];
                let integer = self.tensors[*index].is_integer.then(|| value.item().ok().map(Scalar::to_i64));
                integer.flatten().map_or_else(|| Structure::Tensor(value.clone()), Structure::Int)
            });
            Data::from(&with_integers)
        };
        Ok(self.arguments.iter().map(argument).collect())
    }

    pub(crate) fn manifest_arguments(&self) -> Vec<Argument> {
        let argument = |(name, value): &(String, Structure<usize>)| {
            Argument::new(name, value.map(|index| self.tensors[*index].name.clone()))
        };
        self.arguments.iter().map(argument).collect()
    }

    /// The arguments that a call cannot leave out although they hold no tensor, because the model would then not get
    /// the value that is fixed in the engine. An exported program does not record its model's defaults.
    pub(crate) fn required_arguments(&self, module: &Module) -> Vec<String> {
        let is_required = |(parameter, (_, value)): &(&Parameter, &(String, Structure<usize>))| {
            let is_default = |default: &Data| {
                default.to_structure().is_ok_and(|default| value.zip(&default, &mut |_, _| ()).is_some())
            };
            let means_another = match &parameter.default {
                Some(default) => !is_default(default),
                None => module.is_exported() && *value != Structure::None,
            };
            means_another && value.leaves("").is_empty()
        };
        let required = module.arguments.iter().zip(&self.arguments).filter(is_required);
        required.map(|(parameter, _)| parameter.name.clone()).collect()
    }

    /// The input that each shape is for.
    fn assign<'a>(&self, shapes: &'a [Shape]) -> Result<Vec<(usize, &'a Shape)>> {
        let mut next = (0..self.tensors.len()).filter(|index| !self.tensors[*index].is_integer);
        let mut assigned = Vec::<(usize, _)>::new();
        for shape in shapes {
            shape.validate()?;
            let index = shape.name.as_ref().map_or_else(|| next.next(), |name| self.find(name));
            let index = index.ok_or_else(|| {
                no_such_input(&format!("the shape `{shape}`"), self.tensors.iter().map(|input| &input.name))
            })?;
            if assigned.iter().any(|(earlier, _)| *earlier == index) {
                return Err(Error::Inputs(format!("`{}` is given two shapes", self.tensors[index].name)));
            }
            assigned.push((index, shape));
        }
        Ok(assigned)
    }

    fn push(&mut self, path: &str, given: &Tensor) -> Result<usize> {
        let unfit = || Error::Inputs(format!("`{path}` is {given}, which TensorRT cannot take"));
        let sample = given.as_network_holds()?;
        let ty = sample.ty().ok_or_else(unfit)?;
        limits::check_sample_bytes(
            format!("the sample of `{path}`"),
            (sample.numel() as u64).saturating_mul(ty.dtype.size() as u64),
        )?;
        let is_complex = given.is_complex();
        let given = given.as_pairs()?.detach()?.to_cpu()?;
        let is_narrowed = given.dtype() == Some(DType::F64);
        if is_narrowed {
            self.assumptions.push(Assumption::Narrowed { what: format!("the input `{path}`") });
        }
        let as_given = (is_narrowed || !given.is_contiguous()).then_some(given);
        let sample = sample.detach()?.to_cpu()?.contiguous()?;
        self.tensors.push(Input {
            as_given,
            is_complex,
            ..Input::new(path, path, ty, sample, Source::Argument)
        });
        Ok(self.tensors.len() - 1)
    }

    /// The input that goes by `name`: in the engine, or by its argument's name or position.
    fn find(&self, name: &str) -> Option<usize> {
        let path = nesting::canonical(self.arguments.iter().map(|(name, _)| &**name), name);
        let by = |field: fn(&Input) -> &str, wanted: &str| {
            self.tensors.iter().position(|input| field(input) == wanted)
        };
        by(|input| &input.name, name).or_else(|| by(|input| &input.path, &path))
    }
}

/// A number that a scripted model takes as an argument is part of the engine.
fn frozen_argument(name: &str, value: &Structure<Tensor>) -> Option<Assumption> {
    let value = match value {
        Structure::Int(value) => value.to_string(),
        Structure::Float(value) => format!("{value:?}"),
        Structure::Bool(value) => value.to_string(),
        _ => return None,
    };
    Some(Assumption::frozen(name, value, "only a scripted model's tensors are inputs"))
}

fn no_such_input<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Error {
    let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    Error::Inputs(format!("{what} matches none of the engine's inputs, which are {}", names.join(", ")))
}
