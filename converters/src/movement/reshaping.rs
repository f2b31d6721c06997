//! Changing a tensor's shape, or the order of its axes.

use tch2trt_network::converter::*;

use crate::helpers::arguments::{axis_among, name_among, spatial_rank};

#[tensorrt_converter("aten::view", "aten::view_copy", "aten::reshape", "aten::_unsafe_view")]
fn reshape(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    match args.optional("dtype", Args::dtype)? {
        Some(same) if same == x.dtype() => return Ok(x.clone()),
        Some(_) => unsupported!("`dtype` asks to reinterpret the bytes"),
        None => {}
    }
    let shape = inferred(args.dims(if args.has("shape") { "shape" } else { "size" })?, &x.count());
    ctx.reshape(x, &shape)
}

/// `shape` with its -1, if it has one, replaced so that it holds `count` elements.
fn inferred(mut shape: Vec<Dim>, count: &Dim) -> Vec<Dim> {
    if let Some(wildcard) = shape.iter().position(|size| *size == -1) {
        shape[wildcard] = count.floor_div(-shape.iter().product::<Dim>());
    }
    shape
}

#[tensorrt_converter("aten::view_as", "aten::reshape_as")]
fn reshape_as(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.reshape(args.tensor("self")?, args.tensor("other")?.shape())
}

#[tensorrt_converter("aten::flatten", "aten::ravel")]
fn flatten(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = ctx.with_rank(args.tensor("self")?, 1)?;
    let bound = |name, default| x.axis(args.optional(name, Args::int)?.unwrap_or(default));
    ctx.flatten(&x, bound("start_dim", 0)?..bound("end_dim", -1)? + 1)
}

#[tensorrt_converter("aten::unflatten")]
fn unflatten(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    ctx.reshape_axes(x, axis..axis + 1, &inferred(args.dims("sizes")?, &x.size(axis)))
}

#[tensorrt_converter("aten::squeeze", "aten::squeeze_copy")]
fn squeeze(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let mut ones = Vec::new();
    let none = args.optional("dim", Args::ints)?.is_some_and(|dims| dims.is_empty());
    for axis in args.axes("dim", x)?.into_iter().filter(|_| !none) {
        match x.size(axis).equal_to(1).constant() {
            Some(0) => {}
            Some(_) => ones.push(axis),
            None => unsupported!(
                "the rank of its result depends on whether {} is 1; name the `dim` to drop",
                x.size(axis)
            ),
        }
    }
    ctx.squeeze(x, &ones)
}

#[tensorrt_converter("aten::unsqueeze", "aten::unsqueeze_copy")]
fn unsqueeze(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    ctx.unsqueeze(x, axis_among(args, "dim", x.rank() + 1)?)
}

#[tensorrt_converter("aten::atleast_1d", "aten::atleast_2d", "aten::atleast_3d")]
fn at_least_op(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let tensors = args.tensors(name_among(args, &["self", "tensors"]))?;
    tensors.into_iter().map(|x| at_least(ctx, x, spatial_rank(args))).collect()
}

/// As `torch.atleast_3d` and its like: the first two axes are added in front, and the third behind.
pub(super) fn at_least(ctx: &mut Context, x: &Tensor, rank: usize) -> Result<Tensor> {
    let x = ctx.with_rank(x, rank.min(2))?;
    if x.rank() < rank { ctx.unsqueeze(&x, 2) } else { Ok(x) }
}

#[tensorrt_converter("aten::permute", "aten::permute_copy")]
fn permute(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    ctx.permute(x, &args.axes("dims", x)?)
}

#[tensorrt_converter("aten::transpose", "aten::swapaxes", "aten::swapdims", "aten::transpose_copy")]
fn transpose(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = |names: [&str; 2]| args.axis(name_among(args, &names), x);
    ctx.transpose(x, axis(["dim0", "axis0"])?, axis(["dim1", "axis1"])?)
}

#[tensorrt_converter("aten::t", "aten::t_copy", "aten::numpy_T", "aten::matrix_H")]
fn reverse_axes(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    ctx.permute(x, &(0..x.rank()).rev().collect::<Vec<_>>())
}

#[tensorrt_converter("aten::mT", "aten::mH", "aten::adjoint")]
fn transpose_matrices(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    ctx.transpose(x, x.rank().saturating_sub(2), x.rank().saturating_sub(1))
}

