//! The inputs that a runtime holds: swappable weights, and state, which is the outputs that become inputs of the next run.

use super::{Network, Node, Port};
use crate::{Layer, Result, Tensor, TensorType, ensure};

/// An input, and the output that holds its value for the next run. The two have one type and a fixed shape.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct State {
    /// Where the model keeps it, such as `encoder.history`.
    pub name: String,
    /// The input's name.
    pub input: String,
    /// The output's name.
    pub output: String,
}

impl State {
    /// The state `name`, whose tensors are `state.NAME` and `next.NAME`.
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), input: format!("state.{name}"), output: format!("next.{name}") }
    }
}

impl Network {
    /// What is carried from each run to the next.
    pub fn states(&self) -> &[State] {
        &self.states
    }

    /// Makes `next` the output of `state`, whose input is there already.
    pub fn add_state(&mut self, state: State, next: &Tensor) -> Result<()> {
        let fits = named(&self.inputs, &state.input).is_some_and(|input| input.ty() == next.ty());
        ensure!(fits, "there is no input `{}` of the type {}", state.input, next.ty());
        self.add_output(&state.output, next)?;
        self.states.push(state);
        Ok(())
    }

    /// Adds an input for a weight that can be replaced after the build.
    pub fn add_swappable(&mut self, name: &str, ty: TensorType) -> Result<Tensor> {
        self.swappable.insert(name.to_owned());
        self.add_input(name, ty)
    }

    /// Whether `port` is the input of such a weight.
    pub fn is_swappable(&self, port: &Port) -> bool {
        self.swappable.contains(&port.name)
    }

    /// The tensors behind the input and the output of `state`.
    pub fn ends_of(&self, state: &State) -> Option<[&Tensor; 2]> {
        Some([named(&self.inputs, &state.input)?, named(&self.outputs, &state.output)?])
    }

    /// The state whose input is `x`.
    pub fn state_of(&self, x: &Tensor) -> Option<&State> {
        let port = self.inputs.iter().find(|port| port.tensor == *x)?;
        self.states.iter().find(|state| state.input == port.name)
    }

    /// The cache update that can write `state` in place: it leads straight from the input to the output, nothing else
    /// reads the old value, and no other output is the new one.
    pub fn update_in_place(&self, state: &State) -> Option<&Node> {
        let [old, new] = self.ends_of(state)?;
        let update = self.producer(new).filter(|node| matches!(node.layer, Layer::CacheUpdate))?;
        let outputs = || self.outputs.iter().map(|port| &port.tensor);
        let reads = self.nodes.iter().flat_map(|node| &node.inputs).chain(outputs());
        let is_alone =
            reads.filter(|x| *x == old).count() == 1 && outputs().filter(|x| *x == new).count() == 1;
        if update.inputs[0] == *old && is_alone { Some(update) } else { None }
    }
}

fn named<'a>(ports: &'a [Port], name: &str) -> Option<&'a Tensor> {
    ports.iter().find(|port| port.name == name).map(|port| &port.tensor)
}
