//! Why a conversion failed: the compiler's errors, with tch's own for a failure of libtorch.

use tch2trt_core::Report;
use tch2trt_network::Origin;
use tch2trt_network::converter::RegistryError;
use tch2trt_tensorrt::manifest::Precision;

use crate::host;

/// Why a conversion failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model uses something that cannot be converted. The report lists all of it.
    #[error(transparent)]
    Unsupported(#[from] Report),
    /// The model could not be loaded, or PyTorch itself cannot run it on the samples.
    #[error("{0}")]
    Model(String),
    /// The samples, shapes, names or feed do not fit the model.
    #[error("{0}")]
    Inputs(String),
    /// The model or its samples are past one of the stated limits.
    #[error("{0}")]
    Limit(String),
    /// One operator cannot be computed with these types and shapes.
    #[error("{origin}: {message}")]
    #[non_exhaustive]
    Operator {
        /// The operator.
        origin: Origin,
        /// What is wrong.
        message: String,
    },
    /// The network does not compute what PyTorch does.
    #[error("the network disagrees with PyTorch on `{output}`: {detail}")]
    #[non_exhaustive]
    Mismatch {
        /// The output that is furthest off.
        output: String,
        /// How it differs, and how the result of `origin` does.
        detail: String,
        /// The first operator whose result is off, if there is a single one.
        origin: Option<Box<Origin>>,
    },
    /// The reduced precision turns a finite value into an infinity or a NaN.
    #[error(
        "{precision} makes `{output}` non-finite; `tch2trt verify` shows where, and --keep-fp32 pins that"
    )]
    #[non_exhaustive]
    NonFinite {
        /// The output that it shows in.
        output: String,
        /// The precision.
        precision: Precision,
    },
    /// The error cannot be brought within [`Options::max_error`](crate::Options::max_error).
    #[error("the error of `{output}` cannot be brought within the limit of {limit:.1e}: {detail}")]
    #[non_exhaustive]
    TooInexact {
        /// The output that is furthest off.
        output: String,
        /// Its error.
        error: f64,
        /// The limit.
        limit: f64,
        /// How it differs.
        detail: String,
    },
    /// Two converters claim one operator.
    #[error(transparent)]
    Registry(#[from] RegistryError),
    /// TensorRT could not be loaded or could not build the engine, or a file could not be written.
    #[error(transparent)]
    TensorRt(tch2trt_tensorrt::Error),
    /// libtorch failed outside the model, as when it runs out of memory.
    #[error("libtorch failed: {}", host::message(.0))]
    Torch(#[from] tch::TchError),
}

impl From<tch2trt_core::Error> for Error {
    fn from(error: tch2trt_core::Error) -> Self {
        use tch2trt_core::Error as Core;
        match error {
            Core::Unsupported(report) => Self::Unsupported(report),
            Core::Model(message) => Self::Model(message),
            Core::Inputs(message) => Self::Inputs(message),
            Core::Limit(message) => Self::Limit(message),
            Core::Operator { origin, message } => Self::Operator { origin, message },
            Core::Mismatch { output, detail, origin } => Self::Mismatch { output, detail, origin },
            Core::NonFinite { output, precision } => Self::NonFinite { output, precision },
            Core::TooInexact { output, error, limit, detail } => {
                Self::TooInexact { output, error, limit, detail }
            }
            Core::Registry(error) => Self::Registry(error),
            Core::Host(message) => Self::Torch(tch::TchError::Torch(message)),
            other => Self::TensorRt(other),
        }
    }
}

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;
