//! Why a conversion failed.

use tch2trt_network::Origin;
use tch2trt_network::converter::RegistryError;
use tch2trt_tensorrt::manifest::Precision;

use crate::host;
use crate::report::Report;

/// Why a conversion failed. It is exhaustive, so that each host's crate must say what becomes of a new kind.
#[derive(Debug, thiserror::Error)]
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
    Operator {
        /// The operator.
        origin: Origin,
        /// What is wrong.
        message: String,
    },
    /// The network does not compute what PyTorch does.
    #[error("the network disagrees with PyTorch on `{output}`: {detail}")]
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
    NonFinite {
        /// The output that it shows in.
        output: String,
        /// The precision.
        precision: Precision,
    },
    /// The error cannot be brought within [`Options::max_error`](crate::Options::max_error).
    #[error("the error of `{output}` cannot be brought within the limit of {limit:.1e}: {detail}")]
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
    TensorRt(#[from] tch2trt_tensorrt::Error),
    /// The host failed outside the model, as when it runs out of memory.
    #[error("PyTorch failed: {0}")]
    Host(#[from] host::Error),
}

impl Error {
    pub(crate) fn at(origin: &Origin, message: impl ToString) -> Self {
        Self::Operator { origin: origin.clone(), message: message.to_string() }
    }
}

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;
