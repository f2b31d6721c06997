//! Other values than the samples, for what those cannot show.

use std::ops::Range;

use tch2trt_network::program::Distribution;
use tch2trt_network::{DType, Dim, Network, Symbol};

use super::{Input, Inputs, Source};
use crate::assumption::Assumption;
use crate::eval::across_port;
use crate::frontend::{Doubt, Module};
use crate::host::{self, Tensor};
use crate::{Error, Result};

/// The values of an image that was not scaled.
const PIXELS: Range<f64> = 0.0..255.0;

impl Inputs {
    /// These inputs with the samples `values`, which have the sizes of the present ones.
    pub(crate) fn with_samples(&self, values: Vec<Tensor>) -> Self {
        let mut inputs = self.clone();
        inputs.tensors.iter_mut().zip(values).for_each(|(input, value)| input.sample = value);
        inputs
    }

    /// These inputs as `doubt` wants them, unless the engine does not take its shapes.
    pub(crate) fn for_doubt(&self, module: &Module, doubt: &Doubt) -> Result<Self> {
        let values = doubt.samples.iter().map(Tensor::as_network_holds).collect::<host::Result<Vec<_>>>()?;
        let both = || self.tensors.iter().zip(&doubt.shapes);
        let sizes = || both().flat_map(|(input, shape)| input.ty.shape.iter().zip(shape.iter().copied()));
        let size_of = |symbol: &Symbol| {
            let own = sizes().find(|(dim, _)| dim.symbol().is_some_and(|own| own.name == symbol.name));
            own.map_or(symbol.sample, |(_, size)| size)
        };
        let is_taken = |(dim, size): (&Dim, i64)| {
            dim.evaluate(&size_of) == size && (dim.bounds().0..=dim.bounds().1).contains(&size)
        };
        if !sizes().all(is_taken) {
            return Err(Error::Inputs("the engine does not take these sizes".into()));
        }
        Ok(self.resized(module, &size_of)?.with_samples(values))
    }

    /// The samples in the types and with the strides that the user gave, if those differ.
    pub(crate) fn samples_as_given(&self) -> Option<Vec<Tensor>> {
        let given = |input: &Input| input.as_given.clone().unwrap_or_else(|| input.sample.clone());
        let differs = self.tensors.iter().any(|input| input.as_given.is_some());
        differs.then(|| self.tensors.iter().map(given).collect())
    }

    /// These inputs with samples in the types of the ports of `network`.
    pub(crate) fn typed_for(&self, network: &Network) -> Result<Self> {
        let ports = self.tensors.iter().zip(network.inputs());
        let typed = ports.map(|(input, port)| across_port(&input.sample, port.tensor.dtype()));
        Ok(self.with_samples(typed.collect::<Result<_>>()?))
    }

    /// Whether no sample was generated, and some sample holds more than one value.
    pub(crate) fn are_real(&self) -> Result<bool> {
        Ok(self.generated().is_empty() && !self.are_degenerate()?)
    }

    /// These inputs with random floats, if the samples are all zeros, all ones or the like. Those hide most mistakes.
    pub(crate) fn varied(&self) -> Result<Option<Self>> {
        let has_floats = self.passed().any(|input| input.ty.dtype.is_float());
        if !has_floats || !self.are_degenerate()? {
            return Ok(None);
        }
        Ok(Some(self.with_samples(self.with_floats_in(0.0..1.0, |_| true)?)))
    }

    /// The samples with pixels in place of the floats that say nothing of how large real inputs are, if there are any.
    pub(crate) fn with_pixels(&self) -> Result<Option<Vec<Tensor>>> {
        let are_degenerate = self.are_degenerate()?;
        let is_made_up = |input: &Input| are_degenerate || self.generated().contains(&input.path);
        let has_any = self.passed().any(|input| input.ty.dtype.is_float() && is_made_up(input));
        has_any.then(|| self.with_floats_in(PIXELS, is_made_up)).transpose()
    }

    /// The groups of arguments that one tensor could be passed for, by their positions.
    pub(crate) fn interchangeable(&self) -> Vec<Vec<usize>> {
        let mut groups = Vec::<Vec<usize>>::new();
        for (position, input) in self.passed().enumerate().filter(|(_, input)| !input.is_integer) {
            let is_alike = |group: &&mut Vec<usize>| self.tensors[group[0]].sample.ty() == input.sample.ty();
            match groups.iter_mut().find(is_alike) {
                Some(group) => group.push(position),
                None => groups.push(vec![position]),
            }
        }
        groups.retain(|group| group.len() > 1);
        groups
    }

    fn passed(&self) -> impl Iterator<Item = &Input> {
        self.tensors.iter().filter(|input| input.source == Source::Argument)
    }

    fn generated(&self) -> &[String] {
        let generated = self.assumptions.iter().find_map(|assumption| match assumption {
            Assumption::GeneratedSamples { inputs } => Some(&inputs[..]),
            _ => None,
        });
        generated.unwrap_or_default()
    }

    fn are_degenerate(&self) -> Result<bool> {
        let mut arrays = self.passed().map(|input| &input.sample).filter(|x| x.numel() > 1).peekable();
        let has_any = arrays.peek().is_some();
        for x in arrays {
            if !x.eq(&x.reshape(&[-1])?.select(0, 0)?)?.all()?.is_nonzero()? {
                return Ok(false);
            }
        }
        Ok(has_any)
    }

    fn with_floats_in(&self, range: Range<f64>, is_chosen: impl Fn(&Input) -> bool) -> Result<Vec<Tensor>> {
        let value = |(seed, input): (u64, &Input)| {
            let x = &input.sample;
            let is_replaced = input.source == Source::Argument && x.is_floating_point() && is_chosen(input);
            if !is_replaced {
                return Ok(x.clone());
            }
            let values = uniform_like(x, seed)?.mul(range.end - range.start)?.add(range.start)?;
            Ok(values.to_scalar_type(x.layout().scalar_type)?)
        };
        (0..).zip(&self.tensors).map(value).collect()
    }
}

/// `x` with each element moved by up to `share` of itself. Whole numbers may be masks or labels, and stay as they are.
pub(crate) fn nudged(x: &Tensor, share: f64, seed: u64) -> host::Result<Tensor> {
    if !x.is_floating_point() || x.equal(&x.round()?)? {
        return Ok(x.clone());
    }
    let factors = uniform_like(x, seed)?.mul(2.0 * share)?.add(1.0 - share)?;
    x.mul(&factors)?.to_scalar_type(x.layout().scalar_type)
}

fn uniform_like(x: &Tensor, seed: u64) -> host::Result<Tensor> {
    x.host().tensor(&Distribution::Uniform.sample(DType::F32, &x.size(), seed)?)
}
