//! Models that are quantized already. They keep their scales in TensorRT's layers wherever those can hold them, and
//! are otherwise computed by their values.

mod decomposed;
mod fake;
mod grid;
mod model_optimizer;
