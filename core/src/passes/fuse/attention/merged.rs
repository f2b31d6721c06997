//! Attention's query, key and value as one product, split into heads by one transpose.
//!
//! Left to itself, TensorRT adds each bias and transposes each of the three in a kernel of its own.

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network, Node, Tensor};

use super::projection::Projection;
use crate::host::{self, Host};
use crate::passes::graph::Graph;
use crate::passes::rewrite::{Built, Outcome, constant, copy, replace_matches};

/// Merges the three projections of each attention layer, if they are of one tensor.
pub(in crate::passes) fn merge_projections(host: &dyn Host, network: &Network) -> Outcome {
    merge(host, network, find)
}

/// As [`merge_projections`], for the causal layers alone.
pub(in crate::passes) fn merge_causal_projections(host: &dyn Host, network: &Network) -> Outcome {
    let is_causal = |node: &Node| matches!(node.layer, Layer::Attention { causal: true });
    merge(host, network, |graph, node| if is_causal(node) { find(graph, node) } else { None })
}

fn merge(
    host: &dyn Host,
    network: &Network,
    find: impl Fn(Graph, &Node) -> Option<(Node, [Projection; 3])>,
) -> Outcome {
    replace_matches(network, find, |new, (attention, projections)| {
        let (heads, mask) = attention.inputs.split_at(3);
        let heads = merged(host, new, &projections, heads)?;
        copy(new, &attention, &[&heads, mask].concat())
    })
}

fn find(graph: Graph, node: &Node) -> Option<(Node, [Projection; 3])> {
    let (Layer::Attention { .. }, [query, key, value, ..]) = (&node.layer, &node.inputs[..]) else {
        return None;
    };
    let all = [Projection::of(graph, query)?, Projection::of(graph, key)?, Projection::of(graph, value)?];
    if query.size(2) != key.size(2) || !all.iter().all(|each| can_merge(each, &all[0])) {
        return None;
    }
    Some((node.clone(), all))
}

fn can_merge(a: &Projection, b: &Projection) -> bool {
    a.linear.x == b.linear.x
        && a.linear.bias.is_some() == b.linear.bias.is_some()
        && a.is_time_major == b.is_time_major
}

/// New counterparts of `heads`, which are the query, the key and the value.
fn merged(host: &dyn Host, new: &mut Network, all: &[Projection; 3], heads: &[Tensor]) -> Built<Vec<Tensor>> {
    let Some(weight) = stacked(host, new, all, |each, new| each.weight(host, new).map(Some))? else {
        return Ok(heads.to_vec());
    };
    let bias = stacked(host, new, all, Projection::bias)?;
    let [batch, length, features] = [0, 2, 3].map(|axis| heads[0].size(axis));
    let mut x = all[0].linear.x.clone();
    let mut is_time_major = all[0].is_time_major;
    // `nn.MultiheadAttention` transposes a batch-first input, only to transpose each head back.
    if is_time_major
        && let Some(producer) = new.producer(&x)
        && matches!(&producer.layer, Layer::Transpose(order) if *order == [1, 0, 2])
        && x.size(1) == batch
    {
        x = producer.inputs[0].clone();
        is_time_major = false;
    }
    let ctx = &mut Context::new(new);
    let projected = ctx.linear(&x, &weight, bias.as_ref())?;
    let count = heads.iter().map(|x| x.size(1)).sum();
    let (shape, order) = if is_time_major {
        ([length, batch, count, features], [1, 2, 0, 3])
    } else {
        ([batch, length, count, features], [0, 2, 1, 3])
    };
    let split = ctx.reshape(&projected, &shape)?;
    let all_heads = ctx.permute(&split, &order)?;
    let mut start = Dim::from(0);
    let mut results = Vec::new();
    for (projection, old) in all.iter().zip(heads) {
        let own = ctx.slice(&all_heads, 1, &start, old.size(1), 1)?;
        results.push(projection.scaled(ctx, own)?);
        start = start + old.size(1);
    }
    Ok(results)
}

/// Each projection's own rows of its `part`, together. What the model already keeps so is not copied.
fn stacked(
    host: &dyn Host,
    new: &mut Network,
    all: &[Projection; 3],
    part: impl Fn(&Projection, &mut Network) -> Built<Option<Tensor>>,
) -> Built<Option<Tensor>> {
    let parts = all.iter().map(|each| part(each, new)).collect::<Built<Vec<_>>>()?;
    let Some(parts) = parts.iter().map(|part| part.as_ref()?.weights()).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let follows = |at: usize| {
        std::ptr::eq(parts[at].bytes(), parts[0].bytes())
            && all[at].first == all[at - 1].first + all[at - 1].columns
    };
    let rows = |at: usize, count| host.tensor(parts[at])?.narrow(0, all[at].first, count);
    let joined = if follows(1) && follows(2) {
        rows(0, all.iter().map(|each| each.columns).sum())
    } else {
        (0..3)
            .map(|at| rows(at, all[at].columns))
            .collect::<Result<Vec<_>, _>>()
            .and_then(|rows| host::Tensor::cat(&rows, 0))
    };
    constant(new, joined).map(Some)
}
