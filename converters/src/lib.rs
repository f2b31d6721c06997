//! The built-in converters, one file per family of operators.
//!
//! They use only [`tch2trt_network::converter`], as a converter in any other crate would. Nothing here is
//! called by name: linking this crate registers them.

mod activation;
mod arithmetic;
mod attention;
mod comparison;
mod convolution;
mod copying;
mod creation;
mod einsum;
mod indexing;
mod joining;
mod linear;
mod math;
mod normalization;
mod padding;
mod plugins;
mod pooling;
mod recurrent;
mod reduction;
mod reshaping;
mod resizing;
mod slicing;
mod sorting;
