//! Python's arithmetic on numbers that depend on the inputs' sizes.

use tch2trt_network::layer::Binary;
use tch2trt_network::{Dim, Real, Relation};

use super::value::Value;
use super::{Step, Stop, Walk};

impl Walk<'_> {
    /// The result of the operator whose name, without its namespace, is `name`, or `None` if it is not
    /// one of these.
    pub(super) fn arithmetic(&mut self, name: &str, inputs: &[Value]) -> Step<Option<Value>> {
        use Value::{Bool, Float, Int};
        Ok(Some(match (name, inputs) {
            ("add", [Int(a), Int(b)]) => Int(a + b),
            ("sub", [Int(a), Int(b)]) => Int(a - b),
            ("mul", [Int(a), Int(b)]) => Int(a * b),
            ("floordiv", [Int(a), Int(b)]) => Int(a.floor_div(self.divisor(b)?)),
            ("remainder", [Int(a), Int(b)]) => Int(a.modulo(self.divisor(b)?)),
            ("min", [Int(a), Int(b)]) => Int(a.at_most(b)),
            ("max", [Int(a), Int(b)]) => Int(a.at_least(b)),
            ("neg", [Int(a)]) => Int(-a),
            ("abs", [Int(a)]) => Int(a.abs()),
            ("Int" | "floor" | "ceil", [Int(a) | Bool(a)]) => Int(a.clone()),
            ("Bool", [Int(a)]) => Bool(-a.equal_to(0) + 1),
            ("__not__", [Bool(a)]) => Bool(-a + 1),
            ("__and__", [Bool(a), Bool(b)]) => Bool((a + b).equal_to(2)),
            ("__or__", [Bool(a), Bool(b)]) => Bool(-(a + b).equal_to(0) + 1),
            ("__xor__", [Bool(a), Bool(b)]) => Bool((a + b).equal_to(1)),
            ("__range_length", [Int(start), Int(end), Int(step)]) => {
                Int((end - start).ceil_div(self.divisor(step)?).at_least(0))
            }
            ("__derive_index", [Int(index), Int(start), Int(step)]) => Int(start + index * step),
            ("min" | "max" | "sum", [Value::List(list)]) => {
                let (step, mut items) = (if name == "sum" { "add" } else { name }, list.items().into_iter());
                let first = items.next();
                return items.try_fold(first, |sum, item| {
                    sum.map_or(Ok(None), |sum| self.arithmetic(step, &[sum, item]))
                });
            }
            ("eq" | "ne" | "lt" | "le" | "gt" | "ge", [a, b]) => return Ok(compare(name, a, b)?.map(Bool)),
            ("Int", [Float(a)]) => Int(rounded(a.trunc())?),
            ("floor", [Float(a)]) => Int(rounded(a.floor())?),
            ("ceil", [Float(a)]) => Int(rounded(a.ceil())?),
            ("Float", [a]) => return Ok(real(a).map(Float)),
            ("neg", [a]) => return Ok(apply(Binary::Mul, a, &Float((-1.0).into()))),
            ("sqrt", [a]) => return Ok(apply(Binary::Pow, a, &Float(0.5.into()))),
            ("floordiv", [a, b]) => match apply(Binary::Div, a, b) {
                Some(Float(quotient)) => Float(rounded(quotient.floor())?.into()),
                _ => return Ok(None),
            },
            (_, [a, b]) => {
                let ops = [
                    Binary::Add,
                    Binary::Sub,
                    Binary::Mul,
                    Binary::Div,
                    Binary::Pow,
                    Binary::Min,
                    Binary::Max,
                ];
                let named =
                    ["add", "sub", "mul", "div", "pow", "min", "max"].iter().position(|known| *known == name);
                return Ok(named.and_then(|index| apply(ops[index], a, b)));
            }
            _ => return Ok(None),
        }))
    }

    fn divisor(&mut self, dim: &Dim) -> Step<Dim> {
        self.network.require(&dim.abs(), Relation::AtLeast, &1.into())?;
        Ok(dim.clone())
    }
}

pub(super) fn real(value: &Value) -> Option<Real> {
    match value {
        Value::Int(dim) | Value::Bool(dim) => Some(dim.clone().into()),
        Value::Float(real) => Some(real.clone()),
        _ => None,
    }
}

fn apply(op: Binary, a: &Value, b: &Value) -> Option<Value> {
    real(a)?.apply(op, real(b)?).map(Value::Float)
}

fn rounded(dim: Option<Dim>) -> Step<Dim> {
    dim.ok_or_else(|| {
        Stop::unsupported(
            "it rounds a float made from a dynamic size, which integers cannot reproduce exactly",
        )
    })
}

fn compare(name: &str, a: &Value, b: &Value) -> Step<Option<Dim>> {
    let (less, greater) = match (a, b, apply(Binary::Sub, a, b)) {
        (Value::Int(a) | Value::Bool(a), Value::Int(b) | Value::Bool(b), _) => match name {
            "eq" => return Ok(Some(a.equal_to(b))),
            "ne" => return Ok(Some(-a.equal_to(b) + 1)),
            _ => (a.less_than(b), b.less_than(a)),
        },
        (.., Some(Value::Float(gap))) => {
            (rounded(gap.floor())?.less_than(0), (-rounded(gap.ceil())?).less_than(0))
        }
        _ => return Ok(None),
    };
    Ok(Some(match name {
        "lt" => less,
        "gt" => greater,
        "le" => -greater + 1,
        "ge" => -less + 1,
        "ne" => less + greater,
        _ => -(less + greater) + 1,
    }))
}
