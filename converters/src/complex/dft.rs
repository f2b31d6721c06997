//! The discrete Fourier transform along one axis, out of matrix products.
//!
//! A short one is a single product, which suits a GPU best. A longer one is factored (Cooley-Tukey), and one whose
//! length is dynamic or has no small factor becomes a convolution of a length that has (Bluestein).

use std::f64::consts::TAU;

use tch2trt_network::converter::*;

use crate::formula::{Value, formula, formulas};
use crate::helpers::axes::iota_along;

/// Up to this length, a transform is one product.
const LONGEST_DIRECT: i64 = 512;
/// The largest factor that a longer one is split by at a time.
const LARGEST_RADIX: i64 = 64;

/// The sign of the exponent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    Inverse,
}

impl Direction {
    fn sign(self) -> f64 {
        if self == Self::Forward { -1.0 } else { 1.0 }
    }
}

/// Values that may be real, which saves half of the products.
#[derive(Clone)]
pub(super) struct Signal {
    pub(super) real: Tensor,
    pub(super) imaginary: Option<Tensor>,
}

impl From<Complex> for Signal {
    fn from(z: Complex) -> Self {
        Self { real: z.real, imaginary: Some(z.imaginary) }
    }
}

impl Signal {
    /// The argument `name`. Integers become `F32`.
    pub(super) fn read(ctx: &mut Context, args: &Args, name: &str) -> Result<Self> {
        if let Arg::Complex(z) = args.get(name)? {
            return Ok(z.clone().into());
        }
        let x = args.tensor(name)?;
        Ok(Self { real: ctx.cast(x, x.dtype().or_float())?, imaginary: None })
    }

