//! Special functions: the error function's relatives, those of gamma, and modified Bessel functions.
//!
//! Each table is a Chebyshev least-squares fit, highest power first, to the function that its comment gives.
//! Evaluated in `F32`, each is within 4e-7 of that function, relatively.

use std::f64::consts::{FRAC_1_SQRT_2, PI, SQRT_2, TAU};

use tch2trt_network::converter::*;

use crate::formula::{Term, float_formula};
use crate::helpers::formulas::log1p;

/// `(1 + 2x) erfcx(x)`, in `(x - 2) / (x + 2)`.
const ERFCX: [f64; 10] = [
    -1.8410524e-4,
    -9.9030952e-4,
    1.0435277e-3,
    8.3306497e-3,
    -7.9423692e-3,
    -5.4082133e-2,
    1.6403548e-1,
    -1.6604763e-1,
    -9.2763029e-2,
    1.2769787,
];
/// `erfinv(x) / x`, in `w / 2.5 - 1`, where `w = -log(1 - x²)` is below 5.
const ERFINV_CENTRE: [f64; 8] = [
    2.0036829e-4,
    -7.7492028e-4,
    -4.128521e-4,
    8.4854178e-3,
    -1.959746e-2,
    -2.6100049e-2,
    6.1660284e-1,
    1.5014091,
];
/// `erfinv(x) / (x sqrt(w))`, in `5.5 / sqrt(w) - 1.5`, for `w` from 5 to 121.
const ERFINV_TAIL: [f64; 11] = [
    2.3591277e-4,
    1.9168081e-4,
    -8.5391192e-4,
    -9.0405648e-4,
    8.7360822e-4,
    2.1830075e-3,
    5.0641544e-4,
    3.3286398e-3,
    3.9033843e-3,
    -3.5211846e-2,
    9.5548993e-1,
];
/// `sqrt(1 + x) i0e(x)`, in `(x - 4) / (x + 4)`.
const I0: [f64; 16] = [
    4.1953493e-3,
    -2.6010452e-3,
    -2.1266619e-2,
    1.1183024e-2,
    5.1456098e-2,
    -2.4075368e-2,
    -8.177463e-2,
    3.9869603e-2,
    1.1115354e-1,
    -1.123463e-1,
    -4.3711122e-2,
    1.6667415e-1,
    -1.8550701e-1,
    1.578967e-1,
    -1.3507439e-1,
    4.6287027e-1,
];
/// `(1 + x)^1.5 i1e(x) / x`, in `(x - 4) / (x + 4)`.
const I1: [f64; 16] = [
    -4.3529468e-3,
    8.6866179e-4,
    2.261029e-2,
    -2.8477411e-3,
    -5.4742049e-2,
    3.1847467e-3,
    8.806432e-2,
    -4.502981e-3,
    -1.2090899e-1,
    4.3078441e-2,
    1.2873684e-1,
    -1.6522838e-1,
    5.7748843e-2,
    7.5294562e-2,
    -1.676852e-1,
    4.9962386e-1,
];

macro_rules! functions {
    ($($name:ident: $($op:literal),+ => $formula:expr;)*) => {$(
        #[tensorrt_converter($($op),+)]
        fn $name(ctx: &mut Context, args: &Args) -> Result<Tensor> {
            let function: fn(Term) -> Term = $formula;
            float_formula(ctx, [args.tensor("self")?], |[x]| function(x))
        }
    )*};
}

functions! {
    erfc_op: "aten::erfc", "aten::special_erfc" => erfc;
    erfcx: "aten::special_erfcx" => |x| x.lt(0).select(x.square().exp() * 2 - scaled_tail(x), scaled_tail(x));
    erfinv: "aten::erfinv", "aten::special_erfinv" => |x| inverse_erf(x, (1.0 - x) * (1.0 + x));
    ndtr: "aten::special_ndtr" => |x| ((x * FRAC_1_SQRT_2).erf() + 1) / 2;
    ndtri: "aten::special_ndtri" => |p| inverse_erf(p * 2 - 1, p * (1.0 - p) * 4) * SQRT_2;
    log_ndtr: "aten::special_log_ndtr" => log_normal_cdf;
    lgamma: "aten::lgamma", "aten::special_gammaln" => log_gamma;
    digamma_op: "aten::digamma", "aten::special_digamma", "aten::special_psi" => digamma;
    i0: "aten::i0", "aten::special_i0" => |x| scaled_i0(x) * x.abs().exp();
    i0e: "aten::special_i0e" => scaled_i0;
    i1: "aten::special_i1" => |x| scaled_i1(x) * x.abs().exp();
    i1e: "aten::special_i1e" => scaled_i1;
    sinc: "aten::sinc", "aten::special_sinc" => |x| x.eq(0).select(1, (x * PI).sin() / (x * PI));
}

