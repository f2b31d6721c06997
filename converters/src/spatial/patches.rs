//! Cutting a tensor into windows, and adding windows up again.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::axes::{align_to_axis, flat, iota_along, order_with_last, progression, windows};

#[tensorrt_converter("aten::unfold", "aten::unfold_copy")]
fn unfold(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dimension", x)?;
    let data = ctx.with_rank(x, 1)?;
    let windows = windows(ctx, &data, axis, &args.dim("size")?, args.int("step")?, 1)?;
    let windows = ctx.permute(&windows, &order_with_last(&[axis + 1], windows.rank()))?;
    ctx.reshape(&windows, &windows.shape()[data.rank() - x.rank()..])
}

#[tensorrt_converter("aten::im2col")]
fn im2col(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let [size, stride, dilation, padding] = geometry(args)?;
    let c = x.axis(-3)?;
    let amounts: Vec<_> = padding.into_iter().map(|amount| (amount.into(), amount.into())).collect();
    let mut patches = ctx.pad(x, &amounts, 0)?;
    for index in [1, 0] {
        patches = windows(ctx, &patches, c + 1 + index, &size[index].into(), stride[index], dilation[index])?;
    }
    let patches = ctx.permute(&patches, &order_with_last(&[c + 2, c + 4, c + 1, c + 3], c + 5))?;
    let patches = ctx.flatten(&patches, c + 3..c + 5)?;
    ctx.flatten(&patches, c..c + 3)
}

/// Along each axis in turn, every output sums the one element of each kernel tap that lands on it.
#[tensorrt_converter("aten::col2im")]
fn col2im(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let wanted = args.dims("output_size")?;
    let [size, stride, dilation, padding] = geometry(args)?;
    let c = x.axis(-2)?;
    ensure!(wanted.len() == 2, "`output_size` must have two sizes");
    let counts = [0, 1]
        .map(|i| (&wanted[i] + (2 * padding[i] - dilation[i] * (size[i] - 1) - 1)).floor_div(stride[i]) + 1);
    let kernels = [x.size(c).floor_div(size[0] * size[1]), size[0].into(), size[1].into()];
    let split = ctx.reshape_axes(x, c..c + 2, &[&kernels[..], &counts].concat())?;
    let mut image = ctx.transpose(&split, c + 2, c + 3)?;
    for (i, axis) in [(0, c + 1), (1, c + 2)] {
        let taps = iota_along(ctx, size[i], 0, 2)?;
        let outputs = ctx.iota(&wanted[i])?;
        let start = formula(ctx, [&taps, &outputs], |[tap, at]| at + padding[i] - tap * dilation[i])?;
        let window = formula(ctx, [&start], |[start]| start.floor_div(stride[i]).clamp(0, &counts[i] - 1))?;
        let lands = formula(ctx, [&window], |[window]| (window * stride[i]).eq(start))?;
        let index = formula(ctx, [taps], |[tap]| tap * &counts[i] + window)?;
        let merged = ctx.flatten(&image, axis..axis + 2)?;
        let parts = ctx.gather(&merged, axis, &index)?;
        let lands = align_to_axis(ctx, &lands, axis, image.rank())?;
        let sums = formula(ctx, [lands], |[lands]| lands.select(parts, false).sum(&[axis]))?;
        image = ctx.squeeze(&sums, &[axis])?;
    }
    Ok(image)
}

/// This is correct only if PyTorch holds `self` contiguously, from the start of its storage.
#[tensorrt_converter("aten::as_strided", "aten::as_strided_copy")]
fn as_strided(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let sizes = args.dims("size")?;
    let strides = args.dims("stride")?;
    let mut last = args.optional("storage_offset", Args::dim)?.unwrap_or_default();
    let mut index = ctx.cast(&last, DType::I64)?;
    for (size, stride) in sizes.iter().zip(strides) {
        last = last + (size - 1) * &stride;
        let outer = ctx.unsqueeze(&index, index.rank())?;
        let steps = progression(ctx, &0.into(), size, stride)?;
        index = ctx.add(outer, steps)?;
    }
    if index.count() != 0 && last.less_than(x.count()) == 0 {
        unsupported!("`size` and `stride` reach beyond `self`, into the rest of its storage");
    }
    ctx.require_at_least(&x.count(), (last + 1) * index.count().at_most(1))?;
    let elements = flat(ctx, x)?;
    ctx.gather(&elements, 0, &index)
}

fn geometry(args: &Args) -> Result<[Vec<i64>; 4]> {
    let pair = |name| args.ints_per_axis(name, 2);
    Ok([pair("kernel_size")?, pair("stride")?, pair("dilation")?, pair("padding")?])
}
