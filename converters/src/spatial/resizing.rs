//! Interpolation: resizing, and sampling on a grid.

use tch2trt_network::converter::*;

use crate::formula::{float_formula, formula};
use crate::helpers::arguments::{flag, name_among};
use crate::helpers::arithmetic::lerp;
use crate::helpers::axes::iota_along;
use crate::helpers::plugins;

/// Rounding errors in a ratio show long before this many positions along an axis.
const MAX_CHECKED_POSITIONS: i64 = 1 << 16;

/// How one axis is resized.
pub(super) struct AxisResize {
    pub(super) axis: usize,
    pub(super) from: Dim,
    pub(super) to: Dim,
    /// The scale factor that was given.
    given: Option<f64>,
    /// That factor, where PyTorch uses it in place of `to / from` and that makes a difference.
    pub(super) factor: Option<f64>,
}

#[tensorrt_converter(
    "aten::upsample_nearest1d",
    "aten::upsample_nearest2d",
    "aten::upsample_nearest3d",
    "aten::_upsample_nearest_exact1d",
    "aten::_upsample_nearest_exact2d",
    "aten::_upsample_nearest_exact3d",
    "aten::upsample_linear1d",
    "aten::upsample_bilinear2d",
    "aten::upsample_trilinear3d",
    "aten::upsample_bicubic2d"
)]
fn upsample(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor(name_among(args, &["input", "self"]))?;
    let aligned = flag(args, "align_corners")?;
    let (mode, coordinates) = match args.op() {
        op if op.contains("nearest_exact") => (Interpolation::Nearest, Coordinates::HalfPixel),
        op if op.contains("nearest") => (Interpolation::Nearest, Coordinates::Asymmetric),
        op => (
            if op.contains("cubic") { Interpolation::Cubic } else { Interpolation::Linear },
            if aligned { Coordinates::AlignCorners } else { Coordinates::HalfPixel },
        ),
    };
    let axis_resizes = axis_resizes(args, x, aligned)?;
    // The walk adds this argument where the layout of `x` in PyTorch's memory changes the result.
    let channels_last = flag(args, "channels_last")?;
    if ctx.prefers_plugins() && x.dtype().is_float() && !channels_last {
        let name = args.op().split("upsample_").last().unwrap_or_default();
        let name = name[..name.len() - "2d".len()].replace('_', "-");
        let (sizes, factors): (Vec<_>, Vec<_>) =
            axis_resizes.iter().map(|resize| (resize.to.clone(), resize.given)).unzip();
        let factors: Vec<_> = factors.into_iter().flatten().collect();
        if !factors.is_empty() && factors.len() < sizes.len() {
            unsupported!("the plugin needs a scale for every axis, or for none");
        }
        return plugins::interpolate(ctx, x, &name, aligned, &sizes, factors);
    }
    if x.dtype().is_float() && axis_resizes.iter().all(|resize| resize.is_native(mode, coordinates)) {
        let shape =
            x.shape()[..2].iter().cloned().chain(axis_resizes.into_iter().map(|resize| resize.to)).collect();
        return ctx.layer(Layer::Resize { shape, mode, coordinates }, &[x]);
    }
    let with_gathers = |ctx: &mut Context, x: &Tensor| {
        axis_resizes.iter().try_fold(x.clone(), |x, resize| {
            let ignores_factor = match (mode, coordinates) {
                (Interpolation::Linear, _) => resize.to.equal_to(&resize.from),
                (Interpolation::Nearest, Coordinates::Asymmetric) => {
                    let same = resize.to.equal_to(&resize.from);
                    let double = resize.to.equal_to(&resize.from * 2);
                    (same + double) * has_nearest_shortcuts(&axis_resizes, channels_last)
                }
                _ => 0.into(),
            };
            resize.with_gathers(ctx, &x, mode, coordinates, &ignores_factor)
        })
    };
    match mode {
        Interpolation::Nearest => with_gathers(ctx, x),
        _ if x.dtype().is_float() => ctx.in_f32(x, with_gathers),
        _ => unsupported!("PyTorch interpolates {} in fixed point; convert it to float first", x.dtype()),
    }
}

/// 1 where PyTorch runs the one nearest kernel that ignores the factor of an axis whose size stays or doubles. On
/// the CPU it does so for channels-last tensors, and for small pictures.
fn has_nearest_shortcuts(axis_resizes: &[AxisResize], channels_last: bool) -> Dim {
    const LARGEST_HEIGHT_PLUS_WIDTH: i64 = 128;
    match axis_resizes {
        [height, width] if !channels_last => {
            (&height.to + &width.to).less_than(LARGEST_HEIGHT_PLUS_WIDTH + 1)
        }
        _ => i64::from(channels_last).into(),
    }
}

