//! Floats that depend on the data. Python holds them as doubles, and the walk as `F32` tensors.
//!
//! What `item()` gives is exactly its tensor. For what is computed from that, the double is computed too, and the
//! tensor is that double rounded, or comes close to it. Whichever of the two nothing reads is pruned.

use std::collections::HashMap;

use tch2trt_network::converter::Context;
use tch2trt_network::double::{Double, Rounding};
use tch2trt_network::formula::formula;
use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{DType, Layer, Tensor, TensorId};

use super::builder::Builder;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::arithmetic::{real, transcendental};
use crate::walk::values::value::Value;

/// An operation on doubles takes about a hundred layers, and TensorRT's time to fuse a chain of them grows with the
/// square of its length. So the double is known only this many operations deep, and for this many in all.
const DEEPEST: usize = 12;
const MOST_OPERATIONS: usize = 256;
/// A float that tensors are computed with is rounded from its double only within these smaller limits.
const DEEPEST_FOR_TENSORS: usize = 4;
const MOST_OPERATIONS_FOR_TENSORS: usize = 32;
/// The bits in the largest quotient whose remainder can be found.
const QUOTIENT_BITS: i64 = 160;

/// What is known of the doubles behind the tensors.
#[derive(Default)]
pub(crate) struct Floats {
    /// The floats that are not exactly their tensors.
    rounded: HashMap<TensorId, Rounded>,
    operations: usize,
    /// Whether a float whose double is unknown has gone into a loop or a conditional.
    carries_inexact: bool,
}

struct Rounded {
    double: Option<Double>,
    /// The operations on the longest way to it.
    depth: usize,
}

/// Arithmetic on such floats, which adds layers through `builder`.
pub(crate) struct FloatBuilder<'a, 'b> {
    floats: &'a mut Floats,
    builder: &'a mut Builder<'b>,
}

impl<'a, 'b> FloatBuilder<'a, 'b> {
    pub(crate) fn new(floats: &'a mut Floats, builder: &'a mut Builder<'b>) -> Self {
        Self { floats, builder }
    }

