//! The inputs that carry the model's state. Their samples are its first values.

use std::collections::HashMap;

use tch2trt_network::{Network, Scalar, State, program};

use super::{Input, Inputs, Source};
use crate::frontend::Module;
use crate::frontend::attributes::{StateValues, as_tensor, leaves};
use crate::host::{self, Data, Tensor};
use crate::{Error, Result};

impl Input {
    pub(crate) fn is_state(&self) -> bool {
        matches!(self.source, Source::State { .. })
    }

    /// Whether the model keeps it as one of Python's floats, which are f64.
    pub(crate) fn is_python_float(&self) -> bool {
        self.source == Source::State { is_number: true } && self.ty.dtype.is_float()
    }
}

impl Inputs {
    pub(crate) fn add_state(&mut self, module: &Module, states: &[State]) -> Result<()> {
        let attributes: HashMap<_, _> = leaves(&module.root, "").into_iter().collect();
        for state in states {
            let first = attributes[&state.name];
            let sample = as_tensor(module.host, first)?.contiguous()?;
            let ty = sample.ty().ok_or_else(|| Error::Model(format!("TensorRT cannot hold {sample}")))?;
            let numbers = module.original.as_ref().map_or(&[][..], |original| &original.numbers);
            let is_number = first.as_tensor().is_none() || numbers.contains(&state.name);
            self.tensors.push(Input::new(&state.input, &state.name, ty, sample, Source::State { is_number }));
        }
        Ok(())
    }

    /// The state among `values`, which stand in place of the samples, as the model keeps it.
    pub(crate) fn state_with(&self, values: &[Tensor]) -> Result<StateValues> {
        let kept = |(input, value): (&Input, &Tensor)| {
            let value = match (input.source == Source::State { is_number: true })
                .then(|| value.item())
                .transpose()?
            {
                Some(Scalar::Bool(truth)) => Data::Bool(truth),
                Some(Scalar::Int(number)) => Data::Int(number),
                Some(Scalar::Float(number)) => Data::Float(number),
                None => value.into(),
            };
            Ok((input.path.clone(), value))
        };
        self.tensors.iter().zip(values).filter(|(input, _)| input.is_state()).map(kept).collect()
    }

    /// The samples of a later call, which starts from `state`. With `reversed`, the other floats are in reverse order,
    /// so that calls differ.
    pub(crate) fn samples_after(&self, state: &[Tensor], reversed: bool) -> Result<Vec<Tensor>> {
        let mut state = state.iter();
        let sample = |input: &Input| match input.is_state().then(|| state.next()).flatten() {
            Some(value) => Ok(value.clone()),
            None if reversed && input.ty.dtype.is_float() && !input.is_held() => {
                Ok(input.sample.flip(&(0..input.sample.dim() as i64).collect::<Vec<_>>())?)
            }
            None => Ok(input.sample.clone()),
        };
        self.tensors.iter().map(sample).collect()
    }

    /// What a program says of the state of `network`, whose types may be narrower than the model's.
    pub(crate) fn program_state(&self, network: &Network) -> Result<Vec<program::State>> {
        let states = network.states().iter().filter_map(|state| program::State::of(network, state));
        let started = |(state, input): (program::State, &Input)| {
            let first = input.sample.to_dtype(state.dtype)?.to_weights().map_err(host::Error::from)?;
            Ok(state.starting_at(&first))
        };
        states.zip(self.tensors.iter().filter(|input| input.is_state())).map(started).collect()
    }
}
