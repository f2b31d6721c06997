//! Layers over the spatial axes of a feature map.

use tch2trt_network::DType;
use tch2trt_network::layer::{Coordinates, Interpolation, Outside, Pooling, Window};

use super::{Outcome, misplaced};
use crate::host::Tensor;

pub(super) fn convolution(inputs: &[Tensor], window: &Window, groups: i64) -> Outcome {
    let x = &inputs[0];
    let zeros = vec![0; window.stride.len()];
    let (x, padding) = if window.before == window.after {
        (x.clone(), &window.before)
    } else {
        (pad(x, window, 1, 0.0)?, &zeros)
    };
    x.convolution(&inputs[1], inputs.get(2), &window.stride, padding, &window.dilation, false, &zeros, groups)
}

pub(super) fn deconvolution(inputs: &[Tensor], window: &Window, groups: i64) -> Outcome {
    let Window { stride, dilation, .. } = window;
    let zeros = vec![0; stride.len()];
    let whole =
        inputs[0].convolution(&inputs[1], inputs.get(2), stride, &zeros, dilation, true, &zeros, groups)?;
    pad(&whole, window, -1, 0.0)
}

pub(super) fn pooling(op: Pooling, x: &Tensor, size: &[i64], window: &Window) -> Outcome {
    // libtorch takes an empty batch, but not an empty set of channels.
    if x.size()[1] == 0 {
        let mut shape = x.size();
        let channels = shape[..2].to_vec();
        shape[..2].copy_from_slice(&[0, 1]);
        let pooled = pooling(op, &x.reshape(&shape)?, size, window)?;
        return pooled.reshape(&[&channels, &pooled.size()[2..]].concat());
    }
    let stride = &window.stride;
    let average = |x: &Tensor| match size.len() {
        2 => pad(x, window, 1, 0.0)?.avg_pool2d(size, stride),
        _ => pad(x, window, 1, 0.0)?.avg_pool3d(size, stride),
    };
    match (op, size.len()) {
        (Pooling::Max, 2) => pad(x, window, 1, f64::NEG_INFINITY)?.max_pool2d(size, stride),
        (Pooling::Max, _) => pad(x, window, 1, f64::NEG_INFINITY)?.max_pool3d(size, stride),
        (Pooling::Average { count_padding: true }, _) => average(x),
        (Pooling::Average { count_padding: false }, _) => average(x)?.div(&average(&x.full_like(1.0)?)?),
    }
}

/// Adds the window's padding, or with `sign` -1 removes it.
fn pad(x: &Tensor, window: &Window, sign: i64, value: f64) -> Outcome {
    let amounts = window
        .before
        .iter()
        .zip(&window.after)
        .rev()
        .flat_map(|(before, after)| [sign * before, sign * after]);
    let amounts: Vec<_> = amounts.collect();
    if amounts.iter().all(|&amount| amount == 0) { Ok(x.clone()) } else { x.pad(&amounts, value) }
}

/// Resizes one axis at a time, as a weighted sum of neighbours.
pub(super) fn resize(x: &Tensor, shape: &[i64], mode: Interpolation, coordinates: Coordinates) -> Outcome {
    let mut x = x.clone();
    for (axis, (from, &to)) in
        x.size().into_iter().zip(shape).enumerate().filter(|(_, (from, to))| from != *to)
    {
        let taps: Vec<_> =
            (0..to).map(|index| taps(position(index, from, to, coordinates), mode, coordinates)).collect();
        let mut along = vec![1; shape.len()];
        along[axis] = to;
        let term = |tap: usize| {
            let (sources, weights): (Vec<_>, Vec<_>) =
                taps.iter().map(|t| (t[tap].0.min(from - 1).max(0), t[tap].1)).unzip();
            let picked = x.index_select(axis as i64, &Tensor::indices(x.host(), &sources)?)?;
            picked.mul(&Tensor::from_values(
                x.host(),
                DType::F32,
                &along,
                weights.into_iter().map(f64::from),
            )?)
        };
        x = (1..taps[0].len()).try_fold(term(0)?, |sum, tap| sum.add(&term(tap)?))?;
    }
    Ok(x)
}

fn position(index: i64, from: i64, to: i64, coordinates: Coordinates) -> f32 {
    let index = index as f32;
    let from = from as f32;
    let to = to as f32;
    match coordinates {
        Coordinates::AlignCorners => index * ((from - 1.0) / (to - 1.0).max(1.0)),
        Coordinates::Asymmetric => index * (from / to),
        Coordinates::HalfPixel => (index + 0.5) * (from / to) - 0.5,
    }
}

/// The elements that make up the value at `position`, with their weights.
fn taps(position: f32, mode: Interpolation, coordinates: Coordinates) -> Vec<(i64, f32)> {
    const A: f32 = -0.75;
    let below = position.floor() as i64;
    let fraction = position - position.floor();
    let cubic = |d: f32| {
        if d <= 1.0 {
            ((A + 2.0) * d - (A + 3.0)) * d * d + 1.0
        } else {
            ((d - 5.0) * d + 8.0) * d * A - 4.0 * A
        }
    };
    match mode {
        Interpolation::Nearest if coordinates == Coordinates::Asymmetric => vec![(below, 1.0)],
        Interpolation::Nearest => vec![((position + 0.5).floor() as i64, 1.0)],
        Interpolation::Linear => vec![(below, 1.0 - fraction), (below + 1, fraction)],
        Interpolation::Cubic => {
            (-1..=2).map(|offset| (below + offset, cubic((offset as f32 - fraction).abs()))).collect()
        }
    }
}

/// NVIDIA defines this layer as ONNX does, and ONNX as PyTorch does.
pub(super) fn grid_sample(
    x: &Tensor,
    grid: &Tensor,
    mode: Interpolation,
    align_corners: bool,
    outside: Outside,
) -> Outcome {
    let mode = [Interpolation::Linear, Interpolation::Nearest, Interpolation::Cubic]
        .iter()
        .position(|known| *known == mode);
    let padding =
        [Outside::Fill, Outside::Clamp, Outside::Reflect].iter().position(|known| *known == outside);
    let (mode, padding) = mode.zip(padding).ok_or_else(|| misplaced(outside))?;
    x.grid_sampler(grid, mode as i64, padding as i64, align_corners)
}
