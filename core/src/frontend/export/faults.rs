//! The errors of this front end.

use tch2trt_network::Origin;

use crate::{Error, Obstacle, Report};

pub(super) fn malformed(reason: impl std::fmt::Display) -> Error {
    Error::Model(format!("the exported program is damaged: {reason}"))
}

pub(super) fn refusal(what: &str, reason: &str) -> Error {
    Report::new([Obstacle::new(Origin::new(what, "", None), Some(reason.into()), Vec::new())]).into()
}
