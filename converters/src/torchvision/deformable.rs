//! Deformable convolution: a grid sample at every tap, and then a 1x1 convolution over all the taps.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::axes::iota_along;

#[tensorrt_converter("torchvision::deform_conv2d")]
fn deform_conv2d(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("input")?;
    let kernel = args.tensor("weight")?;
    let offset = args.tensor("offset")?;
    let sets = x.size(0) * args.int("offset_groups")?;
    let taps = kernel.size(2) * kernel.size(3);
    let rows = offset.size(2);
    let columns = offset.size(3);
    let offset = ctx.reshape(
        offset,
        &[sets.clone(), kernel.size(2), kernel.size(3), 2.into(), rows.clone(), columns.clone()],
    )?;
    let mut grid = Vec::new();
    for (axis, name) in [(1, "w"), (0, "h")] {
        let stride = args.int(&format!("stride_{name}"))?;
        let padding = args.int(&format!("pad_{name}"))?;
        let dilation = args.int(&format!("dilation_{name}"))?;
        let tap = iota_along(ctx, kernel.size(axis + 2), axis + 1, 5)?;
        let position = iota_along(ctx, offset.size(axis + 4), axis + 3, 5)?;
        let inputs = [ctx.pick(&offset, 3, axis as i64)?, tap, position];
        grid.push(formula(ctx, inputs, |[shift, tap, position]| {
            let at = shift.cast(DType::F32) + (position * stride - padding + tap * dilation);
            (2.0 * at + 1) / x.size(axis + 2) - 1
        })?);
    }
    let grid = ctx
        .stack(&grid, 5)
        .and_then(|grid| ctx.reshape(&grid, &[sets.clone(), &taps * &rows, columns.clone(), 2.into()]))?;
    let maps = ctx.reshape_axes(x, 0..2, &[sets.clone(), x.size(1).floor_div(args.int("offset_groups")?)])?;
    let layer =
        Layer::GridSample { mode: Interpolation::Linear, align_corners: false, outside: Outside::Fill };
    let mut samples = ctx.in_f32(&maps, |ctx, maps| ctx.layer(layer, &[maps, &grid]))?;
    let mask = args.tensor("mask")?;
    if args.bool("use_mask")? {
        samples = ctx
            .reshape(mask, &[sets, 1.into(), &taps * &rows, columns.clone()])
            .and_then(|mask| ctx.mul(samples, mask))?;
    }
    let samples = ctx.reshape(&samples, &[x.size(0), x.size(1) * &taps, rows, columns])?;
    let kernel = ctx.reshape_axes(kernel, 1..4, &[kernel.size(1) * taps, 1.into(), 1.into()])?;
    let window = Window { stride: vec![1; 2], dilation: vec![1; 2], before: vec![0; 2], after: vec![0; 2] };
    ctx.layer(
        Layer::Convolution { window, groups: args.int("groups")? },
        &[&samples, &kernel, args.tensor("bias")?],
    )
}
