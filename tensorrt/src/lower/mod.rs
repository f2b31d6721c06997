//! Lowering: a network's nodes as TensorRT's layers, one for one, each checked against what TensorRT infers.
//!
//! Nothing here depends on the target: a node that it cannot build has been rewritten by a pass, or is refused.

mod control;
mod enums;
mod layers;
mod sizes;

use std::collections::{HashMap, HashSet};

use tch2trt_network::program::{Error, Result};
use tch2trt_network::{
    DType, Dim, Layer, Network, Node, Origin, Point, Step, Target, Tensor, TensorId, Weights,
};

use crate::api::{self, Definition};
use crate::manifest::{Profile, TensorSpec};
use crate::options::BuildOptions;

/// Defines `nodes`, which are the first of `network`'s, with `outputs` as the outputs.
pub(crate) fn lower(
    definition: &Definition,
    network: &Network,
    nodes: &[Node],
    outputs: &[(&str, &Tensor)],
    profiles: &[Profile],
    options: &BuildOptions,
) -> Result<()> {
    let mut lowering = Lowering {
        trt: definition,
        tensors: HashMap::new(),
        sizes: HashMap::new(),
        shapes: HashMap::new(),
        axes: HashMap::new(),
        loops: Vec::new(),
        target: options.effective_target().for_gpus([]),
        scope: "input".into(),
        layer_count: 0,
    };
    lowering.inputs(network)?;
    add_profiles(definition, network, profiles)?;
    for requirement in network.requirements() {
        lowering.enter(&requirement.origin);
        lowering.assert(requirement).map_err(|error| error.blamed_on(&requirement.origin))?;
    }
    lowering
        .steps(&Step::all_in(nodes, &outputs.iter().map(|(_, x)| Tensor::clone(x)).collect::<Vec<_>>()))?;
    lowering.scope = "output".into();
    lowering.outputs(network, outputs)
}

/// With none given, there is one profile, of the inputs' whole ranges.
fn add_profiles(definition: &Definition, network: &Network, profiles: &[Profile]) -> Result<()> {
    for requirement in network.requirements() {
        if profiles.iter().any(|profile| profile.range_of(&requirement.holds()) != [1; 3]) {
            let message = format!("{requirement}, and one of the profiles does not meet that");
            return Err(Error::build(message).blamed_on(&requirement.origin));
        }
    }
    definition.add_profiles(&TensorSpec::all(network.inputs()), profiles)
}

struct Lowering<'a> {
    trt: &'a Definition,
    tensors: HashMap<TensorId, api::Tensor<'a>>,
    /// Sizes and whole shapes that have been computed as shape tensors.
    sizes: HashMap<Dim, api::Tensor<'a>>,
    shapes: HashMap<Vec<Dim>, api::Tensor<'a>>,
    /// An input and an axis where each symbol can be read.
    axes: HashMap<String, (api::Tensor<'a>, i64)>,
    loops: Vec<control::OpenLoop<'a>>,
    /// It has no GPUs, because the builder is the judge of what those lack.
    target: Target,
    /// What the layers being added are named after.
    scope: String,
    layer_count: usize,
}

impl<'a> Lowering<'a> {
    fn enter(&mut self, origin: &Origin) {
        self.scope = format!("{}/{}", origin.module, origin.op);
    }

