//! Samples at other sizes.

use tch::{Device, Kind, Tensor};
use tch2trt_network::Symbol;

use super::Inputs;
use crate::frontend::Module;
use crate::{Result, limits, tensors};

impl Inputs {
    /// These inputs with samples in which each dynamic size is what `size_of` gives.
    pub(crate) fn resized(&self, module: &Module, size_of: &dyn Fn(&Symbol) -> i64) -> Result<Self> {
        let mut resized = self.clone();
        for input in &mut resized.tensors {
            let sizes: Vec<_> = input.ty.shape.iter().map(|dim| dim.evaluate(size_of)).collect();
            input.sample = to_sizes(&input.path, &input.sample, &sizes)?.into();
            for (dim, size) in input.ty.shape.iter_mut().zip(sizes) {
                if let Some(mut symbol) = dim.symbol().cloned() {
                    symbol.sample = size;
                    *dim = symbol.into();
                }
            }
        }
        resized.align_integers(module);
        Ok(resized)
    }
}

/// `x` cropped, or repeated from its start. An empty one gives zeros.
pub(super) fn to_sizes(path: &str, x: &Tensor, sizes: &[i64]) -> Result<Tensor> {
    let element = tensors::type_of(x).map_or(1, |ty| ty.dtype.size() as i64);
    let bytes = sizes.iter().copied().fold(element, i64::saturating_mul);
    limits::check_sample_bytes(format!("a sample of `{path}` with the sizes {sizes:?}"), bytes as u64)?;
    if x.numel() == 0 {
        return Ok(Tensor::f_zeros(sizes, (x.f_kind()?, Device::Cpu))?);
    }
    let mut x = x.shallow_clone();
    for (axis, (from, to)) in (0..).zip(x.size().into_iter().zip(sizes)) {
        x = x.f_narrow(axis, 0, from.min(*to))?;
    }
    for (axis, (from, to)) in x.size().into_iter().zip(sizes).enumerate() {
        if from < *to {
            x = repeated(&x, axis, *to)?;
        }
    }
    Ok(x.f_contiguous()?)
}

/// Floats shrink a little with each repeat, by 6% at most: PyTorch leaves the order of equal values open, as in a
/// top-k. Those that are all whole numbers may be masks or labels, and stay as they are.
fn repeated(x: &Tensor, axis: usize, length: i64) -> Result<Tensor> {
    let from = x.size()[axis];
    let positions = Tensor::f_arange(length, (Kind::Int64, Device::Cpu))?;
    let repeated = x.f_index_select(axis as i64, &positions.f_remainder(from)?)?;
    if !x.is_floating_point() || x.f_equal(&x.f_round()?)? {
        return Ok(repeated);
    }
    let mut along = vec![1; x.dim()];
    along[axis] = length;
    // Multiples of an irrational number never recur modulo 1, and each axis has another.
    let step = (2.0 + axis as f64 * 4.0).sqrt();
    let repeats = positions.f_floor_divide_scalar(from)?.f_to_kind(Kind::Double)?;
    let divisors = repeats.f_mul_scalar(step)?.f_frac()?.f_mul_scalar(0.06)?.f_add_scalar(1)?;
    Ok(repeated.f_div(&divisors.f_to_kind(x.f_kind()?)?.f_reshape(along)?)?)
}
