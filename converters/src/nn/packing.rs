//! Packed sequences: the live elements of a padded batch, step after step.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::axes::{align_to_axis, iota_along, neighbours};
use crate::helpers::indices::true_positions;

#[tensorrt_converter("aten::_pack_padded_sequence")]
fn pack_padded_sequence(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let x = ctx.transpose(args.tensor("input")?, 0, usize::from(args.bool("batch_first")?))?;
    let steps = x.size(0);
    let batch = x.size(1);
    let lengths = args.tensor("lengths")?;
    ctx.require_equal(&lengths.count(), &batch)?;
    let [earlier, later] = neighbours(ctx, lengths, 0)?;
    let are_valid = formula(ctx, [lengths, &earlier, &later], |[length, earlier, later]| {
        ((length.lt(1) | length.gt(&steps)).count(&[0]) + later.gt(earlier).count(&[0])).eq(0)
    })?;
    ctx.check(&are_valid, "the lengths must be in decreasing order, and from 1 to the padded length")?;
    let live = iota_along(ctx, &steps, 0, 2).and_then(|step| ctx.less(step, lengths))?;
    let sizes = formula(ctx, [&live], |[live]| live.count(&[1]))?;
    let longest = formula(ctx, [&sizes], |[size]| size.count(&[0]))?;
    let longest = ctx.count(&longest, Some(&steps))?;
    // Every sequence has a first element. Saying so keeps the batch a size, and not a number in the data.
    let first = ctx.full(&[1.into(), 1.into()], batch, DType::I64)?;
    let rest = ctx.slice(&sizes, 0, 1, steps - 1, 1)?;
    let sizes = ctx.concat(&[first, rest], 0).and_then(|sizes| ctx.squeeze(&sizes, &[1]))?;
    Ok((packed(ctx, &x, &live)?, ctx.slice(&sizes, 0, 0, longest, 1)?))
}

#[tensorrt_converter("aten::_pad_packed_sequence")]
fn pad_packed_sequence(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let sizes = args.tensor("batch_sizes")?;
    let total = args.dim("total_length")?;
    let Some(batch) = ctx.size_in(sizes, 0) else {
        unsupported!("`batch_sizes` does not come from packing in this model")
    };
    let live = live(ctx, sizes, &if total == 0 || total == -1 { sizes.count() } else { total }, &batch)?;
    let x = unpacked(ctx, args.tensor("data")?, &live, args.operand("padding_value")?)?;
    let lengths = formula(ctx, [&live], |[live]| live.count(&[0]))?;
    Ok((ctx.transpose(&x, 0, usize::from(args.bool("batch_first")?))?, ctx.squeeze(&lengths, &[0])?))
}

/// For each of `steps` and each sequence, whether it has not ended yet.
pub(super) fn live(ctx: &mut Context, batch_sizes: &Tensor, steps: &Dim, batch: &Dim) -> Result<Tensor> {
    ctx.require_at_least(steps, batch_sizes.count())?;
    let sizes = ctx.pad(batch_sizes, &[(0.into(), steps - batch_sizes.count())], 0)?;
    let sequences = ctx.iota(batch)?;
    let sizes = ctx.unsqueeze(&sizes, 1)?;
    ctx.less(sequences, sizes)
}

pub(super) fn packed(ctx: &mut Context, x: &Tensor, live: &Tensor) -> Result<Tensor> {
    let rows = ctx.flatten(x, 0..2)?;
    let positions = true_positions(ctx, live)?;
    ctx.gather(&rows, 0, &positions)
}

pub(super) fn unpacked(ctx: &mut Context, data: &Tensor, live: &Tensor, fill: Operand) -> Result<Tensor> {
    let marks = ctx.flatten(live, 0..2).and_then(|live| ctx.cast(live, DType::I32))?;
    let seen = ctx.layer(Layer::CumulativeSum { axis: 0 }, &[&marks])?;
    let rows = formula(ctx, [seen], |[seen]| (seen - 1).min(data.size(0) - 1).max(0))?;
    let x = ctx.reshape(&rows, live.shape()).and_then(|rows| ctx.gather(data, 0, &rows))?;
    let live = align_to_axis(ctx, live, 0, x.rank())?;
    let fill = ctx.cast(fill, x.dtype())?;
    ctx.select(&live, x, fill)
}
