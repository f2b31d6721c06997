//! The ways in which a node can fail to give values.

use tch2trt_network::Origin;

use crate::error::Error;
use crate::host;
use crate::report::{Obstacle, Report};

/// Why a node gave no values.
pub(super) enum Stop {
    /// It cannot be converted. The walk notes an obstacle, and goes on.
    Unsupported(Option<String>),
    /// It cannot be computed with these inputs.
    Invalid(String),
    /// The walk must start again: in [`Mode::Sampling`], or if it is in that mode, with more state.
    NeedsSamples,
    /// The walk is over.
    Failed(Box<Error>),
}

pub(super) type Result<T, E = Stop> = std::result::Result<T, E>;

impl Stop {
    pub(super) fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported(Some(reason.into()))
    }

    pub(super) fn into_error(self, origin: &Origin) -> Error {
        match self {
            Self::Failed(error) => *error,
            Self::Unsupported(reason) => {
                Report::new([Obstacle::new(origin.clone(), reason, Vec::new())]).into()
            }
            Self::Invalid(message) => Error::Operator { origin: origin.clone(), message },
            Self::NeedsSamples => Error::Model(format!("{origin} could not be run on the samples")),
        }
    }
}

impl From<tch2trt_network::Error> for Stop {
    fn from(error: tch2trt_network::Error) -> Self {
        match error {
            tch2trt_network::Error::Unsupported(reason) | tch2trt_network::Error::Declined(reason) => {
                Self::unsupported(reason)
            }
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl From<host::Error> for Stop {
    fn from(error: host::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}
