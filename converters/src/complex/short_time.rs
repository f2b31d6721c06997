//! The short-time Fourier transform, and its inverse.

use tch2trt_network::converter::*;

use super::dft::{Direction, Signal, pointwise};
use super::fourier::{Fourier, RealSide, fitted};
use super::parts::as_pairs;
use crate::helpers::arguments::flag;
use crate::helpers::axes::windows;

/// How a signal is cut into frames.
struct Framing {
    length: i64,
    hop: i64,
    /// It has been padded to the length of a frame.
    window: Signal,
}

impl Framing {
    fn read(ctx: &mut Context, args: &Args) -> Result<Self> {
        let length = args.int("n_fft")?;
        let hop = args.optional("hop_length", Args::int)?.unwrap_or(length / 4);
        ensure!(hop > 0, "`hop_length` must be positive");
        let width = args.optional("win_length", Args::int)?.unwrap_or(length);
        let window = if args.has("window") {
            Signal::read(ctx, args, "window")?
        } else {
            Signal { real: ctx.full(&[width.into()], 1, DType::F32)?, imaginary: None }
        };
        let before = (length - width) / 2;
        let window = window.map(|x| ctx.pad(x, &[(before.into(), (length - width - before).into())], 0))?;
        Ok(Self { length, hop, window })
    }

    fn windowed(&self, ctx: &mut Context, frames: &Signal) -> Result<Signal> {
        match self.window.clone() {
            Signal { real, imaginary: None } => frames.map(|x| ctx.mul(x, &real)),
            Signal { real, imaginary: Some(imaginary) } => {
                Ok(frames.times(ctx, &Complex { real, imaginary }, pointwise)?.into())
            }
        }
    }

    /// Sums `[..., frames, length]` into one signal, with each frame a hop after the one before.
    fn overlap_add(&self, ctx: &mut Context, frames: &Tensor) -> Result<Tensor> {
        let time = frames.axis(-2)?;
        let count = frames.size(time);
        let hop = Dim::from(self.hop);
        let pieces = Dim::from(self.length).ceil_div(self.hop);
        let padded =
            ctx.pad(frames, &[(0.into(), pieces.clone()), (0.into(), &pieces * &hop - self.length)], 0)?;
        let split = ctx.reshape_axes(&padded, time + 1..time + 2, &[pieces.clone(), hop])?;
        let by_piece = ctx.transpose(&split, time, time + 1)?;
        // Rows that are read one shorter than they were written each start one later than the last.
        let hops = &count + &pieces - 1;
        let run = ctx.flatten(&by_piece, time..time + 2)?;
        let run = ctx.narrow(&run, time, 0, &pieces * &hops)?;
        let skewed = ctx.reshape_axes(&run, time..time + 1, &[pieces, hops])?;
        let sums = ctx.reduce(Reduce::Sum, &skewed, &[time])?;
        let signal = ctx.flatten(&sums, time..time + 3)?;
        ctx.narrow(&signal, time, 0, (count - 1) * self.hop + self.length)
    }
}

#[tensorrt_converter("aten::stft")]
fn stft(ctx: &mut Context, args: &Args) -> Result<Outputs> {
    if flag(args, "align_to_window")? {
        unsupported!("`align_to_window` is not handled");
    }
    let framing = Framing::read(ctx, args)?;
    let mut signal = Signal::read(ctx, args, "self")?;
    let time = signal.real.axis(-1)?;
    let mode = args.optional("pad_mode", Args::str)?;
    if flag(args, "center")? {
        let margins = [((framing.length / 2).into(), (framing.length / 2).into())];
        signal = signal.map(|x| match mode.unwrap_or("reflect") {
            "constant" => ctx.pad(x, &margins, 0),
            "reflect" => ctx.extend(x, &margins, Outside::Reflect),
            "replicate" => ctx.extend(x, &margins, Outside::Clamp),
            "circular" => ctx.extend(x, &margins, Outside::Wrap),
            other => unsupported!("`pad_mode` = {other:?} is not handled"),
        })?;
    }
    let frames = signal.map(|x| windows(ctx, x, time, &framing.length.into(), framing.hop, 1))?;
    let frames = framing.windowed(ctx, &frames)?;
    let is_complex = frames.imaginary.is_some();
    let is_one_sided = args.optional("onesided", Args::bool)?.unwrap_or(!is_complex);
    let fourier = Fourier {
        axes: vec![(time + 1, framing.length.into())],
        direction: Direction::Forward,
        real_side: if is_one_sided { RealSide::Input } else { RealSide::Neither },
        scale_power: if args.bool("normalized")? { -0.5 } else { 0.0 },
    };
    let spectra = fourier.apply(ctx, &frames)?.map(|x| ctx.transpose(x, time, time + 1))?;
    if args.optional("return_complex", Args::bool)?.unwrap_or(is_complex) {
        Ok(spectra.into())
    } else {
        Ok(as_pairs(ctx, &spectra)?.into())
    }
}

#[tensorrt_converter("aten::istft")]
fn istft(ctx: &mut Context, args: &Args) -> Result<Outputs> {
    // The number of frequencies says as much, and a real result takes only the first half of them.
    args.ignore(&["onesided"]);
    let framing = Framing::read(ctx, args)?;
    if framing.window.imaginary.is_some() {
        unsupported!("`window` is complex");
    }
    let spectra = Signal::read(ctx, args, "self")?;
    let time = spectra.real.axis(-2)?;
    let is_complex = args.bool("return_complex")?;
    let fourier = Fourier {
        axes: vec![(time + 1, framing.length.into())],
        direction: Direction::Inverse,
        real_side: if is_complex { RealSide::Neither } else { RealSide::Output },
        scale_power: if args.bool("normalized")? { -0.5 } else { -1.0 },
    };
    let spectra = spectra.map(|x| ctx.transpose(x, time, time + 1))?;
    let frames = fourier.apply(ctx, &spectra)?;

    let window = &framing.window.real;
    let energy = ctx.mul(window, window)?;
    let energy = ctx.expand(&energy, &frames.real.shape()[time..])?;
    let envelope = framing.overlap_add(ctx, &energy)?;
    let margin = if args.bool("center")? { framing.length / 2 } else { 0 };
    let length = args.optional("length", Args::dim)?.unwrap_or(envelope.size(0) - 2 * margin);
    let available = length.at_most(envelope.size(0) - margin);
    let envelope = ctx.narrow(&envelope, 0, margin, &available)?;
    let signal = frames.map(|frames| {
        let sums = ctx.mul(frames, window).and_then(|frames| framing.overlap_add(ctx, &frames))?;
        let kept = ctx.narrow(&sums, time, margin, &available)?;
        ctx.div(kept, &envelope).and_then(|signal| fitted(ctx, &signal, time, &length))
    })?;
    Ok(if is_complex { signal.into() } else { signal.real.into() })
}
