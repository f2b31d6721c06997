//! Attention's query, key and value as one product, split into heads by one transpose.
//!
//! Left to itself, TensorRT adds each bias and transposes each of the three in a kernel of its own.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{Dim, Layer, Network, Tensor};

use super::linear::Linear;
use super::rewrite::{Built, constant, copy, made_by, rewrite};
use super::view::{Run, View};
use crate::{Result, tensors};

/// A `[batch, heads, length, features]` tensor that is some of the columns of `x @ weight.T + bias`.
struct Projection {
    x: Tensor,
    /// Constants, whose first axis has the columns.
    weight: Tensor,
    bias: Option<Tensor>,
    first: i64,
    columns: i64,
    /// Whether the rows of `x` go through the batch for each position, and not the other way.
    is_time_major: bool,
    /// What scales it afterwards.
    scales: Vec<(Binary, Tensor)>,
}

pub(super) fn merge(network: &Network) -> Result<Network> {
    rewrite(network, |new, node, inputs| {
        let mut inputs = inputs.to_vec();
        if let (Layer::Attention { .. }, [query, key, value, ..]) = (&node.layer, &inputs[..])
            && query.size(2) == key.size(2)
            && let [Some(q), Some(k), Some(v)] = [query, key, value].map(|x| Projection::of(new, x))
            && [&k, &v].iter().all(|other| {
                (&other.x, other.is_time_major, other.bias.is_some())
                    == (&q.x, q.is_time_major, q.bias.is_some())
            })
        {
            let merged = merged(new, [q, k, v], &inputs[..3])?;
            inputs.splice(..3, merged);
        }
        copy(new, node, &inputs)
    })
}

impl Projection {
    fn of(new: &mut Network, heads: &Tensor) -> Option<Self> {
        let (mut unscaled, mut scales) = (heads.clone(), Vec::new());
        while let Some((Layer::Binary(op @ (Binary::Mul | Binary::Div)), both)) = made_by(new, &unscaled) {
            both[1].weights().filter(|scale| scale.count() == 1)?;
            scales.insert(0, (op, both[1].clone()));
            unscaled = both[0].clone();
        }
        let view = View::of(new, &unscaled);
        let Linear { x, weight, transpose_b, bias } = Linear::of(new, &view.source)?;
        let product = &view.source;
        let (last, [batch, count, length, features]) =
            (product.rank() - 1, [0, 1, 2, 3].map(|axis| heads.size(axis)));
        let (width, first, columns) =
            (product.size(last), view.offset.constant()?, (&count * &features).constant()?);
        let has_strides = |strides: [Dim; 2]| {
            let [per_sequence, per_position] = strides;
            let wanted = [
                (&batch, per_sequence),
                (&count, features.clone()),
                (&length, per_position),
                (&features, 1.into()),
            ];
            wanted
                .into_iter()
                .map(|(size, stride)| {
                    Vec::from_iter((*size != 1).then(|| Run { size: size.clone(), stride }))
                })
                .eq(view.axes.clone())
        };
        let is_time_major = !has_strides([&length * &width, width.clone()]);
        let whole = product.count() == &batch * &length * &width && first + columns <= width.constant()?;
        (whole && (!is_time_major || has_strides([width.clone(), &batch * &width]))).then_some(())?;
        let ctx = &mut Context::new(new);
        let weight = ctx.reshape(&weight, &weight.shape()[last - 1..]).ok()?;
        let weight = if transpose_b {
            weight
        } else {
            constant(new, tensors::from_weights(weight.weights()?).and_then(|x| x.f_transpose(0, 1))).ok()?
        };
        let bias = bias.map(|bias| Context::new(new).reshape(&bias, &[width])).transpose().ok()?;
        Some(Self { x, weight, bias, first, columns, is_time_major, scales })
    }
}

/// New counterparts of `heads`.
fn merged(new: &mut Network, all: [Projection; 3], heads: &[Tensor]) -> Built<Vec<Tensor>> {
    let (weight, bias) =
        (stacked(new, &all, |each| Some(&each.weight))?, stacked(new, &all, |each| each.bias.as_ref())?);
    let Some(weight) = weight else { return Ok(heads.to_vec()) };
    let (mut x, mut is_time_major) = (all[0].x.clone(), all[0].is_time_major);
    // `nn.MultiheadAttention` transposes a batch-first input, only to transpose each head back.
    if is_time_major
        && let Some((Layer::Transpose(order), given)) = made_by(new, &x)
        && order == [1, 0, 2]
        && x.size(1) == heads[0].size(0)
    {
        (x, is_time_major) = (given[0].clone(), false);
    }
    let ctx = &mut Context::new(new);
    let (projected, count) = (ctx.linear(&x, &weight, bias.as_ref())?, heads.iter().map(|x| x.size(1)).sum());
    let [outer, inner] = if is_time_major { [2, 0] } else { [0, 2] };
    let split =
        ctx.reshape(&projected, &[heads[0].size(outer), heads[0].size(inner), count, heads[0].size(3)])?;
    let (moved, mut start) = (ctx.permute(&split, &[outer / 2, 2, inner / 2, 3])?, Dim::from(0));
    let one = |(projection, old): (&Projection, &Tensor)| {
        let own = ctx.slice(&moved, 1, &start, old.size(1), 1)?;
        start = &start + old.size(1);
        projection.scales.iter().try_fold(own, |x, (op, scale)| ctx.binary(*op, x, scale))
    };
    all.iter().zip(heads).map(one).collect()
}

/// Each projection's own rows of its `part`, together. What the model already keeps so is not copied.
fn stacked(
    new: &mut Network,
    all: &[Projection; 3],
    part: fn(&Projection) -> Option<&Tensor>,
) -> Built<Option<Tensor>> {
    let Some(parts) = all.iter().map(|each| part(each)?.weights()).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let follows = |at: usize| {
        std::ptr::eq(parts[at].bytes(), parts[0].bytes())
            && all[at].first == all[at - 1].first + all[at - 1].columns
    };
    let rows = |at: usize, count| tensors::from_weights(parts[at])?.f_narrow(0, all[at].first, count);
    let joined = if follows(1) && follows(2) {
        rows(0, all.iter().map(|each| each.columns).sum())
    } else {
        (0..3)
            .map(|at| rows(at, all[at].columns))
            .collect::<Result<Vec<_>, _>>()
            .and_then(|rows| tch::Tensor::f_cat(&rows, 0))
    };
    constant(new, joined).map(Some)
}
