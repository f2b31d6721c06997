//! Functions to use within a formula, in forms that keep their precision.

use std::f64::consts::PI;

use tch2trt_network::converter::*;

use crate::formula::Term;

/// Below this, adding 1 loses more digits than three terms of a series do.
pub(crate) const NEAR_ZERO: f64 = 0.02;

pub(crate) fn log1p(x: Term) -> Term {
    x.abs().lt(NEAR_ZERO).select(x.polynomial(&[1.0 / 3.0, -1.0 / 2.0, 1.0]) * x, (x + 1).log())
}

/// `log(1 + exp(x))`, in a form that cannot overflow.
pub(crate) fn softplus(x: Term) -> Term {
    x.max(0) + log1p((-x.abs()).exp())
}

pub(crate) fn log_add_exp<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    // Equal infinities have no difference.
    let gap = a.eq(b).select(0, (a - b).abs());
    a.max(b) + log1p((-gap).exp())
}

/// This avoids the log of a softmax, which is -inf wherever the softmax underflows.
pub(crate) fn log_softmax(x: Term, axis: usize) -> Term {
    let shifted = x - x.reduce(Reduce::Max, &[axis]);
    shifted - shifted.exp().sum(&[axis]).log()
}

pub(crate) fn x_log_y<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    (x.eq(0) & !y.nan()).select(0, x * y.log())
}

/// The vector norm of order `p` over `axes`.
pub(crate) fn norm_of<'a>(x: Term<'a>, p: f64, axes: &[usize]) -> Term<'a> {
    match p {
        f64::INFINITY => x.abs().reduce(Reduce::Max, axes),
        f64::NEG_INFINITY => x.abs().reduce(Reduce::Min, axes),
        0.0 => x.count(axes).cast(DType::F32),
        1.0 => x.abs().sum(axes),
        2.0 => x.square().sum(axes).sqrt(),
        _ => x.abs().pow(p).sum(axes).pow(1.0 / p),
    }
}

pub(crate) fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    let slope = (y.infinite() & x.infinite()).select(y.sign() * x.sign(), y / x);
    let angle = (y.eq(0) & x.eq(0)).select(0, slope).unary(Unary::Atan);
    x.negative().select(angle + y.negative().select(-PI, PI), angle)
}

/// Both sides are divided by the longer one, so that no square overflows.
pub(crate) fn hypot<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let long = a.abs().max(b.abs());
    let short = a.abs().min(b.abs());
    let length = long * (long.eq(0).select(0, short / long).square() + 1).sqrt();
    (a.infinite() | b.infinite()).select(f64::INFINITY, length)
}
