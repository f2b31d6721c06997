//! The `torch.fft` family.

use tch2trt_network::converter::*;

use super::dft::{Direction, Signal, transform};
use crate::formula::formula;
use crate::helpers::axes::positions_along;

/// Which side of a transform is real. The other side then holds half of the last axis that is transformed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RealSide {
    Neither,
    Input,
    Output,
}

/// A transform over some axes.
pub(super) struct Fourier {
    /// Each axis, with the length that the signal is cut or padded to along it.
    pub(super) axes: Vec<(usize, Dim)>,
    pub(super) direction: Direction,
    pub(super) real_side: RealSide,
    /// The result is multiplied by the number of elements in a transform, to this power.
    pub(super) scale_power: f64,
}

#[tensorrt_converter(
    "aten::fft_fft",
    "aten::fft_ifft",
    "aten::fft_rfft",
    "aten::fft_irfft",
    "aten::fft_hfft",
    "aten::fft_ihfft",
    "aten::fft_fft2",
    "aten::fft_ifft2",
    "aten::fft_rfft2",
    "aten::fft_irfft2",
    "aten::fft_hfft2",
    "aten::fft_ihfft2",
    "aten::fft_fftn",
    "aten::fft_ifftn",
    "aten::fft_rfftn",
    "aten::fft_irfftn",
    "aten::fft_hfftn",
    "aten::fft_ihfftn"
)]
fn fft(ctx: &mut Context, args: &Args) -> Result<Outputs> {
    let signal = Signal::read(ctx, args, "self")?;
    let x = &signal.real;
    let name = args.op().trim_start_matches("aten::fft_");
    let direction = if name.starts_with('i') { Direction::Inverse } else { Direction::Forward };
    let real_side = match name.trim_end_matches(['2', 'n']) {
        "rfft" | "ihfft" => RealSide::Input,
        "irfft" | "hfft" => RealSide::Output,
        _ => RealSide::Neither,
    };
    let lengths = args.optional("n", Args::dims)?.or(args.optional("s", Args::dims)?);
    let axes = match &lengths {
        Some(lengths) if !args.has("dim") => (x.rank().saturating_sub(lengths.len())..x.rank()).collect(),
        _ => args.axes("dim", x)?,
    };
    let length = |index: usize| match lengths.as_ref().and_then(|lengths| lengths.get(index)) {
        Some(given) if *given != -1 => given.clone(),
        _ if real_side == RealSide::Output && index + 1 == axes.len() => (x.size(axes[index]) - 1) * 2,
        _ => x.size(axes[index]),
    };
    let scale_power = match (args.optional("norm", Args::str)?.unwrap_or("backward"), direction) {
        ("ortho", _) => -0.5,
        ("backward", Direction::Inverse) | ("forward", Direction::Forward) => -1.0,
        ("backward" | "forward", _) => 0.0,
        (other, _) => unsupported!("`norm` = {other:?} is not handled"),
    };
    let axes = axes.iter().copied().zip((0..axes.len()).map(length)).collect();
    Fourier { axes, direction, real_side, scale_power }.outputs(ctx, &signal)
}

/// The operators that the others are decomposed to.
#[tensorrt_converter("aten::_fft_c2c", "aten::_fft_r2c", "aten::_fft_c2r")]
fn fft_kernel(ctx: &mut Context, args: &Args) -> Result<Outputs> {
    let signal = Signal::read(ctx, args, "self")?;
    let mut axes: Vec<_> =
        args.axes("dim", &signal.real)?.into_iter().map(|axis| (axis, signal.real.size(axis))).collect();
    let (direction, real_side) = match args.op() {
        "aten::_fft_r2c" if args.bool("onesided")? => (Direction::Forward, RealSide::Input),
        "aten::_fft_c2r" => (Direction::Inverse, RealSide::Output),
        "aten::_fft_c2c" if !args.bool("forward")? => (Direction::Inverse, RealSide::Neither),
        _ => (Direction::Forward, RealSide::Neither),
    };
    if let Some(((_, length), given)) = axes.last_mut().zip(args.optional("last_dim_size", Args::dim)?) {
        *length = given;
    }
    let scale_power = args.int("normalization")? as f64 / -2.0;
    Fourier { axes, direction, real_side, scale_power }.outputs(ctx, &signal)
}

