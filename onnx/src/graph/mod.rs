//! A network as an ONNX graph. Each layer becomes the operators from which NVIDIA's parser makes that layer again.

mod control;
mod extensions;
mod layers;
mod ports;
mod quantization;
mod sizes;
mod slices;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tch2trt_network::layer::Interpolation;
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{DType, Dim, Layer, Network, Node, Scalar, Step, Target, Tensor, TensorId, Weights};

use crate::proto::{
    self, AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto,
};

/// The name of a tensor in the graph.
type Value = String;

/// What stands for an optional input that is left out.
const ABSENT: &str = "";

/// The model, without its producer and its metadata.
pub(crate) fn model_of(network: &Network, target: &Target) -> Result<ModelProto> {
    let mut writer =
        Writer { opset: opset_for(network, target), graphs: vec![Vec::new()], ..Writer::default() };
    let ports = network.inputs().iter().chain(network.outputs());
    writer.taken.extend(ports.map(|port| port.name.clone()));
    let input = writer.inputs(network);
    writer.steps(&network.steps(), target)?;
    let (output, renamed) = writer.outputs(network);

    let Writer { opset, mut graphs, initializers, value_info, functions, domains, .. } = writer;
    let value_info = value_info.into_iter().filter(|info| !renamed.contains_key(&info.name)).collect();
    let node = graphs.remove(0);
    let mut graph =
        GraphProto { name: "main".into(), node, initializer: initializers, input, output, value_info };
    graph.visit_graphs(&mut |graph| {
        let values = graph.node.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output));
        for value in values {
            value.clone_from(&renamed.get(value).unwrap_or(value).clone());
        }
    });
    let extensions = domains.into_iter().map(|domain| proto::opset(domain, 1));
    Ok(ModelProto {
        ir_version: ir_version(opset),
        graph: Some(graph),
        opset_import: std::iter::once(proto::opset("", opset)).chain(extensions).collect(),
        functions: functions.into_values().collect(),
        ..ModelProto::default()
    })
}

/// The lowest opset that has a form for every layer, as far as the target's parser goes.
fn opset_for(network: &Network, target: &Target) -> i64 {
    let needed = |node: &Node| match (&node.layer, node.outputs[0].dtype()) {
        (Layer::CacheUpdate, _) => 24,
        (Layer::Attention { .. }, _) => 23,
        (_, DType::BF16) => 22,
        (_, DType::I4) => 21,
        _ => 20,
    };
    let opset = network.nodes().iter().map(needed).max().unwrap_or(20).min(target.onnx_opset());
    // Opset 20 renamed `bicubic` to `cubic`, and the first parsers for it take a name that they do not know for `nearest`.
    let is_bicubic = |node: &Node| matches!(node.layer, Layer::GridSample { mode: Interpolation::Cubic, .. });
    if target.onnx_opset() == 20 && network.nodes().iter().any(is_bicubic) { 19 } else { opset }
}

/// The version of the file format that came with an opset.
fn ir_version(opset: i64) -> i64 {
    match opset {
        ..=20 => 9,
        21 | 22 => 10,
        23 => 11,
        _ => 12,
    }
}

/// What makes two constants one initializer.
#[derive(PartialEq, Eq, Hash)]
enum Content {
    Parameter(String),
    Few(Vec<u8>),
    /// The initializer keeps these bytes alive, so no other weights can get their address.
    At(*const u8),
}

#[derive(Default)]
struct Writer {
    opset: i64,
    /// The nodes of the main graph, and then those of each loop or branch that is open.
    graphs: Vec<Vec<NodeProto>>,
    initializers: Vec<TensorProto>,
    value_info: Vec<ValueInfoProto>,
    functions: BTreeMap<String, FunctionProto>,
    /// Those beside ONNX's own.
    domains: BTreeSet<&'static str>,
    values: HashMap<TensorId, Value>,
    constants: HashMap<(Content, DType, Vec<i64>), Value>,
    /// The sizes and the whole shapes that have been computed.
    shapes: HashMap<Vec<Dim>, Value>,
    /// An input and an axis where each symbol can be read.
    axes: HashMap<String, (Value, i64)>,
    taken: HashSet<Value>,
    /// The path of the module whose nodes are being added.
    module: String,
}

impl Writer {
    fn steps(&mut self, steps: &[Step], target: &Target) -> Result<()> {
        for step in steps {
            let node = step.last();
            self.module.clone_from(&node.origin.module);
            let results = match step {
                // A constant waits for a reader, which knows the shape that suits it.
                Step::Node(Node { layer: Layer::Constant(_), .. }) => continue,
                Step::Node(node) => match target.obstacle(node) {
                    Some(obstacle) => return Err(Error::refusal(&node.origin.to_string(), obstacle)),
                    None => self.layer(node).map_err(|reason| Error::at(&node.origin, reason))?,
                },
                Step::Loop(start, body, end) => self.repeat(start, body, end, target)?,
                Step::Conditional(node, branches) => self.conditional(node, branches, target)?,
            };
            for (tensor, value) in node.outputs.iter().zip(results) {
                if self.graphs.len() == 1
                    && self.graphs[0].last().is_some_and(|last| last.output.contains(&value))
                {
                    self.value_info.push(inner_info(&value, tensor));
                }
                self.values.insert(tensor.id(), value);
            }
        }
        Ok(())
    }

