//! Arithmetic on sizes as traces record it: in tensors of rank 0, which stay symbolic.

use tch2trt_network::{DType, Dim, Scalar, Tensor};

use crate::frontend::Schema;
use crate::host;
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::arithmetic::real;
use crate::walk::values::schemas::argument;
use crate::walk::values::value::{Content, Value};

/// A number, and its type if it is in a real tensor rather than one that stands for a Python number.
type Operand = (Value, Option<DType>);

impl Walk<'_> {
    /// The operator's result, if all its operands are sizes or constants and it can stay symbolic.
    pub(crate) fn size_arithmetic(&mut self, schema: &Schema, inputs: &[Value]) -> Result<Option<Content>> {
        let argument = |name: &str| argument(schema, inputs, name);
        let name = schema.functional_name();
        if let ("aten::min" | "aten::max", [Value::Tensor(sizes)]) = (&*name, inputs)
            && let Content::Network(sizes) = sizes.content()
        {
            let extreme = self.extreme_size(&name, &sizes);
            return Ok(extreme.map(|size| Content::Size(Value::Int(size).into(), DType::I64)));
        }
        let Some((a, a_type)) = inputs.first().and_then(operand) else { return Ok(None) };
        let own = a_type.unwrap_or(if matches!(a, Value::Float(_)) { DType::F64 } else { DType::I64 });
        let result = match (&*name, argument("other").and_then(operand)) {
            _ if matches!(a, Value::Bool(_)) => None,
            ("prim::NumToTensor" | "aten::detach" | "aten::clone" | "aten::contiguous", _) => Some((a, own)),
            ("aten::to", None) if argument("other").is_none() => {
                let to = argument("dtype").and_then(Value::int).map_or(Some(own), DType::from_torch);
                to.map(|to| (a, to))
            }
            ("aten::tensor" | "aten::scalar_tensor", _) => {
                let default =
                    if own == DType::F64 || name == "aten::scalar_tensor" { DType::F32 } else { own };
                let to = argument("dtype").and_then(Value::int).map_or(Some(default), DType::from_torch);
                to.map(|to| (a, to))
            }
            ("aten::neg" | "aten::floor" | "aten::ceil" | "aten::round", _) if inputs.len() == 1 => {
                self.unless_inexact(&name[6..], &[a])?.map(|a| (a, own))
            }
            ("aten::log2", _) if own.is_float() => self.unless_inexact("log2", &[a])?.map(|a| (a, own)),
            ("aten::reciprocal", _) => {
                self.size_binary("aten::div", "", (Value::Float(1.0.into()), None), (a, a_type))?
            }
            (_, Some(b)) if argument("alpha").is_none_or(|alpha| alpha.int() == Some(1)) => {
                let rounding = if let Some(Value::Str(mode)) = argument("rounding_mode") { mode } else { "" };
                self.size_binary(&name, rounding, (a, a_type), b)?
            }
            _ => None,
        };
        let Some((value, dtype)) = result else { return Ok(None) };
        Ok(self.converted(value, dtype)?.map(|value| Content::Size(value.into(), dtype)))
    }

    /// The least or the greatest element of a tensor that was made from sizes, such as `torch.tensor(x.shape)`.
    fn extreme_size(&mut self, name: &str, sizes: &Tensor) -> Option<Dim> {
        let ctx = self.builder.context();
        let each: Option<Vec<_>> =
            (0..sizes.count().constant()?).map(|index| ctx.size_in(sizes, index)).collect();
        each?.into_iter().reduce(|a, b| if name == "aten::min" { a.at_most(b) } else { a.at_least(b) })
    }

    fn size_binary(
        &mut self,
        name: &str,
        rounding: &str,
        a: Operand,
        b: Operand,
    ) -> Result<Option<(Value, DType)>> {
        let mut dtype = [a.1, b.1].into_iter().flatten().fold(DType::I32, DType::promote);
        let is_float = |operand: &Operand| matches!(operand.0, Value::Float(_));
        if is_float(&a) || is_float(&b) || (name == "aten::div" && rounding.is_empty()) {
            dtype = dtype.or_float();
        }
        let (Some(a), Some(b)) = (self.converted(a.0, dtype)?, self.converted(b.0, dtype)?) else {
            return Ok(None);
        };
        let positive = |value: &Value| matches!(value, Value::Int(dim) if dim.bounds().0 >= 0);
        let (op, operands) = match (name, rounding) {
            ("aten::add" | "aten::sub" | "aten::mul" | "aten::remainder" | "aten::div", "") => {
                (&name[6..], [a, b])
            }
            ("aten::rsub", _) => ("sub", [b, a]),
            // TorchScript's own `//` on floats rounds the quotient first, and a tensor's does not.
            ("aten::floor_divide", _) | ("aten::div", "floor") if dtype.is_float() => {
                let quotient = real(&a).zip(real(&b)).and_then(|(a, b)| a.floor_div(&b));
                return Ok(quotient.map(|quotient| (Value::Float(quotient.into()), dtype)));
            }
            ("aten::floor_divide", _) | ("aten::div", "floor") => ("floordiv", [a, b]),
            ("aten::div", "trunc") if positive(&a) && positive(&b) => ("floordiv", [a, b]),
            ("aten::min" | "aten::minimum", _) => ("min", [a, b]),
            ("aten::max" | "aten::maximum", _) => ("max", [a, b]),
            _ => return Ok(None),
        };
        Ok(self.unless_inexact(op, &operands)?.map(|value| (value, dtype)))
    }

    /// `value` as a tensor of type `dtype` would hold it.
    fn converted(&mut self, value: Value, dtype: DType) -> Result<Option<Value>> {
        match dtype {
            DType::I32 | DType::I64 => self.unless_inexact("Int", &[value]),
            DType::F32 => Ok(real(&value).map(|real| Value::Float(real.single()))),
            DType::F64 => Ok(real(&value).map(Value::Float)),
            _ => Ok(None),
        }
    }

    /// What cannot stay symbolic is not refused: the operator's converter can still compute it.
    fn unless_inexact(&mut self, name: &str, inputs: &[Value]) -> Result<Option<Value>> {
        match self.arithmetic(name, inputs) {
            Err(Stop::Unsupported(_)) => Ok(None),
            other => other,
        }
    }
}

fn operand(value: &Value) -> Option<Operand> {
    let Value::Tensor(tensor) = value else { return real(value).map(|_| (value.clone(), None)) };
    let content = tensor.content();
    if let Content::Size(value, dtype) = &content {
        return Some((Value::clone(value), Some(*dtype)));
    }
    let weights = host::Tensor::to_weights(content.constant().filter(|tensor| tensor.dim() == 0)?).ok()?;
    let value = match weights.values().next()? {
        Scalar::Float(value) => Value::Float(value.into()),
        Scalar::Int(value) => Value::Int(value.into()),
        Scalar::Bool(_) => return None,
    };
    Some((value, (!content.is_number()).then(|| weights.dtype())))
}
