//! Non-maximum suppression as a `while` loop, because TensorRT-RTX cannot build the NMS layer.

use tch2trt_network::converter::*;

use super::columns;
use crate::formula::formula;
use crate::helpers::axes::{flat, iota_along};
use crate::helpers::indices::compact_positions;

/// Up to this many boxes, all pairs are compared at once.
const MAX_PAIRWISE_BOXES: i64 = 6000;

struct Candidates {
    boxes: Tensor,
    /// With NaN as the highest.
    scores: Tensor,
    /// Boxes of different classes never suppress each other.
    classes: Option<Tensor>,
    threshold: f32,
}

#[tensorrt_converter("torchvision::nms", "torchvision.ops.boxes.batched_nms")]
fn suppress(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let boxes = args.tensor("0")?;
    let scores = args.tensor("scores")?;
    let count = ctx.require_equal(&boxes.size(0), scores.count())?;
    if count == 0 {
        return ctx.iota(0);
    }
    // torchvision compares an f32 with an f64, which is to compare it with the f32 below.
    let exact = args.float("iou_threshold")?;
    let threshold = if f64::from(exact as f32) > exact { (exact as f32).next_down() } else { exact as f32 };
    let scores = formula(ctx, [scores], |[score]| score.nan().select(f64::INFINITY, score))?;
    let all = Candidates {
        boxes: ctx.cast(boxes, DType::F32)?,
        scores,
        classes: args.optional("idxs", Args::tensor)?.cloned(),
        threshold,
    };
    if count.bounds().1 <= MAX_PAIRWISE_BOXES {
        all.at_once(ctx)
    } else {
        all.one_by_one(ctx, args.optional("most_rows", Args::int)?.unwrap_or(i32::MAX.into()))
    }
}

impl Candidates {
    /// A box is kept unless a better one that is kept overlaps it. Applied to all boxes again and again, that
    /// rule settles after as many rounds as the longest chain of overlaps.
    fn at_once(&self, ctx: &mut Context) -> Result<Tensor> {
        let count = self.scores.count();
        let rows = iota_along(ctx, &count, 0, 2)?;
        let columns = ctx.iota(&count)?;
        let inputs = [ctx.unsqueeze(&self.scores, 1)?, self.scores.clone(), rows.clone(), columns];
        // The builder would fold `row.lt(column)` on its own, and store a byte in the plan for each pair of boxes.
        let better =
            formula(ctx, inputs, |[a, b, row, column]| a.gt(b) | a.eq(b).select(row, column).lt(column))?;
        let overlapping = self.overlapping(ctx, &rows)?;
        let suppresses = ctx.and(&better, overlapping)?;
        let all = ctx.full(rows.shape(), true, DType::Bool)?;
        let start = ctx.cast(true, DType::Bool)?;
        let [kept] = ctx.repeat_while(&start, [all], |ctx, [kept]| {
            let next = formula(ctx, [&suppresses, kept], |[suppresses, kept]| {
                !(suppresses & kept).reduce(Reduce::Max, &[0])
            })?;
            let next = ctx.transpose(&next, 0, 1)?;
            let changed =
                formula(ctx, [&next, kept], |[a, b]| a.binary(Binary::Xor, b).reduce(Reduce::Max, &[0]))?;
            Ok((changed, [next]))
        })?;
        let places =
            formula(ctx, [&better, &kept], |[better, kept]| (better & kept).cast(DType::I32).sum(&[0]))?;
        let kept = flat(ctx, &kept)?;
        let places = flat(ctx, &places)?;
        compact_positions(ctx, &kept, &places)
    }

    /// Each round keeps the best box that is left, and drops those that it overlaps, until `most` are kept.
    fn one_by_one(&self, ctx: &mut Context, most: i64) -> Result<Tensor> {
        let count = self.scores.count();
        let shape = self.scores.shape();
        let positions = ctx.iota(&count)?;
        let any = ctx.greater(&count, 0)?;
        let initial =
            [ctx.full(shape, true, DType::Bool)?, ctx.full(shape, -1, DType::I32)?, ctx.cast(0, DType::I32)?];
        let [_, places, _] = ctx.repeat_while(&any, initial, |ctx, [left, places, round]| {
            let best = formula(ctx, [&self.scores, left, &positions], |[score, left, position]| {
                let highest = left.select(score, f64::NEG_INFINITY).reduce(Reduce::Max, &[0]);
                (left & score.eq(highest)).select(position, &count).reduce(Reduce::Min, &[0])
            })?;
            let overlapping = ctx.unsqueeze(&best, 1).and_then(|best| self.overlapping(ctx, &best))?;
            let is_best = ctx.equal(&positions, best)?;
            let overlapping = flat(ctx, &overlapping)?;
            let left = formula(ctx, [left, &is_best, &overlapping], |[left, is_best, overlapping]| {
                left & !(is_best | overlapping)
            })?;
            let again = formula(ctx, [&left, round], |[left, round]| {
                left.reduce(Reduce::Max, &[0]) & round.lt(most.min(i32::MAX.into()) - 1)
            })?;
            Ok((again, [left, ctx.select(&is_best, round, places)?, ctx.add(round, 1)?]))
        })?;
        let kept = ctx.greater(&places, -1)?;
        compact_positions(ctx, &kept, &places)
    }

    /// For each box in the column `rows`, which of all the boxes overlap it by more than the threshold.
    fn overlapping(&self, ctx: &mut Context, rows: &Tensor) -> Result<Tensor> {
        let mut both = Vec::new();
        for column in columns::<4>(ctx, &self.boxes)? {
            let column = flat(ctx, &column)?;
            both.extend([ctx.gather(&column, 0, rows)?, column]);
        }
        let over = formula(ctx, std::array::from_fn(|at| &both[at]), |[ax, bx, ay, by, ar, br, ab, bb]| {
            let shared = (ar.min(br) - ax.max(bx)).max(0) * (ab.min(bb) - ay.max(by)).max(0);
            (shared / ((ar - ax) * (ab - ay) + (br - bx) * (bb - by) - shared)).gt(f64::from(self.threshold))
        })?;
        let Some(classes) = &self.classes else { return Ok(over) };
        let same = ctx.gather(classes, 0, rows).and_then(|own| ctx.equal(own, classes))?;
        ctx.and(over, same)
    }
}
