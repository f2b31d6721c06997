//! Convolutions whose kernel has a dynamic shape, as when each picture of a batch is a group with a kernel of its own.
//!
//! TensorRT's layers take neither that nor a dynamic number of groups, so each group is a matrix product.

use tch2trt_network::converter::*;

use super::windows::padding_amounts;
use crate::helpers::axes::{dilate, reversed, windows};

pub(super) fn as_product(
    ctx: &mut Context,
    x: &Tensor,
    kernel: &Tensor,
    window: &Window,
    groups: &Dim,
) -> Result<Tensor> {
    let padded = ctx.pad(x, &padding_amounts(&window.before, &window.after), 0)?;
    let filters = by_group(ctx, kernel, groups)?;
    correlate(ctx, &padded, &filters, &window.stride, &window.dilation)
}

/// This is a plain convolution of the input, spread out by the stride, with the kernel mirrored.
pub(super) fn transposed_as_product(
    ctx: &mut Context,
    x: &Tensor,
    kernel: &Tensor,
    window: &Window,
    groups: &Dim,
) -> Result<Tensor> {
    let mut spread = x.clone();
    let mut mirrored = kernel.clone();
    let mut amounts = Vec::new();
    for (index, axis) in (2..x.rank()).enumerate() {
        spread = dilate(ctx, &spread, axis, window.stride[index])?;
        mirrored = reversed(ctx, &mirrored, axis)?;
        let extent = (kernel.size(axis) - 1) * window.dilation[index];
        amounts.push((&extent - window.before[index], extent - window.after[index]));
    }
    let padded = ctx.pad(&spread, &amounts, 0)?;
    let filters = by_group(ctx, &mirrored, groups).and_then(|filters| ctx.transpose(&filters, 1, 2))?;
    correlate(ctx, &padded, &filters, &vec![1; amounts.len()], &window.dilation)
}

fn by_group(ctx: &mut Context, kernel: &Tensor, groups: &Dim) -> Result<Tensor> {
    ctx.reshape_axes(kernel, 0..1, &[groups.clone(), kernel.size(0).floor_div(groups)])
}

/// `filters` is `[groups, outputs, inputs, taps...]`, and `x` is padded already.
fn correlate(
    ctx: &mut Context,
    x: &Tensor,
    filters: &Tensor,
    stride: &[i64],
    dilation: &[i64],
) -> Result<Tensor> {
    let axes = stride.len();
    let mut patches = x.clone();
    for index in (0..axes).rev() {
        patches =
            windows(ctx, &patches, 2 + index, &filters.size(3 + index), stride[index], dilation[index])?;
    }
    let positions = (0..axes).map(|index| 2 + 2 * index);
    let order: Vec<_> =
        [0, 1].into_iter().chain(positions.clone().map(|axis| axis + 1)).chain(positions).collect();
    let patches = ctx.permute(&patches, &order)?;
    let sizes = &patches.shape()[2 + axes..];
    let filters = ctx.flatten(filters, 2..filters.rank())?;
    let columns =
        ctx.reshape(&patches, &[x.size(0), filters.size(0), filters.size(2), sizes.iter().product()])?;
    let products = ctx.matmul(&filters, &columns)?;
    ctx.reshape(&products, &[&[x.size(0), filters.size(0) * filters.size(1)], sizes].concat())
}
