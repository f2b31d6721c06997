//! Pointwise arithmetic and matrix products, with PyTorch's promotion and broadcasting.

use super::Context;
use crate::converter::{Operand, result_type};
use crate::layer::{Activation, Binary, Unary};
use crate::{DType, Layer, Result, Tensor, ensure};

macro_rules! binary_shorthands {
    ($($(#[$doc:meta])* $name:ident => $op:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Tensor> {
            self.binary(Binary::$op, a, b)
        }
    )*};
}

impl Context<'_> {
    binary_shorthands! {
        /// `a + b`.
        add => Add,
        /// `a - b`.
        sub => Sub,
        /// `a * b`.
        mul => Mul,
        /// `floor(a / b)`. For floats the quotient is rounded first, so unlike `//` it makes 10 of 1 and 0.1.
        floor_div => FloorDiv,
        /// The smaller of each pair.
        min => Min,
        /// The larger of each pair.
        max => Max,
        /// `a == b`.
        equal => Equal,
        /// `a > b`.
        greater => Greater,
        /// `a < b`.
        less => Less,
        /// Whether both are nonzero.
        and => And,
        /// Whether either is nonzero.
        or => Or,
    }

    /// `a / b`, which is floating-point even for integers.
    pub fn div(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Tensor> {
        let a = a.into();
        let b = b.into();
        self.binary_as(Binary::Div, result_type(&[&a, &b]).or_float(), a, b)
    }

    /// `op(a, b)`, in the operands' common type.
    pub fn binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Tensor> {
        let a = a.into();
        let b = b.into();
        let dtype = if op.is_logical() { DType::Bool } else { result_type(&[&a, &b]) };
        self.binary_as(op, dtype, a, b)
    }

    fn binary_as(&mut self, op: Binary, dtype: DType, a: Operand, b: Operand) -> Result<Tensor> {
        let working = match dtype {
            DType::Bool if !op.is_logical() => DType::I32,
            // PyTorch does not round a number to half precision first, and 1e-8 would become zero.
            DType::F16 if !(op.compares() || (fits_f16(&a) && fits_f16(&b))) => DType::F32,
            _ => dtype,
        };
        let rank = a.rank().max(b.rank());
        let a = self.aligned(a, working, rank)?;
        let b = self.aligned(b, working, rank)?;
        let result = self.layer(Layer::Binary(op), &[&a, &b])?;
        if op.compares() { Ok(result) } else { self.cast(result, dtype) }
    }

    /// `torch.where(condition, a, b)`.
    pub fn select(
        &mut self,
        condition: &Tensor,
        a: impl Into<Operand>,
        b: impl Into<Operand>,
    ) -> Result<Tensor> {
        let a = a.into();
        let b = b.into();
        let dtype = result_type(&[&a, &b]);
        let rank = condition.rank().max(a.rank()).max(b.rank());
        let condition = self.aligned(condition.into(), DType::Bool, rank)?;
        let a = self.aligned(a, dtype, rank)?;
        let b = self.aligned(b, dtype, rank)?;
        self.layer(Layer::Select, &[&condition, &a, &b])
    }

    /// `op(x)`. Integers stay integers for `Abs`, `Neg`, `Sign` and rounding, and otherwise become `F32`.
    pub fn unary(&mut self, op: Unary, x: &Tensor) -> Result<Tensor> {
        let dtype = match (op, x.dtype()) {
            (Unary::Not, _) => DType::Bool,
            (_, float) if float.is_float() => float,
            (Unary::Ceil | Unary::Floor | Unary::Round, _) | (Unary::Abs | Unary::Sign, DType::Bool) => {
                return Ok(x.clone());
            }
            (Unary::Neg, _) => return self.sub(0, x),
            (Unary::Abs | Unary::Sign, integer) => integer,
            _ => DType::F32,
        };
        let x = self.cast(x, dtype)?;
        self.layer(Layer::Unary(op), &[&x])
    }

    /// An activation function. Integers become `F32`.
    pub fn activation(&mut self, x: &Tensor, activation: Activation) -> Result<Tensor> {
        let x = self.cast(x, x.dtype().or_float())?;
        self.layer(Layer::Activation(activation), &[&x])
    }

    /// `torch.matmul(a, b)`.
    pub fn matmul(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.product(a, b, false)
    }

    /// `x @ weight.mT + bias`.
    pub fn linear(&mut self, x: &Tensor, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let product = self.product(x, weight, true)?;
        bias.map_or(Ok(product.clone()), |bias| self.add(&product, bias))
    }

    fn product(&mut self, a: &Tensor, b: &Tensor, transpose_b: bool) -> Result<Tensor> {
        ensure!(a.rank() > 0 && b.rank() > 0, "cannot multiply {} and {} as matrices", a.ty(), b.ty());
        let rank = a.rank().max(b.rank()).max(2);
        let left = self.with_rank(a, rank)?;
        let right = self.with_rank(b, rank)?;
        let transpose_b = transpose_b || b.rank() == 1;
        let result = if left.size(rank - 1) == 1 && !transpose_b {
            // An outer product is pointwise, and so keeps the precision of position tables.
            self.require_equal(&right.size(rank - 2), 1)?;
            self.mul(left, right)?
        } else {
            self.layer(Layer::MatMul { transpose_b }, &[&left, &right])?
        };
        let vectors = [(a, rank - 2), (b, rank - 1)].into_iter().filter(|(x, _)| x.rank() == 1);
        self.squeeze(&result, &vectors.map(|(_, axis)| axis).collect::<Vec<_>>())
    }

    fn aligned(&mut self, x: Operand, dtype: DType, rank: usize) -> Result<Tensor> {
        let x = self.cast(x, dtype)?;
        self.with_rank(&x, rank)
    }
}

fn fits_f16(operand: &Operand) -> bool {
    match operand.scalar().map(|scalar| scalar.to_f64().abs()) {
        Some(size) => size == 0.0 || !size.is_finite() || (6.2e-5..=65504.0).contains(&size),
        None => matches!(operand, Operand::Tensor(_)),
    }
}
