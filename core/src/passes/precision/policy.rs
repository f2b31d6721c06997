//! Which layers may compute at a reduced precision, whatever values they meet.

use std::collections::HashSet;

use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

/// A constant with this many elements is weights rather than coordinates.
const LARGE_TABLE: i64 = 1 << 14;

/// The precision that a layer computes in.
pub(super) enum Policy {
    /// It is always reduced.
    Reduced,
    /// It is reduced if its inputs already are.
    Follow,
    /// It computes in fp32, and its result is reduced again if its input was.
    Upcast,
    /// It stays in fp32.
    Full,
}

pub(super) fn policy(node: &Node, reduced: DType) -> Policy {
    match &node.layer {
        Layer::Plugin(call) if call.takes_f16 && reduced == DType::F16 => Policy::Follow,
        Layer::Convolution { .. }
        | Layer::Deconvolution { .. }
        | Layer::MatMul { .. }
        | Layer::Attention { .. }
        | Layer::CacheUpdate
        | Layer::Dequantize { .. } => Policy::Reduced,
        _ if is_table_lookup(node) => Policy::Reduced,
        Layer::Normalization { .. } => Policy::Upcast,
        // A square is the start of a variance or a norm.
        Layer::Binary(Binary::Mul) if node.inputs[0] == node.inputs[1] => Policy::Full,
        Layer::Binary(Binary::Pow | Binary::FloorDiv) => Policy::Full,
        Layer::Unary(Unary::Abs | Unary::Neg | Unary::Erf | Unary::Sign) => Policy::Follow,
        Layer::Activation(_) | Layer::ParametricRelu | Layer::Binary(_) | Layer::Softmax { .. } => {
            Policy::Follow
        }
        Layer::Pooling { .. } | Layer::Resize { .. } | Layer::Quantize { .. } => Policy::Follow,
        Layer::Constant(_) | Layer::Reshape(_) | Layer::Transpose(_) | Layer::Select => Policy::Follow,
        Layer::Slice { .. } | Layer::Concat { .. } | Layer::Gather { .. } => Policy::Follow,
        Layer::GatherElements { .. } | Layer::ScatterElements { .. } => Policy::Follow,
        Layer::Size(_) | Layer::Iota { .. } | Layer::Cast(_) | Layer::Count(_) | Layer::Check(_) => {
            Policy::Full
        }
        Layer::Unary(_) | Layer::Reduce { .. } | Layer::CumulativeSum { .. } | Layer::TopK { .. } => {
            Policy::Full
        }
        Layer::Loop { .. } | Layer::While | Layer::LoopEnd { .. } | Layer::Conditional => Policy::Full,
        Layer::GridSample { .. } | Layer::Plugin(_) => Policy::Full,
    }
}

/// Whether each element of the result is a constant or a copy of an input's element.
pub(super) fn rearranges(layer: &Layer) -> bool {
    matches!(
        layer,
        Layer::Constant(_)
            | Layer::Reshape(_)
            | Layer::Transpose(_)
            | Layer::Slice { .. }
            | Layer::Concat { .. }
            | Layer::Select
            | Layer::Gather { .. }
            | Layer::GatherElements { .. }
            | Layer::ScatterElements { .. }
    )
}

pub(super) fn is_table_lookup(node: &Node) -> bool {
    let large = |table: &Tensor| table.weights().is_some_and(|weights| weights.count() as i64 >= LARGE_TABLE);
    matches!(node.layer, Layer::Gather { .. }) && large(&node.inputs[0])
}

/// The tensors between the last convolutions or products and a decision. Rounding a box's corner or a score
/// there would change which boxes are kept.
pub(super) fn decisive(network: &Network, reduced: DType) -> HashSet<TensorId> {
    let mut decisive = HashSet::new();
    for node in network.nodes().iter().rev() {
        let ends_while =
            || network.producer(&node.inputs[0]).is_some_and(|start| matches!(start.layer, Layer::While));
        let inputs = match node.layer {
            Layer::While | Layer::Conditional => &node.inputs[..1],
            Layer::LoopEnd { .. } if ends_while() => &node.inputs[..2],
            _ => &[],
        };
        decisive.extend(inputs.iter().map(Tensor::id));
        if node.outputs.iter().any(|x| decisive.contains(&x.id()))
            && !matches!(policy(node, reduced), Policy::Reduced)
        {
            decisive.extend(node.inputs.iter().map(Tensor::id));
        }
    }
    decisive
}
