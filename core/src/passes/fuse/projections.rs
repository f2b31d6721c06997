//! Attention's query, key and value as one product, split into heads by one transpose.
//!
//! Left to itself, TensorRT adds each bias and transposes each of the three in a kernel of its own.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{Dim, Layer, Network, Node, Tensor};

use super::linear::Linear;
use super::view::{Run, View};
use crate::host::{self, Host};
use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, layer, scalar};
use crate::passes::rewrite::{Built, Outcome, constant, copy, replace_matches};

static SCALED: LazyLock<Pattern> =
    LazyLock::new(|| layer!(Layer::Binary(Binary::Mul | Binary::Div), "unscaled", scalar("scale")));

/// A `[batch, heads, length, features]` tensor that is some of the columns of a linear layer's result.
struct Projection {
    linear: Linear,
    first: i64,
    columns: i64,
    /// Whether the layer's rows go through the batch for each position, and not the other way.
    is_time_major: bool,
    /// What scales it afterwards.
    scales: Vec<(Binary, Tensor)>,
}

/// Merges the three projections of each attention layer, if they are of one tensor.
pub(in crate::passes) fn merge(host: &dyn Host, network: &Network) -> Outcome {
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
    if query.size(2) != key.size(2) || !all.iter().all(|each| each.can_merge_with(&all[0])) {
        return None;
    }
    Some((node.clone(), all))
}

impl Projection {
    fn of(graph: Graph, heads: &Tensor) -> Option<Self> {
        let mut unscaled = heads.clone();
        let mut scales = Vec::new();
        while let Some(found) = SCALED.find(graph, &unscaled)
            && let Some(Layer::Binary(op)) = graph.layer(&unscaled)
        {
            scales.insert(0, (*op, found["scale"].clone()));
            unscaled = found["unscaled"].clone();
        }
        let view = View::of(graph, &unscaled);
        let product = &view.source;
        let linear = Linear::of(graph, product)?;
        let [batch, count, length, features] = [0, 1, 2, 3].map(|axis| heads.size(axis));
        let width = product.size(product.rank() - 1);
        let first = view.offset.constant()?;
        let columns = (&count * &features).constant()?;
        if product.count() != &batch * &length * &width || first + columns > width.constant()? {
            return None;
        }
        let has_strides = |per_sequence: Dim, per_position: Dim| {
            let strides = [per_sequence, features.clone(), per_position, 1.into()];
            heads
                .shape()
                .iter()
                .cloned()
                .zip(strides)
                .map(|(size, stride)| Run::axis(size, stride))
                .eq(view.axes.clone())
        };
        let is_time_major = !has_strides(&length * &width, width.clone());
        if is_time_major && !has_strides(width.clone(), &batch * &width) {
            return None;
        }
        Some(Self { linear, first, columns, is_time_major, scales })
    }

    fn can_merge_with(&self, other: &Self) -> bool {
        self.linear.x == other.linear.x
            && self.linear.bias.is_some() == other.linear.bias.is_some()
            && self.is_time_major == other.is_time_major
    }

    /// The linear layer's matrix, with a row for each column of its result.
    fn weight(&self, host: &dyn Host, new: &mut Network) -> Built<Option<Tensor>> {
        let matrix = self.linear.matrix(&mut Context::new(new))?;
        match matrix.weights() {
            Some(weights) if !self.linear.transpose_b => {
                constant(new, host.tensor(weights).and_then(|x| x.transpose(0, 1))).map(Some)
            }
            _ => Ok(Some(matrix)),
        }
    }

    fn bias(&self, new: &mut Network) -> Built<Option<Tensor>> {
        self.linear.row(&mut Context::new(new))
    }
}

/// New counterparts of `heads`, which are the query, the key and the value.
fn merged(host: &dyn Host, new: &mut Network, all: &[Projection; 3], heads: &[Tensor]) -> Built<Vec<Tensor>> {
    let Some(weight) = stacked(host, new, all, |each, new| each.weight(host, new))? else {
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
        results.push(projection.scales.iter().try_fold(own, |x, (op, scale)| ctx.binary(*op, x, scale))?);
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
