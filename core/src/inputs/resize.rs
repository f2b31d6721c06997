//! Samples at other sizes.

use tch2trt_network::{DType, Symbol};

use super::Inputs;
use crate::frontend::Module;
use crate::host::Tensor;
use crate::{Result, limits};

impl Inputs {
    /// These inputs with samples in which each dynamic size is what `size_of` gives.
    pub(crate) fn resized(&self, module: &Module, size_of: &dyn Fn(&Symbol) -> i64) -> Result<Self> {
        let mut resized = self.clone();
        let lengths: Vec<_> = self.symbols().iter().map(|symbol| [symbol.sample, size_of(symbol)]).collect();
        for input in &mut resized.tensors {
            let sizes: Vec<_> = input.ty.shape.iter().map(|dim| dim.evaluate(size_of)).collect();
            let sample = to_sizes(&input.path, &input.sample, &sizes)?;
            input.sample = within_lengths(&input.sample, sample, &lengths)?;
            input.as_given = None;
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

/// Integers that rise from 0 may be offsets into an axis, and then must not pass its end. One that was its end stays
/// that. `lengths` has each dynamic size before and after `original` became `resized`.
fn within_lengths(original: &Tensor, resized: Tensor, lengths: &[[i64; 2]]) -> Result<Tensor> {
    let Some(dtype) = original.dtype().filter(|dtype| dtype.is_integer() && original.dim() == 1) else {
        return Ok(resized);
    };
    let before = original.to_i64s()?;
    let ([0, .., last], true) = (&before[..], before.is_sorted()) else { return Ok(resized) };
    let own = [before.len() as i64, resized.numel() as i64];
    let Some([old, new]) = lengths.iter().filter(|length| **length != own && length[0] >= *last).min() else {
        return Ok(resized);
    };
    let mut offsets: Vec<_> = resized.to_i64s()?.into_iter().map(|offset| offset.min(*new)).collect();
    if let ([_, .., end], true) = (&mut offsets[..], last == old) {
        *end = *new;
    }
    Ok(Tensor::from_values(resized.host(), dtype, &resized.size(), offsets)?)
}

/// Whether the integers of `x` never fall, or never rise, along `axis`.
fn is_monotonic(x: &Tensor, axis: i64) -> Result<bool> {
    let steps = x.size()[axis as usize] - 1;
    let earlier = x.narrow(axis, 0, steps)?;
    let later = x.narrow(axis, 1, steps)?;
    Ok(earlier.le(&later)?.all()?.is_nonzero()? || earlier.ge(&later)?.all()?.is_nonzero()?)
}

/// Integers that are in order, such as offsets or lengths, stay in order. Floats shrink a little with each repeat, by 6% at most: PyTorch leaves the order of equal values open, as in a
/// top-k. Those that are all whole numbers may be masks or labels, and stay as they are.
fn repeated(x: &Tensor, axis: usize, length: i64) -> Result<Tensor> {
    let from = x.size()[axis];
    let positions = Tensor::arange(x.host(), length)?;
    if x.dtype().is_some_and(DType::is_integer) && is_monotonic(x, axis as i64)? {
        return Ok(x.index_select(axis as i64, &positions.mul(from)?.floor_divide(length)?)?);
    }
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
