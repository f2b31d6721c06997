//! Matrix products.

use tch2trt_network::converter::*;

use crate::arithmetic::scaled;

#[tensorrt_converter("aten::linear")]
fn linear(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.linear(args.tensor("input")?, args.tensor("weight")?, args.optional("bias", Args::tensor)?)
}

#[tensorrt_converter("aten::matmul", "aten::mm", "aten::bmm", "aten::mv", "aten::dot")]
fn matmul(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.matmul(args.tensor("self")?, first_of(args, &["other", "mat2", "vec", "tensor"])?)
}

#[tensorrt_converter("aten::addmm", "aten::baddbmm", "aten::addmv")]
fn add_product(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let product =
        ctx.matmul(first_of(args, &["mat1", "batch1", "mat"])?, first_of(args, &["mat2", "batch2", "vec"])?)?;
    let product = scaled(ctx, &product, args.operand("alpha")?)?;
    let (x, beta) = (args.tensor("self")?, args.operand("beta")?);
    // With a `beta` of 0, PyTorch does not read `self`, which is often uninitialised.
    if beta.is(0.0) {
        return Ok(product);
    }
    let x = scaled(ctx, x, beta)?;
    ctx.add(product, x)
}

#[tensorrt_converter("aten::outer")]
fn outer(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let column = ctx.along(args.tensor("self")?, 0, 2)?;
    ctx.mul(column, args.tensor("vec2")?)
}

/// The tensor that each of these operators has its own name for.
fn first_of<'a>(args: &'a Args, names: &[&str]) -> Result<&'a Tensor> {
    args.tensor(names.iter().find(|name| args.has(name)).unwrap_or(&names[0]))
}
