//! Integer arguments that were exported as dynamic. An engine takes each as an `I64` tensor of rank 0.

use tch2trt_network::Scalar;
use tch2trt_network::program::Structure;

use super::{Input, Inputs};
use crate::assumption::Assumption;
use crate::frontend::Module;
use crate::host::{self, Host, Tensor};

impl Input {
    /// The sample, if the model takes it as an integer.
    pub(crate) fn integer(&self) -> Option<i64> {
        self.is_integer.then(|| self.sample.item().ok())?.map(Scalar::to_i64)
    }
}

impl Inputs {
    /// These inputs with each integer fixed at its sample, if there is any.
    pub(crate) fn with_frozen_integers(&self, reason: &str) -> Option<Self> {
        let mut frozen = self.clone();
        frozen.tensors.retain(|input| !input.is_integer);
        for (_, value) in &mut frozen.arguments {
            *value = substitute(value, &|&index| match self.tensors[index].integer() {
                Some(sample) => Structure::Int(sample),
                None => {
                    Structure::Tensor(self.tensors[..index].iter().filter(|input| !input.is_integer).count())
                }
            });
        }
        let integers = self.tensors.iter().filter_map(|input| Some((&input.path, input.integer()?)));
        frozen.assumptions.extend(integers.map(|(path, sample)| Assumption::frozen(path, sample, reason)));
        (frozen.tensors.len() < self.tensors.len()).then_some(frozen)
    }

    /// Gives each integer that must equal a size, or follow from some, the value that suits the samples.
    pub(super) fn align_integers(&mut self, module: &Module) -> host::Result<()> {
        let Some(mut point) = self.sample_point(module) else { return Ok(()) };
        module.guards.complete(&mut point);
        for (variable, value) in module.guards.variables.iter().zip(point) {
            let path = &module.stored[variable.input].path;
            if let Some(input) = self.tensors.iter_mut().find(|input| input.is_integer && input.path == *path)
            {
                input.sample = Tensor::integer(module.host, value)?;
            }
        }
        Ok(())
    }
}

/// `value` with a tensor for each integer that stands where `template` has a tensor.
pub(super) fn as_tensors<T>(
    host: &dyn Host,
    template: &Structure<T>,
    value: &Structure<Tensor>,
) -> host::Result<Structure<Tensor>> {
    use Structure::{Dict, List, Tuple};
    Ok(match (template, value) {
        (Structure::Tensor(_), Structure::Int(integer)) => {
            Structure::Tensor(Tensor::integer(host, *integer)?)
        }
        (List(own) | Tuple(own), List(items) | Tuple(items)) if own.len() == items.len() => List(
            own.iter()
                .zip(items)
                .map(|(own, item)| as_tensors(host, own, item))
                .collect::<host::Result<_>>()?,
        ),
        (Dict(own), Dict(entries)) => {
            let entry = |(key, item): &(_, _)| {
                let own = own.iter().find(|(known, _)| known == key);
                Ok((Clone::clone(key), as_tensors(host, own.map_or(&Structure::None, |(_, own)| own), item)?))
            };
            Dict(entries.iter().map(entry).collect::<host::Result<_>>()?)
        }
        _ => value.clone(),
    })
}

/// `structure` with a whole value in place of each tensor.
pub(super) fn substitute<T, U>(
    structure: &Structure<T>,
    replace: &dyn Fn(&T) -> Structure<U>,
) -> Structure<U> {
    let each = |items: &[Structure<T>]| items.iter().map(|item| substitute(item, replace)).collect();
    match structure {
        Structure::Tensor(leaf) => replace(leaf),
        Structure::List(items) => Structure::List(each(items)),
        Structure::Tuple(items) => Structure::Tuple(each(items)),
        Structure::Dict(entries) => Structure::Dict(
            entries.iter().map(|(key, item)| (key.clone(), substitute(item, replace))).collect(),
        ),
        constant => constant.try_map("", &mut |_, _| Err(())).unwrap_or(Structure::None),
    }
}
