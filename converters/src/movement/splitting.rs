//! Splitting a tensor into a fixed number of parts.

use tch2trt_network::converter::*;

use super::slicing::clamped;
use crate::formula::formula;
use crate::helpers::arguments::{constant_integers, name_among};

#[tensorrt_converter(
    "aten::split",
    "aten::split_copy",
    "aten::split_with_sizes",
    "aten::split_with_sizes_copy",
    "aten::unsafe_split",
    "aten::unsafe_split_with_sizes"
)]
fn split(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    let name = name_among(args, &["split_size", "split_sizes"]);
    if !matches!(args.get(name)?, Arg::List(_)) {
        return in_parts_of(ctx, x, axis, &args.dim(name)?);
    }
    let sizes = args.dims(name)?;
    let mut start = Dim::from(0);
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
    let chunks = args.int("chunks")?;
    let axis = args.axis("dim", x)?;
    if x.size(axis) == 0 {
        return Ok((0..chunks).map(|_| x.clone()).collect());
    }
    in_parts_of(ctx, x, axis, &x.size(axis).ceil_div(chunks))
}

#[tensorrt_converter("aten::tensor_split", "aten::hsplit", "aten::vsplit", "aten::dsplit")]
fn tensor_split(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let axis = match args.op() {
        "aten::vsplit" => 0,
        "aten::hsplit" => usize::from(x.rank() > 1),
        "aten::dsplit" => 2,
        _ => args.axis("dim", x)?,
    };
    let size = x.size(axis);
    let name = name_among(args, &["sections", "indices", "tensor_indices_or_sections"]);
    let cuts: Vec<Dim> = match args.get(name)? {
        Arg::List(_) => args.dims(name)?.iter().map(|at| clamped(at, &size)).collect(),
        Arg::Tensor(cuts) if cuts.rank() > 0 => match constant_integers(cuts) {
            Some(cuts) => cuts.into_iter().map(|at| clamped(&at.into(), &size)).collect(),
            None => computed_cuts(ctx, cuts, &size)?,
        },
        _ => {
            let parts = args.int(name)?;
            (1..parts).map(|part| size.floor_div(parts) * part + size.modulo(parts).at_most(part)).collect()
        }
    };
    let edges = [vec![0.into()], cuts, vec![size]].concat();
    edges.windows(2).map(|pair| ctx.slice(x, axis, &pair[0], (&pair[1] - &pair[0]).at_least(0), 1)).collect()
}

#[tensorrt_converter("aten::unbind", "aten::unbind_copy")]
fn unbind(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    (0..fixed_count(&x.size(axis))?).map(|index| ctx.pick(x, axis, index)).collect()
}

/// Each of `cuts` as a count, read as a bound of a Python slice is.
fn computed_cuts(ctx: &mut Context, cuts: &Tensor, size: &Dim) -> Result<Vec<Dim>> {
    let positions = formula(ctx, [cuts], |[at]| at.lt(0).select(at + size, at).clamp(0, size))?;
    let count = |index| ctx.pick(&positions, 0, index).and_then(|at| ctx.count(&at, Some(size)));
    (0..fixed_count(&cuts.count())?).map(count).collect()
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
