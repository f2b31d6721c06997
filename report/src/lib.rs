//! What a conversion did, as plain data, as a summary for a terminal, and as one HTML page.
//!
//! This crate is for those who write a host, and its API may change in any release.

mod account;
mod page;
mod plot;
pub mod summary;
mod tree;

pub use account::{Account, Difference, Kept, Note, Work};
pub use page::check_destination;
