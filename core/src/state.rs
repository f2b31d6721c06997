//! The state and the swappable weights that the evaluator carries from call to call.

use tch2trt_network::Weights;
use tch2trt_network::program::{Interface, State, Swappable};

use crate::eval::across_port;
use crate::host::{self, Host, Tensor};
use crate::{Error, Result};

/// Tensors by name.
pub type Named = Vec<(String, Tensor)>;

/// On the CPU, what a runtime's context keeps on the GPU. It can be sent to another thread.
#[derive(Debug, Clone, Default)]
pub struct CarriedState {
    states: Vec<State>,
    /// `None` stands for the first value.
    values: Vec<Option<Weights>>,
    weights: Vec<Swappable>,
}

impl CarriedState {
    /// The state at its first value, and the swappable weights.
    pub fn new(interface: &Interface) -> Self {
        let Interface { state, weights, .. } = interface;
        Self { states: state.clone(), values: vec![None; state.len()], weights: weights.clone() }
    }

    /// The swappable weights as they are now.
    pub fn weights(&self) -> &[Swappable] {
        &self.weights
    }

    /// Replaces the swappable weights that are named. Nothing changes unless all of them fit.
    pub fn set_weights(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        Swappable::replace(&mut self.weights, &as_weights(&[], values)?)
    }

    /// Gives the state its first value again.
    pub fn reset(&mut self) {
        self.values.fill(None);
    }

    /// A copy of each value, by its name.
    pub fn get(&self, host: &dyn Host) -> Result<Named> {
        self.shared(host)?.into_iter().map(|(state, value)| Ok((state.name.clone(), value.copy()?))).collect()
    }

    /// Replaces the values that are named. Nothing changes unless all of them fit.
    pub fn set(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        let values = as_weights(&self.states, values)?;
        let positions = values.iter().map(|(name, value)| State::position_for(&self.states, name, value));
        for (position, (_, value)) in positions.collect::<Result<Vec<_>, _>>()?.into_iter().zip(values) {
            self.values[position] = Some(value);
        }
        Ok(())
    }

    /// Each value by the name of its input. Nothing may write to them.
    pub(crate) fn inputs(&self, host: &dyn Host) -> Result<Named> {
        let mut inputs: Named =
            self.shared(host)?.into_iter().map(|(state, value)| (state.input.clone(), value)).collect();
        for weight in &self.weights {
            inputs.push((weight.input.clone(), host.tensor(&weight.value()?)?));
        }
        Ok(inputs)
    }

    /// Keeps the state among a run's outputs, which nothing else may hold, and gives back the rest.
    pub(crate) fn take_from(&mut self, mut outputs: Named) -> Result<Named> {
        for (state, value) in self.states.iter().zip(&mut self.values) {
            if let Some(position) = outputs.iter().position(|(name, _)| *name == state.output) {
                *value = Some(outputs.remove(position).1.to_weights().map_err(host::Error::from)?);
            }
        }
        Ok(outputs)
    }

    fn shared(&self, host: &dyn Host) -> Result<Vec<(&State, Tensor)>> {
        let value = |(state, value): (_, &Option<Weights>)| {
            let weights = value.clone().map_or_else(|| State::first_value(state), Ok)?;
            Ok((state, host.tensor(&weights)?))
        };
        self.states.iter().zip(&self.values).map(value).collect()
    }
}

/// Copies of `values`. One in fp32 is narrowed if the engine keeps that state in half precision.
pub fn as_weights<'a>(states: &[State], values: &'a [(String, Tensor)]) -> Result<Vec<(&'a str, Weights)>> {
    let copy = |(name, value): &'a (String, Tensor)| {
        let state = states.iter().find(|state| state.name == *name);
        let value = state.map_or(Ok(value.clone()), |state| across_port(value, state.dtype))?;
        let weights = value.detach()?.copy()?.to_weights();
        Ok((&**name, weights.map_err(|error| Error::Inputs(format!("`{name}`: {error}")))?))
    };
    values.iter().map(copy).collect()
}
