//! The scales and the levels of weights.

use tch2trt_network::program::Scheme;
use tch2trt_network::{DType, Weights};

use crate::eval::quantization::{dequantize, levels_of, quantize};
use crate::host::{self, Host, Tensor};
use crate::passes::quantize::{InputScale, Quantizable, QuantizedLayer};

/// fp16 holds this with four bits, and a scale must not be 0.
const SMALLEST_SCALE: f64 = 1.0 / (1 << 20) as f64;

/// Scales are tried on about this many weights at a time, which then stay in the processor's cache.
const SLAB: i64 = 1 << 17;

/// The types of a quantization.
#[derive(Clone, Copy)]
pub(super) struct Scales {
    pub(super) levels: DType,
    /// The type that the engine keeps its scales in. They are rounded to that before any level is chosen.
    pub(super) held_as: DType,
}

impl Scales {
    pub(super) fn new(scheme: Scheme, held_as: DType) -> Self {
        let levels = match scheme {
            Scheme::Fp8 => DType::F8,
            Scheme::Int4Weights => DType::I4,
            _ => DType::I8,
        };
        Self { levels, held_as }
    }

    pub(super) fn held(self, scale: f64) -> host::Result<f64> {
        let held = Weights::from_values(self.held_as, &[], [scale.max(self.smallest())])?;
        Ok(held.values().map(|value| value.to_f64()).sum())
    }

    fn smallest(self) -> f64 {
        if self.held_as == DType::F16 { SMALLEST_SCALE } else { f32::MIN_POSITIVE.into() }
    }

    /// The shares of the largest weight that are tried as the end of the range. Fewer levels gain more by clipping.
    /// Floats gain nothing by it, but some scales put the weights that count most nearer to their levels.
    fn clippings(self) -> &'static [f64] {
        match self.levels {
            DType::F8 => &[1.0, 1.09, 1.19, 1.3, 1.41, 1.54, 1.68, 1.83],
            DType::I4 => &[1.0, 0.93, 0.86, 0.79, 0.72, 0.65],
            _ => &[1.0, 0.9, 0.75],
        }
    }
}

/// The weights that are quantized, as `[output channels, the rest]`: those of the layer, after any smoothing.
pub(super) fn smoothed(
    host: &dyn Host,
    layer: &Quantizable,
    input: Option<&InputScale>,
) -> host::Result<Tensor> {
    let rows = layer.rows(host)?;
    let rows = rows.reshape(&[rows.size()[0], -1])?;
    match input.and_then(|input| input.smoothing.as_ref()) {
        Some(factors) => {
            rows.div(&Tensor::from_values(host, DType::F32, &[rows.size()[1]], factors.iter().copied())?)
        }
        None => Ok(rows),
    }
}

/// For each channel or block of `rows`, the scale with the least error. `power` is the mean square of each input
/// channel, by which the error of a weight counts.
pub(super) fn choose(
    layer: &Quantizable,
    rows: &Tensor,
    power: &[f64],
    scales: Scales,
) -> host::Result<Tensor> {
    let [outputs, length] = [0, 1].map(|axis| rows.size()[axis]);
    let block = layer.block.unwrap_or(length);
    let blocks = rows.reshape(&[layer.groups(), -1, length / block, block])?;
    let channels = power.len() as i64;
    let power = Tensor::from_values(rows.host(), DType::F32, &[channels], power.iter().copied())?;
    let taps = length * layer.groups() / channels;
    let power = power.repeat_interleave(taps, 0)?.reshape(&[layer.groups(), 1, -1, block])?;
    let step = (SLAB / (layer.groups() * length)).max(1);
    let slabs = (0..blocks.size()[1]).step_by(step as usize);
    let each =
        slabs.map(|start| best_scales(&blocks.slice(1, Some(start), Some(start + step), 1)?, &power, scales));
    let scale = Tensor::cat(&each.collect::<host::Result<Vec<_>>>()?, 1)?;
    if layer.block.is_some() { scale.reshape(&[outputs, -1]) } else { scale.reshape(&[outputs]) }
}

/// One for each block, which is the last of four axes.
fn best_scales(blocks: &Tensor, power: &Tensor, scales: Scales) -> host::Result<Tensor> {
    let [_, most] = levels_of(scales.levels);
    let widest = blocks.abs()?.amax(&[3], true)?.div(most)?;
    let mut best: Option<(Tensor, Tensor)> = None;
    for share in scales.clippings() {
        let scale = widest.mul(*share)?.clamp_min(scales.smallest())?;
        let scale = scale.to_dtype(scales.held_as)?.to_dtype(DType::F32)?;
        let levels = quantize(blocks, &scale, scales.levels, None)?;
        let errors = dequantize(&levels, &scale, None)?.sub(blocks)?.powi(2)?;
        let error = errors.mul(power)?.sum(&[3], true)?;
        best = Some(match best {
            Some((lowest, earlier)) => {
                (error.minimum(&lowest)?, error.lt(&lowest)?.choose(&scale, &earlier)?)
            }
            None => (error, scale),
        });
    }
    Ok(best.ok_or("no scale was tried")?.1)
}

pub(super) fn rounded(rows: &Tensor, scale: &Tensor, levels: DType) -> host::Result<QuantizedLayer> {
    let quantized = quantize(rows, scale, levels, Some(scale.dim() - 1))?;
    Ok(QuantizedLayer {
        levels: quantized.to_weights()?.retyped(levels)?,
        scales: scale.to_weights()?,
        correction: None,
    })
}

/// What the levels of a layer stand for.
pub(super) fn values(host: &dyn Host, layer: &QuantizedLayer) -> host::Result<Tensor> {
    dequantize(
        &host.tensor(&layer.levels)?,
        &host.tensor(&layer.scales)?,
        Some(layer.scales.shape().len() - 1),
    )
}
