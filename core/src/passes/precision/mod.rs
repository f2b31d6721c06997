//! The precision pass: moves the work that can bear it from fp32 to fp16 or bf16.
//!
//! Convolutions, matrix products and lookups in large tables always move. Pointwise work follows its
//! inputs, so what is computed from fp32 inputs or from positions stays fp32 until it meets one of those.
//! Statistics, loops' states, state that feeds itself, what a `while` or an `if` decides by, what is pinned, and whatever does not fit on
//! the samples or may not on other inputs stay fp32.

mod calibration;
mod casts;
mod masks;
mod pins;
mod policy;
mod ports;
mod ranges;
mod recurrence;
mod reduction;
mod types;

pub(crate) use self::calibration::Calibration;
pub(crate) use self::casts::Reduced;
pub(crate) use self::pins::is_pinned_by;
pub use self::pins::{Overflow, Pin, PinReason};
pub(crate) use self::recurrence::recurrent;
pub(crate) use self::reduction::Reduction;
pub(crate) use self::types::{has_weights_in, main_precision, widened};
