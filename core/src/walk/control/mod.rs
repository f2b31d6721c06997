//! The model's control flow: blocks, calls, branches and loops.

mod assumptions;
mod blocks;
mod branches;
mod calls;
mod carried;
mod guarded;
mod language;
mod loops;
