//! RoIAlign, on one feature map or on a pyramid of them.

use tch2trt_network::converter::*;

use super::columns;
use crate::formula::{Term, formula};
use crate::helpers::axes::iota_along;

/// Regions, as `[regions, 1, 1]` tensors or numbers that hold for them all.
struct Regions {
    /// Along y and along x: where each starts and its extent, in pixels of its feature map, and that map's size.
    axes: [[Operand; 3]; 2],
    bins: [i64; 2],
}

#[tensorrt_converter("torchvision::roi_align")]
fn roi_align(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("input")?;
    let rois = ctx.cast(args.tensor("rois")?, DType::F32)?;
    let [image, corners @ ..] = ctx.unsqueeze(&rois, 1).and_then(|rois| columns::<5>(ctx, &rois))?;
    let bins = [args.int("pooled_height")?, args.int("pooled_width")?];
    let sizes = [x.size(2).into(), x.size(3).into()];
    let regions =
        Regions::new(ctx, corners, args.operand("spatial_scale")?, sizes, bins, args.bool("aligned")?)?;
    let image = ctx.cast(image, DType::I64)?;
    match args.int("sampling_ratio")? {
        ..=0 => regions.with_matmuls(ctx, x, &image),
        ratio => {
            let table = pixels(ctx, x)?;
            let first = ctx.mul(image, x.size(2) * x.size(3))?;
            regions.with_gathers(ctx, &table, &first, ratio)
        }
    }
}

/// The maps become one table of pixels, so each region is sampled once, and not once for each level.
#[tensorrt_converter("torchvision.ops.poolers._multiscale_roi_align")]
fn pyramid(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let maps = args.tensors("x_filtered")?;
    let lists = args.tensors("boxes")?;
    let ratio = args.int("sampling_ratio")?;
    let [rows, columns_of_bins] = args.ints("output_size")?[..] else { decline!("`output_size` is no pair") };
    if maps.len() < 2 || ratio <= 0 || !args.has("mapper.k_min") {
        decline!("it has one level, or no fixed sampling ratio");
    }
    let scales = args.floats("scales")?;
    let lowest = args.int("mapper.k_min")?;
    let highest = args.int("mapper.k_max")?;
    if scales.len() != maps.len() || highest - lowest + 1 != maps.len() as i64 {
        decline!("its levels are not one to a map");
    }
    let boxes = ctx.concat(&lists, 0).and_then(|boxes| ctx.cast(boxes, DType::F32))?;
    let corners = ctx.unsqueeze(&boxes, 1).and_then(|boxes| columns::<4>(ctx, &boxes))?;
    let size = args.float("mapper.s0")?;
    let base = args.float("mapper.lvl0")?;
    let epsilon = args.float("mapper.eps")?;
    let level = formula(ctx, corners.clone(), |[left, top, right, bottom]| {
        let level = (base
            + (((right - left) * (bottom - top)).sqrt() / size).log() / std::f64::consts::LN_2
            + epsilon)
            .floor();
        level.nan().select(0, level.clamp(lowest, highest) - lowest).cast(DType::I64)
    })?;
    let mut of_level = |dtype, value: &dyn Fn(usize) -> Operand| {
        let all = (0..maps.len()).map(|at| ctx.cast(value(at), dtype)).collect::<Result<Vec<_>>>()?;
        ctx.stack(&all, 0).and_then(|all| ctx.gather(&all, 0, &level))
    };
    let height = of_level(DType::I64, &|at| maps[at].size(2).into())?;
    let width = of_level(DType::I64, &|at| maps[at].size(3).into())?;
    let start = of_level(DType::I64, &|at| {
        maps[..at].iter().map(|map| map.size(0) * map.size(2) * map.size(3)).sum::<Dim>().into()
    })?;
    let scale = of_level(DType::F32, &|at| scales[at].into())?;
    let images = (0..)
        .zip(&lists)
        .map(|(image, boxes): (i64, _)| ctx.full(&[boxes.size(0), 1.into(), 1.into()], image, DType::I64));
    let image = images.collect::<Result<Vec<_>>>().and_then(|images| ctx.concat(&images, 0))?;
    let first = formula(ctx, [&start, &image, &height, &width], |[start, image, height, width]| {
        start + image * height * width
    })?;
    let table = maps
        .iter()
        .map(|map| pixels(ctx, map))
        .collect::<Result<Vec<_>>>()
        .and_then(|all| ctx.concat(&all, 0))?;
    Regions::new(ctx, corners, scale.into(), [height.into(), width.into()], [rows, columns_of_bins], false)?
        .with_gathers(ctx, &table, &first, ratio)
}

/// One row for each pixel of each image.
fn pixels(ctx: &mut Context, map: &Tensor) -> Result<Tensor> {
    ctx.permute(map, &[0, 2, 3, 1]).and_then(|moved| ctx.flatten(&moved, 0..3))
}

impl Regions {
    fn new(
        ctx: &mut Context,
        [left, top, right, bottom]: [Tensor; 4],
        scale: Operand,
        [height, width]: [Operand; 2],
        bins: [i64; 2],
        aligned: bool,
    ) -> Result<Self> {
        let mut axis = |start: Tensor, end: Tensor, size| {
            let shift = if aligned { 0.5 } else { 0.0 };
            let start = formula(ctx, [start], |[at]| at * &scale - shift)?;
            let extent = formula(ctx, [&start, &end], |[start, end]| {
                let extent = end * &scale - shift - start;
                if aligned { extent } else { extent.max(1) }
            })?;
            Ok([start.into(), extent.into(), size])
        };
        Ok(Self { axes: [axis(top, bottom, height)?, axis(left, right, width)?], bins })
    }

