//! Quantization and dequantization. A tensor of `F8` is held as its bytes, and one of `I4` as `I8`.

use tch2trt_network::DType;

use super::Outcome;
use crate::host::Tensor;

/// The code of `float8_e4m3fn` in `torch.ScalarType`.
const FLOAT8_E4M3: i64 = 24;

/// The least and the greatest value of a type that is quantized to.
pub(crate) fn levels_of(dtype: DType) -> [f64; 2] {
    match dtype {
        DType::F8 => [-448.0, 448.0],
        DType::I4 => [-8.0, 7.0],
        _ => [-128.0, 127.0],
    }
}

pub(crate) fn quantize(x: &Tensor, scale: &Tensor, to: DType, axis: Option<usize>) -> Outcome {
    let [least, most] = levels_of(to);
    let steps = x.div(&spread(scale, x, axis)?)?.clamp(least, most)?;
    match to {
        DType::F8 => steps.to_scalar_type(FLOAT8_E4M3)?.view_as_type(DType::U8.to_torch()),
        _ => steps.round()?.to_dtype(DType::I8),
    }
}

pub(crate) fn dequantize(levels: &Tensor, scale: &Tensor, axis: Option<usize>) -> Outcome {
    let is_fp8 = levels.dtype() == Some(DType::U8);
    let values = if is_fp8 { levels.view_as_type(FLOAT8_E4M3)? } else { levels.clone() };
    values.to_dtype(DType::F32)?.mul(&spread(scale, levels, axis)?)
}

/// `scale` in a shape that broadcasts to that of `x`.
fn spread(scale: &Tensor, x: &Tensor, axis: Option<usize>) -> Outcome {
    let Some(axis) = axis else { return Ok(scale.clone()) };
    if scale.dim() == x.dim() {
        return scale.repeat_interleave(x.size()[axis] / scale.size()[axis], axis as i64);
    }
    let mut sizes = vec![1; x.dim()];
    sizes[axis] = -1;
    scale.reshape(&sizes)
}
