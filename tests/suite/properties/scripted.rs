//! Trying a program as TorchScript: in fp32, and in TensorRT's builder.

use tch::Tensor;
use tch2trt::{Conversion, Error, Precision, Samples};

use super::programs::Program;
use super::verdict::{Outcome, Verdict, agree};
use crate::round_trip::round_trip;

pub fn prepare(program: &Program, precision: Precision) -> tch2trt::Result<Conversion> {
    program.options().precision(precision).verify(false).prepare(program.script().path(), &program.feed(0))
}

pub fn evaluate(conversion: &Conversion, feed: impl Into<Samples>) -> tch2trt::Result<Vec<Tensor>> {
    Ok(conversion.evaluate(feed)?.into_iter().map(|(_, x)| x).collect())
}

/// No single network matches a program whose aliasing depends on a size, so verification must stop its conversion.
pub fn refused_if_aliasing_varies(program: &Program, conversion: &Conversion, why: String) -> Outcome {
    if program.sharing_varies() && matches!(conversion.verify(), Err(Error::Mismatch { .. })) {
        return Ok(Verdict::Refused("sharing that depends on a size".into()));
    }
    Err(why)
}

pub fn compare(program: &Program, expected: &[Vec<Tensor>]) -> Outcome {
    let conversion = match prepare(program, Precision::Fp32) {
        Ok(conversion) => conversion,
        Err(error) => return Verdict::of_error(error),
    };
    let mut verdict = Verdict::Matches;
    for (feed, expected) in expected.iter().enumerate() {
        let compared = match evaluate(&conversion, &program.feed(feed)) {
            Ok(got) => agree(&got, expected),
            Err(error) if feed > 0 && is_unmet_requirement(&error) => {
                verdict = Verdict::MatchesWithinLimits;
                continue;
            }
            Err(error) => Err(error.to_string()),
        };
        if let Err(why) = compared {
            return refused_if_aliasing_varies(
                program,
                &conversion,
                format!("on {}: {why}", program.describe_feed(feed)),
            );
        }
    }
    Ok(verdict)
}

pub fn is_unmet_requirement(error: &Error) -> bool {
    matches!(error, Error::Inputs(text) if ["these sizes do not suit", ", and must ", "is fixed at"].iter().any(|words| text.contains(words)))
        || matches!(error, Error::TensorRt(tch2trt::tensorrt::Error::Check(text)) if text.contains("program requires"))
}

pub fn build(program: &Program, precision: Precision) -> Outcome {
    let failed = |error: Error| format!("{precision}: {error}");
    let conversion = match prepare(program, precision) {
        Ok(conversion) => conversion,
        Err(error) => return Verdict::of_error(error),
    };
    if precision == Precision::Fp32 {
        round_trip(conversion.network())?;
    }
    conversion.build().map_err(failed)?;
    Ok(Verdict::Matches)
}
