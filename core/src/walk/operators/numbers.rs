//! Python's arithmetic on numbers that are known only at run time: sizes, and those from `item()`.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Unary;
use tch2trt_network::{DType, Relation, Tensor};

use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::arithmetic::{compare, on_sizes, real, transcendental};
use crate::walk::values::value::Value;

impl Walk<'_> {
    /// Computes [`on_sizes`], and requires that no divisor is zero.
    pub(crate) fn arithmetic(&mut self, name: &str, inputs: &[Value]) -> Result<Option<Value>> {
        if let ("floordiv" | "remainder" | "__range_length", [.., Value::Int(divisor)]) = (name, inputs) {
            self.builder.network_mut().require(&divisor.abs(), Relation::AtLeast, &1.into())?;
        }
        // TorchScript gives an infinity here, but an exported program is Python, which raises an error. A decomposed
        // resize does that at a size of 1.
        if let ("div", [_, divisor]) = (name, inputs)
            && self.module.is_exported()
            && let Ok(Some(is_nonzero)) = compare("ne", divisor, &Value::of_int(0))
            && is_nonzero.constant().is_none()
            && !is_nonzero.depends_on_data()
        {
            self.require(&Value::Bool(is_nonzero), "a divisor that it computes from sizes not to be zero")?;
        }
        on_sizes(name, inputs)
    }

    /// The result of arithmetic where an operand depends on the data, and so is a tensor of rank 0.
    pub(crate) fn arithmetic_on_data(&mut self, name: &str, inputs: &[Value]) -> Result<Option<Tensor>> {
        if let ("min" | "max" | "sum", [Value::List(list)]) = (name, inputs) {
            return self.combined(if name == "sum" { "add" } else { name }, list.items());
        }
        let is_number = |input: &Value| matches!(input, Value::Number(..)) || real(input).is_some();
        if !inputs.iter().all(is_number) || !inputs.iter().any(|input| matches!(input, Value::Number(..))) {
            return Ok(None);
        }
        let makes_a_float =
            matches!(name, "Float" | "div" | "sqrt" | "pow") || transcendental(name).is_some();
        if makes_a_float || inputs.iter().any(Value::is_float) {
            return self.floats().arithmetic(name, inputs);
        }
        let operands = inputs.iter().map(|input| self.builder.number(input)).collect::<Result<Vec<_>>>()?;
        integer_arithmetic(&mut Context::new(self.builder.network_mut()), name, operands)
    }

    /// The items of a list, combined from the left, if any depends on the data.
    fn combined(&mut self, name: &str, items: Vec<Value>) -> Result<Option<Tensor>> {
        if !items.iter().any(|item| matches!(item, Value::Number(..))) {
            return Ok(None);
        }
        let mut result = items[0].clone();
        for item in &items[1..] {
            let pair = [result, item.clone()];
            result = if let Some(number) = self.arithmetic_on_data(name, &pair)? {
                Value::Number(number, None)
            } else if let Some(size) = self.arithmetic(name, &pair)? {
                size
            } else {
                return Ok(None);
            };
        }
        self.builder.number(&result).map(Some)
    }

    /// The result of `x.tolist()`.
    pub(crate) fn items_of(&mut self, x: &Value) -> Result<Value> {
        let Some(ty) = x.tensor_type() else { return Ok(Value::Unknown) };
        let Some(length) = ty.shape.first() else {
            return self.call_aten("item", "", std::slice::from_ref(x));
        };
        let Some(length) = length.constant() else {
            return Err(Stop::unsupported("it makes a list whose length is known only at run time"));
        };
        let item = |index: i64| {
            self.budget.count_node(&self.builder)?;
            let row =
                self.call_aten("select", "int", &[x.clone(), Value::of_int(0), Value::of_int(index)])?;
            self.items_of(&row)
        };
        (0..length).map(item).collect::<Result<_>>().map(Value::list)
    }
}

/// The result of the operator `name` on integers and truths of rank 0, or `None` if it is not arithmetic.
fn integer_arithmetic(ctx: &mut Context, name: &str, mut operands: Vec<Tensor>) -> Result<Option<Tensor>> {
    if !matches!(name, "Bool" | "__not__" | "__and__" | "__or__") {
        operands = operands.iter().map(|operand| ctx.cast(operand, DType::I64)).collect::<Result<_, _>>()?;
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
            let less = ctx.less(a, b)?;
            let equal = ctx.equal(a, b)?;
            ctx.or(less, equal)?
        }
        _ => return Ok(None),
    }))
}
