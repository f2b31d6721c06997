//! Python's arithmetic on numbers that depend on the data, as those from `item()` do.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Unary;
use tch2trt_network::{DType, Tensor};

use super::floats::is_float;
use super::numbers::{real, transcendental};
use super::value::Value;
use super::{Step, Stop, Walk};

impl Walk<'_> {
    /// As [`Walk::arithmetic`] where an operand depends on the data, and so is a tensor of rank 0.
    pub(super) fn arithmetic_on_data(&mut self, name: &str, inputs: &[Value]) -> Step<Option<Tensor>> {
        if let ("min" | "max" | "sum", [Value::List(list)]) = (name, inputs) {
            return self.combined(if name == "sum" { "add" } else { name }, list.items());
        }
        let is_number = |input: &Value| matches!(input, Value::Number(..)) || real(input).is_some();
        if !inputs.iter().all(is_number) || !inputs.iter().any(|input| matches!(input, Value::Number(..))) {
            return Ok(None);
        }
        let makes_a_float =
            matches!(name, "Float" | "div" | "sqrt" | "pow") || transcendental(name).is_some();
        if makes_a_float || inputs.iter().any(is_float) {
            return self.float_arithmetic(name, inputs);
        }
        let mut operands = inputs.iter().map(|input| self.number(input)).collect::<Step<Vec<_>>>()?;
        let mut ctx = Context::new(&mut self.network);
        if !matches!(name, "Bool" | "__not__" | "__and__" | "__or__") {
            operands =
                operands.iter().map(|operand| ctx.cast(operand, DType::I64)).collect::<Result<_, _>>()?;
        }
        Ok(Some(match (name, &operands[..]) {
            ("Int" | "floor" | "ceil", [a]) => a.clone(),
            ("Bool", [a]) => ctx.cast(a, DType::Bool)?,
            ("neg", [a]) => ctx.unary(Unary::Neg, a)?,
            ("abs", [a]) => ctx.unary(Unary::Abs, a)?,
            ("__not__", [a]) => ctx.unary(Unary::Not, a)?,
            ("add", [a, b]) => ctx.add(a, b)?,
            ("sub", [a, b]) => ctx.sub(a, b)?,
            ("mul", [a, b]) => ctx.mul(a, b)?,
            ("floordiv", [a, b]) => ctx.floor_div(a, b)?,
            ("remainder", [a, b]) => {
                let whole = ctx.floor_div(a, b).and_then(|times| ctx.mul(times, b))?;
                ctx.sub(a, whole)?
            }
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

    /// The items of a list, combined from the left, if any depends on the data.
    fn combined(&mut self, name: &str, items: Vec<Value>) -> Step<Option<Tensor>> {
        if !items.iter().any(|item| matches!(item, Value::Number(..))) {
            return Ok(None);
        }
        let mut result = items[0].clone();
        for item in &items[1..] {
            let pair = [result, item.clone()];
            let on_data = self.arithmetic_on_data(name, &pair)?.map(|number| Value::Number(number, None));
            let Some(next) = on_data.map_or_else(|| self.arithmetic(name, &pair), |next| Ok(Some(next)))?
            else {
                return Ok(None);
            };
            result = next;
        }
        self.number(&result).map(Some)
    }

    /// `x.tolist()`.
    pub(super) fn items_of(&mut self, x: &Value) -> Step<Value> {
        let Some(ty) = x.tensors().pop().and_then(|x| x.content().ty()) else { return Ok(Value::Unknown) };
        let Some(length) = ty.shape.first() else {
            return self.call_aten("item", "", std::slice::from_ref(x));
        };
        let Some(length) = length.constant() else {
            return Err(Stop::unsupported("it makes a list whose length is known only at run time"));
        };
        let item = |index: i64| {
            self.count_step()?;
            let row = self.call_aten(
                "select",
                "int",
                &[x.clone(), Value::Int(0.into()), Value::Int(index.into())],
            )?;
            self.items_of(&row)
        };
        (0..length).map(item).collect::<Step<_>>().map(Value::list)
    }
}
