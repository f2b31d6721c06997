//! Operators that create tensors, or that copy, select and rearrange their elements.

mod copying;
mod creation;
mod indexing;
mod joining;
mod masks;
mod repeating;
mod reshaping;
mod scattering;
mod slicing;
mod splitting;
