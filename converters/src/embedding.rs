//! Looking up rows of a table, singly or pooled into bags.

use tch2trt_network::converter::*;

use crate::axes::{flat, neighbours, shifted};
use crate::cumulative::doublings;
use crate::formula::formula;
use crate::reduction::pairwise;
use crate::searching::bisect;

#[tensorrt_converter("aten::embedding")]
fn embedding(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    // These only affect gradients.
    args.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
    ctx.gather(args.tensor("weight")?, 0, args.tensor("indices")?)
}

/// Only the bags. Its other results serve gradients.
#[tensorrt_converter("aten::embedding_bag", "aten::_embedding_bag", "aten::_embedding_bag_forward_only")]
fn embedding_bag(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["scale_grad_by_freq", "sparse"]);
    let (table, indices) = (args.tensor("weight")?, flat(ctx, args.tensor("indices")?)?);
    let (op, mean) = match args.int("mode")? {
        mode @ (0 | 1) => (Reduce::Sum, mode == 1),
        2 => (Reduce::Max, false),
        other => unsupported!("`mode` = {other} is not handled"),
    };
    let padding = match args.optional("padding_idx", Args::int)? {
        Some(row @ ..0) if args.op() == "aten::embedding_bag" => table.size(0) + row,
        row => row.unwrap_or(-1).into(),
    };
    let bags = Bags::new(ctx, args.tensor("offsets")?, &indices.size(0), args.bool("include_last_offset")?)?;
    let (mut rows, column) = (ctx.gather(table, 0, &indices)?, ctx.along(&indices, 0, 2)?);
    if let Some(weights) = args.optional("per_sample_weights", Args::tensor)? {
        rows = ctx.along(weights, 0, 2).and_then(|weights| ctx.mul(rows, weights))?;
    }
    let used = formula(ctx, [column], |[index]| (!index.eq(padding)).cast(DType::I32))?;
    let rows = formula(ctx, [&used, &rows], |[used, rows]| {
        used.select(rows.cast(DType::F32), pairwise(op, DType::F32).1)
    })?;
    let (pooled, sizes) = (bags.pool(ctx, op, &rows)?, bags.pool(ctx, Reduce::Sum, &used)?);
    formula(ctx, [pooled, sizes], |[pooled, size]| {
        size.gt(0).select(if mean { pooled / size } else { pooled }, 0).cast(table.dtype())
    })
}

/// Runs of consecutive rows.
struct Bags {
    /// For each row, how many come before it in its bag.
    depth: Tensor,
    /// For each bag, one more than the number of its last row, or 0 if it is empty.
    end: Tensor,
}

impl Bags {
    fn new(ctx: &mut Context, offsets: &Tensor, rows: &Dim, has_end: bool) -> Result<Self> {
        let mut edges = ctx.cast(offsets, DType::I64)?;
        if !has_end {
            let end = ctx.full(&[1.into()], rows, DType::I64)?;
            edges = ctx.concat(&[edges, end], 0)?;
        }
        let (positions, [start, end]) = (ctx.iota(rows)?, neighbours(ctx, &edges, 0)?);
        let after = bisect(ctx, &edges, &positions, true)?;
        let bag = formula(ctx, [after], |[after]| (after - 1).max(0))?;
        let own_start = ctx.gather(&edges, 0, &bag)?;
        let depth = ctx.sub(positions, own_start)?;
        let end = formula(ctx, [start, end], |[start, end]| end.gt(start).select(end, 0))?;
        Ok(Self { depth: ctx.along(&depth, 0, 2)?, end })
    }

    /// A running `op` that starts again in each bag, read at each bag's end. An empty bag gives zeros.
    fn pool(&self, ctx: &mut Context, op: Reduce, rows: &Tensor) -> Result<Tensor> {
        let (combine, neutral) = pairwise(op, rows.dtype());
        let running = doublings(&rows.size(0)).try_fold(rows.clone(), |rows, by| {
            let earlier = shifted(ctx, &rows, 0, by, neutral)?;
            formula(ctx, [&self.depth, &rows], |[depth, rows]| {
                depth.lt(by).select(rows, rows.binary(combine, earlier))
            })
        })?;
        let zeros = ctx.full(&[1.into(), rows.size(1)], 0, rows.dtype())?;
        let padded = ctx.concat(&[zeros, running], 0)?;
        ctx.gather(&padded, 0, &self.end)
    }
}