/// `(|x| - centre) / (|x| + centre)`, in a form that takes infinity to 1.
fn compressed(x: Term, centre: f64) -> Term {
    1.0 - 2.0 * centre / (x.abs() + centre)
}

/// `erfcx(|x|)`.
fn scaled_tail(x: Term) -> Term {
    compressed(x, 2.0).polynomial(&ERFCX) / (x.abs() * 2 + 1)
}

/// This avoids `1 - erf(x)`, which loses all precision in the tail.
fn erfc(x: Term) -> Term {
    let tail = scaled_tail(x) * (-x.square()).exp();
    x.lt(0).select(2.0 - tail, tail)
}

fn log_normal_cdf(x: Term) -> Term {
    let t = x * FRAC_1_SQRT_2;
    x.lt(-1).select((scaled_tail(t) / 2).log() - t.square(), log1p(-erfc(t) / 2))
}

/// `gap` is `1 - x²`, which the caller can compute without cancellation.
fn inverse_erf<'a>(x: Term<'a>, gap: Term<'a>) -> Term<'a> {
    let w = -gap.log();
    let tail = (5.5 / w.sqrt() - 1.5).polynomial(&ERFINV_TAIL) * w.sqrt();
    x * w.lt(5).select((w / 2.5 - 1).polynomial(&ERFINV_CENTRE), tail)
}

fn scaled_i0(x: Term) -> Term {
    compressed(x, 4.0).polynomial(&I0) / (x.abs() + 1).sqrt()
}

fn scaled_i1(x: Term) -> Term {
    let size = x.abs() + 1;
    compressed(x, 4.0).polynomial(&I1) * x.infinite().select(0, x / size) / size.sqrt()
}

/// This uses Stirling's series. Small arguments are first raised by 4, and negative ones reflected.
fn log_gamma(x: Term) -> Term {
    let size = x.abs();
    let small = x.abs().lt(4);
    let z = small.select(size + 4, size);
    let series = (1.0 / z.square()).polynomial(&[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0]) / z;
    let stirling = (z - 0.5) * (z.log() - 1) + (TAU.ln() - 1.0) / 2.0 + series;
    let positive = stirling - small.select(size * (size + 1) * (size + 2) * (size + 3), 1).log();
    let reflected = PI.ln() - size.log() - ((x - x.round()) * PI).sin().abs().log() - positive;
    let value = x.lt(0).select(reflected, positive);
    x.infinite().select(f64::INFINITY, (x.eq(1) | x.eq(2)).select(0, value))
}

/// This uses the derivative of Stirling's series. Arguments are first raised by 4, and negative ones reflected.
fn digamma(x: Term) -> Term {
    let size = x.lt(0).select(1.0 - x, x);
    let turn = x - x.round();
    let z = size + 4;
    let series = (1.0 / z.square()).polynomial(&[1.0 / 240.0, -1.0 / 252.0, 1.0 / 120.0, -1.0 / 12.0, 0.0]);
    let positive =
        (1..4).fold(z.log() - 0.5 / z + series - 1.0 / size, |sum, step| sum - 1.0 / (size + step));
    x.lt(0).select(turn.eq(0).select(f64::NAN, positive - PI / (turn * PI).unary(Unary::Tan)), positive)
}

#[tensorrt_converter("aten::mvlgamma", "aten::special_multigammaln")]
fn multivariate_log_gamma(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let p = args.int("p")?;
    ensure!(p > 0, "`p` must be positive");
    let column = ctx.unsqueeze(x, x.rank())?;
    let steps = ctx.iota(p)?;
    let sum = float_formula(ctx, [column], |[column]| {
        log_gamma(column - column.term(steps) / 2).sum(&[x.rank()]) + (p * (p - 1)) as f64 * PI.ln() / 4.0
    })?;
    ctx.reshape(&sum, x.shape())
}