#[tensorrt_converter("aten::fft_fftshift", "aten::fft_ifftshift")]
fn shift(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    args.axes("dim", x)?.into_iter().try_fold(x.clone(), |x, axis| {
        let size = x.size(axis);
        let cut = if args.op() == "aten::fft_fftshift" { size.ceil_div(2) } else { size.floor_div(2) };
        let halves = [ctx.slice(&x, axis, &cut, size - &cut, 1)?, ctx.slice(&x, axis, 0, cut, 1)?];
        ctx.concat(&halves, axis)
    })
}

#[tensorrt_converter("aten::fft_fftfreq", "aten::fft_rfftfreq")]
fn frequencies(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let length = args.dim("n")?;
    let spacing = args.operand("d")?;
    let dtype = args.optional("dtype", Args::dtype)?.unwrap_or(DType::F32);
    let is_half = args.op() == "aten::fft_rfftfreq";
    let bins = ctx.iota(if is_half { length.floor_div(2) + 1 } else { length.clone() })?;
    formula(ctx, [bins], |[bin]| {
        let cycles = if is_half { bin } else { (bin * 2).lt(&length).select(bin, bin - &length) };
        (cycles / &length / spacing).cast(dtype)
    })
}

impl Fourier {
    fn outputs(&self, ctx: &mut Context, signal: &Signal) -> Result<Outputs> {
        let result = self.apply(ctx, signal)?;
        Ok(if self.real_side == RealSide::Output { result.real.into() } else { result.into() })
    }

    /// With a real output, only the real part of the result means anything.
    pub(super) fn apply(&self, ctx: &mut Context, signal: &Signal) -> Result<Complex> {
        ensure!(!self.axes.is_empty() && signal.real.rank() > 0, "there is no axis to transform");
        let mut steps: Vec<_> = self.axes.iter().enumerate().collect();
        if self.real_side == RealSide::Input {
            steps.reverse();
        }
        let mut signal = signal.clone();
        for (index, (axis, length)) in steps {
            let side = if index + 1 == self.axes.len() { self.real_side } else { RealSide::Neither };
            let half = length.floor_div(2) + 1;
            signal = signal
                .map(|x| fitted(ctx, x, *axis, if side == RealSide::Output { &half } else { length }))?;
            if side == RealSide::Output {
                signal = with_mirror_image(ctx, &signal, *axis, length)?;
            }
            let bins = if side == RealSide::Input { &half } else { length };
            signal = transform(ctx, &signal, *axis, bins, self.direction)?.into();
        }
        let result =
            Complex { imaginary: signal.imaginary.unwrap_or(signal.real.clone()), real: signal.real };
        if self.scale_power == 0.0 {
            return Ok(result);
        }
        let count: Dim = self.axes.iter().map(|(_, length)| length).product();
        let scale = formula(ctx, [count], |[count]| count.cast(DType::F32).pow(self.scale_power))?;
        result.map(|x| ctx.mul(x, Operand::Number(scale.clone())))
    }
}

/// `x` cut to `length` along `axis`, or padded with zeros.
pub(super) fn fitted(ctx: &mut Context, x: &Tensor, axis: usize, length: &Dim) -> Result<Tensor> {
    ctx.pad_axis(x, axis, (0.into(), length - x.size(axis)), 0)
}

/// The whole spectrum of a real signal of this length, from its first half.
fn with_mirror_image(ctx: &mut Context, half: &Signal, axis: usize, length: &Dim) -> Result<Signal> {
    let bins = ctx.iota(length)?;
    let sources = formula(ctx, [bins], |[bin]| bin.min(bin.term(length) - bin))?;
    let mut whole = half.map(|x| ctx.gather(x, axis, &sources))?;
    if let Some(imaginary) = &mut whole.imaginary {
        let bins = positions_along(ctx, imaginary, axis)?;
        *imaginary =
            formula(ctx, [&bins, &*imaginary], |[bin, value]| (bin * 2).gt(length).select(-value, value))?;
    }
    Ok(whole)
}
