//! Sorting, and the largest or smallest few.

use tch2trt_network::converter::*;

#[tensorrt_converter("aten::topk")]
fn topk(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    if !args.bool("sorted")? {
        unsupported!("with `sorted` false, the order of its result is PyTorch's own");
    }
    let x = args.tensor("self")?;
    ctx.top_k(x, args.dim("k")?, args.axis("dim", x)?, args.bool("largest")?)
}

#[tensorrt_converter("aten::sort")]
fn sort(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    if args.optional("stable", Args::bool)? == Some(true) {
        unsupported!("`stable` is true, and TensorRT promises no order among equal values");
    }
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    ctx.top_k(x, x.size(axis), axis, args.bool("descending")?)
}

#[tensorrt_converter("aten::argsort")]
fn argsort(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    Ok(sort(ctx, args)?.1)
}
