//! A model's inputs: samples, shapes and names, brought together as a flat list of tensors.

mod feed;
mod generate;
mod nesting;
mod samples;
mod shape;

use std::rc::Rc;

pub(crate) use feed::order;
use samples::Given;
pub use samples::{Sample, Samples};
pub use shape::{Axis, Shape};
use tch::{Device, Kind, Tensor};
use tch2trt_network::{DType, Dim, Origin, Point, Relation, Requirement, Symbol, TensorType};
use tch2trt_tensorrt::manifest::{Argument, Structure};

use crate::frontend::{Data, Module};
use crate::{Error, Obstacle, Options, Report, Result, limits, tensors};

#[derive(Clone)]
pub(crate) struct Inputs {
    /// Each argument's name and value, with indices into `tensors` as leaves.
    pub(crate) arguments: Vec<(String, Structure<usize>)>,
    pub(crate) tensors: Vec<Input>,
}

#[derive(Clone)]
pub(crate) struct Input {
    /// Its name in the engine.
    pub(crate) name: String,
    /// Its path from the argument's name.
    pub(crate) path: String,
    pub(crate) ty: TensorType,
    pub(crate) sample: Rc<Tensor>,
}

impl Inputs {
    pub(crate) fn resolve(module: &Module, samples: Samples, options: &Options) -> Result<Self> {
        options.shapes.iter().try_for_each(Shape::validate)?;
        if module.float_kind() == Some(Kind::Double) {
            let reason =
                "its weights are f64, which TensorRT does not have; call `model.float()` before saving it";
            return Err(Report::new([Obstacle::new(
                Origin::new("the model", "", None),
                Some(reason.into()),
                Vec::new(),
            )])
            .into());
        }
        let mut inputs = Self { arguments: Vec::new(), tensors: Vec::new() };
        for (parameter, value) in module.arguments.iter().zip(arguments(module, samples, options)?) {
            let structure = value.try_map(&parameter.name, &mut |path, sample| inputs.push(path, sample))?;
            inputs.arguments.push((parameter.name.clone(), structure));
        }
        let names = options.input_names_for(inputs.tensors.len())?;
        inputs.tensors.iter_mut().zip(names).for_each(|(input, name)| input.name.clone_from(name));

        let (mut next, mut shaped) = (0.., Vec::new());
        for shape in &options.shapes {
            let index = match &shape.name {
                Some(name) => inputs.find(name),
                None => next.next().filter(|index| *index < inputs.tensors.len()),
            };
            let index = index.ok_or_else(|| {
                no_such_input(&format!("the shape `{shape}`"), inputs.tensors.iter().map(|input| &input.name))
            })?;
            if shaped.contains(&index) {
                return Err(Error::Inputs(format!("`{}` is given two shapes", inputs.tensors[index].name)));
            }
            shaped.push(index);
            inputs.tensors[index].widen(shape)?;
        }
        for (input, stored) in inputs.tensors.iter().zip(&module.stored) {
            if let Some(dtype) = stored.dtype.filter(|dtype| *dtype != input.ty.dtype) {
                return Err(Error::Inputs(format!(
                    "`{}` is {}, and the program was exported for {dtype}",
                    input.name, input.ty
                )));
            }
        }
        Ok(inputs)
    }

    /// These inputs with the ranges that an exported program records, the more generous first.
    pub(crate) fn with_stored_ranges(&self, module: &Module) -> Vec<Self> {
        let widened = |choice: usize| {
            let mut inputs = self.clone();
            let mut pairs = inputs.tensors.iter_mut().zip(&module.stored);
            pairs
                .try_for_each(|(input, stored)| input.widen(&Shape::new(stored.ranges[choice].clone())))
                .ok()?;
            Some(inputs)
        };
        let choices =
            if module.stored.iter().all(|input| input.ranges[0] == input.ranges[1]) { 0..1 } else { 0..2 };
        choices.filter(|_| !module.stored.is_empty()).filter_map(widened).collect()
    }

    pub(crate) fn samples(&self) -> Vec<Tensor> {
        self.tensors.iter().map(|input| input.sample.shallow_clone()).collect()
    }

    /// These inputs with the samples cropped to the smallest shapes, unless they have those already.
    pub(crate) fn smallest(&self) -> Result<Option<Self>> {
        let mut cropped = self.clone();
        for input in &mut cropped.tensors {
            for (axis, dim) in (0..).zip(&mut input.ty.shape) {
                if let Some(mut symbol) = dim.symbol().cloned() {
                    input.sample = input.sample.f_narrow(axis, 0, symbol.min)?.f_contiguous()?.into();
                    symbol.sample = symbol.min;
                    *dim = symbol.into();
                }
            }
        }
        let changed = self.tensors.iter().zip(&cropped.tensors).any(|(before, after)| before.ty != after.ty);
        Ok(changed.then_some(cropped))
    }

    /// The arguments of `forward`, with `values` in place of the samples.
    pub(crate) fn arguments_with(&self, values: &[Tensor]) -> Vec<Data> {
        let argument = |(_, value): &(String, Structure<usize>)| {
            Data::from(&value.map(|index| values[*index].shallow_clone()))
        };
        self.arguments.iter().map(argument).collect()
    }

    pub(crate) fn manifest_arguments(&self) -> Vec<Argument> {
        let argument = |(name, value): &(String, Structure<usize>)| {
            Argument::new(name, value.map(|index| self.tensors[*index].name.clone()))
        };
        self.arguments.iter().map(argument).collect()
    }

