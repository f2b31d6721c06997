//! Products with quantized weights, on a target with [`Fault::UnpackedWeights`].

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::{Fault, Layer, Network, Node, Target, Tensor, Weights};

use crate::Result;
use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, constant, layer};
use crate::passes::rewrite::replace_matches;
use crate::passes::simplify::pruned;

static PRODUCT: LazyLock<Pattern> = LazyLock::new(|| {
    let weights = layer!(Layer::Dequantize { axis: Some(0) }, constant("levels"), constant("scale"));
    let weights = weights.through(|layer| matches!(layer, Layer::Reshape(_))).named("weights");
    layer!(Layer::MatMul { transpose_b: true }, "x", weights)
});

/// Gives the weights one scale, and multiplies the result by each channel's share of that. The builder then
/// dequantizes within the product's kernel.
pub(super) fn scale_after_products(network: Network, target: &Target) -> Result<Network> {
    if !target.has_fault(Fault::UnpackedWeights) {
        return Ok(network);
    }
    let find = |graph: Graph, node: &Node| {
        let found = PRODUCT.find(graph, &node.outputs[0])?;
        let weights = &found["weights"];
        let is_matrix =
            found["scale"].rank() == 1 && found["levels"].shape() == &weights.shape()[weights.rank() - 2..];
        // With its other operand quantized too, the product is computed in that type.
        let is_weights_only = !matches!(graph.layer(&found["x"]), Some(Layer::Dequantize { .. }));
        let scales = found["scale"].weights()?.clone();
        if is_matrix && is_weights_only { Some((found, scales)) } else { None }
    };
    let replaced = replace_matches(&network, find, |new, (found, scales): (_, Weights)| {
        let ctx = &mut Context::new(new);
        let largest = scales.values().map(|scale| scale.to_f64()).fold(0.0, f64::max);
        let shares = scales.values().map(|scale| scale.to_f64() / largest);
        let shares: Tensor = ctx.constant(scales.dtype(), scales.shape(), shares)?;
        let scale = ctx.cast(largest, scales.dtype())?;
        let weights = ctx.layer(Layer::Dequantize { axis: None }, &[&found["levels"], &scale])?;
        let weights = ctx.reshape(&weights, found["weights"].shape())?;
        let product = ctx.layer(Layer::MatMul { transpose_b: true }, &[&found["x"], &weights])?;
        Ok(vec![ctx.mul(product, shares)?])
    })?;
    replaced.map_or(Ok(network), pruned)
}
