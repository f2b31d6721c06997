//! A network that rounds differently, to show how much of a difference rounding alone can explain.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Binary, Reduce, Unary};
use tch2trt_network::{DType, Layer, Network};

use super::rewrite::{copy, rewrite};
use crate::Result;

/// Moves the result of each layer that rounds by one to three units in its last place.
pub(crate) fn perturb(network: &Network) -> Result<Network> {
    let mut units = [1.0, -2.0, 3.0, -1.0, 2.0, -3.0, -1.0].into_iter().cycle();
    rewrite(network, |new, node, inputs| {
        let mut outputs = copy(new, node, inputs)?;
        let Some(unit) = last_place(outputs[0].dtype()) else { return Ok(outputs) };
        if rounds(&node.layer) {
            outputs[0] = Context::new(new).mul(&outputs[0], 1.0 + unit * units.next().unwrap_or(1.0))?;
        }
        Ok(outputs)
    })
}

/// The distance from 1 to the next number of a floating-point type.
pub(crate) fn last_place(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F32 => Some(f32::EPSILON.into()),
        DType::F16 => Some(2_f64.powi(-10)),
        DType::BF16 => Some(2_f64.powi(-7)),
        _ => None,
    }
}

fn rounds(layer: &Layer) -> bool {
    match layer {
        Layer::Unary(op) => {
            !matches!(op, Unary::Abs | Unary::Neg | Unary::Sign | Unary::Ceil | Unary::Floor | Unary::Round)
        }
        Layer::Binary(op) => !matches!(op, Binary::Min | Binary::Max | Binary::FloorDiv),
        Layer::Reduce { op, .. } => !matches!(op, Reduce::Min | Reduce::Max),
        Layer::Activation(_)
        | Layer::CumulativeSum { .. }
        | Layer::Softmax { .. }
        | Layer::Normalization { .. }
        | Layer::MatMul { .. }
        | Layer::Convolution { .. }
        | Layer::Deconvolution { .. }
        | Layer::Pooling { .. }
        | Layer::Resize { .. }
        | Layer::GridSample { .. }
        | Layer::Attention { .. } => true,
        _ => false,
    }
}
