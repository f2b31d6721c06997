//! What calibration keeps of a tensor, in memory that does not grow with the data.

use tch2trt_network::DType;

use crate::host::{self, Tensor};

/// A magnitude's bin is its exponent with this many bits of its mantissa, so each bin is about 9% wide.
const MANTISSA_BITS: u32 = 3;
const SHIFT: u32 = f32::MANTISSA_DIGITS - 1 - MANTISSA_BITS;
const BINS: usize = 24 << MANTISSA_BITS;
/// The bins reach this many times higher than the first batch does.
const HEADROOM: f32 = 32.0;
/// This many of a channel's largest magnitudes say how fast its tail falls off.
const TAIL_COUNT: f64 = 8.0;
/// The tail is followed until it has fallen by `e` this many times.
const TAIL_STEPS: u32 = 8;

/// A histogram of the magnitudes in each channel. It says what any scale costs after any smoothing, so one pass over
/// the data is enough.
#[derive(Default)]
pub(super) struct Statistics {
    counts: Vec<[u64; BINS]>,
    /// The largest finite magnitude in each channel.
    amax: Vec<f32>,
    /// The sum of each channel's finite values.
    sums: Vec<f64>,
    /// The leading bits of the magnitudes in bin 0, which also takes all smaller ones. It is set by the first value
    /// that is not zero.
    lowest: Option<u32>,
}

/// The magnitudes in one channel.
pub(super) struct Channel {
    /// The middle of each bin that is not empty, and its share of the elements. Those of [`unseen`] follow.
    pub(super) bins: Vec<(f64, f64)>,
    pub(super) amax: f64,
    pub(super) mean: f64,
    pub(super) mean_square: f64,
}

impl Statistics {
    /// Values that are not finite are passed over, since padding may hold them.
    pub(super) fn add(&mut self, x: &Tensor, axis: usize) -> host::Result<()> {
        let sizes = x.size();
        let channels = sizes[axis] as usize;
        self.counts.resize(channels, [0; BINS]);
        self.amax.resize(channels, 0.0);
        self.sums.resize(channels, 0.0);
        if self.lowest.is_none() {
            let top = crate::eval::largest_finite(x)? as f32 * HEADROOM;
            self.lowest = (top > 0.0).then(|| (top.to_bits() >> SHIFT).saturating_sub(BINS as u32 - 1));
        }
        let lowest = self.lowest.unwrap_or(0);
        let run = sizes[axis + 1..].iter().product::<i64>().max(1) as usize;
        let values = x.to_dtype(DType::F32)?.to_weights()?;
        for (channel, elements) in (0..channels).cycle().zip(values.bytes().as_chunks().0.chunks_exact(run)) {
            let counts = &mut self.counts[channel];
            let mut largest = self.amax[channel].to_bits();
            let mut sum = 0.0;
            for value in elements.iter().copied().map(f32::from_ne_bytes) {
                // The bits of a magnitude rise with it, and those of infinity and NaN are the highest.
                let bits = value.abs().to_bits();
                if bits < f32::INFINITY.to_bits() {
                    counts[((bits >> SHIFT).saturating_sub(lowest) as usize).min(BINS - 1)] += 1;
                    largest = largest.max(bits);
                    sum += f64::from(value);
                }
            }
            self.amax[channel] = f32::from_bits(largest);
            self.sums[channel] += sum;
        }
        Ok(())
    }

    pub(super) fn channels(&self) -> Vec<Channel> {
        let middle =
            |bin: usize| f32::from_bits((self.lowest.unwrap_or(0) + bin as u32) << SHIFT | 1 << (SHIFT - 1));
        let channel = |((counts, amax), sum): ((&[u64; BINS], &f32), &f64)| {
            let total = counts.iter().sum::<u64>().max(1) as f64;
            let filled = counts.iter().enumerate().skip(1).filter(|(_, count)| **count > 0);
            let magnitude = |bin| f64::from(if bin == BINS - 1 { *amax } else { middle(bin).min(*amax) });
            let mut bins: Vec<_> =
                filled.map(|(bin, count)| (magnitude(bin), *count as f64 / total)).collect();
            let mean_square = bins.iter().map(|(value, share)| value * value * share).sum();
            bins.extend(unseen(&bins, f64::from(*amax), total));
            Channel { bins, amax: f64::from(*amax), mean: sum / total, mean_square }
        };
        self.counts.iter().zip(&self.amax).zip(&self.sums).map(channel).collect()
    }
}

/// Bins for the magnitudes beyond `amax`, which one more value reaches once in about `count` times. Without them,
/// little data would make smoothing and clipping fit its very largest values.
fn unseen(bins: &[(f64, f64)], amax: f64, count: f64) -> Vec<(f64, f64)> {
    let mut share = 0.0;
    let mut sum = 0.0;
    let mut mean_excess = 0.0;
    for (value, own) in bins.iter().rev() {
        share += own;
        sum += value * own;
        mean_excess = sum / share - value;
        if share * count >= TAIL_COUNT {
            break;
        }
    }
    let bin = |step: f64| (amax + mean_excess * (step + 0.5), ((-step).exp() - (-step - 1.0).exp()) / count);
    (0..TAIL_STEPS).map(f64::from).map(bin).collect()
}

impl Channel {
    /// The mean squared error of rounding to multiples of `step`, up to `limit`.
    pub(super) fn error(&self, step: f64, limit: f64) -> f64 {
        let rounding = step * step / 12.0;
        let error = |value: f64| match value {
            _ if value < step / 2.0 => value * value,
            _ if value > limit => (value - limit).powi(2) + rounding,
            _ => rounding,
        };
        self.bins.iter().map(|(value, share)| error(*value) * share).sum()
    }
}
