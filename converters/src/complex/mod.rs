//! Complex numbers and Fourier transforms.
//!
//! A complex tensor is its two parts. An operator that is linear in each operand needs nothing here, because the walk
//! applies its usual converter to the parts. Any other is registered as `complex::name`, which stands in for
//! `aten::name` whenever an operand is complex.

mod arithmetic;
mod dft;
mod fourier;
mod parts;
mod short_time;
