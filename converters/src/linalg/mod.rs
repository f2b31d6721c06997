//! Linear algebra: matrix products, Einstein summation, diagonals and norms.

mod diagonals;
mod einsum;
mod linear;
mod norms;
