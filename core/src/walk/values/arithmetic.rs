//! Python's arithmetic on numbers that depend on the inputs' sizes.

use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{Dim, Real};

use super::value::Value;
use crate::walk::stop::{Result, Stop};

const BINARY: [(&str, Binary); 7] = [
    ("add", Binary::Add),
    ("sub", Binary::Sub),
    ("mul", Binary::Mul),
    ("div", Binary::Div),
    ("pow", Binary::Pow),
    ("min", Binary::Min),
    ("max", Binary::Max),
];
const TRANSCENDENTAL: [(&str, Unary); 10] = [
    ("exp", Unary::Exp),
    ("log", Unary::Log),
    ("sin", Unary::Sin),
    ("cos", Unary::Cos),
    ("tan", Unary::Tan),
    ("sinh", Unary::Sinh),
    ("cosh", Unary::Cosh),
    ("asin", Unary::Asin),
    ("acos", Unary::Acos),
    ("atan", Unary::Atan),
];

/// The result of the operator whose name, without its namespace, is `name`, or `None` if it is not one of these.
pub(crate) fn on_sizes(name: &str, inputs: &[Value]) -> Result<Option<Value>> {
    use Value::{Bool, Float, Int};
    Ok(Some(match (name, inputs) {
        ("add", [Int(a), Int(b)]) => Int(a + b),
        ("sub", [Int(a), Int(b)]) => Int(a - b),
        ("mul", [Int(a), Int(b)]) => Int(a * b),
        ("floordiv", [Int(a), Int(b)]) => Int(a.floor_div(b)),
        ("remainder", [Int(a), Int(b)]) => Int(a.modulo(b)),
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
        ("__and__", [Int(a), Int(b)]) => Int(common_bits(a, b)?),
        ("__or__", [Int(a), Int(b)]) => Int(a + b - common_bits(a, b)?),
        ("__xor__", [Int(a), Int(b)]) => Int(a + b - common_bits(a, b)? * 2),
        ("__lshift__", [Int(a), Int(b)]) => Int(a * power(&2.into(), b)?),
        ("__rshift__", [Int(a), Int(b)]) => Int(a.floor_div(power(&2.into(), b)?)),
        ("__range_length", [Int(start), Int(end), Int(step)]) => {
            Int((end - start).ceil_div(step).at_least(0))
        }
        ("__derive_index", [Int(index), Int(start), Int(step)]) => Int(start + index * step),
        ("min" | "max" | "sum", [Value::List(list)]) => {
            let step = if name == "sum" { "add" } else { name };
            let mut items = list.items().into_iter();
            let first = items.next();
            return items
                .try_fold(first, |sum, item| sum.map_or(Ok(None), |sum| on_sizes(step, &[sum, item])));
        }
        ("eq" | "ne" | "lt" | "le" | "gt" | "ge", [a, b]) => return Ok(compare(name, a, b)?.map(Bool)),
        // TorchScript makes a float of any power. One of whole numbers can then be turned back at no cost.
        ("pow", [Int(a), Int(b)]) if b.constant().is_some_and(|b| b >= 0) => Float(power(a, b)?.into()),
        (_, [a]) if let Some(a) = real(a) => return of_one_float(name, a),
        (_, [a, b]) if let Some((a, b)) = real(a).zip(real(b)) => return of_two_floats(name, &a, b),
        _ => return Ok(None),
    }))
}

fn of_one_float(name: &str, a: Real) -> Result<Option<Value>> {
    Ok(match name {
        "Int" => Some(Value::Int(rounded(a.trunc())?)),
        "floor" => Some(Value::Int(rounded(a.floor())?)),
        "ceil" => Some(Value::Int(rounded(a.ceil())?)),
        "round" => Some(Value::Float(rounded(a.round())?.into())),
        "Float" => Some(Value::Float(a)),
        "log2" => Some(Value::Float(a.log2())),
        "neg" => a.apply(Binary::Mul, -1.0).map(Value::Float),
        "abs" => a.map(Unary::Abs).map(Value::Float),
        "sqrt" => a.map(Unary::Sqrt).map(Value::Float),
        _ => transcendental(name).and_then(|op| a.map(op)).map(Value::Float),
    })
}

pub(crate) fn transcendental(name: &str) -> Option<Unary> {
    TRANSCENDENTAL.iter().find(|(own, _)| *own == name).map(|(_, op)| *op)
}

fn of_two_floats(name: &str, a: &Real, b: Real) -> Result<Option<Value>> {
    let quotient =
        || rounded(a.apply(Binary::Div, b.clone()).and_then(|ratio| ratio.floor())).map(Real::from);
    let result = match name {
        "floordiv" => Some(quotient()?),
        // Python's remainder is never rounded, and neither is this product.
        "remainder" if b.is_exact() => {
            quotient()?.apply(Binary::Mul, b).and_then(|whole| a.apply(Binary::Sub, whole))
        }
        _ => BINARY.iter().find(|(own, _)| *own == name).and_then(|(_, op)| a.apply(*op, b)),
    };
    Ok(result.map(Value::Float))
}

pub(crate) fn real(value: &Value) -> Option<Real> {
    match value {
        Value::Int(dim) | Value::Bool(dim) => Some(dim.clone().into()),
        Value::Float(real) => Some(real.clone()),
        _ => None,
    }
}

fn power(base: &Dim, exponent: &Dim) -> Result<Dim> {
    match exponent.constant() {
        Some(times @ 0..=62) => Ok((0..times).map(|_| base).product()),
        _ => {
            let float = Real::from(base.clone()).apply(Binary::Pow, exponent.clone());
            rounded(float.and_then(|float| float.floor()))
        }
    }
}

/// `a & b`, bit by bit. One that is never negative has only so many bits.
fn common_bits(a: &Dim, b: &Dim) -> Result<Dim> {
    let largest =
        [a, b].map(Dim::bounds).into_iter().filter(|(low, _)| *low >= 0).map(|(_, high)| high).min();
    let largest =
        largest.ok_or_else(|| Stop::unsupported("it takes the bits of sizes that may be negative"))?;
    let values = (0..i64::BITS - largest.leading_zeros()).map(|position| 1_i64 << position);
    Ok(values.map(|value| a.floor_div(value).modulo(2).at_most(b.floor_div(value).modulo(2)) * value).sum())
}

fn rounded(dim: Option<Dim>) -> Result<Dim> {
    dim.ok_or_else(|| {
        Stop::unsupported(
            "it rounds a float made from a dynamic size, which integers cannot reproduce exactly",
        )
    })
}

/// The comparison `name` as 1 or 0, or `None` if an operand is not a number.
pub(crate) fn compare(name: &str, a: &Value, b: &Value) -> Result<Option<Dim>> {
    if let (Value::Int(a) | Value::Bool(a), Value::Int(b) | Value::Bool(b)) = (a, b) {
        return Ok(Some(match name {
            "eq" => a.equal_to(b),
            "ne" => -a.equal_to(b) + 1,
            "lt" => a.less_than(b),
            "gt" => b.less_than(a),
            "le" => -b.less_than(a) + 1,
            _ => -a.less_than(b) + 1,
        }));
    }
    let Some((a, b)) = real(a).zip(real(b)) else { return Ok(None) };
    let less = || rounded(a.less_than(&b));
    let greater = || rounded(b.less_than(&a));
    Ok(Some(match name {
        "lt" => less()?,
        "gt" => greater()?,
        "le" => -greater()? + 1,
        "ge" => -less()? + 1,
        "ne" => less()? + greater()?,
        _ => -(less()? + greater()?) + 1,
    }))
}
