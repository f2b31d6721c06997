//! Inclusive scans. TensorRT has a layer only for the cumulative sum.

use tch2trt_network::converter::*;

use super::axes::shifted;
use super::reduce::combiner_and_identity;

/// Each element of `x` combined with all before it along `axis`.
pub(crate) fn inclusive_scan(ctx: &mut Context, op: Reduce, x: &Tensor, axis: usize) -> Result<Tensor> {
    if x.rank() == 0 || x.count() == 0 {
        return Ok(x.clone());
    }
    let mut result =
        ctx.cast(x, if x.dtype().is_float() { DType::F32 } else { x.dtype().promote(DType::I32) })?;
    if op == Reduce::Sum {
        result = ctx.layer(Layer::CumulativeSum { axis }, &[&result])?;
    } else {
        let (combine, identity) = combiner_and_identity(op, result.dtype());
        for by in scan_offsets(&x.size(axis)) {
            let earlier = shifted(ctx, &result, axis, by, identity)?;
            result = ctx.binary(combine, result, earlier)?;
        }
    }
    ctx.cast(result, x.dtype())
}

/// The offsets 1, 2, 4 and so on of a Hillis-Steele scan, as many as the longest `length` needs.
pub(crate) fn scan_offsets(length: &Dim) -> impl Iterator<Item = i64> + use<> {
    let longest = length.bounds().1;
    (0..63).map(|power| 1 << power).take_while(move |by| *by < longest)
}
