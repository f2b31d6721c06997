//! The real sizes of padded axes, as tensors that the engine computes.

use std::collections::HashMap;

use tch2trt_network::converter::{Context, Operand};
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Dim, Expr, Operator, Symbol, Tensor};

use crate::passes::rewrite::Built;

/// The sizes that have been computed so far, each as an `I64` tensor of rank 0.
#[derive(Default)]
pub(super) struct Counts {
    sizes: HashMap<Dim, Tensor>,
}

impl Counts {
    /// Gives a count its value.
    pub(super) fn define(&mut self, symbol: &Symbol, value: &Tensor) {
        self.sizes.insert(symbol.clone().into(), value.clone());
    }

    /// The value of `dim` when the engine runs.
    pub(super) fn size(&mut self, ctx: &mut Context, dim: &Dim) -> Built<Tensor> {
        if let Some(known) = self.sizes.get(dim) {
            return Ok(known.clone());
        }
        let value = match dim.expr() {
            Expr::Apply(operator, left, right) if dim.depends_on_data() => {
                let a = self.size(ctx, &left)?;
                let mut b = self.size(ctx, &right)?;
                if operator == Operator::FloorDiv && right.constant().is_none() {
                    b = ctx.equal(&b, 0).and_then(|zero| ctx.select(&zero, i64::MAX, b))?;
                }
                let op = match operator {
                    Operator::Add => Binary::Add,
                    Operator::Mul => Binary::Mul,
                    Operator::FloorDiv => Binary::FloorDiv,
                    Operator::Min => Binary::Min,
                    Operator::Max => Binary::Max,
                };
                ctx.binary(op, a, b)?
            }
            _ => ctx.cast(dim, DType::I64)?,
        };
        self.sizes.insert(dim.clone(), value.clone());
        Ok(value)
    }

    /// `x`, whose real shape is `shape`, with `value` in its padding along `axes`.
    pub(super) fn masked(
        &mut self,
        ctx: &mut Context,
        x: &Tensor,
        shape: &[Dim],
        axes: impl IntoIterator<Item = usize>,
        value: impl Into<Operand>,
    ) -> Built<Tensor> {
        let value = ctx.cast(value, x.dtype())?;
        let mut x = x.clone();
        for axis in axes {
            if shape[axis].depends_on_data() || shape[axis] != x.size(axis) {
                let positions = ctx.iota(x.size(axis))?;
                let size = self.size(ctx, &shape[axis])?;
                let is_real =
                    ctx.less(positions, size).and_then(|is_real| ctx.along(&is_real, axis, x.rank()))?;
                x = ctx.select(&is_real, x, &value)?;
            }
        }
        Ok(x)
    }
}
