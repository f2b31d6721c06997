//! Operators over the spatial axes of signals, images and volumes: convolution, pooling, resizing and padding.

mod adaptive_pooling;
mod antialiasing;
mod convolution;
mod dynamic_kernels;
mod padding;
mod patches;
mod pooling;
mod pooling_indices;
mod resizing;
mod windows;