    pub(super) fn map(&self, mut change: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { real: change(&self.real)?, imaginary: self.imaginary.as_ref().map(change).transpose()? })
    }

    /// Its product with `other`, where `multiply` is that of two real tensors, with a part of `self` first.
    pub(super) fn times(
        &self,
        ctx: &mut Context,
        other: &Complex,
        multiply: impl Fn(&mut Context, &Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Complex> {
        let straight = other.map(|part| multiply(ctx, &self.real, part))?;
        let Some(imaginary) = &self.imaginary else { return Ok(straight) };
        let turned = other.map(|part| multiply(ctx, imaginary, part))?;
        Ok(Complex {
            real: ctx.sub(straight.real, turned.imaginary)?,
            imaginary: ctx.add(straight.imaginary, turned.real)?,
        })
    }
}

pub(super) fn pointwise(ctx: &mut Context, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ctx.mul(a, b)
}

/// The first `bins` frequencies of `signal` along `axis`, unscaled.
pub(super) fn transform(
    ctx: &mut Context,
    signal: &Signal,
    axis: usize,
    bins: &Dim,
    direction: Direction,
) -> Result<Complex> {
    let last = signal.real.rank() - 1;
    let length = signal.real.size(axis);
    ctx.require_at_least(&length, 1)?;
    let rows = signal.map(|x| ctx.transpose(x, axis, last).and_then(|x| ctx.cast(x, DType::F32)))?;
    let mut spectrum = along_rows(ctx, &rows, bins, direction)?;
    if signal.imaginary.is_none() {
        // These frequencies of a real signal are exactly real. A rounding error there would flip their angle.
        let frequencies = ctx.iota(bins)?;
        spectrum.imaginary = formula(ctx, [&frequencies, &spectrum.imaginary], |[frequency, value]| {
            (frequency.eq(0) | (frequency * 2).eq(&length)).select(0.0, value)
        })?;
    }
    spectrum.map(|x| ctx.cast(x, signal.real.dtype()).and_then(|x| ctx.transpose(&x, axis, last)))
}

fn along_rows(ctx: &mut Context, signal: &Signal, bins: &Dim, direction: Direction) -> Result<Complex> {
    let shape = signal.real.shape();
    let last = shape.len() - 1;
    let length = &shape[last];
    if length.bounds().1 <= LONGEST_DIRECT {
        let matrix = root_table(ctx, length, bins, length, direction)?;
        return signal.times(ctx, &matrix, |ctx, rows, matrix| ctx.matmul(rows, matrix));
    }
    let rows = signal.map(|x| ctx.flatten(x, 0..last))?;
    let radix =
        length.constant().and_then(|length| (2..=LARGEST_RADIX).rev().find(|radix| length % radix == 0));
    let spectrum = match radix {
        Some(radix) => cooley_tukey(ctx, &rows, &radix.into(), direction)?,
        None => bluestein(ctx, &rows, direction)?,
    };
    spectrum.map(|x| ctx.narrow(x, 1, 0, bins).and_then(|x| ctx.reshape_axes(&x, 0..1, &shape[..last])))
}

/// Each row becomes a matrix, whose columns are transformed, twiddled, and transformed along the rows.
fn cooley_tukey(ctx: &mut Context, rows: &Signal, radix: &Dim, direction: Direction) -> Result<Complex> {
    let length = rows.real.size(1);
    let rest = length.floor_div(radix);
    let matrices = rows.map(|x| ctx.reshape_axes(x, 1..2, &[radix.clone(), rest.clone()]))?;
    let short = root_table(ctx, radix, radix, radix, direction)?;
    let columns = matrices.times(ctx, &short, |ctx, matrices, short| ctx.matmul(short, matrices))?;
    let twiddles = root_table(ctx, radix, &rest, &length, direction)?;
    let twiddled = Signal::from(columns).times(ctx, &twiddles, pointwise)?;
    let spectrum = along_rows(ctx, &twiddled.into(), &rest, direction)?;
    spectrum.map(|x| ctx.transpose(x, 1, 2).and_then(|x| ctx.flatten(&x, 1..3)))
}

/// Since `2jk = j² + k² - (k - j)²`, a transform is a convolution with a chirp, between two products with one.
fn bluestein(ctx: &mut Context, rows: &Signal, direction: Direction) -> Result<Complex> {
    let length = rows.real.size(1);
    let cycle = Dim::from((2 * length.bounds().1 as u64 - 1).next_power_of_two() as i64);
    let positions = iota_along(ctx, &cycle, 1, 2)?;
    let squares = formula(ctx, [positions], |[at]| at.min(at.term(&cycle) - at).square())?;
    let chirp = roots(ctx, &squares, &(&length * 2), direction)?;
    let conjugate = Complex { real: chirp.real.clone(), imaginary: ctx.unary(Unary::Neg, &chirp.imaginary)? };
    let filter = along_rows(ctx, &conjugate.into(), &cycle, Direction::Forward)?;
    let filter = filter.map(|x| ctx.div(x, &cycle))?;

    let chirp = chirp.map(|x| ctx.narrow(x, 1, 0, &length))?;
    let padded =
        rows.times(ctx, &chirp, pointwise)?.map(|x| ctx.pad(x, &[(0.into(), &cycle - &length)], 0))?;
    let spectrum = along_rows(ctx, &padded.into(), &cycle, Direction::Forward)?;
    let filtered = Signal::from(spectrum).times(ctx, &filter, pointwise)?;
    let convolved = along_rows(ctx, &filtered.into(), &length, Direction::Inverse)?;
    Signal::from(convolved).times(ctx, &chirp, pointwise)
}

/// The matrix of the `order`th root of unity to the power of `row * column`.
fn root_table(
    ctx: &mut Context,
    rows: &Dim,
    columns: &Dim,
    order: &Dim,
    direction: Direction,
) -> Result<Complex> {
    let (Some(rows), Some(columns), Some(order)) = (rows.constant(), columns.constant(), order.constant())
    else {
        let down = iota_along(ctx, rows, 0, 2)?;
        let across = ctx.iota(columns)?;
        let exponents = ctx.mul(down, across)?;
        return roots(ctx, &exponents, order, direction);
    };
    let exponents = || (0..rows).flat_map(|row| (0..columns).map(move |column| row * column % order));
    let angle = |exponent: i64| direction.sign() * TAU * exponent as f64 / order as f64;
    let sine = |exponent| if 2 * exponent % order == 0 { 0.0 } else { angle(exponent).sin() };
    Ok(Complex {
        real: ctx.constant(
            DType::F32,
            &[rows, columns],
            exponents().map(|exponent| angle(exponent).cos()),
        )?,
        imaginary: ctx.constant(DType::F32, &[rows, columns], exponents().map(sine))?,
    })
}

/// The `order`th root of unity to each of these powers. They are reduced as integers, so no angle is above π.
fn roots(ctx: &mut Context, exponents: &Tensor, order: &Dim, direction: Direction) -> Result<Complex> {
    let half = order.floor_div(2);
    let [real, imaginary] = formulas(ctx, |tape| {
        let reduced = (exponents.on(tape) + &half).modulo(order.at_least(1)) - &half;
        let angle = reduced.cast(DType::F32).never_narrowed() / order * (direction.sign() * TAU);
        [angle.unary(Unary::Cos), (reduced * -2).eq(order).select(0.0, angle.sin())]
    })?;
    Ok(Complex { real, imaginary })
}
