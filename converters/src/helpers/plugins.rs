//! Calls of tch2trt's own plugins, for those who prefer them to native layers.

use tch2trt_network::converter::*;

pub(crate) fn leaky_relu(ctx: &mut Context, x: &Tensor, slope: f64) -> Result<Tensor> {
    let call = PluginCall::new("tch2trt_LReLU", "1").field("negative_slope", Field::F32(vec![slope as f32]));
    apply(ctx, call, x, x.shape().to_vec())
}

/// `factors` are those that PyTorch places the samples by, if it was given any.
pub(crate) fn interpolate(
    ctx: &mut Context,
    x: &Tensor,
    mode: &str,
    aligned: bool,
    sizes: &[Dim],
    factors: Vec<f64>,
) -> Result<Tensor> {
    let mut call = PluginCall::new("tch2trt_Interpolate", "1")
        .field("mode", Field::Text(mode.into()))
        .field("align_corners", Field::I32(vec![aligned.into()]));
    if !factors.is_empty() {
        call = call.field("scale_factor", Field::F64(factors));
    }
    sizes.iter().try_for_each(|size| ctx.require_at_least(size, 1))?;
    let call = match Dim::constants(sizes) {
        Some(sizes) => call.field("size", Field::I64(sizes)),
        None => call.sizes(sizes),
    };
    apply(ctx, call, x, [&x.shape()[..2], sizes].concat())
}

/// The plugins have no bf16 kernels.
fn apply(ctx: &mut Context, call: PluginCall, x: &Tensor, shape: Vec<Dim>) -> Result<Tensor> {
    let dtype = if x.dtype() == DType::F16 { DType::F16 } else { DType::F32 };
    let input = ctx.cast(x, dtype)?;
    let outputs = ctx.plugin(call.output(TensorType { dtype, shape }).takes_f16(), &[&input])?;
    ctx.cast(&outputs[0], x.dtype())
}