    fn inputs(&mut self, network: &Network) -> Result<()> {
        for port in network.inputs() {
            let shape = port.tensor.shape();
            let mut sizes: Vec<_> = shape.iter().map(|dim| dim.constant().unwrap_or(-1)).collect();
            sizes.resize(shape.len().max(1), 1);
            let names: Vec<_> = shape.iter().map(|dim| dim.symbol().map(|symbol| &*symbol.name)).collect();
            let tensor = self.trt.input(&port.name, port.tensor.dtype(), &sizes, &names)?;
            let own = if shape.is_empty() { self.scalar_input(tensor, &port.tensor)? } else { tensor };
            self.tensors.insert(port.tensor.id(), own);
            for (axis, name) in (0..).zip(names) {
                if let Some(name) = name {
                    self.axes.entry(name.to_owned()).or_insert((tensor, axis));
                }
            }
        }
        Ok(())
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| {
            self.enter(&step.last().origin);
            self.step(step).map_err(|error| error.blamed_on(&step.last().origin))
        })
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            // A constant waits until a layer wants it as a tensor: convolutions take theirs as weights.
            Step::Node(Node { layer: Layer::Constant(_), .. }) => Ok(()),
            Step::Loop(start, body, end) => {
                self.node(start)?;
                self.steps(body)?;
                self.enter(&end.origin);
                self.node(end)
            }
            Step::Conditional(node, branches) => {
                self.conditional(node, branches).and_then(|outputs| self.record(node, outputs))
            }
            other => self.node(other.last()),
        }
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        if let Some(obstacle) = self.target.obstacle(node) {
            return Err(Error::build(obstacle));
        }
        if let (Layer::Cast(_), [x], [y]) = (&node.layer, &node.inputs[..], &node.outputs[..])
            && is_scalar_byte(y)
        {
            let x = self.tensor(x)?;
            let float = self.finish(self.trt.cast(x, api::data_type(DType::F32)?)?)?;
            self.tensors.insert(y.id(), float);
            return Ok(());
        }
        self.layer(node).and_then(|outputs| self.record(node, outputs))
    }

    fn record(&mut self, node: &Node, outputs: Vec<api::Tensor<'a>>) -> Result<()> {
        for (ours, theirs) in node.outputs.iter().zip(outputs) {
            let (dtype, shape) = self.trt.inferred(theirs)?;
            let agrees = |(dim, &size): (&Dim, &i64)| size == -1 || dim.at(Point::Opt) == size;
            if dtype != ours.dtype()
                || shape.len() != ours.rank()
                || !ours.shape().iter().zip(&shape).all(agrees)
            {
                return Err(Error::build(format!(
                    "it infers {dtype}{shape:?} where we expect {}",
                    ours.ty()
                )));
            }
            self.tensors.insert(ours.id(), theirs);
        }
        Ok(())
    }

    fn outputs(&mut self, network: &Network, outputs: &[(&str, &Tensor)]) -> Result<()> {
        // A tensor can have only one name, so an input or a repeated output goes through an identity.
        let mut named: HashSet<_> =
            network.inputs().iter().map(|port| self.tensors[&port.tensor.id()]).collect();
        for (name, tensor) in outputs {
            let mut theirs = self.tensor(tensor)?;
            if tensor.rank() == 0 {
                theirs = self.scalar_output(theirs, tensor)?;
            } else if !named.insert(theirs) {
                theirs = self.finish(self.trt.identity(theirs)?)?;
            }
            self.trt.mark_output(theirs, name)?;
        }
        Ok(())
    }

    /// Triton cannot serve rank 0, so an input or output of that rank is `[1]` in the plan. TensorRT can only
    /// cast bytes, and only at the network's edge, so inside it a byte of rank 0 is a float.
    fn scalar_input(&mut self, mut x: api::Tensor<'a>, ours: &Tensor) -> Result<api::Tensor<'a>> {
        if is_scalar_byte(ours) {
            x = self.finish(self.trt.cast(x, api::data_type(DType::F32)?)?)?;
        }
        self.finish(self.trt.reshape(x, api::dims(&[]))?)
    }

    fn scalar_output(&mut self, x: api::Tensor<'a>, ours: &Tensor) -> Result<api::Tensor<'a>> {
        let x = self.finish(self.trt.reshape(x, api::dims(&[1]))?)?;
        if is_scalar_byte(ours) {
            self.finish(self.trt.cast(x, api::data_type(ours.dtype())?)?)
        } else {
            Ok(x)
        }
    }

    fn tensor(&mut self, tensor: &Tensor) -> Result<api::Tensor<'a>> {
        if let Some(theirs) = self.tensors.get(&tensor.id()) {
            return Ok(*theirs);
        }
        let weights = tensor.weights().ok_or_else(|| Error::build(format!("nothing makes {tensor:?}")))?;
        let theirs = match tensor.scalar().filter(|_| is_scalar_byte(tensor)) {
            Some(value) => self.number(DType::F32, &[], value)?,
            None => self.constant(weights)?,
        };
        self.tensors.insert(tensor.id(), theirs);
        Ok(theirs)
    }

    fn constant(&mut self, weights: &Weights) -> Result<api::Tensor<'a>> {
        self.finish(self.trt.constant(api::dims(weights.shape()), Some(weights))?)
    }

    /// Names a layer, and returns its first output.
    fn finish(&mut self, layer: api::Layer<'a>) -> Result<api::Tensor<'a>> {
        self.name(layer)?;
        self.trt.output(layer, 0)
    }

    fn name(&mut self, layer: api::Layer<'a>) -> Result<()> {
        self.trt.set_name(layer, &self.next_name())
    }

    fn next_name(&mut self) -> String {
        self.layer_count += 1;
        format!("{}#{}", self.scope, self.layer_count)
    }
}

fn is_scalar_byte(x: &Tensor) -> bool {
    x.rank() == 0 && matches!(x.dtype(), DType::U8 | DType::I8)
}
