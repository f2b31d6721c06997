//! Fake quantization, which rounds a floating-point tensor to a grid.

use tch2trt_network::converter::*;

use super::grid::{Grid, Sharing};
use crate::helpers::arguments::flag;

#[tensorrt_converter(
    "aten::fake_quantize_per_tensor_affine",
    "aten::fake_quantize_per_channel_affine",
    "aten::fake_quantize_per_tensor_affine_cachemask",
    "aten::fake_quantize_per_channel_affine_cachemask"
)]
fn fake_quantize(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.has("axis").then(|| args.axis("axis", x)).transpose()?;
    rounded_to_grid(ctx, args, axis, [args.operand("scale")?, args.operand("zero_point")?])
}

/// The operator of quantization-aware training, once its observer is off.
#[tensorrt_converter("aten::fused_moving_avg_obs_fake_quant")]
fn observed_fake_quantize(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    // PyTorch overwrites `scale` and `zero_point` in each call, from the range that was observed.
    args.ignore(&["scale", "zero_point", "averaging_const", "ch_axis"]);
    let constant = |name| match args.tensor(name)?.weights() {
        Some(weights) => Ok(weights.values().map(|value| value.to_f64() as f32).collect::<Vec<_>>()),
        None => unsupported!("`{name}` must be a constant"),
    };
    if constant("observer_on")? != [0.0] {
        unsupported!(
            "its observer is on, and changes the scale in each call; apply `disable_observer` first"
        );
    }
    let levels = [args.int("quant_min")?, args.int("quant_max")?];
    let is_symmetric = flag(args, "symmetric_quant")?;
    let ranges = constant("running_min")?.into_iter().zip(constant("running_max")?);
    let (scales, zeros): (Vec<_>, Vec<_>) =
        ranges.map(|range| grid(range.into(), levels, is_symmetric)).unzip();
    let shape = [scales.len() as i64];
    let scales = ctx.constant(DType::F32, &shape, scales)?;
    let zeros = ctx.constant(DType::I32, &shape, zeros)?;

    let x = args.tensor("self")?;
    let axis = flag(args, "per_row_fake_quant")?.then(|| args.axis("ch_axis", x)).transpose()?;
    if constant("fake_quant_on")? == [0.0] {
        return Ok(x.clone());
    }
    rounded_to_grid(ctx, args, axis, [scales.into(), zeros.into()])
}

/// The scale and the zero point that PyTorch chooses for an observed range.
fn grid([mut low, mut high]: [f32; 2], [least, most]: [i64; 2], is_symmetric: bool) -> (f64, i64) {
    /// This is about the smallest normal number in fp16.
    const SMALLEST_SCALE: f32 = 6.1e-5;
    let is_centred = is_symmetric && low < 0.0 && high > 0.0;
    if is_centred {
        let above = ((most - least) / 2) as f32;
        let step = (low / -(above + 1.0)).max(high / above);
        [low, high] = [-step * (above + 1.0), step * above];
    }
    let low = f64::from(low.min(0.0));
    let high = f64::from(high.max(0.0));
    let scale = (high - low) / (most - least) as f64;
    let scale = if (scale as f32).recip().is_infinite() { 0.1 } else { scale };
    // It is reckoned from the end with the smaller terms, which matters where the range is empty.
    let terms = |level: i64, end: f64| level.abs() as f64 + (end / scale).abs();
    let zero = if is_centred {
        (least + most) as f64 / 2.0
    } else if terms(least, low) < terms(most, high) {
        least as f64 - low / scale
    } else {
        most as f64 - high / scale
    };
    (scale.max(SMALLEST_SCALE.into()), (zero.round_ties_even() as i64).clamp(least, most))
}

fn rounded_to_grid(
    ctx: &mut Context,
    args: &Args,
    axis: Option<usize>,
    [scale, zero]: [Operand; 2],
) -> Result<Tensor> {
    Grid::new(ctx, args, scale, zero, axis.map_or(Sharing::Whole, Sharing::Channels))?
        .round(ctx, args.tensor("self")?)
}
