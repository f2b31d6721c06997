//! Samples for inputs that have only a shape.

use tch2trt_network::DType;

use super::Shape;
use crate::host::{Host, Tensor};
use crate::{Result, limits};

/// Floats are uniform in -1..1 and bytes cover their range. Other integers are 0 or 1, which suits token ids,
/// masks and indices alike. The values depend on `seed` alone, and PyTorch's generator is left as it is.
pub(super) fn generate(host: &dyn Host, shape: &Shape, default: DType, seed: usize) -> Result<Tensor> {
    let sizes = shape.sample_sizes();
    let count = sizes.iter().copied().fold(1, i64::saturating_mul);
    let dtype = shape.dtype.unwrap_or(default);
    let mut random = fastrand::Rng::with_seed(seed as u64);
    limits::check_sample_bytes(
        format!("a sample of the shape `{shape}`"),
        (count as u64).saturating_mul(dtype.size().max(4) as u64),
    )?;
    let value = |_| match dtype {
        DType::U8 => random.u8(..).into(),
        DType::I8 => random.i8(..).into(),
        _ if dtype.is_float() => random.f32() * 2.0 - 1.0,
        _ => random.u8(..2).into(),
    };
    let values = (0..count).map(value).map(|value: f32| f64::from(value));
    Ok(Tensor::from_values(host, DType::F32, &sizes, values)?.to_dtype(dtype)?)
}
