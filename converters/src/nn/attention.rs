//! Attention, and the fused transformer operators that PyTorch uses in evaluation mode.
//!
//! They use TensorRT's attention layer, unless its weights are wanted or it cannot take the shapes.

use tch2trt_network::converter::*;

use super::normalization::layer_norm;
use crate::helpers::axes::{diagonal_offsets, repeat_each};

/// `softmax(query @ key.mT * scale + mask) @ value`.
struct Attention {
    query: Tensor,
    key: Tensor,
    value: Tensor,
    /// Floating-point to be added, or `Bool` for where to attend.
    mask: Option<Tensor>,
    causal: bool,
    /// Whether each head of `key` and `value` may serve several of `query`.
    grouped: bool,
}

#[tensorrt_converter(
    "aten::scaled_dot_product_attention",
    "aten::_scaled_dot_product_flash_attention_for_cpu"
)]
fn scaled_dot_product_attention(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let query = scaled(ctx, args.tensor("query")?, args.optional("scale", Args::operand)?)?;
    let key = args.tensor("key")?.clone();
    let value = args.tensor("value")?.clone();
    let causal = args.bool("is_causal")?;
    // The kernel's own operator has no such argument, and always shares heads.
    let grouped = args.optional("enable_gqa", Args::bool)? != Some(false);
    let mut attention = Attention { query, key, value, mask: None, causal, grouped };
    let Some(mask) = args.optional("attn_mask", Args::tensor)? else { return attention.result(ctx) };

    // A query that may attend to nothing gives zeros in PyTorch, where a plain softmax gives NaN.
    let best = ctx.reduce(Reduce::Max, mask, &[mask.axis(-1)?])?;
    let is_bool = mask.dtype() == DType::Bool;
    let fully_masked =
        if is_bool { ctx.unary(Unary::Not, &best)? } else { ctx.equal(best, f64::NEG_INFINITY)? };
    attention.mask =
        Some(if is_bool { ctx.or(mask, &fully_masked)? } else { ctx.select(&fully_masked, 0, mask)? });
    let result = attention.result(ctx)?;
    ctx.select(&fully_masked, 0, result)
}

#[tensorrt_converter("aten::_native_multi_head_attention")]
fn native_multi_head_attention(ctx: &mut Context, args: &Args) -> Result<(Tensor, Option<Tensor>)> {
    let inputs = [args.tensor("query")?, args.tensor("key")?, args.tensor("value")?];
    let attention = project_heads(ctx, args, inputs, args.int("num_head")?)?;
    let average = args.bool("average_attn_weights")?;
    if !args.bool("need_weights")? {
        let attended = attention.result(ctx)?;
        return Ok((output_projection(ctx, args, &attended)?, None));
    }
    let (attended, mut weights) = attention.with_matmuls(ctx)?;
    if average {
        let mean = ctx.reduce(Reduce::Mean, &weights, &[1])?;
        weights = ctx.squeeze(&mean, &[1])?;
    }
    Ok((output_projection(ctx, args, &attended)?, Some(weights)))
}

#[tensorrt_converter("aten::_transformer_encoder_layer_fwd")]
fn transformer_encoder_layer(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let norm_first = args.bool("norm_first")?;
    let epsilon = args.float("eps")?;
    let count = args.int("num_heads")?;
    let activation = if args.bool("use_gelu")? { Activation::GeluErf } else { Activation::Relu };
    let mut x = args.tensor("src")?.clone();
    for block in 1..=2 {
        let scale = args.tensor(&format!("norm_weight_{block}"))?;
        let shift = args.tensor(&format!("norm_bias_{block}"))?;
        let norm = |ctx: &mut Context, x: &Tensor| layer_norm(ctx, x, 2, Some(scale), Some(shift), epsilon);
        let input = if norm_first { norm(ctx, &x)? } else { x.clone() };
        let update = if block == 1 {
            let attended = project_heads(ctx, args, [&input; 3], count)?.result(ctx)?;
            output_projection(ctx, args, &attended)?
        } else {
            let hidden =
                ctx.linear(&input, args.tensor("ffn_weight_1")?, Some(args.tensor("ffn_bias_1")?))?;
            let hidden = ctx.activation(&hidden, activation)?;
            ctx.linear(&hidden, args.tensor("ffn_weight_2")?, Some(args.tensor("ffn_bias_2")?))?
        };
        x = ctx.add(x, update)?;
        if !norm_first {
            x = norm(ctx, &x)?;
        }
    }
    Ok(x)
}