    /// The result of the operator `name`, where it or an operand is a float, or `None` if it is not arithmetic.
    pub(crate) fn arithmetic(&mut self, name: &str, inputs: &[Value]) -> Result<Option<Tensor>> {
        let binary = |op| move |ctx: &mut Context, [a, b]: [&Double; 2]| a.binary(ctx, op, b);
        Ok(Some(match (name, inputs) {
            ("Float", [a]) if a.is_float() => self.builder.number(a)?,
            ("Float", [a]) => self.float([a], |_, [a]| Ok(a.clone()), |_, [a]| Ok(a.clone()))?,
            ("neg", [a]) => self.exact_in_f32(
                [a],
                |ctx, [a]| ctx.unary(Unary::Neg, a),
                |ctx, a| Double::compute(ctx, a, |[a]| a.negated()),
            )?,
            ("abs", [a]) => self.exact_in_f32(
                [a],
                |ctx, [a]| ctx.unary(Unary::Abs, a),
                |ctx, a| Double::compute(ctx, a, |[a]| a.abs()),
            )?,
            ("round", [a]) => self.exact_in_f32(
                [a],
                |ctx, [a]| ctx.unary(Unary::Round, a),
                |ctx, a| Double::compute(ctx, a, |[a]| a.whole(Rounding::Nearest)),
            )?,
            ("min", [a, b]) => self.exact_in_f32(
                [a, b],
                |ctx, pair| formula(ctx, pair, |[a, b]| a.lt(b).select(a, b)),
                binary(Binary::Min),
            )?,
            ("max", [a, b]) => self.exact_in_f32(
                [a, b],
                |ctx, pair| formula(ctx, pair, |[a, b]| a.gt(b).select(a, b)),
                binary(Binary::Max),
            )?,
            ("sqrt", [a]) => self.float(
                [a],
                |ctx, [a]| ctx.unary(Unary::Sqrt, a),
                |ctx, a| Double::compute(ctx, a, |[a]| a.sqrt()),
            )?,
            ("pow", [a, b]) if constant(b) == Some(0.5) => {
                return self.arithmetic("sqrt", std::slice::from_ref(a));
            }
            ("pow", [a, b]) if constant(b) == Some(2.0) => {
                return self.arithmetic("mul", &[a.clone(), a.clone()]);
            }
            ("pow", [a, b]) => self.only_in_f32([a, b], |ctx, [a, b]| ctx.binary(Binary::Pow, a, b))?,
            (_, [a]) if let Some(op) = transcendental(name) => {
                self.only_in_f32([a], |ctx, [a]| ctx.unary(op, a))?
            }
            ("add", [a, b]) => self.float([a, b], |ctx, [a, b]| ctx.add(a, b), binary(Binary::Add))?,
            ("sub", [a, b]) => self.float([a, b], |ctx, [a, b]| ctx.sub(a, b), binary(Binary::Sub))?,
            ("mul", [a, b]) => self.float([a, b], |ctx, [a, b]| ctx.mul(a, b), binary(Binary::Mul))?,
            ("div", [a, b]) => self.float([a, b], |ctx, [a, b]| ctx.div(a, b), binary(Binary::Div))?,
            // These two are TorchScript's formulas, which round where Python's do not.
            ("floordiv", [a, b]) => self.only_exactly([a, b], |ctx, pair| {
                Double::compute(ctx, pair, |[a, b]| a.quotient(b).whole(Rounding::Down))
            })?,
            ("remainder", [a, b]) => self.only_exactly([a, b], |ctx, pair| {
                Double::compute(ctx, pair, |[a, b]| b.sum(a.fmod(b, QUOTIENT_BITS)).fmod(b, 1))
            })?,
            ("Int", [a]) => self.integer(a, None, Rounding::TowardsZero)?,
            ("floor", [a]) => self.integer(a, Some(Unary::Floor), Rounding::Down)?,
            ("ceil", [a]) => self.integer(a, Some(Unary::Ceil), Rounding::Up)?,
            ("Bool", [a]) => return self.arithmetic("ne", &[a.clone(), Value::Float(0.0.into())]),
            ("eq", [a, b]) => self.equal(a, b)?,
            ("ne", [a, b]) => {
                self.equal(a, b).and_then(|equal| Ok(self.builder.context().unary(Unary::Not, &equal)?))?
            }
            ("lt", [a, b]) | ("gt", [b, a]) => self.less(a, b)?,
            ("le", [a, b]) | ("ge", [b, a]) => {
                let less = self.less(a, b)?;
                let equal = self.equal(a, b)?;
                self.builder.context().or(less, equal)?
            }
            _ => return Ok(None),
        }))
    }

    /// An `F32` tensor of rank 0 as a float that is exactly that. The same tensor may have been made of a double.
    pub(crate) fn item(&mut self, x: Tensor) -> Result<Tensor> {
        if !self.floats.rounded.contains_key(&x.id()) {
            return Ok(x);
        }
        Ok(self.builder.context().layer(Layer::Cast(DType::F32), &[&x])?)
    }

    /// A float in the form that a loop or a conditional carries.
    pub(crate) fn pack(&mut self, value: &Value) -> Result<Tensor> {
        let double = match self.double(value)? {
            Some(double) => double,
            None => {
                self.floats.carries_inexact = true;
                let single = self.builder.number(value)?;
                Double::of(&mut self.builder.context(), &single)?
            }
        };
        Ok(double.packed(&mut self.builder.context())?)
    }

    /// Undoes [`Self::pack`].
    pub(crate) fn unpack(&mut self, packed: &Tensor) -> Result<Tensor> {
        let double = Double::unpacked(&mut self.builder.context(), packed)?;
        let single = double.single(&mut self.builder.context())?;
        let double = if self.floats.carries_inexact { None } else { Some(double) };
        self.floats.rounded.insert(single.id(), Rounded { double, depth: 0 });
        Ok(single)
    }

