//! Looking up rows of a table, singly or pooled into bags.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::axes::{flat, iota_along};
use crate::helpers::grouping::{Groups, or_identity};
use crate::helpers::search::binary_search;

#[tensorrt_converter("aten::embedding")]
fn embedding(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    // These only affect gradients.
    args.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
    ctx.gather(args.tensor("weight")?, 0, args.tensor("indices")?)
}

/// Only the bags are returned, because the other results serve gradients.
#[tensorrt_converter("aten::embedding_bag", "aten::_embedding_bag", "aten::_embedding_bag_forward_only")]
fn embedding_bag(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["scale_grad_by_freq", "sparse"]);
    let table = args.tensor("weight")?;
    let indices = flat(ctx, args.tensor("indices")?)?;
    let (op, mean) = match args.int("mode")? {
        mode @ (0 | 1) => (Reduce::Sum, mode == 1),
        2 => (Reduce::Max, false),
        other => unsupported!("`mode` = {other} is not handled"),
    };
    let padding = match args.optional("padding_idx", Args::int)? {
        Some(row @ ..0) if args.op() == "aten::embedding_bag" => table.size(0) + row,
        row => row.unwrap_or(-1).into(),
    };
    let offsets = args.tensor("offsets")?;
    let count = offsets.size(0) - i64::from(args.bool("include_last_offset")?);
    let mut rows = ctx.gather(table, 0, &indices)?;
    let column = ctx.along(&indices, 0, 2)?;
    if let Some(weights) = args.optional("per_sample_weights", Args::tensor)? {
        rows = ctx.along(weights, 0, 2).and_then(|weights| ctx.mul(rows, weights))?;
    }
    if rows.count() == 0 {
        return ctx.full(&[count, table.size(1)], 0, table.dtype());
    }
    let positions = iota_along(ctx, rows.size(0), 0, 2)?;
    let keys = binary_search(ctx, offsets, &positions, true).and_then(|after| ctx.sub(after, 1))?;
    let bags = Groups { keys: &keys, axis: 0, count };
    let used = formula(ctx, [column], |[index]| (!index.eq(padding)).cast(DType::I32))?;
    let rows = or_identity(ctx, op, &used, &rows)?;
    let totals = [bags.combine_sorted(ctx, op, &rows)?.0, bags.combine_sorted(ctx, Reduce::Sum, &used)?.0];
    formula(ctx, totals, |[pooled, size]| size.gt(0).select(if mean { pooled / size } else { pooled }, 0))
}
