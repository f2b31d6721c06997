//! The layers of `torch.nn` that have no spatial axes, and its losses.

mod activation;
mod attention;
mod class_losses;
mod embedding;
mod losses;
mod normalization;
mod packing;
mod recurrent;
