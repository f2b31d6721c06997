//! Layers that move elements without changing them.

use super::Context;
use crate::converter::Operand;
use crate::layer::Outside;
use crate::{DType, Dim, Layer, Result, Tensor, ensure};

impl Context<'_> {
    /// `x` under another shape, with as many elements.
    pub fn reshape(&mut self, x: &Tensor, shape: &[Dim]) -> Result<Tensor> {
        if x.shape() == shape {
            return Ok(x.clone());
        }
        match x.weights().zip(Dim::constants(shape)) {
            Some((weights, sizes)) => self.layer(Layer::Constant(weights.reshaped(&sizes)?), &[]),
            None => self.layer(Layer::Reshape(shape.to_vec()), &[x]),
        }
    }

    /// `x` with leading axes of size 1 added, up to `rank`.
    pub fn with_rank(&mut self, x: &Tensor, rank: usize) -> Result<Tensor> {
        let ones = vec![Dim::from(1); rank.saturating_sub(x.rank())];
        self.reshape(x, &[&ones, x.shape()].concat())
    }

    /// The elements of `x` along `axis` of a tensor of rank `rank`, whose other sizes are 1.
    pub fn along(&mut self, x: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
        ensure!(axis < rank, "a tensor of rank {rank} has no axis {axis}");
        let shape: Vec<_> = (0..rank).map(|other| if other == axis { x.count() } else { 1.into() }).collect();
        self.reshape(x, &shape)
    }

    /// `x` with a new axis of size 1 at `axis`.
    pub fn unsqueeze(&mut self, x: &Tensor, axis: usize) -> Result<Tensor> {
        self.reshape_axes(x, axis..axis, &[1.into()])
    }

    /// `x` without `axes`, which have size 1.
    pub fn squeeze(&mut self, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let kept: Vec<_> =
            (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.size(axis)).collect();
        self.reshape(x, &kept)
    }

    /// `x` with a run of its axes merged into one.
    pub fn flatten(&mut self, x: &Tensor, axes: std::ops::Range<usize>) -> Result<Tensor> {
        self.reshape_axes(x, axes.clone(), &[axes.map(|axis| x.size(axis)).product()])
    }

    /// `x` with a run of its axes replaced by axes of the given sizes.
    pub fn reshape_axes(
        &mut self,
        x: &Tensor,
        axes: std::ops::Range<usize>,
        sizes: &[Dim],
    ) -> Result<Tensor> {
        ensure!(axes.start <= axes.end && axes.end <= x.rank(), "{} has no axes {axes:?}", x.ty());
        self.reshape(x, &[&x.shape()[..axes.start], sizes, &x.shape()[axes.end..]].concat())
    }

    /// `x.permute(order)`.
    pub fn permute(&mut self, x: &Tensor, order: &[usize]) -> Result<Tensor> {
        if order.iter().copied().eq(0..x.rank()) {
            return Ok(x.clone());
        }
        self.layer(Layer::Transpose(order.to_vec()), &[x])
    }

    /// `x.transpose(a, b)`.
    pub fn transpose(&mut self, x: &Tensor, a: usize, b: usize) -> Result<Tensor> {
        let swapped = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        self.permute(x, &(0..x.rank()).map(swapped).collect::<Vec<_>>())
    }

    /// The shape that `tensors` broadcast to.
    pub fn broadcast_shape(&mut self, tensors: &[&Tensor]) -> Result<Vec<Dim>> {
        let rank = tensors.iter().map(|x| x.rank()).max().unwrap_or(0);
        let mut shape = vec![Dim::from(1); rank];
        for x in tensors {
            for (size, own) in shape[rank - x.rank()..].iter_mut().zip(x.shape()) {
                *size = self.network.broadcast(size, own)?;
            }
        }
        Ok(shape)
    }

    /// `x` broadcast to `shape`.
    pub fn expand(&mut self, x: &Tensor, shape: &[Dim]) -> Result<Tensor> {
        ensure!(x.rank() <= shape.len(), "cannot broadcast {} to {shape:?}", x.ty());
        let x = self.with_rank(x, shape.len())?;
        let stride: Vec<_> =
            x.shape().iter().zip(shape).map(|(from, to)| i64::from(*from != 1 || *to == 1)).collect();
        let mut size = shape.to_vec();
        for axis in (0..x.rank()).filter(|&axis| stride[axis] == 1) {
            size[axis] = self.require_equal(&x.size(axis), &shape[axis])?;
        }
        if !stride.contains(&0) {
            return Ok(x);
        }
        self.layer(Layer::Slice { start: vec![0.into(); x.rank()], size, stride, outside: None }, &[&x])
    }

    /// `length` elements of `x` along `axis`, from `start`, `step` apart.
    pub fn slice(
        &mut self,
        x: &Tensor,
        axis: usize,
        start: impl Into<Dim>,
        length: impl Into<Dim>,
        step: i64,
    ) -> Result<Tensor> {
        ensure!(axis < x.rank(), "{} has no axis {axis}", x.ty());
        let mut starts = vec![Dim::from(0); x.rank()];
        let mut size = x.shape().to_vec();
        let mut stride = vec![1; x.rank()];
        starts[axis] = start.into();
        size[axis] = length.into();
        stride[axis] = step;
        if size[axis] == 0 {
            return self.full(&size, 0, x.dtype());
        }
        if starts[axis] == 0 && size == x.shape() && step == 1 {
            return Ok(x.clone());
        }
        self.layer(Layer::Slice { start: starts, size, stride, outside: None }, &[x])
    }

    /// `length` consecutive elements of `x` along `axis`, which are required to exist.
    pub fn narrow(
        &mut self,
        x: &Tensor,
        axis: usize,
        start: impl Into<Dim>,
        length: impl Into<Dim>,
    ) -> Result<Tensor> {
        let start = start.into();
        let length = length.into();
        self.require_at_least(&start, 0)?;
        self.require_at_least(&x.size(axis), &start + &length)?;
        self.slice(x, axis, start, length, 1)
    }

    /// Element `index` of `x` along `axis`, without that axis.
    pub fn pick(&mut self, x: &Tensor, axis: usize, index: impl Into<Dim>) -> Result<Tensor> {
        let one = self.narrow(x, axis, index, 1)?;
        self.squeeze(&one, &[axis])
    }

    /// `x` with `(before, after)` elements of `value` around each of its last axes. Negative amounts crop.
    pub fn pad(&mut self, x: &Tensor, amounts: &[(Dim, Dim)], value: impl Into<Operand>) -> Result<Tensor> {
        let value = self.cast(value, x.dtype())?;
        self.padded(&[x, &value], amounts, Outside::Fill)
    }

    /// As [`Context::pad`], along one axis.
    pub fn pad_axis(
        &mut self,
        x: &Tensor,
        axis: usize,
        amount: (Dim, Dim),
        value: impl Into<Operand>,
    ) -> Result<Tensor> {
        let mut amounts = vec![amount];
        amounts.resize(x.rank().saturating_sub(axis), (0.into(), 0.into()));
        self.pad(x, &amounts, value)
    }

    /// As [`Context::pad`], with the new elements taken from `x` itself.
    pub fn extend(&mut self, x: &Tensor, amounts: &[(Dim, Dim)], outside: Outside) -> Result<Tensor> {
        self.padded(&[x], amounts, outside)
    }

    fn padded(&mut self, inputs: &[&Tensor], amounts: &[(Dim, Dim)], outside: Outside) -> Result<Tensor> {
        let x = inputs[0];
        ensure!(amounts.len() <= x.rank(), "cannot pad {} axes of {}", amounts.len(), x.ty());
        if amounts.iter().all(|(before, after)| *before == 0 && *after == 0) {
            return Ok(x.clone());
        }
        let mut start = vec![Dim::from(0); x.rank()];
        let mut size = x.shape().to_vec();
        for (axis, (before, after)) in (x.rank() - amounts.len()..).zip(amounts) {
            start[axis] = -before;
            size[axis] = x.size(axis) + before + after;
        }
        self.layer(Layer::Slice { start, size, stride: vec![1; x.rank()], outside: Some(outside) }, inputs)
    }

    /// `torch.cat(tensors, axis)`, in their common type.
    pub fn concat<T: std::borrow::Borrow<Tensor>>(&mut self, tensors: &[T], axis: usize) -> Result<Tensor> {
        let tensors: Vec<&Tensor> = tensors.iter().map(T::borrow).collect();
        ensure!(!tensors.is_empty(), "there is nothing to concatenate");
        let dtype = tensors.iter().map(|x| x.dtype()).fold(DType::Bool, DType::promote);
        let filled = tensors.iter().filter(|x| x.size(axis) != 0);
        match &filled.map(|&x| self.cast(x, dtype)).collect::<Result<Vec<_>>>()?[..] {
            [] => self.cast(tensors[0], dtype),
            [only] => Ok(only.clone()),
            parts => self.layer(Layer::Concat { axis }, &parts.iter().collect::<Vec<_>>()),
        }
    }

    /// `torch.stack(tensors, axis)`, in their common type.
    pub fn stack<T: std::borrow::Borrow<Tensor>>(&mut self, tensors: &[T], axis: usize) -> Result<Tensor> {
        let parts = tensors.iter().map(|x| self.unsqueeze(x.borrow(), axis)).collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// `x` with `axis` replaced by the axes of `indices`, which are not negative.
    pub fn gather(&mut self, x: &Tensor, axis: usize, indices: &Tensor) -> Result<Tensor> {
        self.layer(Layer::Gather { axis }, &[x, indices])
    }

    /// `torch.scatter(x, axis, indices, updates)`, where `indices` and `updates` have one shape.
    pub fn scatter(&mut self, x: &Tensor, axis: usize, indices: &Tensor, updates: &Tensor) -> Result<Tensor> {
        let working = if x.dtype() == DType::Bool { DType::I32 } else { x.dtype() };
        let data = self.cast(x, working)?;
        let updates = self.cast(updates, working)?;
        let result = self.layer(Layer::ScatterElements { axis }, &[&data, indices, &updates])?;
        self.cast(result, x.dtype())
    }
}
