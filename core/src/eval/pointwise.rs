//! Activations, and functions of one or two elements.

use tch2trt_network::layer::{Activation, Binary, Unary};

use super::Outcome;
use crate::host::Tensor;

pub(super) fn activation(activation: Activation, x: &Tensor) -> Outcome {
    match activation {
        Activation::Relu => x.relu(),
        Activation::Sigmoid => x.sigmoid(),
        Activation::Tanh => x.tanh(),
        Activation::LeakyRelu { alpha } => x.ge(0)?.choose(x, &x.mul(alpha)?),
        Activation::Elu { alpha } => x.ge(0)?.choose(x, &x.expm1()?.mul(alpha)?),
        Activation::Clip { min, max } => x.clamp_max(max)?.clamp_min(min),
        Activation::HardSigmoid { alpha, beta } => x.mul(alpha)?.add(beta)?.clamp(0.0, 1.0),
        Activation::GeluErf => x.gelu("none"),
        Activation::GeluTanh => x.gelu("tanh"),
    }
}

pub(super) fn unary(op: Unary, x: &Tensor) -> Outcome {
    match op {
        Unary::Exp => x.exp(),
        Unary::Log => x.log(),
        Unary::Sqrt => x.sqrt(),
        Unary::Recip => x.reciprocal(),
        Unary::Abs => x.abs(),
        Unary::Neg => x.neg(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Sinh => x.sinh(),
        Unary::Cosh => x.cosh(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Atan => x.atan(),
        Unary::Asinh => x.asinh(),
        Unary::Acosh => x.acosh(),
        Unary::Atanh => x.atanh(),
        Unary::Ceil => x.ceil(),
        Unary::Floor => x.floor(),
        Unary::Erf => x.erf(),
        Unary::Not => x.logical_not(),
        Unary::Sign => x.sign(),
        Unary::Round => x.round(),
        Unary::IsInf => x.isinf(),
        Unary::IsNan => x.isnan(),
    }
}

pub(super) fn binary(op: Binary, a: &Tensor, b: &Tensor) -> Outcome {
    match op {
        Binary::Add => a.add(b),
        Binary::Sub => a.sub(b),
        Binary::Mul => a.mul(b),
        Binary::Div if a.is_floating_point() => a.div(b),
        Binary::Div => a.div_rounding(b, "trunc"),
        Binary::FloorDiv if a.is_floating_point() => a.div(b)?.floor(),
        Binary::FloorDiv => a.div_rounding(b, "floor"),
        Binary::Pow => a.pow(b),
        Binary::Min => a.minimum(b),
        Binary::Max => a.maximum(b),
        Binary::And => a.logical_and(b),
        Binary::Or => a.logical_or(b),
        Binary::Xor => a.logical_xor(b),
        Binary::Equal => a.eq(b),
        Binary::Greater => a.gt(b),
        Binary::Less => a.lt(b),
    }
}
