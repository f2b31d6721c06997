//! The ways in which a node can fail to give values.

use tch2trt_network::Origin;

use crate::{Error, Obstacle, Report, host};

/// Why a node gave no values.
pub(super) enum Stop {
    /// It cannot be converted. The walk notes an obstacle, and goes on.
    Unsupported(Refusal),
    /// It cannot be computed with these inputs.
    Invalid(String),
    /// The walk must start again: in [`Mode::Sampling`], or if it is in that mode, with more state.
    NeedsSamples,
    /// The walk is over.
    Failed(Box<Error>),
}

/// Why a node cannot be converted. The default says that it has no converter.
#[derive(Default)]
pub(super) struct Refusal {
    pub(super) reason: Option<String>,
    /// The [`Origin::node`] at fault, if that is an earlier node.
    pub(super) cause: Option<u32>,
}

impl Refusal {
    pub(super) fn at(self, origin: &Origin, inputs: Vec<String>) -> Obstacle {
        let mut obstacle = Obstacle::new(origin.clone(), self.reason, inputs);
        obstacle.node = self.cause.or(obstacle.node);
        obstacle
    }
}

pub(super) type Result<T, E = Stop> = std::result::Result<T, E>;

impl Stop {
    pub(super) fn unsupported(reason: impl Into<String>) -> Self {
        Self::Unsupported(Refusal { reason: Some(reason.into()), cause: None })
    }

    pub(super) fn into_error(self, origin: &Origin) -> Error {
        match self {
            Self::Failed(error) => *error,
            Self::Unsupported(refusal) => Report::new([refusal.at(origin, Vec::new())]).into(),
            Self::Invalid(message) => Error::Operator { origin: origin.clone(), message },
            Self::NeedsSamples => Error::Model(format!("{origin} could not be run on the samples")),
        }
    }
}

impl From<tch2trt_network::Error> for Stop {
    fn from(error: tch2trt_network::Error) -> Self {
        match error {
            tch2trt_network::Error::Invalid(message) => Self::Invalid(message),
            refusal => Self::unsupported(refusal.to_string()),
        }
    }
}

impl From<host::Error> for Stop {
    fn from(error: host::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}