    /// Gives sizes that `requirements` equate one symbol, over what their ranges share. Says whether any were.
    pub(crate) fn merge_equated_sizes(&mut self, requirements: &[Requirement]) -> bool {
        let equations = requirements.iter().filter(|requirement| requirement.relation == Relation::Equal);
        let mut merged = false;
        for (a, b) in equations.filter_map(|equation| equation.left.equated_symbols(&equation.right)) {
            let dims = self.tensors.iter_mut().flat_map(|input| &mut input.ty.shape);
            let mut dims: Vec<_> = dims
                .filter(|dim| dim.symbol().is_some_and(|s| s.name == a.name || s.name == b.name))
                .collect();
            let Some(first) = dims.first().and_then(|dim| dim.symbol()).cloned() else { continue };
            let min = dims.iter().map(|dim| dim.at(Point::Min)).fold(first.min, i64::max);
            let max = dims.iter().map(|dim| dim.at(Point::Max)).fold(first.max, i64::min);
            if (a.min, a.max) != (b.min, b.max) {
                log::warn!("{} and {} must be equal, so both are limited to {min}..{max}", a.name, b.name);
            }
            let shared =
                Dim::from(Symbol::new(&first.name, [min, first.opt.min(max).max(min), max], first.sample));
            merged |= dims.iter().any(|dim| **dim != shared);
            dims.iter_mut().for_each(|dim| dim.clone_from(&shared));
        }
        merged
    }

    fn push(&mut self, path: &str, sample: &Tensor) -> Result<usize> {
        let unfit = || {
            Error::Inputs(format!("`{path}` is {}, which TensorRT cannot take", tensors::describe(sample)))
        };
        let sample = &narrowed(path, sample)?;
        let ty = tensors::type_of(sample).ok_or_else(unfit)?;
        limits::check_sample_bytes(
            format!("the sample of `{path}`"),
            (sample.numel() as u64).saturating_mul(ty.dtype.size() as u64),
        )?;
        let sample = sample.f_detach()?.f_to_device(Device::Cpu)?.f_contiguous()?.into();
        self.tensors.push(Input { name: path.to_owned(), path: path.to_owned(), ty, sample });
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

impl Input {
    /// Lets the input take all that `shape` allows.
    fn widen(&mut self, shape: &Shape) -> Result<()> {
        let sizes = self.sample.size();
        let within = shape.axes.iter().zip(&sizes).all(|(axis, size)| (axis.min..=axis.max).contains(size));
        if !within
            || sizes.len() != shape.axes.len()
            || shape.dtype.is_some_and(|dtype| {
                dtype != self.ty.dtype && (dtype, self.ty.dtype) != (DType::F64, DType::F32)
            })
        {
            return Err(Error::Inputs(format!(
                "the sample of `{}` is {}, which is not within `{shape}`",
                self.name, self.ty
            )));
        }
        let dim = |(index, (axis, size)): (usize, (&Axis, i64))| {
            Symbol::new(
                format!("{}.size({index})", self.name),
                [axis.min, axis.opt.unwrap_or(size), axis.max],
                size,
            )
            .into()
        };
        self.ty.shape = shape.axes.iter().zip(sizes).enumerate().map(dim).collect();
        Ok(())
    }
}

/// The arguments of `forward`, with samples generated for the inputs that have only a shape.
fn arguments(module: &Module, samples: Samples, options: &Options) -> Result<Vec<Structure<Tensor>>> {
    let parameters = &module.arguments;
    let canonical =
        |name: &str| nesting::canonical(parameters.iter().map(|parameter| &*parameter.name), name);
    let mut named: Vec<_> = match samples.0 {
        Given::InOrder(values) if !values.is_empty() => return nesting::from_values(parameters, &values),
        Given::InOrder(_) => Vec::new(),
        Given::Named(named) => named.into_iter().map(|(name, tensor)| (canonical(&name), tensor)).collect(),
    };
    let (given, mut next) = (named.len(), 0..);
    let default = module.float_kind().and_then(tensors::dtype).unwrap_or(DType::F32);
    for shape in &options.shapes {
        let name = match &shape.name {
            Some(name) if given > 0 && options.input_names.contains(name) => continue,
            Some(name) => canonical(name),
            None if given > 0 => continue,
            None => {
                let position = next.next().unwrap_or(0_usize);
                module
                    .stored
                    .get(position)
                    .map_or_else(|| canonical(&position.to_string()), |input| input.path.clone())
            }
        };
        if named.iter().all(|(known, _)| *known != name) {
            let stored = module.stored.iter().find(|input| input.path == name).and_then(|input| input.dtype);
            named.push((name, generate::generate(shape, stored.unwrap_or(default), named.len())?));
        }
    }
    for input in module.stored.iter().filter(|_| given == 0) {
        if named.iter().all(|(known, _)| *known != input.path) {
            let generated = || {
                generate::generate(
                    &Shape::new(input.sizes.clone()),
                    input.dtype.unwrap_or(default),
                    named.len(),
                )
            };
            named.push((input.path.clone(), input.sample.as_ref().map_or_else(generated, |x| Ok(x.copy()))?));
        }
    }
    nesting::from_names(parameters, &named)
}

/// TensorRT has no f64, and NumPy makes it unasked, so an input of that type is taken as f32.
fn narrowed(name: &str, x: &Tensor) -> Result<Tensor> {
    if x.f_kind().ok() != Some(Kind::Double) {
        return Ok(x.shallow_clone());
    }
    log::warn!("`{name}` is f64, which TensorRT does not have; taking it as f32");
    Ok(x.f_to_kind(Kind::Float)?)
}

fn no_such_input<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Error {
    let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    Error::Inputs(format!("{what} matches none of the engine's inputs, which are {}", names.join(", ")))
}
