//! The operators that PyTorch's quantization of exported programs leaves, and that stand for torchao's weights.

use tch2trt_network::converter::*;

use super::grid::{Grid, Sharing};
use crate::helpers::arguments::name_among;

#[tensorrt_converter(
    "quantized_decomposed::quantize_per_tensor",
    "quantized_decomposed::quantize_per_channel"
)]
fn quantize(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let dtype = args.dtype("dtype")?;
    if !dtype.is_integer() {
        unsupported!("`dtype` = {dtype} is not handled");
    }
    grid(ctx, args)?.quantize(ctx, args.tensor("input")?, dtype)
}

#[tensorrt_converter(
    "quantized_decomposed::dequantize_per_tensor",
    "quantized_decomposed::dequantize_per_channel",
    "quantized_decomposed::dequantize_per_channel_group"
)]
fn dequantize(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    // It restates the type of `input`.
    args.ignore(&["dtype"]);
    let dtype = args.optional(name_among(args, &["output_dtype", "out_dtype"]), Args::dtype)?;
    grid(ctx, args)?.dequantize(ctx, args.tensor("input")?, dtype.unwrap_or(DType::F32))
}

fn grid(ctx: &mut Context, args: &Args) -> Result<Grid> {
    let x = args.tensor("input")?;
    let scale = args.operand(name_among(args, &["scale", "scales"]))?;
    let zero = args.optional(name_among(args, &["zero_point", "zero_points"]), Args::operand)?;
    let sharing = match args.optional("group_size", Args::int)? {
        Some(size) if x.rank() == 2 && x.size(1).bounds().1 <= size => Sharing::Channels(0),
        Some(size) => Sharing::Blocks(size),
        None if args.has("axis") => Sharing::Channels(args.axis("axis", x)?),
        None => Sharing::Whole,
    };
    Grid::new(ctx, args, scale, zero.unwrap_or(0.into()), sharing)
}
