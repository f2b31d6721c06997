//! Repeating elements, and listing their combinations.

use tch2trt_network::converter::*;

use super::reshaping::grids;
use crate::formula::formula;
use crate::helpers::arguments::{constant_integers, name_among};
use crate::helpers::axes::{flat, repeat_along};
use crate::helpers::indices::capacity_bound;
use crate::helpers::scan::inclusive_scan;
use crate::helpers::search::binary_search;

/// The most elements that `combinations` may list.
const MAX_COMBINATION_ELEMENTS: usize = 1 << 24;

#[tensorrt_converter("aten::repeat", "aten::tile")]
fn repeat(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let counts = args.dims(name_among(args, &["repeats", "dims"]))?;
    let x = ctx.with_rank(args.tensor("self")?, counts.len())?;
    (x.rank() - counts.len()..)
        .zip(&counts)
        .try_fold(x, |x, (axis, count)| repeat_along(ctx, &x, axis, axis, count))
}

#[tensorrt_converter("aten::repeat_interleave")]
fn repeat_interleave(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let Some(x) = args.optional("self", Args::tensor)? else {
        let counts = args.tensor("repeats")?;
        let sources = repeated_positions(ctx, args, &counts.count())?;
        return ctx.cast(sources, counts.dtype());
    };
    let x = if args.has("dim") { x.clone() } else { flat(ctx, x)? };
    let axis = x.axis(args.optional("dim", Args::int)?.unwrap_or(0))?;
    if let Ok(count) = args.dim("repeats") {
        args.ignore(&["output_size"]);
        return repeat_along(ctx, &x, axis, axis + 1, &count);
    }
    let sources = repeated_positions(ctx, args, &x.size(axis))?;
    ctx.gather(&x, axis, &sources)
}

/// Each of `length` positions, as many times as the tensor `repeats` says.
fn repeated_positions(ctx: &mut Context, args: &Args, length: &Dim) -> Result<Tensor> {
    let counts = args.tensor("repeats")?;
    let each = ctx.full(std::slice::from_ref(length), counts, DType::I64)?;
    let total = match (args.optional("output_size", Args::dim)?, constant_integers(counts).as_deref()) {
        (Some(total), _) => total,
        (_, Some(&[each])) => length * each,
        (_, Some(counts)) => counts.iter().copied().sum(),
        _ => {
            let [least, most] = ctx.value_range(counts);
            if least < 0.0 {
                let all_natural = formula(ctx, [&each], |[count]| count.lt(0).count(&[0]).eq(0))?;
                ctx.check(&all_natural, "`repeats` holds a negative count")?;
            }
            let total = ctx.reduce(Reduce::Sum, &each, &[0])?;
            ctx.count(&total, capacity_bound(most * length.bounds().1 as f64).as_ref())?
        }
    };
    let ends = inclusive_scan(ctx, Reduce::Sum, &each, 0)?;
    let positions = ctx.iota(total)?;
    binary_search(ctx, &ends, &positions, true)
}

#[tensorrt_converter("aten::cartesian_prod")]
fn cartesian_prod(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let grids = grids(ctx, &args.tensors("tensors")?, false)?;
    match &grids.iter().map(|grid| flat(ctx, grid)).collect::<Result<Vec<_>>>()?[..] {
        [only] => Ok(only.clone()),
        columns => ctx.stack(columns, 1),
    }
}

#[tensorrt_converter("aten::combinations")]
fn combinations(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let r = args.int("r")?;
    let gap = i64::from(!args.bool("with_replacement")?);
    let Some(n) = x.count().constant() else {
        unsupported!("the length of `self` is {}, and must be fixed", x.count())
    };
    if r == 0 {
        return ctx.full(&[0.into()], 0, x.dtype());
    }
    let mut rows = vec![Vec::new()];
    for _ in 0..r {
        let longer = |row: Vec<i64>| {
            (row.last().map_or(0, |last| last + gap)..n).map(move |next| [&row[..], &[next]].concat())
        };
        rows = rows.into_iter().flat_map(longer).take(MAX_COMBINATION_ELEMENTS / r as usize + 1).collect();
        if rows.len() * r as usize > MAX_COMBINATION_ELEMENTS {
            unsupported!("`r` = {r} makes more than {MAX_COMBINATION_ELEMENTS} elements");
        }
    }
    let index = ctx.constant(DType::I64, &[rows.len() as i64, r], rows.concat())?;
    ctx.gather(x, 0, &index)
}
