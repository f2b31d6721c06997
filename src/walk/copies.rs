//! `reshape` and `contiguous` copy or not by the strides, and that can change where a dynamic size is 1.

use tch::{Device, Kind, TchError, Tensor};
use tch2trt_network::{Dim, Point};

use super::value::Slot;

const MAY_COPY: [&str; 5] = ["contiguous", "reshape", "reshape_as", "flatten", "ravel"];

/// Whether the operator `name`, which makes `shape` of `source`, may share its memory at other sizes although it
/// does not on the samples, or the other way round.
pub(super) fn depends_on_sizes(name: &str, source: &Slot, shape: &[Dim], is_shared: bool) -> bool {
    let (Some(sample), Some(ty)) = (&source.sample, source.content.borrow().ty()) else { return false };
    let can_be_one = |dim: &Dim| dim.constant().is_none() && !dim.depends_on_data() && dim.bounds().0 <= 1;
    if !MAY_COPY.contains(&name) || !ty.shape.iter().any(can_be_one) {
        return false;
    }
    if is_shared {
        return !source.is_in_order()
            && ty.shape.iter().zip(sample.size()).any(|(dim, size)| size <= 1 && can_be_one(dim));
    }
    let smallest = |shape: &[Dim]| shape.iter().map(|dim| dim.at(Point::Min).max(1)).collect::<Vec<_>>();
    match laid_out_like(sample, &smallest(&ty.shape)) {
        Ok(small) if name == "contiguous" => small.is_contiguous(),
        Ok(small) => small.f_view(&smallest(shape)[..]).is_ok(),
        Err(_) => true,
    }
}

/// A tensor of these sizes with no gaps, whose axes lie in memory in the order of `sample`'s.
fn laid_out_like(sample: &Tensor, sizes: &[i64]) -> Result<Tensor, TchError> {
    let (own, mut strides, mut order) =
        (sample.stride(), vec![0; sizes.len()], Vec::from_iter((0..sizes.len()).rev()));
    order.sort_by_key(|&axis| own.get(axis).copied());
    order.into_iter().fold(1, |stride, axis| {
        strides[axis] = stride;
        stride * sizes[axis]
    });
    Tensor::f_empty_strided(sizes, strides, (Kind::Bool, Device::Cpu))
}
