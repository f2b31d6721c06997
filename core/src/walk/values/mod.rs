//! What the walk computes with, and the plain functions on that. Nothing here adds to a network.

pub(super) mod aliases;
pub(super) mod arithmetic;
pub(super) mod containers;
mod layout;
pub(super) mod moment;
pub(super) mod pairs;
pub(super) mod schemas;
pub(super) mod storage;
pub(super) mod value;
