//! The operators that stay in fp32, and why.

use tch2trt_network::Origin;

/// An operator that stays in fp32 because a tensor of its own is too large for fp16 or near that: on the samples, on
/// pixels of 0 to 255 where the samples are made up, or after many calls where there is state.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Overflow {
    /// The operator.
    pub origin: Origin,
    /// The largest finite magnitude that it reads or produces.
    pub peak: f64,
}

/// An operator that stays in fp32 although the user did not ask for that, and it does not overflow on the samples.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pin {
    /// The operator.
    pub origin: Origin,
    /// The reason that it stays.
    pub reason: PinReason,
}

/// Why an operator stays in fp32.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PinReason {
    /// It brings the error on the samples within [`Options::max_error`](crate::Options::max_error).
    Error,
    /// It may meet a mask's large value, which would overflow or swallow what is added to it.
    Mask,
    /// It may leave fp16's range when an axis that is summed over is longer than on the samples.
    LongAxis,
    /// It computes with integers that may be far larger than on the samples.
    Integers,
    /// It leads from a state back to that state, so its rounding would add up from call to call.
    State,
}

/// Whether `pattern` names the operator, with or without its namespace, or its module or one around that.
pub(crate) fn is_pinned_by(pattern: &str, origin: &Origin) -> bool {
    let modules =
        origin.module.match_indices('.').map(|(end, _)| &origin.module[..end]).chain([&*origin.module]);
    let pattern = wildmatch::WildMatch::new(pattern);
    modules.chain([&*origin.op]).chain(origin.op.rsplit(':').next()).any(|name| pattern.matches(name))
}
