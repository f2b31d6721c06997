//! Joining, splitting and repeating.

use tch2trt_network::converter::*;

use crate::reshaping::new_axis;

#[tensorrt_converter("aten::cat")]
fn cat(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let all = args.tensors("tensors")?;
    let dtype = all.iter().map(|x| x.dtype()).fold(DType::Bool, DType::promote);
    // PyTorch lets a tensor of shape [0] stand among tensors of any rank.
    let Some(&widest) = all.iter().max_by_key(|x| x.rank()) else { unsupported!("`tensors` is empty") };
    let parts: Vec<_> = all.into_iter().filter(|x| widest.rank() == 1 || *x.shape() != [0]).collect();
    let joined = ctx.concat(&parts, args.axis("dim", widest)?)?;
    ctx.cast(joined, dtype)
}

#[tensorrt_converter("aten::stack")]
fn stack(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let tensors = args.tensors("tensors")?;
    ensure!(!tensors.is_empty(), "there is nothing to stack");
    ctx.stack(&tensors, new_axis(args, tensors[0])?)
}

#[tensorrt_converter("aten::split", "aten::split_with_sizes", "aten::unsafe_split")]
fn split(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let (axis, name) =
        (args.axis("dim", x)?, if args.has("split_sizes") { "split_sizes" } else { "split_size" });
    if !matches!(args.get(name)?, Arg::List(_)) {
        return in_parts_of(ctx, x, axis, &args.dim(name)?);
    }
    let (sizes, mut start) = (args.dims(name)?, Dim::from(0));
    ctx.require_equal(&x.size(axis), sizes.iter().sum::<Dim>())?;
    let part = |size: &Dim| {
        start = &start + size;
        ctx.slice(x, axis, &start - size, size, 1)
    };
    sizes.iter().map(part).collect()
}

#[tensorrt_converter("aten::chunk", "aten::unsafe_chunk")]
fn chunk(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    in_parts_of(ctx, x, axis, &x.size(axis).ceil_div(args.int("chunks")?))
}

#[tensorrt_converter("aten::unbind")]
fn unbind(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    (0..fixed_count(&x.size(axis))?).map(|index| ctx.pick(x, axis, index)).collect()
}

fn in_parts_of(ctx: &mut Context, x: &Tensor, axis: usize, size: &Dim) -> Result<Vec<Tensor>> {
    let count = fixed_count(&x.size(axis).ceil_div(size).at_least(1))?;
    let length = |index: i64| if index + 1 < count { size.clone() } else { x.size(axis) - size * index };
    (0..count).map(|index| ctx.slice(x, axis, size * index, length(index), 1)).collect()
}

fn fixed_count(count: &Dim) -> Result<i64> {
    match count.bounds() {
        (low, high) if low == high => Ok(low),
        _ => unsupported!("the number of its results is {count}, and must be fixed"),
    }
}

#[tensorrt_converter("aten::repeat", "aten::tile")]
fn repeat(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let counts = args.dims(if args.has("dims") { "dims" } else { "repeats" })?;
    let x = ctx.with_rank(args.tensor("self")?, counts.len())?;
    (x.rank() - counts.len()..)
        .zip(&counts)
        .try_fold(x, |x, (axis, count)| copies(ctx, &x, axis, axis, count))
}

#[tensorrt_converter("aten::repeat_interleave")]
fn repeat_interleave(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["output_size"]);
    let (x, count) = (args.tensor("self")?, args.dim("repeats")?);
    let x = if args.has("dim") { x.clone() } else { ctx.reshape(x, &[x.count()])? };
    repeat_each(ctx, &x, x.axis(args.optional("dim", Args::int)?.unwrap_or(0))?, &count)
}

/// Each element of `x`, `count` times in a row along `axis`.
pub(crate) fn repeat_each(ctx: &mut Context, x: &Tensor, axis: usize, count: &Dim) -> Result<Tensor> {
    copies(ctx, x, axis, axis + 1, count)
}

/// Broadcasts along a new axis at `position`, and merges that into `axis`.
fn copies(ctx: &mut Context, x: &Tensor, axis: usize, position: usize, count: &Dim) -> Result<Tensor> {
    if *count == 1 {
        return Ok(x.clone());
    }
    let widened = ctx.unsqueeze(x, position)?;
    let mut shape = widened.shape().to_vec();
    shape[position] = count.clone();
    let repeated = ctx.expand(&widened, &shape)?;
    ctx.flatten(&repeated, axis..axis + 2)
}
