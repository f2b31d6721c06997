//! Slices, gathers and cache updates.

use tch2trt_network::layer::Outside;

use super::{Outcome, long};
use crate::host::{self, Tensor};

pub(super) fn slice(
    x: &Tensor,
    start: &[i64],
    size: &[i64],
    stride: &[i64],
    outside: Option<Outside>,
    fill: Option<&Tensor>,
) -> Outcome {
    let mut x = x.clone();
    for (axis, length) in x.size().into_iter().enumerate() {
        let dim = axis as i64;
        let first = start[axis];
        let step = stride[axis];
        let last = first + (size[axis] - 1) * step;
        let inside = |at: &i64| (0..length).contains(at);
        if step > 0 && inside(&first) && inside(&last) {
            x = x.slice(dim, Some(first), Some(last + 1), step)?;
            continue;
        }
        if let Some(value) = fill {
            let mut one = x.size();
            one[axis] = 1;
            x = Tensor::cat(&[x, value.expand(&one)?], dim)?;
        }
        let source = |at: i64| match outside {
            _ if inside(&at) => Ok(at),
            Some(Outside::Fill) => Ok(length),
            None => Err(host::Error::Other(format!("a slice reads element {at} of {length}"))),
            Some(Outside::Clamp) => Ok(at.min(length - 1).max(0)),
            Some(Outside::Wrap) => Ok(at.rem_euclid(length.max(1))),
            Some(Outside::Reflect) => {
                let period = (2 * length - 2).max(1);
                Ok((at.abs() % period).min(period - at.abs() % period))
            }
        };
        let sources =
            (0..size[axis]).map(|index| source(first + index * step)).collect::<Outcome<Vec<_>>>()?;
        x = x.index_select(dim, &Tensor::indices(x.host(), &sources)?)?;
    }
    Ok(x)
}

/// An index that is out of range is an error here, as in PyTorch. TensorRT would read zeros.
pub(super) fn gather(data: &Tensor, axis: usize, indices: &Tensor) -> Outcome {
    let length = data.size()[axis];
    if indices.numel() > 0 {
        let (lowest, highest) = indices.aminmax()?;
        let ends = [lowest.item()?.to_i64(), highest.item()?.to_i64()];
        if let Some(at) = ends.iter().find(|at| !(0..length).contains(at)) {
            return Err(host::Error::Other(format!("index {at} is out of range for {length} elements")));
        }
    }
    let shape = [&data.size()[..axis], &indices.size(), &data.size()[axis + 1..]].concat();
    data.index_select(axis as i64, &long(indices)?.reshape(&[-1])?)?.reshape(&shape)
}

/// What lies outside the cache is dropped, as in TensorRT.
pub(super) fn update_cache(cache: &Tensor, update: &Tensor, start: &Tensor) -> Outcome {
    let capacity = cache.size()[2];
    let length = update.size()[2];
    let mut rows = Vec::new();
    for (row, start) in (0..).zip(start.to_i64s()?) {
        let first = start.clamp(0, capacity);
        let count = (start + length).clamp(0, capacity) - first;
        let positions = Tensor::arange(cache.host(), count)?.add(first)?;
        let written = update.select(0, row)?.narrow(1, (first - start).clamp(0, length), count)?;
        rows.push(cache.select(0, row)?.index_copy(1, &positions, &written)?);
    }
    Tensor::stack(&rows, 0)
}
