//! Quantization as a rewrite: which layers can have it, and where its layers go. Others choose the scales.

mod layers;
mod placement;
mod rounding;

pub(crate) use layers::{Quantizable, quantizable};
pub(crate) use placement::{InputScale, Plan, QuantizedLayer, apply};
pub(crate) use rounding::without_rounding;
