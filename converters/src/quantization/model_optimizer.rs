//! The quantizer that NVIDIA's Model Optimizer exports.

use tch2trt_network::converter::*;

use super::grid::{Grid, Sharing};

const LARGEST_FP8: f64 = 448.0;
/// Model Optimizer makes 0 of all that has no larger range than this. So does a scale as small.
const SMALLEST_RANGE: f64 = 1.0 / (1 << 24) as f64;

#[tensorrt_converter("tensorrt::quantize_op")]
fn quantize(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    // These only serve an export to ONNX. The shape of `amax` says which elements share a scale.
    args.ignore(&["trt_high_precision_dtype", "block_size", "axis"]);
    let x = args.tensor("input")?;
    let amax = args.tensor("amax")?;
    let Some(ranges) = amax.weights() else {
        unsupported!("`amax` must be a constant; calibrate the model first")
    };
    let varying: Vec<_> = (0..amax.rank()).filter(|axis| amax.size(*axis) != 1).collect();
    let axis = match varying[..] {
        [] => None,
        [axis] if amax.rank() <= x.rank() => Some(axis + x.rank() - amax.rank()),
        _ => unsupported!("`amax` varies along several axes, which is not handled"),
    };
    let shape: Vec<_> = axis.iter().map(|_| ranges.count() as i64).collect();
    let scales = |most: f64| ranges.values().map(move |range| range.to_f64().max(SMALLEST_RANGE) / most);
    let is_unsigned = args.bool("unsigned")?;
    let is_narrow = args.bool("narrow_range")?;
    match (args.int("num_bits")?, args.int("exponent_bits")?) {
        (8, 4) if x.rank() > 0 && (axis.is_none() || x.weights().is_some()) => {
            let scale = ctx.constant(x.dtype(), &shape, scales(LARGEST_FP8))?;
            let levels = ctx.layer(Layer::Quantize { to: DType::F8, axis }, &[x, &scale])?;
            ctx.layer(Layer::Dequantize { axis }, &[&levels, &scale])
        }
        (8, 4) => unsupported!("TensorRT has fp8 with a scale for each channel only in weights"),
        (bits @ 2..=16, 0) => {
            let most = (1 << (bits - i64::from(!is_unsigned))) - 1;
            let least = if is_unsigned { 0 } else { -most - i64::from(!is_narrow) };
            let scale = ctx.constant(DType::F32, &shape, scales(most as f64))?;
            let zero = ctx.cast(0, DType::I32)?;
            let sharing = axis.map_or(Sharing::Whole, Sharing::Channels);
            Grid { scale, zero, levels: [least, most], sharing }.round(ctx, x)
        }
        (bits, exponent) => {
            unsupported!("a type of {bits} bits, {exponent} of them its exponent, is not handled")
        }
    }
}
