//! The model's control flow: blocks, calls, branches and loops.

mod blocks;
mod branches;
mod calls;
mod carried;
mod language;
mod loops;