/// Projects `[batch, length, features]` inputs, and splits them into heads.
fn project_heads(ctx: &mut Context, args: &Args, inputs: [&Tensor; 3], heads: i64) -> Result<Attention> {
    let features = args.int("embed_dim")?;
    let weight = args.tensor("qkv_weight")?;
    let bias = args.tensor("qkv_bias")?;
    let mut project = |index: usize| {
        let start = index as i64 * features;
        let weight = ctx.narrow(weight, 0, start, features)?;
        let bias = ctx.narrow(bias, 0, start, features)?;
        let x = ctx.linear(inputs[index], &weight, Some(&bias))?;
        let x = ctx.reshape_axes(&x, 2..3, &[heads.into(), Dim::from(features).floor_div(heads)])?;
        ctx.transpose(&x, 1, 2)
    };
    let query = project(0)?;
    let key = project(1)?;
    let value = project(2)?;
    let kind = args.optional("mask_type", Args::int)?;
    let mask = args.optional("mask", Args::tensor)?.map(|mask| {
        // These operators read any nonzero value as "masked", even in a float mask. Type 1 masks padding.
        let padding = kind == Some(1) && mask.rank() == 2;
        let mask = if padding { ctx.reshape_axes(mask, 1..1, &[1.into(), 1.into()])? } else { mask.clone() };
        ctx.unary(Unary::Not, &mask)
    });
    let mask = mask.transpose()?;
    Ok(Attention { query: scaled(ctx, &query, None)?, key, value, mask, causal: false, grouped: false })
}

fn output_projection(ctx: &mut Context, args: &Args, attended: &Tensor) -> Result<Tensor> {
    let attended = ctx.transpose(attended, 1, 2)?;
    let merged = ctx.flatten(&attended, 2..4)?;
    ctx.linear(&merged, args.tensor("proj_weight")?, Some(args.tensor("proj_bias")?))
}

/// Scaling the query, and not the scores, keeps them within fp16.
fn scaled(ctx: &mut Context, query: &Tensor, scale: Option<Operand>) -> Result<Tensor> {
    let scale = match (scale, Real::from(query.size(query.axis(-1)?)).apply(Binary::Pow, -0.5)) {
        (Some(scale), _) => scale,
        (None, default) => Operand::Number(ctx.real(&default.unwrap_or(1.0.into()))?),
    };
    ctx.mul(query, scale)
}

impl Attention {
    fn result(self, ctx: &mut Context) -> Result<Tensor> {
        let Self { query, key, value, .. } = &self;
        let fixed =
            |x: &Tensor| x.rank() == 4 && x.size(1).constant().is_some() && x.size(3).constant().is_some();
        let shapes_match = query.size(0) == key.size(0)
            && key.shape() == value.shape()
            && (self.grouped || query.size(1) == key.size(1));
        if !(fixed(query) && fixed(key) && shapes_match) || (self.causal && self.mask.is_some()) {
            return Ok(self.with_matmuls(ctx)?.0);
        }
        let mut inputs = vec![query.clone(), key.clone(), value.clone()];
        if let Some(mask) = &self.mask {
            let dtype = if mask.dtype() == DType::Bool { DType::Bool } else { query.dtype() };
            let mask = ctx.with_rank(mask, 4)?;
            inputs.push(ctx.full(&[mask.size(0), mask.size(1), query.size(2), key.size(2)], mask, dtype)?);
        }
        ctx.layer(Layer::Attention { causal: self.causal }, &inputs.iter().collect::<Vec<_>>())
    }

    /// Computes attention with two matrix products, and returns the result and the attention weights.
    fn with_matmuls(mut self, ctx: &mut Context) -> Result<(Tensor, Tensor)> {
        for x in [&mut self.key, &mut self.value].into_iter().filter(|_| self.grouped) {
            let axis = x.axis(-3)?;
            *x = repeat_each(ctx, x, axis, &self.query.size(self.query.axis(-3)?).floor_div(x.size(axis)))?;
        }
        let mut scores = ctx.linear(&self.query, &self.key, None)?;
        scores = match self.mask {
            Some(mask) if mask.dtype() == DType::Bool => ctx.select(&mask, scores, f64::NEG_INFINITY)?,
            Some(mask) => ctx.cast(mask, scores.dtype()).and_then(|mask| ctx.add(scores, mask))?,
            None => scores,
        };
        let last = scores.rank() - 1;
        if self.causal {
            let offsets = diagonal_offsets(ctx, &scores.size(last - 1), &scores.size(last))?;
            let later = ctx.greater(offsets, 0)?;
            scores = ctx.select(&later, f64::NEG_INFINITY, scores)?;
        }
        let weights = ctx.softmax(&scores, last)?;
        Ok((ctx.matmul(&weights, &self.value)?, weights))
    }
}
