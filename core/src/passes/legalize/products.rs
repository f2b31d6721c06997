//! Attention as two matrix products and a softmax, in the form that TensorRT makes the leanest engine of.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Binary, Reduce, Unary};
use tch2trt_network::{DType, Dim, Layer, Network, Tensor};

use crate::passes::pattern::{Pattern, layer};
use crate::passes::rewrite::Built;

/// TensorRT wants the sizes of an fp32 product to be multiples of this.
const ALIGNMENT: i64 = 4;

/// `allowed | !any(allowed)`, which lets a query that is allowed no key attend to all of them.
static GUARDED_MASK: LazyLock<Pattern> = LazyLock::new(|| {
    let largest = layer!(Layer::Reduce { op: Reduce::Max, .. }, layer!(Layer::Cast(_), "allowed"));
    let nothing = layer!(Layer::Unary(Unary::Not), layer!(Layer::Cast(_), largest.named("largest")));
    layer!(Layer::Binary(Binary::Or), "allowed", nothing.named("nothing"))
});

/// What a [`Layer::Attention`] computes.
pub(super) struct Attention<'a> {
    /// The query, the key and the value.
    pub(super) operands: &'a [Tensor],
    pub(super) mask: Option<Tensor>,
    pub(super) causal: bool,
    /// Whether a query that a `Bool` mask allows no key gives zeros, and not NaN.
    pub(super) zeroes_masked: bool,
}

impl Attention<'_> {
    pub(super) fn by_products(&self, ctx: &mut Context) -> Built<Tensor> {
        let [query, key, value] = [0, 1, 2].map(|at| &self.operands[at]);
        // TensorRT would pad the keys and the values, and copy all the scores twice, to crop and to pad them. Keys
        // that come padded, and are masked, cost none of that.
        let spare = key.size(2).constant().map_or(0, |length| -length & (ALIGNMENT - 1));
        let mask = self.padded_mask(ctx, spare)?;
        let amounts = [(0.into(), spare.into()), (0.into(), 0.into())];
        let key = ctx.pad(key, &amounts, 0)?;
        let value = ctx.pad(value, &amounts, 0)?;
        // Scores that outweigh all three operands set the engine's peak memory, so half the heads go at a time.
        let is_long = Dim::constants(&key.shape()[1..])
            .is_some_and(|sizes| sizes[0] % 2 == 0 && sizes[1] > 3 * sizes[2]);
        let parts = 1 + i64::from(is_long && query.size(2).constant().is_some_and(|queries| queries > 1));
        let mut results = Vec::new();
        for part in 0..parts {
            let mut share = |x: &Tensor| {
                let heads = x.size(1).floor_div(parts);
                if x.size(1) == 1 { Ok(x.clone()) } else { ctx.slice(x, 1, &heads * part, heads, 1) }
            };
            let operands = [share(query)?, share(&key)?, share(&value)?];
            let mask = mask.as_ref().map(share).transpose()?;
            results.push(self.heads(ctx, operands, mask)?);
        }
        ctx.concat(&results, 1)
    }

    /// One mask of rank 4, which also keeps out `spare` further keys.
    fn padded_mask(&self, ctx: &mut Context, spare: i64) -> Built<Option<Tensor>> {
        let queries = self.operands[0].size(2);
        let keys = self.operands[1].size(2);
        let mask = match &self.mask {
            Some(mask) => mask.clone(),
            None if self.causal => {
                let after = ctx.iota(queries).and_then(|query| ctx.add(query, 1))?;
                let key = ctx.iota(keys)?;
                ctx.along(&after, 2, 4).and_then(|after| ctx.less(key, after))?
            }
            None if spare > 0 => ctx.full(&[1.into(), 1.into(), 1.into(), keys], true, DType::Bool)?,
            None => return Ok(None),
        };
        let never = if mask.dtype() == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        ctx.pad(&mask, &[(0.into(), spare.into())], never).map(Some)
    }

    /// The heads that share a key are stacked, and multiplied as one longer query.
    fn heads(
        &self,
        ctx: &mut Context,
        [query, key, value]: [Tensor; 3],
        mask: Option<Tensor>,
    ) -> Built<Tensor> {
        let rows = query.size(1).floor_div(key.size(1)) * query.size(2);
        let stacked = |ctx: &mut Context, x: &Tensor| ctx.reshape_axes(x, 1..3, &[key.size(1), rows.clone()]);
        let scores = stacked(ctx, &query).and_then(|query| ctx.linear(&query, &key, None))?;
        let scores = ctx.reshape_axes(&scores, 1..3, &query.shape()[1..3])?;
        let scores = match &mask {
            Some(mask) if mask.dtype() == DType::Bool => ctx.select(mask, scores, f64::NEG_INFINITY)?,
            Some(mask) => ctx.add(scores, mask)?,
            None => scores,
        };
        let mut weights = ctx.softmax(&scores, 3)?;
        if let Some(mask) = mask.filter(|_| self.zeroes_masked) {
            weights = ctx.select(&mask, weights, 0)?;
        }
        let mixed = stacked(ctx, &weights).and_then(|weights| ctx.matmul(&weights, &value))?;
        ctx.reshape(&mixed, query.shape())
    }
}

/// `allowed`, if `selected` are the inputs of `where(nothing, 0, attention(..., allowed | nothing))`, with
/// `nothing = !any(allowed)`. The attention layer needs that guard, and products do better with their own.
pub(super) fn guarded_mask(network: &Network, selected: &[Tensor], operands: &[Tensor]) -> Option<Tensor> {
    let found = GUARDED_MASK.find(network, operands.get(3)?)?;
    let largest = network.producer(&found["largest"])?;
    let is_over_keys = matches!(&largest.layer, Layer::Reduce { axes, .. } if *axes == [3]);
    let is_zero = selected[1].weights()?.values().all(|value| value.to_f64() == 0.0);
    if is_over_keys && is_zero && selected[0] == found["nothing"] {
        Some(found["allowed"].clone())
    } else {
        None
    }
}