    /// Adds a node with one output.
    fn op(&mut self, op_type: &str, inputs: &[&str], attributes: impl Into<Vec<AttributeProto>>) -> Value {
        self.op_with_outputs(op_type, inputs, attributes, 1).remove(0)
    }

    fn op_with_outputs(
        &mut self,
        op_type: &str,
        inputs: &[impl AsRef<str>],
        attributes: impl Into<Vec<AttributeProto>>,
        count: usize,
    ) -> Vec<Value> {
        let name = self.name_in_module(op_type);
        let further = (1..count).map(|index| self.unique(format!("{name}:{index}")));
        let output: Vec<_> = std::iter::once(name.clone()).chain(further).collect();
        self.open_graph().push(NodeProto {
            name,
            op_type: op_type.to_owned(),
            input: inputs.iter().map(|input| input.as_ref().to_owned()).collect(),
            output: output.clone(),
            attribute: attributes.into(),
            domain: String::new(),
        });
        output
    }

    fn cast(&mut self, x: &str, to: DType) -> Value {
        self.op("Cast", &[x], [AttributeProto::int("to", i32::from(proto::data_type(to)))])
    }

    fn open_graph(&mut self) -> &mut Vec<NodeProto> {
        let innermost = self.graphs.len() - 1;
        &mut self.graphs[innermost]
    }

    /// As in `/layer1.0.conv1/Conv#12`.
    fn name_in_module(&mut self, what: &str) -> Value {
        let separator = if self.module.is_empty() { "" } else { "/" };
        self.unique(format!("{separator}{}/{what}#{}", self.module, self.taken.len()))
    }

    fn unique(&mut self, mut name: String) -> Value {
        while !self.taken.insert(name.clone()) {
            name = format!("{name}#{}", self.taken.len());
        }
        name
    }

    fn value(&mut self, x: &Tensor) -> Value {
        match (x.weights(), x.scalar()) {
            (_, Some(byte)) if is_scalar_byte(x) => self.number(DType::F32, byte),
            (Some(weights), _) => self.constant(weights, weights.shape()),
            (None, _) => self.values[&x.id()].clone(),
        }
    }

    /// A constant that is broadcast loses its leading axes of size 1, down to `least_rank`. A parameter then has the
    /// shape that it has in the model.
    fn broadcast_value(&mut self, x: &Tensor, least_rank: usize) -> Value {
        let Some(weights) = x.weights().filter(|_| x.rank() > least_rank) else { return self.value(x) };
        let spare = &weights.shape()[..x.rank() - least_rank];
        let ones = spare.iter().take_while(|size| **size == 1).count();
        self.constant(weights, &weights.shape()[ones..])
    }

    fn constant(&mut self, weights: &Weights, shape: &[i64]) -> Value {
        const FEW_BYTES: usize = 64;
        let content = match weights.name() {
            Some(name) => Content::Parameter(name.to_owned()),
            None if weights.bytes().len() <= FEW_BYTES || weights.dtype() == DType::I4 => {
                Content::Few(weights.bytes().to_vec())
            }
            None => Content::At(weights.bytes().as_ptr()),
        };
        let key = (content, weights.dtype(), shape.to_vec());
        if let Some(known) = self.constants.get(&key) {
            return known.clone();
        }
        let name = match weights.name() {
            Some(name) => self.unique(name.to_owned()),
            None => self.name_in_module("constant"),
        };
        self.initializers.push(proto::tensor(&name, weights, shape));
        self.constants.insert(key, name.clone());
        name
    }

    /// A constant of rank 0.
    fn number(&mut self, dtype: DType, value: impl Into<Scalar>) -> Value {
        self.constant(&Weights::vector(dtype, [value]), &[])
    }

    fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> Value {
        let weights = Weights::vector(DType::I64, values);
        self.constant(&weights, weights.shape())
    }
}

/// TensorRT can only cast bytes, so inside a network a byte of rank 0, which would need a reshape, is a float.
fn is_scalar_byte(x: &Tensor) -> bool {
    x.rank() == 0 && matches!(x.dtype(), DType::U8 | DType::I8)
}

/// The type of a tensor that is no input or output.
fn inner_info(value: &str, x: &Tensor) -> ValueInfoProto {
    proto::value_info(value, if is_scalar_byte(x) { DType::F32 } else { x.dtype() }, x.shape())
}