#[tensorrt_converter("aten::movedim", "aten::moveaxis")]
fn movedim(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let sources = args.axes("source", x)?;
    let destinations = args.axes("destination", x)?;
    let mut others = (0..x.rank()).filter(|axis| !sources.contains(axis));
    let moved =
        |position| sources.iter().zip(&destinations).find(|(_, to)| **to == position).map(|(from, _)| *from);
    ctx.permute(
        x,
        &(0..x.rank()).filter_map(|position| moved(position).or_else(|| others.next())).collect::<Vec<_>>(),
    )
}

#[tensorrt_converter("aten::expand", "aten::expand_copy", "aten::broadcast_to")]
fn expand(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let sizes = args.dims("size")?;
    args.ignore(&["implicit"]);
    let x = ctx.with_rank(args.tensor("self")?, sizes.len())?;
    let size = |(axis, size): (usize, Dim)| if size == -1 { x.size(axis) } else { size };
    ctx.expand(&x, &sizes.into_iter().enumerate().map(size).collect::<Vec<_>>())
}

#[tensorrt_converter("aten::expand_as")]
fn expand_as(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.expand(args.tensor("self")?, args.tensor("other")?.shape())
}

#[tensorrt_converter("aten::broadcast_tensors")]
fn broadcast_tensors(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let tensors = args.tensors("tensors")?;
    let shape = ctx.broadcast_shape(&tensors)?;
    tensors.into_iter().map(|x| ctx.expand(x, &shape)).collect()
}

#[tensorrt_converter("aten::meshgrid")]
fn meshgrid(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    grids(ctx, &args.tensors("tensors")?, args.optional("indexing", Args::str)? == Some("xy"))
}

/// Each of `tensors` along an axis of its own, broadcast along the others'. `swapped` exchanges the first two.
pub(super) fn grids(ctx: &mut Context, tensors: &[&Tensor], swapped: bool) -> Result<Vec<Tensor>> {
    let axis = |index: usize| if swapped && tensors.len() > 1 && index < 2 { 1 - index } else { index };
    let shape: Vec<_> = (0..tensors.len()).map(|index| tensors[axis(index)].count()).collect();
    let grid = |(index, x): (usize, &&Tensor)| {
        ctx.along(x, axis(index), shape.len()).and_then(|x| ctx.expand(&x, &shape))
    };
    tensors.iter().enumerate().map(grid).collect()
}

#[tensorrt_converter("aten::pixel_shuffle")]
fn pixel_shuffle(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let r = args.dim("upscale_factor")?;
    let first = x.axis(-3)?;
    let c = x.size(first).floor_div(&r * &r);
    let h = x.size(first + 1);
    let w = x.size(first + 2);
    rearranged(
        ctx,
        x,
        &[c.clone(), r.clone(), r.clone(), h.clone(), w.clone()],
        [0, 3, 1, 4, 2],
        &[c, h * &r, w * r],
    )
}

#[tensorrt_converter("aten::pixel_unshuffle")]
fn pixel_unshuffle(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let r = args.dim("downscale_factor")?;
    let first = x.axis(-3)?;
    let c = x.size(first);
    let h = x.size(first + 1).floor_div(&r);
    let w = x.size(first + 2).floor_div(&r);
    rearranged(
        ctx,
        x,
        &[c.clone(), h.clone(), r.clone(), w.clone(), r.clone()],
        [0, 2, 4, 1, 3],
        &[c * &r * r, h, w],
    )
}

/// Splits the last three axes of `x` into five, reorders those, and merges them into three again.
fn rearranged(
    ctx: &mut Context,
    x: &Tensor,
    split: &[Dim],
    order: [usize; 5],
    merged: &[Dim],
) -> Result<Tensor> {
    let first = x.rank() - 3;
    let parts = ctx.reshape_axes(x, first..x.rank(), split)?;
    let moved = ctx.permute(&parts, &(0..first).chain(order.map(|axis| first + axis)).collect::<Vec<_>>())?;
    ctx.reshape_axes(&moved, first..first + 5, merged)
}

#[tensorrt_converter("aten::channel_shuffle", "aten::native_channel_shuffle")]
fn channel_shuffle(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let groups = args.dim("groups")?;
    let grouped = ctx.reshape_axes(x, 1..2, &[groups.clone(), x.size(1).floor_div(groups)])?;
    let shuffled = ctx.transpose(&grouped, 1, 2)?;
    ctx.reshape(&shuffled, x.shape())
}