pub(super) fn axis_resizes(args: &Args, x: &Tensor, aligned: bool) -> Result<Vec<AxisResize>> {
    ensure!((3..=5).contains(&x.rank()), "{} has no 1 to 3 spatial axes", x.ty());
    let names: &[&str] =
        if x.rank() == 3 { &["scales"] } else { &["scales_d", "scales_h", "scales_w"][5 - x.rank()..] };
    let sizes = args.optional("output_size", Args::dims)?;
    let factors = args.optional("scale_factors", Args::floats)?;
    let resize = |(index, name): (usize, &&str)| {
        let factor =
            args.optional(name, Args::float)?.or(factors.as_ref().and_then(|all| all.get(index).copied()));
        let from = x.size(index + 2);
        let exact = factor.and_then(|factor| Real::from(from.clone()).apply(Binary::Mul, factor));
        let Some(to) =
            sizes.as_ref().and_then(|all| all.get(index).cloned()).or_else(|| exact.as_ref()?.floor())
        else {
            unsupported!(
                "`scale_factors` makes the size of its result depend on rounding errors; give a size"
            );
        };
        let whole = exact
            .is_some_and(|exact| exact.floor().as_ref() == Some(&to) && exact.ceil().as_ref() == Some(&to));
        Ok(AxisResize {
            axis: index + 2,
            from,
            to,
            given: factor.filter(|factor| *factor > 0.0),
            factor: factor.filter(|factor| *factor > 0.0 && !whole && !aligned),
        })
    };
    names.iter().enumerate().map(resize).collect()
}

impl AxisResize {
    /// Whether TensorRT's resize layer computes what PyTorch does.
    fn is_native(&self, mode: Interpolation, coordinates: Coordinates) -> bool {
        // Where a position falls on the edge between two elements, rounding errors choose. Those of PyTorch's
        // single-precision formula are matched only if they happen to give the exact answer.
        let exact = |(from, to): (i64, i64)| {
            let half = i64::from(coordinates == Coordinates::HalfPixel);
            let rounded =
                |index: i64| ((index as f32 + half as f32 / 2.0) * (from as f32 / to as f32)) as i64;
            (0..to.min(MAX_CHECKED_POSITIONS))
                .all(|index| rounded(index) == (2 * index + half) * from / (2 * to))
        };
        // With a factor, the ratio is the same at all sizes, so the largest stands for the rest.
        let largest = self.given.map(|_| (self.from.bounds().1, self.to.bounds().1));
        let sizes = self.from.constant().zip(self.to.constant()).or(largest);
        self.factor.is_none()
            && (coordinates != Coordinates::AlignCorners || self.to.bounds().0 > 1)
            && (mode != Interpolation::Nearest || sizes.is_none_or(exact))
    }

    /// The distance in the input between neighbouring outputs.
    pub(super) fn scale(&self, ctx: &mut Context, aligned: bool) -> Result<Tensor> {
        let gaps = &self.to - 1;
        match self.factor {
            _ if aligned => ctx.div((&self.from - 1) * gaps.at_most(1), gaps.at_least(1)),
            Some(factor) => ctx.cast(1.0 / factor, DType::F32),
            None => ctx.div(&self.from, &self.to),
        }
    }

    /// Resizes one axis with gathers, by PyTorch's own formula. Where `ignores_factor` is 1, the size stays or
    /// doubles, and only the sizes place the samples.
    fn with_gathers(
        &self,
        ctx: &mut Context,
        x: &Tensor,
        mode: Interpolation,
        coordinates: Coordinates,
        ignores_factor: &Dim,
    ) -> Result<Tensor> {
        if self.from == self.to && (self.factor.is_none() || *ignores_factor == 1) {
            return Ok(x.clone());
        }
        let mut scale = self.scale(ctx, coordinates == Coordinates::AlignCorners)?;
        if self.factor.is_some() && *ignores_factor != 0 {
            scale = formula(ctx, [ignores_factor, &self.from, &self.to], |[ignores, from, to]| {
                ignores.gt(0).select(from.eq(to).select(1.0, 0.5), scale)
            })?;
        }
        let half = if coordinates == Coordinates::HalfPixel { 0.5 } else { 0.0 };
        let indices = ctx.iota(&self.to)?;
        let centres = ctx.add(indices, half)?;
        let position = ctx.mul(centres, scale)?;
        let position = ctx.sub(position, if mode == Interpolation::Nearest { 0.0 } else { half })?;
        let below = ctx.unary(Unary::Floor, &position)?;
        let fraction = ctx.sub(position, &below)?;
        let below = ctx.cast(below, DType::I64)?;
        let fraction = ctx.along(&fraction, self.axis, x.rank())?;
        let tap = |ctx: &mut Context, offset: i64| {
            let at = ctx.add(&below, offset)?;
            let at = ctx.max(at, 0)?;
            let at = ctx.min(at, &self.from - 1)?;
            ctx.gather(x, self.axis, &at)
        };
        match mode {
            Interpolation::Nearest => tap(ctx, 0),
            Interpolation::Linear => {
                let left = tap(ctx, 0)?;
                let right = tap(ctx, 1)?;
                lerp(ctx, &left, &right, fraction)
            }
            _ => {
                (-1..).zip(CUBIC_WEIGHTS).try_fold(ctx.cast(0, DType::F32)?, |sum, (offset, coefficients)| {
                    let weight = coefficients.into_iter().try_fold(
                        ctx.cast(0, DType::F32)?,
                        |weight, coefficient| {
                            let weight = ctx.mul(weight, &fraction)?;
                            ctx.add(weight, coefficient)
                        },
                    )?;
                    let value = tap(ctx, offset)?;
                    let term = ctx.mul(value, weight)?;
                    ctx.add(sum, term)
                })
            }
        }
    }
}

