//! Samples for the inputs that the user gave none for: an exported program's own, or else generated ones.

use tch2trt_network::DType;
use tch2trt_network::program::Structure;

use super::generate::generate;
use super::{Samples, Shape, nesting, resize};
use crate::Result;
use crate::assumption::Assumption;
use crate::frontend::{Module, StoredInput};
use crate::host::Tensor;
use crate::options::Options;

/// The inputs whose samples are not the user's, by path, and those among them that were generated or resized.
#[derive(Default)]
pub(super) struct Supplied {
    paths: Vec<String>,
    generated: Vec<String>,
    resized: Vec<String>,
    uses_stored: bool,
    /// Whether a stored sample became smaller along some axis.
    pub(super) has_cropped: bool,
    /// Whether the dynamic integers all have their stored values.
    pub(super) has_integers: bool,
}

impl Supplied {
    pub(super) fn has(&self, path: &str) -> bool {
        self.paths.iter().any(|own| own == path)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    pub(super) fn assumptions(&self) -> impl Iterator<Item = Assumption> {
        let generated = Assumption::GeneratedSamples { inputs: self.generated.clone() };
        let resized = Assumption::ResizedSamples { inputs: self.resized.clone() };
        let both = [(generated, !self.generated.is_empty()), (resized, !self.resized.is_empty())];
        both.into_iter().filter_map(|(assumption, applies)| applies.then_some(assumption))
    }

    /// A sample at the size that `shape` is tuned for. `seed` tells one input's generated values from another's.
    fn sample(&mut self, path: &str, shape: &Shape, module: &Module, seed: usize) -> Result<Tensor> {
        let stored = module.stored.iter().find(|input| input.path == path);
        let sizes = shape.sample_sizes();
        self.paths.push(path.to_owned());
        let fits = |input: &&StoredInput| {
            input.sizes.len() == sizes.len() && shape.dtype.is_none_or(|dtype| input.dtype == Some(dtype))
        };
        match stored.filter(fits).filter(|_| self.uses_stored).and_then(|input| input.sample.as_ref()) {
            Some(sample) if sample.size() == sizes => Ok(sample.copy()?),
            Some(sample) if sample.numel() > 0 => {
                self.has_cropped |= sample.size().iter().zip(&sizes).any(|(from, to)| to < from);
                self.resized.push(path.to_owned());
                resize::to_sizes(path, sample, &sizes)
            }
            _ => {
                self.generated.push(path.to_owned());
                let own = stored.and_then(|input| input.dtype);
                let usual = module.float_type().filter(|dtype| *dtype != DType::F64).unwrap_or(DType::F32);
                if stored.is_some_and(|input| input.is_complex) {
                    let pairs = Shape::new([&sizes[..], &[2]].concat());
                    return Ok(generate(module.host, &pairs, DType::F32, seed)?.view_as_complex()?);
                }
                generate(module.host, shape, own.unwrap_or(usual), seed)
            }
        }
    }
}

/// The arguments of `forward`. Those that `samples` lack are made at the sizes that `shapes` are tuned for.
pub(super) fn arguments(
    module: &Module,
    samples: &Samples,
    options: &Options,
    shapes: &[Shape],
    uses_stored: bool,
) -> Result<(Vec<Structure<Tensor>>, Supplied)> {
    let parameters = &module.arguments;
    let canonical =
        |name: &str| nesting::canonical(parameters.iter().map(|parameter| &*parameter.name), name);
    let integers = module.stored.iter().filter(|input| input.is_integer);
    let integers: Vec<_> =
        integers.filter_map(|input| Some((input.path.clone(), input.sample.clone()?))).collect();
    let mut supplied = Supplied { uses_stored, ..Supplied::default() };
    let mut named: Vec<_> = match samples {
        Samples::InOrder(values) if !values.is_empty() => {
            return Ok((nesting::from_values(module.host, parameters, values, &integers)?, supplied));
        }
        Samples::InOrder(_) => Vec::new(),
        Samples::Named(named) => named.iter().map(|(name, x)| (canonical(name), x.clone())).collect(),
    };
    let has_samples = !named.is_empty();
    let lacks = |named: &[(String, Tensor)], path: &str| named.iter().all(|(known, _)| known != path);
    let stored_tensors = || module.stored.iter().filter(|input| !input.is_integer);

    let mut paths_in_order = (0..).map(|position: usize| match stored_tensors().nth(position) {
        Some(input) => input.path.clone(),
        None => canonical(&position.to_string()),
    });
    for shape in shapes {
        let path = match &shape.name {
            Some(name) if has_samples && options.input_names.contains(name) => continue,
            Some(name) => canonical(name),
            None if has_samples => continue,
            None => paths_in_order.next().unwrap_or_default(),
        };
        if lacks(&named, &path) {
            let sample = supplied.sample(&path, shape, module, named.len())?;
            named.push((path, sample));
        }
    }
    for input in stored_tensors().filter(|_| !has_samples) {
        if lacks(&named, &input.path) {
            let sample =
                supplied.sample(&input.path, &Shape::new(input.sizes.clone()), module, named.len())?;
            named.push((input.path.clone(), sample));
        }
    }
    let count = integers.len();
    let missing: Vec<_> = integers.into_iter().filter(|(path, _)| lacks(&named, path)).collect();
    supplied.has_integers = missing.len() == count;
    named.extend(missing);
    Ok((nesting::from_names(parameters, &named)?, supplied))
}
