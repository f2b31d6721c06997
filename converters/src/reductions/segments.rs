//! Reductions over consecutive segments of an axis.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::axes::{iota_along, with_size};
use crate::helpers::grouping::Groups;
use crate::helpers::reduce::combiner_and_identity;
use crate::helpers::scan::inclusive_scan;
use crate::helpers::search::binary_search;

#[tensorrt_converter("aten::segment_reduce")]
fn segment_reduce(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["unsafe"]);
    let x = args.tensor("data")?;
    let axis = args.axis("axis", x)?;
    let name = args.str("reduce")?;
    let op = match name {
        "sum" | "mean" => Reduce::Sum,
        "prod" => Reduce::Prod,
        "max" | "amax" => Reduce::Max,
        "min" | "amin" => Reduce::Min,
        other => unsupported!("`reduce` = {other:?} is not handled"),
    };
    let offsets = match (args.optional("offsets", Args::tensor)?, args.optional("lengths", Args::tensor)?) {
        (Some(offsets), _) => offsets.clone(),
        (_, Some(lengths)) => {
            let ends = inclusive_scan(ctx, Reduce::Sum, lengths, axis)?;
            ctx.pad_axis(&ends, axis, (1.into(), 0.into()), 0)?
        }
        _ => unsupported!("it needs `lengths` or `offsets`"),
    };
    let offsets = ctx.cast(offsets, DType::I64)?;
    let positions = iota_along(ctx, x.size(axis), axis, axis + 1)?;
    let positions = ctx.expand(&positions, &with_size(offsets.shape(), axis, x.size(axis)))?;
    let keys = binary_search(ctx, &offsets, &positions, true).and_then(|after| ctx.sub(after, 1))?;
    let mut shape = keys.shape().to_vec();
    shape.resize(x.rank(), 1.into());
    let keys = ctx.reshape(&keys, &shape)?;
    let segments = Groups { keys: &keys, axis, count: offsets.size(axis) - 1 };
    let (mut totals, sizes) = segments.combine_sorted(ctx, op, x)?;
    let initial = args.optional("initial", Args::operand)?;
    if let Some(initial) = initial.clone() {
        totals = ctx.binary(combiner_and_identity(op, x.dtype()).0, totals, initial)?;
    }
    if name != "mean" {
        return Ok(totals);
    }
    // With no initial value, the mean of an empty segment is NaN.
    let least = i64::from(initial.is_some());
    formula(ctx, [totals, sizes], |[total, size]| total / size.max(least).cast(x.dtype()))
}
