//! Moving pointwise work from between attention and its output projection to after the projection.
//!
//! In between it takes a kernel of its own. Afterwards it joins the product, or the kernel that adds the residual.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Layer, Network, Node, Tensor};

use crate::host::{self, Host};
use crate::passes::broadcast::unbroadcast;
use crate::passes::fuse::linear::Linear;
use crate::passes::fuse::view::View;
use crate::passes::graph::Graph;
use crate::passes::pattern::{self, Pattern, layer, one_of};
use crate::passes::rewrite::{Built, Outcome, constant, replace_matches};

/// Attention, with the value's bias, and with zeros for each query that may attend to nothing.
static ATTENDED: LazyLock<Pattern> = LazyLock::new(|| {
    let attention = one_of([
        layer!(Layer::Attention { .. }, "query", "key", "value"),
        layer!(Layer::Attention { .. }, "query", "key", "value", "mask"),
    ]);
    let biased = attention
        .named("attended")
        .optionally(|x| layer!(Layer::Binary(Binary::Add), x, pattern::constant("bias")));
    biased.optionally(|x| layer!(Layer::Select, "hidden", 0.0, x)).single_use()
});

/// The orders that put the heads of one query side by side: batch first, and time first.
const MERGING_HEADS: [[usize; 4]; 2] = [[0, 2, 1, 3], [2, 0, 1, 3]];

struct Output {
    /// It has no bias, since the match ends at its product.
    linear: Linear,
    attended: Tensor,
    /// It is `[1, heads, 1, features]`.
    bias: Option<Tensor>,
    /// It is true for the queries that give zeros, and is the same for all heads.
    hidden: Option<Tensor>,
    order: [usize; 4],
}

pub(in crate::passes) fn sink_past_projection(host: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, Output { mut linear, attended, bias, hidden, order }| {
        linear.bias = bias.map(|bias| projected(host, new, &linear, &bias)).transpose()?;
        let ctx = &mut Context::new(new);
        let merged = ctx.permute(&attended, &order)?;
        let rows = ctx.reshape(&merged, linear.x.shape())?;
        let result = linear.apply(ctx, &rows)?;
        let Some(hidden) = hidden else { return Ok(vec![result]) };
        let hidden = ctx.expand(&hidden, &[attended.size(0), 1.into(), attended.size(2), 1.into()])?;
        let hidden = ctx.permute(&hidden, &order)?;
        let hidden = ctx.reshape(&hidden, &[&rows.shape()[..rows.rank() - 1], &[1.into()]].concat())?;
        Ok(vec![ctx.select(&hidden, 0, result)?])
    })
}

fn find(graph: Graph, node: &Node) -> Option<Output> {
    let Layer::MatMul { .. } = node.layer else { return None };
    let linear = Linear::of(graph, &node.outputs[0])?;
    let view = View::of(graph, &linear.x);
    let found = ATTENDED.find(graph, &view.source)?;
    let attended = found["attended"].clone();
    let bias = found.get("bias").cloned();
    let hidden = found.get("hidden").map(|hidden| unbroadcast(graph, hidden));
    let [heads, features] = [1, 3].map(|axis| attended.size(axis));
    let is_per_column = |bias: &Tensor| bias.shape() == [1.into(), heads.clone(), 1.into(), features.clone()];
    let is_per_row = |hidden: &Tensor| hidden.size(1) == 1 && hidden.size(3) == 1;
    let can_sink = attended != view.source
        && attended.shape() == view.source.shape()
        && linear.x.size(linear.x.rank() - 1) == &heads * &features
        && bias.iter().all(is_per_column)
        && hidden.iter().all(is_per_row);
    let order = MERGING_HEADS.into_iter().find(|order| can_sink && view.is_transpose(order))?;
    Some(Output { linear, attended, bias, hidden, order })
}

/// What the linear layer's matrix makes of a constant row.
fn projected(host: &dyn Host, new: &mut Network, linear: &Linear, row: &Tensor) -> Built<Tensor> {
    let matrix = linear.matrix(&mut Context::new(new))?;
    let value = |x: &Tensor| host.tensor(x.weights().ok_or("it is not a constant")?)?.to_dtype(DType::F32);
    let product = || -> host::Result<_> {
        let matrix = if linear.transpose_b { value(&matrix)?.transpose(0, 1)? } else { value(&matrix)? };
        value(row)?.reshape(&[1, -1])?.matmul(&matrix)?.to_dtype(row.dtype())
    };
    constant(new, product())
}
