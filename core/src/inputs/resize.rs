//! Samples at other sizes.

use tch2trt_network::{DType, Symbol};

use super::Inputs;
use crate::error::Result;
use crate::frontend::Module;
use crate::host::Tensor;
use crate::limits;

impl Inputs {
    /// These inputs with samples in which each dynamic size is what `size_of` gives.
    pub(crate) fn resized(&self, module: &Module, size_of: &dyn Fn(&Symbol) -> i64) -> Result<Self> {
        let mut resized = self.clone();
        for input in &mut resized.tensors {
            let sizes: Vec<_> = input.ty.shape.iter().map(|dim| dim.evaluate(size_of)).collect();
            input.sample = to_sizes(&input.path, &input.sample, &sizes)?;
            for (dim, size) in input.ty.shape.iter_mut().zip(sizes) {
                if let Some(mut symbol) = dim.symbol().cloned() {
                    symbol.sample = size;
                    *dim = symbol.into();
                }
            }
        }
        resized.align_integers(module)?;
        Ok(resized)
    }
}

/// `x` cropped, or repeated from its start. An empty one gives zeros.
pub(super) fn to_sizes(path: &str, x: &Tensor, sizes: &[i64]) -> Result<Tensor> {
    let element = x.ty().map_or(1, |ty| ty.dtype.size() as i64);
    let bytes = sizes.iter().copied().fold(element, i64::saturating_mul);
    limits::check_sample_bytes(format!("a sample of `{path}` with the sizes {sizes:?}"), bytes as u64)?;
    if x.numel() == 0 {
        return Ok(Tensor::zeros(x.host(), sizes, x.layout().scalar_type)?);
    }
    let mut x = x.clone();
    for (axis, (from, to)) in (0..).zip(x.size().into_iter().zip(sizes)) {
        x = x.narrow(axis, 0, from.min(*to))?;
    }
    for (axis, (from, to)) in x.size().into_iter().zip(sizes).enumerate() {
        if from < *to {
            x = repeated(&x, axis, *to)?;
        }
    }
    Ok(x.contiguous()?)
}

/// Floats shrink a little with each repeat, by 6% at most: PyTorch leaves the order of equal values open, as in a
/// top-k. Those that are all whole numbers may be masks or labels, and stay as they are.
fn repeated(x: &Tensor, axis: usize, length: i64) -> Result<Tensor> {
    let from = x.size()[axis];
    let positions = Tensor::arange(x.host(), length)?;
    let repeated = x.index_select(axis as i64, &positions.remainder(from)?)?;
    let Some(dtype) = x.dtype().filter(|dtype| dtype.is_float()) else { return Ok(repeated) };
    if x.equal(&x.round()?)? {
        return Ok(repeated);
    }
    let mut along = vec![1; x.dim()];
    along[axis] = length;
    // Multiples of an irrational number never recur modulo 1, and each axis has another.
    let step = (2.0 + axis as f64 * 4.0).sqrt();
    let repeats = positions.floor_divide(from)?.to_dtype(DType::F64)?;
    let divisors = repeats.mul(step)?.frac()?.mul(0.06)?.add(1)?;
    Ok(repeated.div(&divisors.to_dtype(dtype)?.reshape(&along)?)?)
}
