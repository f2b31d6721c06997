//! How a program's flat tensors stand for a call of its model.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{CallRules, Noise, Padding, State, Structure, Swappable, TensorSpec};

/// How a program is called as its model was. A manifest holds each of these under the same name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// The input tensors.
    pub inputs: Vec<TensorSpec>,
    /// The output tensors.
    pub outputs: Vec<TensorSpec>,
    /// The type that the model has for each input or output whose own type TensorRT lacks, by its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub model_types: BTreeMap<String, ModelType>,
    /// The inputs that stand for the model's random numbers. They are the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub noise: Vec<Noise>,
    /// The inputs and outputs that carry the model's state. They follow the model's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub state: Vec<State>,
    /// The inputs that hold the swappable weights. They follow those of the state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub weights: Vec<Swappable>,
    /// Which outputs are padded, and which hold the counts.
    pub padding: Padding,
    /// The model's arguments, in order, with the names of input tensors as leaves.
    pub arguments: Vec<Argument>,
    /// What a call must meet beyond the inputs' types and shapes.
    #[serde(default, skip_serializing_if = "CallRules::is_empty")]
    pub calling: CallRules,
    /// The model's result, with the names of output tensors as leaves.
    pub result: Structure,
}

impl Interface {
    /// That of a model whose arguments are the inputs, and whose result is a tuple of the outputs.
    pub fn flat(inputs: Vec<TensorSpec>, outputs: Vec<TensorSpec>, state: Vec<State>) -> Self {
        let mut interface = Self {
            inputs,
            outputs,
            model_types: BTreeMap::new(),
            noise: Vec::new(),
            state,
            weights: Vec::new(),
            padding: Padding::default(),
            arguments: Vec::new(),
            calling: CallRules::default(),
            result: Structure::None,
        };
        let leaf = |spec: &TensorSpec| Structure::Tensor(spec.name.clone());
        interface.arguments =
            interface.call_inputs().iter().map(|spec| Argument::new(&spec.name, leaf(spec))).collect();
        interface.result = Structure::Tuple(interface.call_outputs().iter().map(leaf).collect());
        interface
    }

    /// The inputs that a caller passes, which are all but those of the state and the swappable weights.
    pub fn call_inputs(&self) -> Vec<TensorSpec> {
        let carried = self.state.iter().map(|state| &state.input);
        let held: HashSet<_> = carried.chain(self.weights.iter().map(|weight| &weight.input)).collect();
        self.inputs.iter().filter(|spec| !held.contains(&spec.name)).cloned().collect()
    }

    /// The outputs that a caller gets, which are all but those of the state.
    pub fn call_outputs(&self) -> Vec<TensorSpec> {
        let is_returned = |spec: &&TensorSpec| self.state.iter().all(|state| state.output != spec.name);
        self.outputs.iter().filter(is_returned).cloned().collect()
    }
}

/// One of the arguments of the model's `forward`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Argument {
    /// Its name in Python.
    pub name: String,
    /// What it was converted with. Everything in it but the tensors is fixed in the engine.
    pub value: Structure,
}

impl Argument {
    /// The argument `name`.
    pub fn new(name: &str, value: Structure) -> Self {
        Self { name: name.to_owned(), value }
    }
}

/// A type of PyTorch's that an engine holds in another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ModelType {
    /// The engine has it as `f32`.
    F64,
    /// The engine has it as `f32`, with a last axis for the real and the imaginary part.
    Complex64,
    /// The engine has it as it has [`ModelType::Complex64`].
    Complex128,
}
