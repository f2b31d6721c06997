//! The values that a quantized tensor can take.

use tch2trt_network::converter::*;

use crate::formula::formula;

/// Which elements share a scale.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    Whole,
    /// Those at one position along this axis.
    Channels(usize),
    /// Each run of this many along the last axis of a matrix.
    Blocks(i64),
}

/// The multiples of `scale` that `levels` stand for, once `zero` is taken from them.
pub(super) struct Grid {
    pub(super) scale: Tensor,
    pub(super) zero: Tensor,
    pub(super) levels: [i64; 2],
    pub(super) sharing: Sharing,
}

impl Grid {
    /// Reads the levels from `quant_min` and `quant_max`.
    pub(super) fn new(
        ctx: &mut Context,
        args: &Args,
        scale: Operand,
        zero: Operand,
        sharing: Sharing,
    ) -> Result<Self> {
        let zero_type = if zero.dtype().is_float() { DType::F32 } else { DType::I32 };
        let levels = [args.int("quant_min")?, args.int("quant_max")?];
        Ok(Self { scale: ctx.cast(scale, DType::F32)?, zero: ctx.cast(zero, zero_type)?, levels, sharing })
    }

    /// `x` at the nearest value of the grid.
    pub(super) fn round(&self, ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
        let Some((zero, dtype)) = self.as_symmetric(x) else {
            let levels = self.levels_of(ctx, x)?;
            return self.values_of(ctx, &levels, x.dtype());
        };
        let levels = self.centred(ctx, x, zero)?;
        self.dequantized(ctx, &levels, dtype, x.dtype())
    }

    /// The levels of `x`, as `dtype`.
    pub(super) fn quantize(&self, ctx: &mut Context, x: &Tensor, dtype: DType) -> Result<Tensor> {
        if dtype == DType::I8 && x.weights().is_none() && matches!(self.as_symmetric(x), Some((0, _))) {
            return self.centred(ctx, x, 0);
        }
        let levels = self.levels_of(ctx, x)?;
        ctx.cast(levels, dtype)
    }

    /// What `levels` stand for, as `dtype`.
    pub(super) fn dequantize(&self, ctx: &mut Context, levels: &Tensor, dtype: DType) -> Result<Tensor> {
        match self.as_symmetric(levels) {
            Some((0, held)) if levels.dtype() == DType::I8 => self.dequantized(ctx, levels, held, dtype),
            Some((zero, held)) if let Some(weights) = levels.weights() => {
                let centred = ctx.constant(
                    DType::I8,
                    weights.shape(),
                    weights.values().map(|level| level.to_i64() - zero),
                )?;
                self.dequantized(ctx, &centred, held, dtype)
            }
            _ => self.values_of(ctx, levels, dtype),
        }
    }

    /// If TensorRT's layers can hold `x` on this grid: its one zero point, and the type of the levels without that.
    fn as_symmetric(&self, x: &Tensor) -> Option<(i64, DType)> {
        let is_positive = |scale: Scalar| scale.to_f64() > 0.0 && scale.to_f64().is_finite();
        let mut zeros = self.zero.weights()?.values().map(Scalar::to_f64);
        let zero =
            zeros.next().filter(|first| first.fract() == 0.0 && zeros.all(|other| other == *first))? as i64;
        let (dtype, most) =
            if let Sharing::Blocks(_) = self.sharing { (DType::I4, 7) } else { (DType::I8, 127) };
        let fits = self.levels.iter().all(|level| (-most - 1..=most).contains(&(level - zero)));
        let is_shared_rightly = match self.sharing {
            Sharing::Whole => x.rank() > 0,
            Sharing::Channels(_) => x.weights().is_some(),
            Sharing::Blocks(size) => x.weights().is_some() && x.rank() == 2 && [32, 64, 128].contains(&size),
        };
        if fits && is_shared_rightly && self.scale.weights()?.values().all(is_positive) {
            Some((zero, dtype))
        } else {
            None
        }
    }

    /// The levels less `zero`, as `I8`. Weights get PyTorch's own rounding, since they are folded.
    fn centred(&self, ctx: &mut Context, x: &Tensor, zero: i64) -> Result<Tensor> {
        if x.weights().is_some() {
            let levels = self.levels_of(ctx, x)?;
            return ctx.sub(levels, zero).and_then(|centred| ctx.cast(centred, DType::I8));
        }
        let scale = ctx.reshape(&self.scale, &[])?;
        let mut x = x.clone();
        if self.levels != [zero - 128, zero + 127] {
            let step = scale.weights().and_then(|scale| scale.values().next()).map_or(1.0, Scalar::to_f64);
            let [min, max] = self.levels.map(|level| (level - zero) as f64 * step);
            x = ctx.activation(&x, Activation::Clip { min, max })?;
        }
        let scale = ctx.cast(scale, x.dtype())?;
        ctx.layer(Layer::Quantize { to: DType::I8, axis: None }, &[&x, &scale])
    }

    fn dequantized(&self, ctx: &mut Context, levels: &Tensor, held: DType, dtype: DType) -> Result<Tensor> {
        let (axis, shape) = match self.sharing {
            Sharing::Whole => (None, Vec::new()),
            Sharing::Channels(axis) => (Some(axis), vec![levels.size(axis)]),
            Sharing::Blocks(size) => (Some(1), vec![levels.size(0), levels.size(1).floor_div(size)]),
        };
        let scale = ctx.reshape(&self.scale, &shape).and_then(|scale| ctx.cast(scale, dtype))?;
        let levels = match levels.weights() {
            Some(weights) if held == DType::I4 => ctx.constant(held, weights.shape(), weights.values())?,
            _ => levels.clone(),
        };
        ctx.layer(Layer::Dequantize { axis }, &[&levels, &scale])
    }

    /// PyTorch multiplies by the scale's reciprocal, which can round otherwise than dividing does.
    fn levels_of(&self, ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
        let is_zero_whole = !self.zero.dtype().is_float();
        let [least, most] = self.levels;
        let [scale, zero] = self.spread(ctx, x)?;
        formula(ctx, [x, &scale, &zero], |[value, scale, zero]| {
            let steps = value.cast(DType::F32) * (1.0 / scale);
            let level = if is_zero_whole { steps.round() + zero } else { (steps + zero).round() };
            level.clamp(least, most)
        })
    }

    fn values_of(&self, ctx: &mut Context, levels: &Tensor, dtype: DType) -> Result<Tensor> {
        let [scale, zero] = self.spread(ctx, levels)?;
        formula(ctx, [levels, &scale, &zero], |[level, scale, zero]| {
            ((level.cast(DType::F32) - zero) * scale).cast(dtype)
        })
    }

    /// The scale and the zero point as floats that broadcast to `x`.
    fn spread(&self, ctx: &mut Context, x: &Tensor) -> Result<[Tensor; 2]> {
        let mut spread = |parameter: &Tensor| {
            let parameter = ctx.cast(parameter, DType::F32)?;
            match self.sharing {
                _ if parameter.count() == 1 => ctx.reshape(&parameter, &[]),
                Sharing::Whole => ctx.reshape(&parameter, &[]),
                Sharing::Channels(axis) => ctx.along(&parameter, axis, x.rank()),
                Sharing::Blocks(size) => {
                    let column = ctx.reshape(&parameter, &[parameter.count(), 1.into()])?;
                    let blocks = ctx.expand(&column, &[parameter.count(), size.into()])?;
                    ctx.reshape(&blocks, x.shape())
                }
            }
        };
        Ok([spread(&self.scale)?, spread(&self.zero)?])
    }
}
