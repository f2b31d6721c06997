//! Why one operator could not be converted. The dispatcher adds which operator it was.

/// Why a layer or an operator could not be added to a network.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// PyTorch can do it and we cannot. The text names the argument, mode or type in the way.
    #[error("{0}")]
    Unsupported(String),
    /// The converter of a function or a module leaves this call to be converted operator by operator.
    #[error("{0}")]
    Declined(String),
    /// A size depends on the data, and has no capacity.
    #[error("a size depends on the data, and nothing bounds it; give a limit with --capacity")]
    Unbounded,
    /// The operands do not fit together, or the converter is at fault.
    #[error("{0}")]
    Invalid(String),
}

/// The result of building part of a network.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Unsupported`] with a formatted reason, which should name what is in the way.
#[macro_export]
macro_rules! unsupported {
    ($($reason:tt)+) => {
        return ::core::result::Result::Err($crate::Error::Unsupported(::std::format!($($reason)+)))
    };
}

/// Returns [`Error::Declined`] with a formatted reason, which is logged.
#[macro_export]
macro_rules! decline {
    ($($reason:tt)+) => {
        return ::core::result::Result::Err($crate::Error::Declined(::std::format!($($reason)+)))
    };
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return ::core::result::Result::Err($crate::Error::Invalid(::std::format!($($message)+)));
        }
    };
}

/// Two converters claim one operator.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{op} has two converters, in `{}` and `{}`; remove one, or mark exactly one with `override`",
    modules[0],
    modules[1]
)]
#[non_exhaustive]
pub struct RegistryError {
    /// The operator.
    pub op: &'static str,
    /// The Rust modules that register it.
    pub modules: [&'static str; 2],
}