/// The weight of each of four neighbours as a polynomial in the fraction, highest power first, for A = -0.75.
const CUBIC_WEIGHTS: [[f64; 4]; 4] =
    [[-0.75, 1.5, -0.75, 0.0], [1.25, -2.25, 0.0, 1.0], [-1.25, 1.5, 0.75, 0.0], [0.75, -0.75, 0.0, 0.0]];

#[tensorrt_converter("aten::grid_sampler", "aten::grid_sampler_2d", "aten::grid_sampler_3d")]
fn grid_sampler(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let mode = match args.int("interpolation_mode")? {
        0 => Interpolation::Linear,
        1 => Interpolation::Nearest,
        2 => Interpolation::Cubic,
        other => unsupported!("`interpolation_mode` = {other} is not handled"),
    };
    let outside = match args.int("padding_mode")? {
        0 => Outside::Fill,
        1 => Outside::Clamp,
        2 => Outside::Reflect,
        other => unsupported!("`padding_mode` = {other} is not handled"),
    };
    let x = args.tensor("input")?;
    let grid = args.tensor("grid")?;
    let align_corners = args.bool("align_corners")?;
    let layer = Layer::GridSample { mode, align_corners, outside };
    if (mode, outside) != (Interpolation::Cubic, Outside::Clamp) {
        return ctx.layer(layer, &[x, grid]);
    }
    // PyTorch clamps each of the four taps, where ONNX, which TensorRT follows, clamps the position first.
    // Inside a border that is wider than a tap reaches, the two agree.
    const BORDER: i64 = 2;
    let padded = ctx.extend(x, &vec![(BORDER.into(), BORDER.into()); 2], Outside::Clamp)?;
    let spans = [3, 2].map(|axis| x.size(axis) - i64::from(align_corners));
    let factors = [ctx.div(&spans[0], &spans[0] + 2 * BORDER)?, ctx.div(&spans[1], &spans[1] + 2 * BORDER)?];
    let factors = ctx.stack(&factors, 0)?;
    let grid = ctx.in_f32(grid, |ctx, grid| ctx.mul(grid, factors))?;
    ctx.layer(layer, &[&padded, &grid])
}

/// This avoids a matrix product, which the precision pass would round to fewer digits than coordinates need.
#[tensorrt_converter("aten::affine_grid_generator")]
fn affine_grid(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let theta = args.tensor("theta")?;
    let sizes = args.dims("size")?;
    let aligned = args.bool("align_corners")?;
    ensure!(matches!(sizes.len(), 4 | 5), "`size` must have 4 or 5 sizes");
    let rank = sizes.len();
    let axes = sizes.len() - 2;
    let column = |ctx: &mut Context, index: usize| {
        let column = ctx.pick(theta, 2, index as i64)?;
        ctx.reshape_axes(&column, 1..1, &vec![1.into(); axes])
    };
    // The first column is for the last axis, and the last is the translation.
    (0..axes).try_fold(column(ctx, axes)?, |grid, index| {
        let size = &sizes[rank - 1 - index];
        let column = column(ctx, index)?;
        let positions = iota_along(ctx, size, axes - index, rank)?;
        float_formula(ctx, [grid, column, positions], |[grid, column, at]| {
            grid + column * ((at * 2 - (size - 1)) / (size - i64::from(aligned)).at_least(1))
        })
    })
}
