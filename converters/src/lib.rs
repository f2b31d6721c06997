//! The built-in converters, in one folder for each family of operators.
//!
//! They use only [`tch2trt_network::converter`], as a converter in any other crate would, and formulas over it.
//! Nothing here is called by name: linking this crate registers them. A family may import `helpers`, and never
//! another family.

mod arithmetic;
mod complex;
mod helpers;
mod linalg;
mod movement;
mod nn;
mod quantization;
mod reductions;
mod spatial;
mod torchvision;

use tch2trt_network::formula;
