//! Attention, and the fused transformer operators that PyTorch uses in evaluation mode.
//!
//! All become matrix product, mask, softmax, matrix product: the pattern that TensorRT fuses.

use tch2trt_network::converter::*;

use crate::comparison::diagonal_offsets;
use crate::joining::repeat_each;
use crate::normalization::layer_norm;

#[tensorrt_converter("aten::scaled_dot_product_attention")]
fn scaled_dot_product_attention(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (query, mut key, mut value) =
        (args.tensor("query")?, args.tensor("key")?.clone(), args.tensor("value")?.clone());
    if args.optional("enable_gqa", Args::bool)? == Some(true) {
        let heads = query.size(query.axis(-3)?);
        for x in [&mut key, &mut value] {
            let axis = x.axis(-3)?;
            *x = repeat_each(ctx, x, axis, &heads.floor_div(x.size(axis)))?;
        }
    }
    let (mut bias, mut unattended) = (None, None);
    if let Some(mask) = args.optional("attn_mask", Args::tensor)? {
        let mask = if mask.dtype() == DType::Bool {
            ctx.select(mask, 0.0, f64::NEG_INFINITY)?
        } else {
            mask.clone()
        };
        // A query that may attend to nothing gives zeros in PyTorch, where a plain softmax gives NaN.
        let best = ctx.reduce(Reduce::Max, &mask, &[mask.axis(-1)?])?;
        let nothing = ctx.equal(best, f64::NEG_INFINITY)?;
        (bias, unattended) = (Some(ctx.select(&nothing, 0, mask)?), Some(nothing));
    }
    if args.bool("is_causal")? {
        let offsets = diagonal_offsets(ctx, &query.size(query.axis(-2)?), &key.size(key.axis(-2)?))?;
        let later = ctx.greater(offsets, 0)?;
        bias = Some(ctx.select(&later, f64::NEG_INFINITY, bias.map_or(0.0.into(), Operand::from))?);
    }
    let weights = weights(ctx, query, &key, bias.as_ref(), args.optional("scale", Args::operand)?)?;
    let result = ctx.matmul(&weights, &value)?;
    unattended.map_or(Ok(result.clone()), |nothing| ctx.select(&nothing, 0, &result))
}

#[tensorrt_converter("aten::_native_multi_head_attention")]
fn native_multi_head_attention(ctx: &mut Context, args: &Args) -> Result<(Tensor, Option<Tensor>)> {
    let inputs = [args.tensor("query")?, args.tensor("key")?, args.tensor("value")?];
    let (result, mut weights) = multi_head(ctx, args, inputs, args.int("num_head")?)?;
    if args.bool("average_attn_weights")? {
        let mean = ctx.reduce(Reduce::Mean, &weights, &[1])?;
        weights = ctx.squeeze(&mean, &[1])?;
    }
    Ok((result, args.bool("need_weights")?.then_some(weights)))
}

#[tensorrt_converter("aten::_transformer_encoder_layer_fwd")]
fn transformer_encoder_layer(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (norm_first, epsilon, heads) = (args.bool("norm_first")?, args.float("eps")?, args.int("num_heads")?);
    let activation = if args.bool("use_gelu")? { Activation::GeluErf } else { Activation::Relu };
    let mut x = args.tensor("src")?.clone();
    for block in 1..=2 {
        let (scale, shift) =
            (args.tensor(&format!("norm_weight_{block}"))?, args.tensor(&format!("norm_bias_{block}"))?);
        let norm = |ctx: &mut Context, x: &Tensor| layer_norm(ctx, x, 2, Some(scale), Some(shift), epsilon);
        let input = if norm_first { norm(ctx, &x)? } else { x.clone() };
        let update = if block == 1 {
            multi_head(ctx, args, [&input; 3], heads)?.0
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

/// Attention over `[batch, length, features]` inputs: the result, and each head's weights.
fn multi_head(ctx: &mut Context, args: &Args, inputs: [&Tensor; 3], heads: i64) -> Result<(Tensor, Tensor)> {
    let (features, weight, bias) =
        (args.int("embed_dim")?, args.tensor("qkv_weight")?, args.tensor("qkv_bias")?);
    let mut project = |index: usize| {
        let start = index as i64 * features;
        let (weight, bias) = (ctx.narrow(weight, 0, start, features)?, ctx.narrow(bias, 0, start, features)?);
        let x = ctx.linear(inputs[index], &weight, Some(&bias))?;
        let x = ctx.reshape_axes(&x, 2..3, &[heads.into(), Dim::from(features).floor_div(heads)])?;
        ctx.transpose(&x, 1, 2)
    };
    let (query, key, value) = (project(0)?, project(1)?, project(2)?);
    let kind = args.optional("mask_type", Args::int)?;
    let bias = args.optional("mask", Args::tensor)?.map(|mask| {
        // These operators read any nonzero value as "masked", even in a float mask. Type 1 masks padding.
        let padding = kind == Some(1) && mask.rank() == 2;
        let mask = if padding { ctx.reshape_axes(mask, 1..1, &[1.into(), 1.into()])? } else { mask.clone() };
        ctx.select(&mask, f64::NEG_INFINITY, 0.0)
    });
    let weights = weights(ctx, &query, &key, bias.transpose()?.as_ref(), None)?;
    let mixed = ctx.matmul(&weights, &value)?;
    let mixed = ctx.transpose(&mixed, 1, 2)?;
    let merged = ctx.flatten(&mixed, 2..4)?;
    Ok((ctx.linear(&merged, args.tensor("proj_weight")?, Some(args.tensor("proj_bias")?))?, weights))
}

/// `softmax(query @ key.mT * scale + bias)`.
fn weights(
    ctx: &mut Context,
    query: &Tensor,
    key: &Tensor,
    bias: Option<&Tensor>,
    scale: Option<Operand>,
) -> Result<Tensor> {
    let scale = match (scale, Real::from(query.size(query.axis(-1)?)).apply(Binary::Pow, -0.5)) {
        (Some(scale), _) => scale,
        (None, default) => Operand::Number(ctx.real(&default.unwrap_or(1.0.into()))?),
    };
    // Scaling first keeps the scores within fp16.
    let query = ctx.mul(query, scale)?;
    let bias = bias.map(|bias| ctx.cast(bias, query.dtype())).transpose()?;
    let scores = ctx.linear(&query, key, bias.as_ref())?;
    ctx.softmax(&scores, scores.rank() - 1)
}
