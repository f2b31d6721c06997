//! A model's inputs: samples, shapes and names, brought together as a flat list of tensors.

mod feed;
mod generate;
mod nesting;
mod ranges;
mod samples;
mod shape;

use std::rc::Rc;

pub(crate) use feed::order;
use samples::Given;
pub use samples::{Sample, Samples};
pub use shape::{Axis, Shape};
use tch::{Device, Kind, Tensor};
use tch2trt_network::{DType, Origin, TensorType};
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
    /// The range of each axis in each profile, if there are several.
    profiles: Vec<Vec<[i64; 3]>>,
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

        for (index, shape) in inputs.assign(&options.shapes)? {
            inputs.tensors[index].widen(shape)?;
        }
        inputs.add_profiles(&options.profiles)?;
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

    pub(crate) fn samples(&self) -> Vec<Tensor> {
        self.tensors.iter().map(|input| input.sample.shallow_clone()).collect()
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

    /// The input that each shape is for.
    fn assign<'a>(&self, shapes: &'a [Shape]) -> Result<Vec<(usize, &'a Shape)>> {
        let (mut next, mut assigned) = (0..self.tensors.len(), Vec::<(usize, _)>::new());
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
        self.tensors.push(Input {
            name: path.to_owned(),
            path: path.to_owned(),
            ty,
            sample,
            profiles: Vec::new(),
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
