//! Keys and values that the fused attention kernel reads where their product wrote them.
//!
//! The kernel takes batch and heads as one axis with one stride. It has that in a product whose rows go through the
//! batch for each position, unless a bias is added in between. Neither bias is needed there: the key's adds the same to
//! all of a query's scores, and the value's can be added afterwards, because the weights add up to 1.

use tch2trt_network::converter::Context;
use tch2trt_network::{Layer, Network, Node, Tensor};

use super::projection::Projection;
use crate::host::Host;
use crate::passes::graph::Graph;
use crate::passes::rewrite::{Built, Outcome, constant, copy, replace_matches};

/// Rewrites the three projections of each attention layer so that the key and the value need no copy. A causal
/// layer is left out, because it stays a layer and makes its copies anyway.
pub(in crate::passes) fn project_in_place(host: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, (attention, [query, key, value])| {
        let mut inputs = attention.inputs.clone();
        let mut biases = Vec::new();
        for (projection, heads) in [&query, &key, &value].into_iter().zip(&mut inputs) {
            biases.push(bias(host, new, projection, heads)?);
            *heads = time_major_product(host, new, projection, heads)?;
        }
        let ctx = &mut Context::new(new);
        if let Some(bias) = &biases[0] {
            inputs[0] = ctx.add(&inputs[0], bias)?;
        }
        inputs[0] = query.scaled(ctx, inputs[0].clone())?;
        // A scale on the keys does as well on the queries, which have a kernel of their own anyway.
        inputs[0] = key.scaled(ctx, inputs[0].clone())?;
        let mut attended = copy(new, &attention, &inputs)?.swap_remove(0);
        let ctx = &mut Context::new(new);
        if let Some(bias) = &biases[2] {
            attended = ctx.add(attended, bias)?;
        }
        Ok(vec![value.scaled(ctx, attended)?])
    })
}

fn find(graph: Graph, node: &Node) -> Option<(Node, [Projection; 3])> {
    let (Layer::Attention { causal: false }, [query, key, value, ..]) = (&node.layer, &node.inputs[..])
    else {
        return None;
    };
    let always_has_keys = key.size(2).bounds().0 > 0;
    // A cache that the model returns would have to be computed a second time.
    let is_only_reader = graph.is_single_use(key) && graph.is_single_use(value);
    if !always_has_keys || query.size(1) != key.size(1) || !is_only_reader {
        return None;
    }
    let all = [Projection::of(graph, query)?, Projection::of(graph, key)?, Projection::of(graph, value)?];
    Some((node.clone(), all))
}

/// `heads` without its bias and its scales.
fn time_major_product(
    host: &dyn Host,
    new: &mut Network,
    projection: &Projection,
    heads: &Tensor,
) -> Built<Tensor> {
    let weight = projection.weight(host, new)?;
    let weight = own_rows(host, new, projection, &weight)?;
    let [batch, count, length, features] = [0, 1, 2, 3].map(|axis| heads.size(axis));
    let x = &projection.linear.x;
    let width = x.size(x.rank() - 1);
    let ctx = &mut Context::new(new);
    let rows = if projection.is_time_major || batch == 1 {
        ctx.reshape(x, &[length.clone(), batch.clone(), width])?
    } else {
        let sequences = ctx.reshape(x, &[batch.clone(), length.clone(), width])?;
        ctx.transpose(&sequences, 0, 1)?
    };
    let product = ctx.linear(&rows, &weight, None)?;
    let split = ctx.reshape(&product, &[length, batch, count, features])?;
    ctx.permute(&split, &[1, 2, 0, 3])
}

/// The bias as `[1, heads, 1, features]`.
fn bias(
    host: &dyn Host,
    new: &mut Network,
    projection: &Projection,
    heads: &Tensor,
) -> Built<Option<Tensor>> {
    let Some(row) = projection.bias(new)? else { return Ok(None) };
    let own = own_rows(host, new, projection, &row)?;
    Context::new(new).reshape(&own, &[1.into(), heads.size(1), 1.into(), heads.size(3)]).map(Some)
}

/// This projection's share of a constant, which a model may keep in one with those of the other two.
fn own_rows(host: &dyn Host, new: &mut Network, projection: &Projection, all: &Tensor) -> Built<Tensor> {
    match all.weights() {
        Some(weights) if all.size(0) != projection.columns => constant(
            new,
            host.tensor(weights).and_then(|x| x.narrow(0, projection.first, projection.columns)),
        ),
        _ => Ok(all.clone()),
    }
}
