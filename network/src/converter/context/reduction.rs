//! Layers that combine the elements along axes.

use super::Context;
use crate::layer::Reduce;
use crate::{DType, Dim, Layer, Result, Tensor};

impl Context<'_> {
    /// Reduces `axes` of `x`, which stay with size 1. With no axes it returns `x`. The type stays too.
    pub fn reduce(&mut self, op: Reduce, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let mut axes: Vec<_> = axes.iter().copied().filter(|&axis| x.size(axis) != 1).collect();
        axes.sort_unstable();
        if axes.is_empty() {
            return Ok(x.clone());
        }
        let empty = match op {
            Reduce::Sum => Some(0.0),
            Reduce::Prod => Some(1.0),
            Reduce::Mean => Some(f64::NAN),
            _ => (x.dtype() == DType::Bool).then_some(f64::from(op == Reduce::Min)),
        };
        if let Some(value) = empty.filter(|_| x.count() == 0) {
            let size = |axis| if axes.contains(&axis) { 1.into() } else { x.size(axis) };
            return self.full(&(0..x.rank()).map(size).collect::<Vec<_>>(), value, x.dtype());
        }
        let working = match x.dtype() {
            DType::Bool => DType::I32,
            DType::F16 | DType::BF16 if !matches!(op, Reduce::Max | Reduce::Min) => DType::F32,
            other => other,
        };
        let wide = self.cast(x, working)?;
        let reduced = self.layer(Layer::Reduce { op, axes }, &[&wide])?;
        if x.dtype() == DType::Bool && x.count().bounds().0 <= 0 {
            // The largest of no integers is the lowest there is, which a cast would make true.
            return self.greater(reduced, 0);
        }
        self.cast(reduced, x.dtype())
    }

    /// `x.softmax(axis)`.
    pub fn softmax(&mut self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let matrix = self.with_rank(x, 2)?;
        let axis = axis + matrix.rank() - x.rank().max(1);
        let result = self.layer(Layer::Softmax { axis }, &[&matrix])?;
        self.reshape(&result, x.shape())
    }

    /// `x.topk(k, axis, largest)`: the sorted values and their indices.
    pub fn top_k(
        &mut self,
        x: &Tensor,
        k: impl Into<Dim>,
        axis: usize,
        largest: bool,
    ) -> Result<(Tensor, Tensor)> {
        let numbers = self.cast(x, if x.dtype() == DType::Bool { DType::I32 } else { x.dtype() })?;
        let matrix = self.with_rank(&numbers, 2)?;
        let layer = Layer::TopK { largest, k: k.into(), axis: axis + matrix.rank() - x.rank().max(1) };
        let outputs = self.network.add(layer, &[&matrix])?;
        let shape = &outputs[0].shape()[matrix.rank() - x.rank()..];
        let values = self.reshape(&outputs[0], shape)?;
        Ok((self.cast(values, x.dtype())?, self.reshape(&outputs[1], shape)?))
    }
}
