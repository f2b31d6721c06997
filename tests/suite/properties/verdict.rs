//! What can come of one way of trying a program.

use tch::{Kind, Tensor};
use tch2trt::Error;

use crate::support;

/// An outcome that is not wrong.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Matches,
    /// It matches on every feed but those that the engine refuses, by the name of a guard or a requirement.
    MatchesWithinLimits,
    /// It differs only at a size below 2, where export recorded another program, and the conversion said so.
    Assumed,
    /// The engine computes what the file does, and PyTorch exported something else than the program.
    Misrecorded,
    /// The fp16 error is over the limit, and verification reported that.
    Reported,
    /// The fp16 error is large only on a feed where noise of that order changes libtorch's results as much.
    IllConditioned,
    Refused(String),
    NotExportable(String),
}

/// The error says what is wrong.
pub type Outcome = Result<Verdict, String>;

impl Verdict {
    /// libtorch runs the program, so only an operator's name or the ranges justify an error.
    pub fn of_error(error: Error) -> Outcome {
        let text = error.to_string();
        // This happens where a dynamic size broadcasts by being 1, which a network cannot leave open.
        let is_about_sizes = text.contains("narrow the ranges") || text.contains("sizes do not fit");
        match error {
            Error::Unsupported(report) => Ok(Self::Refused(report.obstacles()[0].op.clone())),
            Error::Operator { origin, .. } if is_about_sizes => Ok(Self::Refused(origin.op)),
            _ if text.contains("the exported program requires") => Ok(Self::Refused("a guard".into())),
            _ => Err(text),
        }
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Matches => "match",
            Self::MatchesWithinLimits => "match where the engine takes the feed",
            Self::Assumed => "differ at a size that was said to be assumed",
            Self::Misrecorded => "match a file that PyTorch exported wrongly",
            Self::Reported => "have their error reported",
            Self::IllConditioned => "are ill conditioned",
            Self::Refused(_) => "are refused",
            Self::NotExportable(_) => "are not exportable",
        }
    }
}

/// [`support::agree`], in one line.
pub fn agree(got: &[Tensor], expected: &[Tensor]) -> Result<(), String> {
    if got.len() != expected.len() {
        return support::agree(got, expected);
    }
    match (0..got.len()).find(|&index| support::agree(&got[index..=index], &expected[index..=index]).is_err())
    {
        Some(index) => Err(format!("output {index} {}", difference(&got[index], &expected[index]))),
        None => Ok(()),
    }
}

/// Where two tensors differ most.
pub fn difference(got: &Tensor, expected: &Tensor) -> String {
    let types = [got, expected].map(|x| format!("{:?}{:?}", x.kind(), x.size()));
    if types[0] != types[1] {
        return format!("is {}, and should be {}", types[0], types[1]);
    }
    let [got, expected] = [got, expected].map(|x| x.to_kind(Kind::Double).reshape(-1));
    let same = got.isclose(&expected, 0.0, 0.0, true);
    let at = (&got - &expected).abs().masked_fill(&same, 0.0).argmax(0, false).int64_value(&[]);
    format!(
        "has {} as element {at}, and should have {}",
        got.double_value(&[at]),
        expected.double_value(&[at])
    )
}
