//! Bias correction.
//!
//! Rounding the weights shifts the mean of each output channel. Pooling averages noise away and leaves such a shift.
//! Only each layer's own shift is corrected: chasing those of the layers before it through activations is unstable.

use tch2trt_network::DType;

use super::weights;
use crate::host::{self, Tensor};
use crate::passes::quantize::{Quantizable, QuantizedLayer};

/// What to add to each output channel of `layer`, whose weights were `rows`. `means` has one for each input channel.
pub(super) fn of_rounding(
    layer: &Quantizable,
    rows: &Tensor,
    rounded: &QuantizedLayer,
    means: &[f64],
) -> host::Result<Vec<f64>> {
    let host = rows.host();
    let channels = means.len() as i64 / layer.groups();
    let lost = rows.sub(&weights::values(host, rounded)?)?;
    let lost = lost.reshape(&[layer.groups(), -1, channels, rows.size()[1] / channels])?;
    let means =
        Tensor::from_values(host, DType::F32, &[layer.groups(), 1, channels, 1], means.iter().copied())?;
    lost.mul(&means)?.sum(&[2, 3], false)?.to_f64s()
}
