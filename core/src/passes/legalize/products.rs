//! Attention as two matrix products and a softmax, in the forms that TensorRT makes the leanest engines of.

use tch2trt_network::converter::Context;
use tch2trt_network::{DType, Dim, Layer, Network, Tensor};

use crate::passes::broadcast::{narrowest, unbroadcast};
use crate::passes::pattern::layer;
use crate::passes::rewrite::{Built, cast};

/// TensorRT wants the sizes of an fp32 product to be multiples of this.
const ALIGNMENT: i64 = 4;

/// What an attention layer with these inputs computes.
pub(super) fn attention(new: &mut Network, inputs: &[Tensor], causal: bool) -> Built<Tensor> {
    let [query, key, value] = [0, 1, 2].map(|at| &inputs[at]);
    if let Some(mask) = inputs.get(3).filter(|_| query.dtype() != DType::F32 && query.size(1) == key.size(1))
        && mask.shape()[..2] == query.shape()[..2]
        && let Some(windows) = tiled_windows(new, mask)
    {
        return windows_as_heads(new, inputs, &windows);
    }
    let mask = match inputs.get(3) {
        Some(mask) => Some(narrowest(new, mask)?),
        None if causal => Some(causal_mask(&mut Context::new(new), query.size(2), key.size(2))?),
        None => None,
    };
    let ctx = &mut Context::new(new);
    if query.dtype() == DType::F32 {
        return unfused(ctx, query, key, value, mask);
    }
    fusable(ctx, query, key, value, |ctx, scores| masked(ctx, scores, mask.as_ref()))
}

/// The `[1, windows, heads, queries, keys]` tensor that `mask` repeats for each picture of a batch of windows.
fn tiled_windows(network: &Network, mask: &Tensor) -> Option<Tensor> {
    let tiled = layer!(Layer::Reshape(_), "pictures").through(|layer| matches!(layer, Layer::Cast(_)));
    let found = tiled.find(network, mask)?;
    let windows = unbroadcast(network, &found["pictures"]);
    let is_tiled = windows.rank() == 5
        && windows.size(0) == 1
        && windows.shape()[1..] == found["pictures"].shape()[1..]
        && windows.shape()[2..] == mask.shape()[1..]
        && windows.dtype().is_float()
        && mask.dtype().is_float();
    if is_tiled && mask.size(0) == found["pictures"].size(0) * windows.size(1) { Some(windows) } else { None }
}

/// With each window's heads counted as further heads of its picture, the mask broadcasts and is never tiled.
fn windows_as_heads(new: &mut Network, inputs: &[Tensor], windows: &Tensor) -> Built<Tensor> {
    let windows = cast(new, windows, inputs[3].dtype())?;
    let ctx = &mut Context::new(new);
    let mask = ctx.flatten(&windows, 1..3)?;
    let regrouped = [inputs[0].size(0).floor_div(windows.size(1)), mask.size(1)];
    let operands =
        inputs[..3].iter().map(|x| ctx.reshape_axes(x, 0..2, &regrouped)).collect::<Built<Vec<_>>>()?;
    let attended =
        fusable(ctx, &operands[0], &operands[1], &operands[2], |ctx, scores| ctx.add(scores, mask))?;
    ctx.reshape(&attended, inputs[0].shape())
}

/// The form that becomes one kernel in half precision. That kernel also absorbs the repetition of shared heads.
pub(in crate::passes) fn fusable(
    ctx: &mut Context,
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: impl FnOnce(&mut Context, Tensor) -> Built<Tensor>,
) -> Built<Tensor> {
    let key = for_each_head(ctx, key, query.size(1))?;
    let value = for_each_head(ctx, value, query.size(1))?;
    let scores = ctx.linear(query, &key, None)?;
    let scores = mask(ctx, scores)?;
    let weights = ctx.softmax(&scores, 3)?;
    ctx.matmul(&weights, &value)
}

fn for_each_head(ctx: &mut Context, x: &Tensor, heads: Dim) -> Built<Tensor> {
    if x.size(1) == heads {
        return Ok(x.clone());
    }
    let apart = ctx.unsqueeze(x, 2)?;
    let mut shape = apart.shape().to_vec();
    shape[2] = heads.floor_div(x.size(1));
    let repeated = ctx.expand(&apart, &shape)?;
    ctx.flatten(&repeated, 1..3)
}

/// The form for fp32, where each step is a kernel. The heads that share a key are multiplied as one longer query.
fn unfused(
    ctx: &mut Context,
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<Tensor>,
) -> Built<Tensor> {
    // TensorRT would pad the keys and the values, and copy all the scores twice, to crop and to pad them. Keys that
    // come padded, and are masked, cost none of that.
    let spare = key.size(2).constant().map_or(0, |length| -length & (ALIGNMENT - 1));
    let mask = if spare > 0 { Some(padded_mask(ctx, mask, key.size(2), spare)?) } else { mask };
    let amounts = [(0.into(), spare.into()), (0.into(), 0.into())];
    let key = ctx.pad(key, &amounts, 0)?;
    let value = ctx.pad(value, &amounts, 0)?;

    let groups = [key.size(1), query.size(1).floor_div(key.size(1)) * query.size(2)];
    let stacked = ctx.reshape_axes(query, 1..3, &groups)?;
    let scores = ctx.linear(&stacked, &key, None)?;
    let scores = ctx.reshape_axes(&scores, 1..3, &query.shape()[1..3])?;
    let scores = masked(ctx, scores, mask.as_ref())?;
    let weights = ctx.softmax(&scores, 3)?;
    let weights = ctx.reshape_axes(&weights, 1..3, &groups)?;
    let mixed = ctx.matmul(&weights, &value)?;
    ctx.reshape(&mixed, query.shape())
}

/// A mask that also hides `spare` further keys.
fn padded_mask(ctx: &mut Context, mask: Option<Tensor>, keys: Dim, spare: i64) -> Built<Tensor> {
    let mask = match mask {
        Some(mask) => ctx.expand(&mask, &[&mask.shape()[..3], &[keys]].concat())?,
        None => ctx.full(&[1.into(), 1.into(), 1.into(), keys], true, DType::Bool)?,
    };
    let hidden = if mask.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
    ctx.pad(&mask, &[(0.into(), spare.into())], hidden)
}

fn causal_mask(ctx: &mut Context, queries: Dim, keys: Dim) -> Built<Tensor> {
    let query = ctx.iota(queries)?;
    let after = ctx.add(query, 1)?;
    let after = ctx.along(&after, 2, 4)?;
    let key = ctx.iota(keys)?;
    ctx.less(key, after)
}

fn masked(ctx: &mut Context, scores: Tensor, mask: Option<&Tensor>) -> Built<Tensor> {
    match mask {
        Some(mask) if mask.dtype() == DType::Bool => ctx.select(mask, scores, f64::NEG_INFINITY),
        Some(mask) => ctx.add(scores, mask),
        None => Ok(scores),
    }
}
