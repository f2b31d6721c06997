//! Sorting, and the largest or smallest few.

use tch2trt_network::converter::*;
use tch2trt_network::layer::MAX_TOP_K;

use crate::formula::formula;
use crate::helpers::axes::take_along;
use crate::helpers::stable_sort::sorted;

#[tensorrt_converter("aten::topk")]
fn topk(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    // PyTorch leaves the order open unless `sorted` is set, so the sorted one will always do.
    args.ignore(&["sorted"]);
    let x = args.tensor("self")?;
    let k = args.dim("k")?;
    let axis = args.axis("dim", x)?;
    let largest = args.bool("largest")?;
    if k == 0 || x.count() == 0 {
        let none = ctx.narrow(x, axis, 0, k)?;
        return Ok((none.clone(), ctx.cast(none, DType::I64)?));
    }
    if k.bounds().1 > MAX_TOP_K {
        let (values, indices) = sorted(ctx, x, axis, largest)?;
        return Ok((ctx.narrow(&values, axis, 0, &k)?, ctx.narrow(&indices, axis, 0, k)?));
    }
    if !x.dtype().is_float() || x.rank() == 0 {
        return ctx.top_k(x, k, axis, largest);
    }
    // For PyTorch, NaN is the largest. TensorRT does not say.
    let keys = formula(ctx, [x], |[x]| x.nan().select(f64::INFINITY, x))?;
    let (_, indices) = ctx.top_k(&keys, k, axis, largest)?;
    Ok((take_along(ctx, x, axis, &indices)?, indices))
}

#[tensorrt_converter("aten::sort")]
fn sort(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    // Unless it is asked to be stable, PyTorch's sort promises no order of equal values, so this one will do.
    args.ignore(&["stable"]);
    let x = args.tensor("self")?;
    sorted(ctx, x, args.axis("dim", x)?, args.bool("descending")?)
}

#[tensorrt_converter("aten::argsort")]
fn argsort(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    Ok(sort(ctx, args)?.1)
}

#[tensorrt_converter("aten::msort")]
fn msort(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    Ok(sorted(ctx, args.tensor("self")?, 0, false)?.0)
}
