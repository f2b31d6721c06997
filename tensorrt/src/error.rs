//! What can go wrong between a network and an engine's files.

use std::path::PathBuf;

use tch2trt_network::Origin;

/// Why an engine could not be built, saved, loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// TensorRT is missing, or is not the one that this program was compiled for.
    #[error("{0}")]
    Library(String),
    /// An option is out of range, or this TensorRT does not have it.
    #[error("{0}")]
    Option(String),
    /// TensorRT logged an error, or disagreed with us about a tensor's type.
    #[error("TensorRT cannot build {}: {message}", origin.as_ref().map_or("the network".into(), Origin::to_string))]
    #[non_exhaustive]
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
    /// The tensors given do not suit the engine.
    #[error("{0}")]
    Inputs(String),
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
    #[non_exhaustive]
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
    pub(crate) fn build(message: impl Into<String>) -> Self {
        Self::Build { origin: None, message: message.into() }
    }

    /// Blames `culprit` for a build error that names no operator yet.
    pub(crate) fn at(self, culprit: &Origin) -> Self {
        match self {
            Self::Build { origin: None, message } => Self::Build { origin: Some(culprit.clone()), message },
            other => other,
        }
    }
}

/// The result of this crate's functions.
pub type Result<T, E = Error> = std::result::Result<T, E>;