    /// The result of an operation that `in_f32` approximates and `in_f64` computes.
    fn float<const N: usize>(
        &mut self,
        inputs: [&Value; N],
        in_f32: impl FnOnce(&mut Context, [&Tensor; N]) -> Built<Tensor>,
        in_f64: impl FnOnce(&mut Context, [&Double; N]) -> Built<Double>,
    ) -> Result<Tensor> {
        let Rounded { double, depth } = self.in_f64(inputs, in_f64)?;
        let is_affordable =
            depth <= DEEPEST_FOR_TENSORS && self.floats.operations <= MOST_OPERATIONS_FOR_TENSORS;
        // One operation on exact operands gives the same in `F32` as it does when rounded from a double.
        let is_needless = inputs.iter().all(|input| self.is_single(input));
        let single = match &double {
            Some(double) if is_affordable && !is_needless => double.single(&mut self.builder.context())?,
            _ => {
                if !is_needless {
                    self.builder.note_narrowed_float();
                }
                self.in_f32(inputs, in_f32)?
            }
        };
        self.floats.rounded.insert(single.id(), Rounded { double, depth });
        Ok(single)
    }

    /// Works as [`Self::float`] does, for an operation that never rounds.
    fn exact_in_f32<const N: usize>(
        &mut self,
        inputs: [&Value; N],
        in_f32: impl FnOnce(&mut Context, [&Tensor; N]) -> Built<Tensor>,
        in_f64: impl FnOnce(&mut Context, [&Double; N]) -> Built<Double>,
    ) -> Result<Tensor> {
        if inputs.iter().all(|input| self.is_single(input)) {
            self.in_f32(inputs, in_f32)
        } else {
            self.float(inputs, in_f32, in_f64)
        }
    }

    /// Works as [`Self::float`] does, for an operation that a small error in an operand can change completely.
    fn only_exactly(
        &mut self,
        inputs: [&Value; 2],
        in_f64: impl FnOnce(&mut Context, [&Double; 2]) -> Built<Double>,
    ) -> Result<Tensor> {
        let rounded = self.in_f64(inputs, in_f64)?;
        let single = rounded.double.as_ref().ok_or_else(inexact)?.single(&mut self.builder.context())?;
        self.floats.rounded.insert(single.id(), rounded);
        Ok(single)
    }

    /// The result of an operation whose double is not computed. It can feed tensors, but cannot be rounded or compared.
    fn only_in_f32<const N: usize>(
        &mut self,
        inputs: [&Value; N],
        in_f32: impl FnOnce(&mut Context, [&Tensor; N]) -> Built<Tensor>,
    ) -> Result<Tensor> {
        self.builder.note_narrowed_float();
        let single = self.in_f32(inputs, in_f32)?;
        self.floats.rounded.insert(single.id(), Rounded { double: None, depth: 0 });
        Ok(single)
    }

    fn integer(&mut self, value: &Value, in_f32: Option<Unary>, rounding: Rounding) -> Result<Tensor> {
        if self.is_single(value) {
            return self.in_f32([value], |ctx, [x]| {
                let whole = in_f32.map_or(Ok(x.clone()), |op| ctx.unary(op, x))?;
                ctx.cast(whole, DType::I64)
            });
        }
        let double = self.double(value)?.ok_or_else(inexact)?;
        Ok(Double::read(&mut self.builder.context(), [&double], |[x]| x.integer(rounding))?)
    }

    fn less(&mut self, a: &Value, b: &Value) -> Result<Tensor> {
        // No `F32` lies between a constant and its neighbours of that type, so one of those can stand for it.
        let a =
            &constant(a).filter(|_| self.is_single(b)).map_or(a.clone(), |a| float_value(single_below(a)));
        let b =
            &constant(b).filter(|_| self.is_single(a)).map_or(b.clone(), |b| float_value(-single_below(-b)));
        if self.is_single(a) && self.is_single(b) {
            return self.in_f32([a, b], |ctx, [a, b]| ctx.less(a, b));
        }
        let doubles = self.doubles([a, b])?.ok_or_else(inexact)?;
        Ok(Double::read(&mut self.builder.context(), doubles.each_ref(), |[a, b]| a.less(b))?)
    }

