//! Activations, and functions of one or two elements.

use tch::Tensor;
use tch2trt_network::layer::{Activation, Binary, Unary};

use super::{Outcome, unknown};

pub(super) fn activation(activation: Activation, x: &Tensor) -> Outcome {
    match activation {
        Activation::Relu => x.f_relu(),
        Activation::Sigmoid => x.f_sigmoid(),
        Activation::Tanh => x.f_tanh(),
        Activation::LeakyRelu { alpha } => x.f_where_self(&x.f_ge(0)?, &x.f_mul_scalar(alpha)?),
        Activation::Elu { alpha } => x.f_where_self(&x.f_ge(0)?, &x.f_expm1()?.f_mul_scalar(alpha)?),
        Activation::Clip { min, max } => x.f_clamp_max(max)?.f_clamp_min(min),
        Activation::HardSigmoid { alpha, beta } => {
            x.f_mul_scalar(alpha)?.f_add_scalar(beta)?.f_clamp(0.0, 1.0)
        }
        Activation::GeluErf => x.f_gelu("none"),
        Activation::GeluTanh => x.f_gelu("tanh"),
        other => Err(unknown(other)),
    }
}

pub(super) fn unary(op: Unary, x: &Tensor) -> Outcome {
    match op {
        Unary::Exp => x.f_exp(),
        Unary::Log => x.f_log(),
        Unary::Sqrt => x.f_sqrt(),
        Unary::Recip => x.f_reciprocal(),
        Unary::Abs => x.f_abs(),
        Unary::Neg => x.f_neg(),
        Unary::Sin => x.f_sin(),
        Unary::Cos => x.f_cos(),
        Unary::Tan => x.f_tan(),
        Unary::Sinh => x.f_sinh(),
        Unary::Cosh => x.f_cosh(),
        Unary::Asin => x.f_asin(),
        Unary::Acos => x.f_acos(),
        Unary::Atan => x.f_atan(),
        Unary::Asinh => x.f_asinh(),
        Unary::Acosh => x.f_acosh(),
        Unary::Atanh => x.f_atanh(),
        Unary::Ceil => x.f_ceil(),
        Unary::Floor => x.f_floor(),
        Unary::Erf => x.f_erf(),
        Unary::Not => x.f_logical_not(),
        Unary::Sign => x.f_sign(),
        Unary::Round => x.f_round(),
        Unary::IsInf => x.f_isinf(),
        Unary::IsNan => x.f_isnan(),
        other => Err(unknown(other)),
    }
}

pub(super) fn binary(op: Binary, a: &Tensor, b: &Tensor) -> Outcome {
    match op {
        Binary::Add => a.f_add(b),
        Binary::Sub => a.f_sub(b),
        Binary::Mul => a.f_mul(b),
        Binary::Div if a.is_floating_point() => a.f_div(b),
        Binary::Div => a.f_div_tensor_mode(b, "trunc"),
        Binary::FloorDiv if a.is_floating_point() => a.f_div(b)?.f_floor(),
        Binary::FloorDiv => a.f_div_tensor_mode(b, "floor"),
        Binary::Pow => a.f_pow(b),
        Binary::Min => a.f_minimum(b),
        Binary::Max => a.f_maximum(b),
        Binary::And => a.f_logical_and(b),
        Binary::Or => a.f_logical_or(b),
        Binary::Xor => a.f_logical_xor(b),
        Binary::Equal => a.f_eq_tensor(b),
        Binary::Greater => a.f_gt_tensor(b),
        Binary::Less => a.f_lt_tensor(b),
        other => Err(unknown(other)),
    }
}
