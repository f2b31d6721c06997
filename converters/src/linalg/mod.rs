//! Linear algebra: matrix products, Einstein summation, diagonals, norms and small systems of equations.

mod diagonals;
mod einsum;
mod linear;
mod norms;
mod solving;
