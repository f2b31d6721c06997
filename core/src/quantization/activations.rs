//! The scale of an activation: the clipping and the smoothing that cost the layers which read it least.

use tch2trt_network::DType;

use super::statistics::Channel;
use super::weights::Scales;
use crate::eval::quantization::levels_of;
use crate::host::{self, Host, Tensor};
use crate::passes::quantize::{InputScale, Quantizable};

/// How much of a channel's size smoothing moves into the weights. 0 is none.
const STRENGTHS: [f64; 5] = [0.0, 0.25, 0.5, 0.75, 1.0];
/// Smoothing costs a multiplication, so it must remove this share of the error.
const WORTHWHILE: f64 = 0.1;
/// No channel is scaled by more than this, or less than its inverse.
const MOST_SMOOTHING: f64 = 64.0;
/// No limit is more than this many times the largest value that calibration saw.
const HEADROOM: f64 = 2.0;
/// The limits that are tried fall from there by this factor each.
const CLIPPING_STEP: f64 = 0.92;
const CLIPPINGS: i32 = 36;

/// `readers` are the layers whose input it is. A tensor that also skips a layer cannot be smoothed.
pub(super) fn choose(
    host: &dyn Host,
    channels: &[Channel],
    readers: &[&Quantizable],
    is_skip: bool,
    scales: Scales,
) -> host::Result<InputScale> {
    let [_, most] = levels_of(scales.levels);
    if scales.levels == DType::F8 {
        // A float has the same relative error at every size, so neither clipping nor smoothing gains anything.
        let amax = channels.iter().map(|channel| channel.amax).fold(0.0, f64::max);
        return Ok(InputScale { scale: scales.held(amax * HEADROOM / most)?, smoothing: None });
    }
    let rows = readers.iter().map(|layer| layer.rows(host)).collect::<host::Result<Vec<_>>>()?;
    let mut gains = vec![0.0; channels.len()];
    for (layer, rows) in readers.iter().zip(&rows) {
        let own = rows
            .powi(2)?
            .reshape(&[layer.groups(), -1, rows.size()[1], rows.size()[2]])?
            .sum(&[1, 3], false)?;
        gains.iter_mut().zip(own.to_f64s()?).for_each(|(gain, own)| *gain += own);
    }
    if is_skip {
        let mean = (gains.iter().sum::<f64>() / gains.len() as f64).max(f64::MIN_POSITIVE);
        gains.iter_mut().for_each(|gain| *gain = 1.0 + *gain / mean);
    }
    let can_smooth = !is_skip && readers.iter().all(|layer| layer.is_product());
    let mut best = (f64::INFINITY, InputScale { scale: 1.0, smoothing: None });
    for strength in &STRENGTHS[..if can_smooth { STRENGTHS.len() } else { 1 }] {
        let factors = smoothing(channels, &gains, *strength);
        let (limit, mut error) = best_limit(channels, &gains, &factors, most);
        if can_smooth {
            error += weights_error(&rows, channels, &factors, most)?;
        }
        let error = if *strength > 0.0 { error / (1.0 - WORTHWHILE) } else { error };
        if error < best.0 {
            let smoothing = (*strength > 0.0).then_some(factors);
            best = (error, InputScale { scale: scales.held(limit / most)?, smoothing });
        }
    }
    Ok(best.1)
}

/// The factors that shrink large channels, and most of all those that the weights make little of.
fn smoothing(channels: &[Channel], gains: &[f64], strength: f64) -> Vec<f64> {
    let logarithm = |(channel, gain): (&Channel, &f64)| {
        let value = -strength * channel.amax.ln() + strength.min(1.0 - strength) * gain.sqrt().ln();
        value.is_finite().then_some(value)
    };
    let logarithms: Vec<_> = channels.iter().zip(gains).map(logarithm).collect();
    let known = || logarithms.iter().flatten();
    let mean = known().sum::<f64>() / known().count().max(1) as f64;
    let factor = |value: &Option<f64>| {
        (value.unwrap_or(mean) - mean).exp().clamp(1.0 / MOST_SMOOTHING, MOST_SMOOTHING)
    };
    logarithms.iter().map(factor).collect()
}

/// The largest value to keep after smoothing, and the squared error that this gives the readers' outputs.
fn best_limit(channels: &[Channel], gains: &[f64], factors: &[f64], most: f64) -> (f64, f64) {
    let amax =
        channels.iter().zip(factors).map(|(channel, factor)| channel.amax * factor).fold(0.0, f64::max);
    let error = |limit: f64| -> f64 {
        let each = channels.iter().zip(gains).zip(factors);
        each.map(|((channel, gain), factor)| gain * channel.error(limit / factor / most, limit / factor))
            .sum()
    };
    let limits = (0..CLIPPINGS).map(|steps| amax * HEADROOM * CLIPPING_STEP.powi(steps));
    limits.map(|limit| (limit, error(limit))).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

/// The squared error that rounding the smoothed weights of products gives their outputs.
fn weights_error(all: &[Tensor], channels: &[Channel], factors: &[f64], most: f64) -> host::Result<f64> {
    let power: f64 =
        channels.iter().zip(factors).map(|(channel, factor)| channel.mean_square * factor * factor).sum();
    let mut squared_steps = 0.0;
    for rows in all {
        let factors = Tensor::from_values(
            rows.host(),
            DType::F32,
            &[factors.len() as i64, 1],
            factors.iter().copied(),
        )?;
        squared_steps +=
            (rows.div(&factors)?.abs()?.amax(&[1, 2], false)?.norm()?.item()?.to_f64() / most).powi(2);
    }
    Ok(power * squared_steps / 12.0)
}
