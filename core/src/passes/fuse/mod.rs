//! Fusions: each finds a formula among the layers, and replaces it by one that TensorRT runs faster.

pub(super) mod activations;
pub(super) mod attention;
pub(super) mod convolutions;
mod linear;
pub(super) mod normalizations;
pub(super) mod row_order;
pub(super) mod rows;
pub(super) mod shuffles;
mod view;