    /// With `ratio` samples along each side of a bin, each read from four rows of `table`. `first` is the row of
    /// the first pixel of each region's map.
    fn with_gathers(&self, ctx: &mut Context, table: &Tensor, first: &Tensor, ratio: i64) -> Result<Tensor> {
        let mut taps = Vec::new();
        for (axis, ([start, extent, size], bins)) in self.axes.iter().zip(self.bins).enumerate() {
            let sample = iota_along(ctx, bins * ratio, axis + 1, 3)?;
            let at = formula(ctx, [start, extent], |[start, extent]| {
                start + (start.term(&sample) + 0.5) * (extent / (bins * ratio))
            })?;
            let within = formula(ctx, [&at], |[at]| within(at, size))?;
            let below = ctx.unary(Unary::Floor, &within)?;
            for above in [0, 1] {
                let index = formula(ctx, [&below], |[below]| {
                    (below.cast(DType::I64) + above).clamp(0, below.term(size) - 1)
                })?;
                let weight = formula(ctx, [&at, &within, &below], |[at, within, below]| {
                    reaches(at, size).select(tent(within, below + above) / ratio, 0)
                })?;
                taps.push((index, weight));
            }
        }
        let mut terms = Vec::new();
        for ((row, down), (column, across)) in
            [(0, 2), (0, 3), (1, 2), (1, 3)].map(|(y, x)| (&taps[y], &taps[x]))
        {
            let index = formula(ctx, [first, row, column], |[first, row, column]| {
                first + row * &self.axes[1][2] + column
            })?;
            let values = ctx.gather(table, 0, &index)?;
            let weight = ctx.mul(down, across)?;
            terms.push(ctx.unsqueeze(&weight, 3).and_then(|weight| ctx.mul(values, weight))?);
        }
        let sum = terms[1..].iter().try_fold(terms[0].clone(), |sum, term| ctx.add(sum, term))?;
        let split =
            ctx.reshape_axes(&sum, 1..3, &[self.bins[0], ratio, self.bins[1], ratio].map(Dim::from))?;
        let pooled =
            ctx.reduce(Reduce::Sum, &split, &[2, 4]).and_then(|pooled| ctx.squeeze(&pooled, &[2, 4]))?;
        ctx.permute(&pooled, &[0, 3, 1, 2]).and_then(|pooled| ctx.cast(pooled, table.dtype()))
    }

    /// With about one sample to a pixel, so that their number depends on the region. Each bin's weight for every
    /// row and column is summed first, and applied by two matrix products.
    fn with_matmuls(&self, ctx: &mut Context, x: &Tensor, image: &Tensor) -> Result<Tensor> {
        let mut weights = Vec::new();
        for (axis, ([start, extent, size], bins)) in self.axes.iter().zip(self.bins).enumerate() {
            let [start, extent] =
                [start, extent].map(|x| ctx.cast(x, DType::F32).and_then(|x| ctx.unsqueeze(&x, 3)));
            // Samples are at least half a pixel apart, so few can be within one pixel of a given one. The edge
            // pixels also get those that lie just outside.
            let bin = iota_along(ctx, bins, 1, 4)?;
            let near = iota_along(ctx, 8, 2, 4)?;
            let pixel = ctx.iota(x.size(axis + 2))?;
            let summed =
                formula(ctx, [start?, extent?, bin, near, pixel], |[start, extent, bin, near, pixel]| {
                    let each = (extent / bins).unary(Unary::Ceil).max(0);
                    let step = extent / bins / each.max(1);
                    let origin = start + bin * (extent / bins);
                    let sample =
                        each.gt(1).select(((pixel - 1 - origin) / step - 0.5).floor().max(0), 0) + near;
                    let at = origin + (sample + 0.5) * step;
                    (reaches(at, size) & sample.lt(each))
                        .select(tent(within(at, size), pixel) / each.max(1), 0)
                        .sum(&[2])
                })?;
            weights.push(ctx.squeeze(&summed, &[2]).and_then(|summed| ctx.cast(summed, x.dtype()))?);
        }
        let images = iota_along(ctx, x.size(0), 2, 4)?;
        let down = ctx.unsqueeze(&weights[0], 2)?;
        let is_own = ctx.unsqueeze(image, 3).and_then(|image| ctx.equal(image, images))?;
        let down = ctx.select(&is_own, down, 0).and_then(|down| ctx.flatten(&down, 2..4))?;
        let moved = ctx.transpose(x, 1, 2)?;
        let lines = ctx.reshape(&moved, &[x.size(0) * x.size(2), x.size(1) * x.size(3)])?;
        let rows = ctx.matmul(&down, &lines)?;
        let rows = ctx.reshape_axes(&rows, 1..3, &[x.size(1) * self.bins[0], x.size(3)])?;
        let pooled = ctx.linear(&rows, &weights[1], None)?;
        let pooled = ctx.reshape_axes(&pooled, 1..2, &[self.bins[0].into(), x.size(1)])?;
        ctx.transpose(&pooled, 1, 2)
    }
}

/// A sample counts if it is at most a pixel outside its map.
fn reaches<'a>(at: Term<'a>, size: &Operand) -> Term<'a> {
    at.ge(-1) & at.le(size)
}

fn within<'a>(at: Term<'a>, size: &Operand) -> Term<'a> {
    at.clamp(0, at.term(size) - 1)
}

/// The weight of `pixel` in a linear interpolation at `at`.
pub(super) fn tent<'a>(at: Term<'a>, pixel: Term<'a>) -> Term<'a> {
    (1.0 - (at - pixel).abs()).max(0)
}