    fn equal(&mut self, a: &Value, b: &Value) -> Result<Tensor> {
        match (self.is_single(a), self.is_single(b)) {
            (true, true) => return self.in_f32([a, b], |ctx, [a, b]| ctx.equal(a, b)),
            // No `F32` equals a constant that is not one.
            (true, false) if constant(b).is_some() => return self.less(a, a),
            (false, true) if constant(a).is_some() => return self.less(b, b),
            _ => {}
        }
        let doubles = self.doubles([a, b])?.ok_or_else(inexact)?;
        Ok(Double::read(&mut self.builder.context(), doubles.each_ref(), |[a, b]| a.equal(b))?)
    }

    /// Whether an `F32` holds exactly the number that Python has.
    fn is_single(&self, value: &Value) -> bool {
        const LARGEST_EXACT: i64 = 1 << 24;
        match value {
            Value::Number(tensor, _) if tensor.dtype().is_float() => {
                !self.floats.rounded.contains_key(&tensor.id())
            }
            Value::Number(tensor, _) => tensor.dtype() == DType::Bool,
            Value::Int(dim) | Value::Bool(dim) => {
                -LARGEST_EXACT <= dim.bounds().0 && dim.bounds().1 <= LARGEST_EXACT
            }
            other => constant(other).is_some_and(|value| f64::from(value as f32) == value || value.is_nan()),
        }
    }

    fn in_f32<const N: usize>(
        &mut self,
        inputs: [&Value; N],
        compute: impl FnOnce(&mut Context, [&Tensor; N]) -> Built<Tensor>,
    ) -> Result<Tensor> {
        let mut singles = Vec::new();
        for input in inputs {
            let number = self.builder.number(input)?;
            singles.push(self.builder.context().cast(number, DType::F32)?);
        }
        Ok(compute(&mut self.builder.context(), std::array::from_fn(|index| &singles[index]))?)
    }

    fn in_f64<const N: usize>(
        &mut self,
        inputs: [&Value; N],
        compute: impl FnOnce(&mut Context, [&Double; N]) -> Built<Double>,
    ) -> Result<Rounded> {
        let depth_of = |input: &Value| match input {
            Value::Number(tensor, _) => {
                self.floats.rounded.get(&tensor.id()).map_or(0, |rounded| rounded.depth)
            }
            _ => 0,
        };
        let depth = 1 + inputs.into_iter().map(depth_of).max().unwrap_or(0);
        if depth > DEEPEST || self.floats.operations >= MOST_OPERATIONS {
            return Ok(Rounded { double: None, depth });
        }
        self.floats.operations += 1;
        let doubles = self.doubles(inputs)?;
        let double =
            doubles.map(|doubles| compute(&mut self.builder.context(), doubles.each_ref())).transpose()?;
        Ok(Rounded { double, depth })
    }

    fn doubles<const N: usize>(&mut self, inputs: [&Value; N]) -> Result<Option<[Double; N]>> {
        let doubles =
            inputs.into_iter().map(|input| self.double(input)).collect::<Result<Option<Vec<_>>>>()?;
        Ok(doubles.and_then(|doubles| doubles.try_into().ok()))
    }

    fn double(&mut self, value: &Value) -> Result<Option<Double>> {
        if let Value::Number(tensor, _) = value {
            return match self.floats.rounded.get(&tensor.id()) {
                Some(rounded) => Ok(rounded.double.clone()),
                None => Ok(Some(Double::of(&mut self.builder.context(), tensor)?)),
            };
        }
        Ok(real(value).map_or(Ok(None), |real| Double::of_real(&mut self.builder.context(), &real))?)
    }
}

type Built<T> = tch2trt_network::Result<T>;

fn constant(value: &Value) -> Option<f64> {
    real(value)?.constant()
}

fn float_value(value: f32) -> Value {
    Value::Float(f64::from(value).into())
}

/// The largest `F32` that is not above `value`.
fn single_below(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) > value { nearest.next_down() } else { nearest }
}

fn inexact() -> Stop {
    Stop::unsupported(format!(
        "it rounds or compares a Python float that the engine has only in f32, because it comes from more than \
         {DEEPEST} operations in a row or {MOST_OPERATIONS} in all, or from a power or a function of `math`; compute it with tensors"
    ))
}
