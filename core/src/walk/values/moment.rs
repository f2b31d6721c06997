//! A logical clock, which tells what was made inside a branch or a loop from what is older.

use std::sync::atomic::{AtomicU64, Ordering};

/// The time at which something was made, relative to all else.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Moment(u64);

impl Moment {
    pub(crate) fn now() -> Self {
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        Self(CLOCK.fetch_add(1, Ordering::Relaxed))
    }
}
