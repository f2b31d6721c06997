//! The built-in converters, one file per family of operators.
//!
//! They use only [`tch2trt_network::converter`], as a converter in any other crate would, and formulas over it.
//! Nothing here is called by name: linking this crate registers them. `arguments`, `axes`, `grouping`,
//! `stable_sort` and `windows` hold no converters, only what the families share.

mod activation;
mod adaptive_pooling;
mod antialiasing;
mod arguments;
mod arithmetic;
mod attention;
mod axes;
mod bitwise;
mod calculus;
mod class_losses;
mod comparison;
mod convolution;
mod copying;
mod counting;
mod creation;
mod cumulative;
mod diagonals;
mod division;
mod einsum;
mod embedding;
mod grouping;
mod indexing;
mod joining;
mod linear;
mod logarithms;
mod losses;
mod masks;
mod math;
mod normalization;
mod norms;
mod packing;
mod padding;
mod patches;
mod plugins;
mod pooling;
mod pooling_indices;
mod quantiles;
mod recurrent;
mod reduction;
mod repeating;
mod reshaping;
mod resizing;
mod scattering;
mod searching;
mod slicing;
mod sorting;
mod special;
mod splitting;
mod stable_sort;
mod statistics;
mod torchvision;
mod windows;

use tch2trt_network::formula;
