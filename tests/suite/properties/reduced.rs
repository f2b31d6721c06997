//! Trying a program in fp16.

use tch::{Kind, Tensor};
use tch2trt::{Error, Precision};

use super::programs::Program;
use super::scripted::{evaluate, is_unmet_requirement, prepare, refused_if_aliasing_varies};
use super::verdict::{Outcome, Verdict, difference};

/// The error that a conversion may have on its samples without saying so.
const LIMIT: f64 = 0.02;
/// Nothing was measured on the other feeds, so they have more room.
const LIMIT_ELSEWHERE: f64 = 0.05;
/// An output that is smaller than this everywhere is measured against this.
const SMALLEST_SCALE: f64 = 0.1;
/// Four of fp16's roundings, since one step can be that many layers.
const NOISE: f64 = 2e-3;
const TRIALS: u32 = 32;

pub fn compare(program: &Program, expected: &[Vec<Tensor>]) -> Outcome {
    let conversion = match prepare(program, Precision::Fp16) {
        Ok(conversion) => conversion,
        Err(error) => return Verdict::of_error(error),
    };
    let reported = match conversion.verify() {
        Ok(verification) => verification.reduced_error.ok_or("verification gives no fp16 error")?,
        Err(Error::NonFinite { .. }) => return Ok(Verdict::Refused("a value that is not finite".into())),
        Err(error) => return refused_if_aliasing_varies(program, &conversion, error.to_string()),
    };
    let mut verdict = if reported > LIMIT { Verdict::Reported } else { Verdict::Matches };
    for (feed, expected) in expected.iter().enumerate() {
        let got = match evaluate(&conversion, &program.feed(feed)) {
            Err(error) if feed > 0 && is_unmet_requirement(&error) => continue,
            got => got.map_err(|error| format!("on {}: {error}", program.describe_feed(feed)))?,
        };
        for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
            let error = error_of(got, expected);
            let is_told = match feed {
                0 => error <= LIMIT.max(reported * 1.001),
                _ => error <= LIMIT_ELSEWHERE || (error.is_finite() && reported > LIMIT),
            };
            if is_told {
                continue;
            }
            let is_as_sensitive = |trial| {
                let noisy = program.run_with_noise(feed, NOISE, trial);
                noisy.is_some_and(|noisy| error_of(&noisy[index], expected) > error / 4.0)
            };
            if feed == 0 || error.is_infinite() || !(0..TRIALS).any(is_as_sensitive) {
                return Err(format!(
                    "on {}: output {index} {}; the error is {error:.2e}, and {reported:.2e} was reported",
                    program.describe_feed(feed),
                    difference(got, expected)
                ));
            }
            verdict = Verdict::IllConditioned;
        }
    }
    Ok(verdict)
}

/// The largest difference where `expected` is finite, as a share of its largest value there. For integers, it is the
/// share that differ.
fn error_of(got: &Tensor, expected: &Tensor) -> f64 {
    if (got.kind(), got.size()) != (expected.kind(), expected.size()) {
        return f64::INFINITY;
    }
    if expected.numel() == 0 {
        return 0.0;
    }
    if !expected.is_floating_point() {
        return got.ne_tensor(expected).mean(Kind::Double).double_value(&[]);
    }
    let ignored = expected.isfinite().logical_not();
    let largest = |x: &Tensor| x.masked_fill(&ignored, 0.0).abs().max().double_value(&[]);
    let error = largest(&(got - expected)) / largest(expected).max(SMALLEST_SCALE);
    if error.is_nan() { f64::INFINITY } else { error }
}
