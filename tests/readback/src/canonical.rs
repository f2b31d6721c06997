//! A network as text in which only what it computes, and how, makes a difference.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use tch2trt_network::layer::Activation;
use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

/// The nodes that an output depends on.
pub fn live_nodes(network: &Network) -> Vec<&Node> {
    let mut needed: HashSet<_> = network.outputs().iter().map(|port| port.tensor.id()).collect();
    let is_live = |node: &&Node| {
        let live = node.outputs.iter().any(|x| needed.contains(&x.id()));
        needed.extend(node.inputs.iter().filter(|_| live).map(Tensor::id));
        live
    };
    let mut nodes: Vec<_> = network.nodes().iter().rev().filter(is_live).collect();
    nodes.reverse();
    nodes
}

/// One line for each output, each requirement and each layer that is not a mere adapter, sorted. A tensor goes by
/// the hash of how it is made.
///
/// Lowering adds adapters in two places: a port of rank 0 is `[1]` in a plan, and a top-k's indices are `I32`.
pub fn canonical(network: &Network) -> Vec<String> {
    let mut names: HashMap<TensorId, u64> =
        network.inputs().iter().map(|port| (port.tensor.id(), hash(&port.name))).collect();
    let mut lines = Vec::new();
    let mut indices = HashSet::new();
    for node in live_nodes(network) {
        let single = |x: &Tensor| x.count() == 1 && x.rank() <= 1;
        let adapts = match (&node.layer, &node.inputs[..], &node.outputs[0]) {
            (Layer::Reshape(_), [x], y) => single(x) && single(y),
            (Layer::Cast(_), [x], y) if indices.contains(&names[&x.id()]) => y.dtype().is_integer(),
            // Inside a plan, a byte of rank 0 is a float.
            (Layer::Cast(_), [x], y) => {
                single(x) && [x, y].iter().all(|x| matches!(x.dtype(), DType::U8 | DType::I8 | DType::F32))
            }
            _ => false,
        };
        if adapts {
            names.insert(node.outputs[0].id(), names[&node.inputs[0].id()]);
            continue;
        }
        let line = format!(
            "{} {:x?}",
            parameters(&node.layer),
            node.inputs.iter().map(|x| names[&x.id()]).collect::<Vec<_>>()
        );
        names.extend(node.outputs.iter().enumerate().map(|(index, x)| (x.id(), hash((&line, index)))));
        indices.extend(matches!(node.layer, Layer::TopK { .. }).then(|| names[&node.outputs[1].id()]));
        lines.push(line);
    }
    let port = |x: &Tensor| {
        format!(
            "{} {:?}",
            x.dtype(),
            (0..x.rank().max(1)).map(|axis| x.size(axis).bounds()).collect::<Vec<_>>()
        )
    };
    lines
        .extend(network.inputs().iter().map(|input| format!("input {} {}", input.name, port(&input.tensor))));
    lines.extend(network.outputs().iter().map(|output| {
        format!("output {} {} {:x}", output.name, port(&output.tensor), names[&output.tensor.id()])
    }));
    let requirements = network.requirements().iter();
    lines
        .extend(requirements.map(|each| format!("require {} {:?} {}", each.left, each.relation, each.right)));
    lines.sort();
    lines.dedup();
    lines
}

/// TensorRT holds parameters in single precision.
fn parameters(layer: &Layer) -> String {
    let single = |value: f64| f64::from(value as f32);
    let rounded = match *layer {
        Layer::Constant(ref weights)
            if weights.shape().is_empty() && weights.dtype().size() == 1 && weights.dtype().is_integer() =>
        {
            return format!(
                "Constant(f32[]) {:x}",
                hash(
                    (weights.values().next().map_or(0.0, |value| value.to_f64()) as f32)
                        .to_ne_bytes()
                        .as_slice()
                )
            );
        }
        Layer::Constant(ref weights) => return format!("{layer:?} {:x}", hash(weights.bytes())),
        Layer::Normalization { first_axis, epsilon } => {
            Layer::Normalization { first_axis, epsilon: single(epsilon) }
        }
        Layer::Activation(activation) => Layer::Activation(match activation {
            Activation::LeakyRelu { alpha } => Activation::LeakyRelu { alpha: single(alpha) },
            Activation::Elu { alpha } => Activation::Elu { alpha: single(alpha) },
            Activation::Clip { min, max } => Activation::Clip { min: single(min), max: single(max) },
            Activation::HardSigmoid { alpha, beta } => {
                Activation::HardSigmoid { alpha: single(alpha), beta: single(beta) }
            }
            plain => plain,
        }),
        ref other => other.clone(),
    };
    format!("{rounded:?}")
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
