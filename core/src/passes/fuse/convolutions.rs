//! Folding batch norms and other scales into convolutions.

use std::sync::LazyLock;

use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Layer, Network, Node, Tensor};

use crate::host::{self, Host};
use crate::passes::graph::Graph;
use crate::passes::pattern::{self, Pattern, layer, one_of};
use crate::passes::rewrite::{Built, Outcome, constant, copy, replace_matches};

static SCALED_OR_SHIFTED: LazyLock<Pattern> = LazyLock::new(|| {
    let convolution = one_of([
        layer!(Layer::Convolution { .. }, "x", pattern::constant("kernel")),
        layer!(Layer::Convolution { .. }, "x", pattern::constant("kernel"), pattern::constant("bias")),
    ]);
    let convolved = convolution.named("convolved").single_use();
    layer!(Layer::Binary(Binary::Mul | Binary::Add), convolved, pattern::constant("factor"))
});

/// Folds a scale or a shift per channel into the convolution before it.
///
/// TensorRT could, but only after the precision pass has rounded each of the parts.
pub(in crate::passes) fn fold_scales(host: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, (convolution, op, factor)| {
        fold_into(host, new, &convolution, op, &factor)
    })
}

/// The convolution, and what `node` does to each of its channels.
fn find(graph: Graph, node: &Node) -> Option<(Node, Binary, Tensor)> {
    let Layer::Binary(op) = node.layer else { return None };
    let found = SCALED_OR_SHIFTED.find(graph, &node.outputs[0])?;
    if !is_per_channel(&found["factor"], &found["convolved"]) {
        return None;
    }
    Some((graph.producer(&found["convolved"])?.clone(), op, found["factor"].clone()))
}

fn is_per_channel(factor: &Tensor, x: &Tensor) -> bool {
    let finite =
        factor.weights().is_some_and(|weights| weights.values().all(|value| value.to_f64().is_finite()));
    finite && factor.count() == x.size(1) && factor.size(1) == x.size(1)
}

fn fold_into(
    host: &dyn Host,
    new: &mut Network,
    convolution: &Node,
    op: Binary,
    factor: &Tensor,
) -> Built<Vec<Tensor>> {
    let dtype: DType = factor.dtype();
    let combined = |weights: Option<&Tensor>, rank: usize| -> Result<_, host::Error> {
        let value =
            |x: &Tensor| host.tensor(x.weights().ok_or("it is not a constant")?)?.to_dtype(DType::F32);
        let per_row: Vec<_> = (0..rank).map(|axis| if axis == 0 { -1 } else { 1 }).collect();
        let factor = value(factor)?.reshape(&per_row)?;
        let result = match (weights, op) {
            (None, _) => factor,
            (Some(weights), Binary::Mul) => value(weights)?.mul(&factor)?,
            (Some(weights), _) => value(weights)?.add(&factor)?,
        };
        result.to_dtype(dtype)
    };
    let mut inputs = convolution.inputs[..2].to_vec();
    let bias = convolution.inputs.get(2);
    new.set_origin(convolution.origin.clone());
    if op == Binary::Mul {
        inputs[1] = constant(new, combined(Some(&inputs[1]), inputs[1].rank()))?;
    }
    if op == Binary::Add || bias.is_some() {
        inputs.push(constant(new, combined(bias, 1))?);
    }
    copy(new, convolution, &inputs)
}
