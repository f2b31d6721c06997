//! What can go wrong between a model and a run of its engine.

use std::path::PathBuf;

use super::{Obstacle, Precision, Report};
use crate::Origin;
use crate::error::RegistryError;

/// Why a model could not be converted, or an engine could not be built, saved, loaded or run. The compiler and every back
/// end give this one type.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model uses something that cannot be converted. The report lists all of it.
    #[error(transparent)]
    Unsupported(#[from] Report),
    /// The model could not be loaded, or PyTorch itself cannot run it on the samples.
    #[error("{0}")]
    Model(String),
    /// The samples, shapes, names or feed do not fit the model or the engine.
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
    /// The error cannot be brought within its limit.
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
    /// PyTorch failed outside the model, as when it runs out of memory.
    #[error("PyTorch failed: {0}")]
    Host(String),
    /// TensorRT is missing, or is not the one that this program was compiled for.
    #[error("{0}")]
    Library(String),
    /// An option is out of range, or this TensorRT does not have it.
    #[error("{0}")]
    Option(String),
    /// TensorRT logged an error, or disagreed with us about a tensor's type.
    #[error("TensorRT cannot build {}: {message}", origin.as_ref().map_or("the network".into(), Origin::to_string))]
    Build {
        /// The operator at fault, unless the fault is in no single one.
        origin: Option<Origin>,
        /// TensorRT's own words.
        message: String,
    },
    /// There is no GPU, or no driver for it.
    #[error("this needs a GPU, and {0}")]
    NoGpu(String),
    /// A plugin is missing, or failed.
    #[error("{0}")]
    Plugin(String),
    /// The engine ran, and reported that the data exceeded a capacity or failed one of the model's checks.
    #[error("{0}")]
    Check(String),
    /// The plan cannot be loaded here, or TensorRT or CUDA failed while running it.
    #[error("{0}")]
    Runtime(String),
    /// The engine cannot be served as asked.
    #[error("{0}")]
    Serving(String),
    /// A file could not be read or written.
    #[error("cannot {action} {}: {cause}{}", path.display(), advice(action, cause))]
    File {
        /// `read` or `write`.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The reason.
        cause: std::io::Error,
    },
}

fn advice(action: &str, cause: &std::io::Error) -> &'static str {
    use std::io::ErrorKind::*;
    match cause.kind() {
        StorageFull | QuotaExceeded | FileTooLarge if action == "write" => {
            "; free some space, or write to another disk"
        }
        PermissionDenied | ReadOnlyFilesystem if action == "write" => {
            "; choose a folder that you can write to"
        }
        _ => "",
    }
}

impl Error {
    /// An [`Error::Operator`].
    pub fn at(origin: &Origin, message: impl ToString) -> Self {
        Self::Operator { origin: origin.clone(), message: message.to_string() }
    }

    /// The refusal of something that is no single operator, such as `the model's result`.
    pub fn refusal(what: &str, reason: impl Into<String>) -> Self {
        Report::new([Obstacle::new(Origin::new(what, "", None), Some(reason.into()), Vec::new())]).into()
    }

    /// An [`Error::Build`] that names no operator yet.
    pub fn build(message: impl Into<String>) -> Self {
        Self::Build { origin: None, message: message.into() }
    }

    /// Blames `culprit` for such an error, and leaves any other as it is.
    #[must_use]
    pub fn blamed_on(self, culprit: &Origin) -> Self {
        match self {
            Self::Build { origin: None, message } => Self::Build { origin: Some(culprit.clone()), message },
            other => other,
        }
    }
}

#[cfg(feature = "cuda")]
impl From<cudarc::driver::DriverError> for Error {
    fn from(error: cudarc::driver::DriverError) -> Self {
        Self::Runtime(format!("CUDA failed with {:?}", error.0))
    }
}

/// The result of a step of a conversion, a build or a run.
pub type Result<T, E = Error> = std::result::Result<T, E>;
