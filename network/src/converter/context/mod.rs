//! PyTorch's conventions on top of TensorRT's layers, so that a converter reads like its formula.

mod arithmetic;
mod control;
mod counts;
mod movement;
mod reduction;
mod value_ranges;

use std::f64::consts::LN_2;

use super::Operand;
use crate::dim::real::Form;
use crate::layer::Unary;
use crate::plugin::PluginCall;
use crate::{DType, Dim, Layer, Network, Node, Real, Relation, Result, Scalar, Tensor, Weights};

/// Up to this many elements, a tensor of one repeated value is stored, so that what follows can be folded.
const MAX_STORED_FILL: i64 = 1 << 20;

/// Adds the layers for one operator to a network.
///
/// Its methods promote types and broadcast as PyTorch does. [`Context::layer`] adds a layer as it is.
#[derive(Debug)]
pub struct Context<'a> {
    network: &'a mut Network,
    prefers_plugins: bool,
    capacity: Option<i64>,
}

impl<'a> Context<'a> {
    /// A context that adds to `network`.
    pub fn new(network: &'a mut Network) -> Self {
        Self { network, prefers_plugins: false, capacity: None }
    }

    /// Sets what [`Context::prefers_plugins`] answers.
    #[must_use]
    #[doc(hidden)]
    pub fn preferring_plugins(self, prefers_plugins: bool) -> Self {
        Self { prefers_plugins, ..self }
    }

    /// Whether the user asked for plugins where an operator has both a plugin and native layers.
    pub fn prefers_plugins(&self) -> bool {
        self.prefers_plugins
    }

    /// Adds any registered plugin, and returns the outputs that `call` declares.
    pub fn plugin(&mut self, call: PluginCall, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.network.add(Layer::Plugin(call.into()), inputs)
    }

    /// The node that makes `x`, unless it is an input.
    pub fn producer(&self, x: &Tensor) -> Option<&Node> {
        self.network.producer(x)
    }

    /// Adds one layer, under TensorRT's rules, and returns its first output.
    pub fn layer(&mut self, layer: Layer, inputs: &[&Tensor]) -> Result<Tensor> {
        self.network.add_one(layer, inputs)
    }

    /// Requires two sizes to be equal, and returns the simpler. The engine checks what cannot be proved.
    pub fn require_equal(&mut self, a: &Dim, b: impl Into<Dim>) -> Result<Dim> {
        self.network.unify(a, &b.into())
    }

    /// Requires `a >= b`. The engine checks what cannot be proved.
    pub fn require_at_least(&mut self, a: &Dim, b: impl Into<Dim>) -> Result<()> {
        self.network.require(a, Relation::AtLeast, &b.into())
    }

    /// A constant with the given elements, in row-major order.
    pub fn constant<T: Into<Scalar>>(
        &mut self,
        dtype: DType,
        shape: &[i64],
        values: impl IntoIterator<Item = T>,
    ) -> Result<Tensor> {
        self.layer(Layer::Constant(Weights::from_values(dtype, shape, values)?), &[])
    }

    /// A tensor or a number, as a tensor of type `dtype`.
    pub fn cast(&mut self, x: impl Into<Operand>, dtype: DType) -> Result<Tensor> {
        let x = x.into();
        if let Operand::Tensor(tensor) = &x
            && tensor.dtype() == dtype
        {
            return Ok(tensor.clone());
        }
        let tensor = match (x.scalar(), x) {
            (Some(value), _) | (_, Operand::Scalar(value)) => return self.constant(dtype, &[], [value]),
            (_, Operand::Size(dim)) => self.layer(Layer::Size(dim), &[])?,
            (_, Operand::Tensor(tensor) | Operand::Number(tensor)) => tensor,
        };
        if tensor.dtype() == dtype { Ok(tensor) } else { self.layer(Layer::Cast(dtype), &[&tensor]) }
    }

    /// A float that depends on the inputs' sizes, as an `F32` tensor of rank 0.
    pub fn real(&mut self, real: &Real) -> Result<Tensor> {
        let mut values = Vec::<Tensor>::new();
        for form in real.program().0 {
            values.push(match form {
                Form::Constant(value) => self.cast(value, DType::F32)?,
                Form::Size(dim) => self.cast(dim, DType::F32)?,
                Form::Binary(op, a, b) => self.binary(op, &values[a], &values[b])?,
                Form::Unary(op, a) => self.unary(op, &values[a])?,
                Form::Log2(a) => self.unary(Unary::Log, &values[a]).and_then(|log| self.div(log, LN_2))?,
                Form::Single(a) => values[a].clone(),
            });
        }
        Ok(values.swap_remove(values.len() - 1))
    }

    /// Computes `formula(x)` in `F32` and rounds once, to `x`'s type if that is floating-point, as PyTorch's
    /// kernels do for half-precision tensors.
    pub fn in_f32(
        &mut self,
        x: &Tensor,
        formula: impl FnOnce(&mut Self, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let wide = self.cast(x, DType::F32)?;
        let result = formula(self, &wide)?;
        self.cast(result, x.dtype().or_float())
    }

    /// `value`, as type `dtype`, broadcast to `shape`.
    pub fn full(&mut self, shape: &[Dim], value: impl Into<Operand>, dtype: DType) -> Result<Tensor> {
        let value = value.into();
        let count = shape.iter().product::<Dim>().constant();
        if let (Some(scalar), Some(sizes), Some(count @ 0..=MAX_STORED_FILL)) =
            (value.scalar(), Dim::constants(shape), count)
        {
            return self.constant(dtype, &sizes, std::iter::repeat_n(scalar, count as usize));
        }
        let value = self.cast(value, dtype)?;
        self.expand(&value, shape)
    }

    /// `0, 1, ..., length - 1` as `I64`.
    pub fn iota(&mut self, length: impl Into<Dim>) -> Result<Tensor> {
        let length = length.into();
        match length.constant() {
            Some(length @ 0..=MAX_STORED_FILL) => self.constant(DType::I64, &[length], 0..length),
            _ => self.layer(Layer::Iota { length }, &[]),
        }
    }
}
