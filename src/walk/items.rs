//! Python's arithmetic on numbers that depend on the data, as those from `item()` do.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Unary;
use tch2trt_network::{DType, Tensor};

use super::numbers::real;
use super::value::Value;
use super::{Step, Walk};

impl Walk<'_> {
    /// As [`Walk::arithmetic`] where an operand depends on the data, and so is a tensor of rank 0.
    pub(super) fn arithmetic_on_data(&mut self, name: &str, inputs: &[Value]) -> Step<Option<Tensor>> {
        let is_number = |input: &Value| matches!(input, Value::Number(..)) || real(input).is_some();
        if !inputs.iter().all(is_number) || !inputs.iter().any(|input| matches!(input, Value::Number(..))) {
            return Ok(None);
        }
        let operands = inputs.iter().map(|input| self.number(input)).collect::<Step<Vec<_>>>()?;
        let mut ctx = Context::new(&mut self.network);
        Ok(Some(match (name, &operands[..]) {
            ("Int", [a]) => ctx.cast(a, DType::I64)?,
            ("Float", [a]) => ctx.cast(a, DType::F32)?,
            ("Bool", [a]) => ctx.cast(a, DType::Bool)?,
            ("neg", [a]) => ctx.unary(Unary::Neg, a)?,
            ("abs", [a]) => ctx.unary(Unary::Abs, a)?,
            ("__not__", [a]) => ctx.unary(Unary::Not, a)?,
            ("add", [a, b]) => ctx.add(a, b)?,
            ("sub", [a, b]) => ctx.sub(a, b)?,
            ("mul", [a, b]) => ctx.mul(a, b)?,
            ("div", [a, b]) => ctx.div(a, b)?,
            ("floordiv", [a, b]) => ctx.floor_div(a, b)?,
            ("remainder", [a, b]) => {
                let whole = ctx.floor_div(a, b).and_then(|times| ctx.mul(times, b))?;
                ctx.sub(a, whole)?
            }
            ("floor", [a]) => ctx.unary(Unary::Floor, a).and_then(|x| ctx.cast(x, DType::I64))?,
            ("ceil", [a]) => ctx.unary(Unary::Ceil, a).and_then(|x| ctx.cast(x, DType::I64))?,
            ("sqrt", [a]) => ctx.unary(Unary::Sqrt, a)?,
            ("__range_length", [start, end, step]) => {
                let negated = ctx.sub(start, end).and_then(|gap| ctx.floor_div(gap, step))?;
                ctx.sub(0, negated).and_then(|length| ctx.max(length, 0))?
            }
            ("__derive_index", [index, start, step]) => {
                ctx.mul(index, step).and_then(|offset| ctx.add(start, offset))?
            }
            ("min", [a, b]) => ctx.min(a, b)?,
            ("max", [a, b]) => ctx.max(a, b)?,
            ("__and__", [a, b]) if a.dtype() == DType::Bool => ctx.and(a, b)?,
            ("__or__", [a, b]) if a.dtype() == DType::Bool => ctx.or(a, b)?,
            ("eq", [a, b]) => ctx.equal(a, b)?,
            ("ne", [a, b]) => ctx.equal(a, b).and_then(|equal| ctx.unary(Unary::Not, &equal))?,
            ("lt", [a, b]) | ("gt", [b, a]) => ctx.less(a, b)?,
            ("le", [a, b]) | ("ge", [b, a]) => {
                let (less, equal) = (ctx.less(a, b)?, ctx.equal(a, b)?);
                ctx.or(less, equal)?
            }
            _ => return Ok(None),
        }))
    }
}
