//! Shortening chains of reshapes and transposes.

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network};

use super::rewrite::{copy, made_by, rewrite};
use super::view::{Run, View};
use crate::Result;

/// A chain that leaves the elements in order becomes one reshape or nothing, and two transposes become one.
pub(super) fn cancel(network: &Network) -> Result<Network> {
    rewrite(network, |new, node, inputs| {
        let mut outputs = copy(new, node, inputs)?;
        if !matches!(node.layer, Layer::Reshape(_) | Layer::Transpose(_)) {
            return Ok(outputs);
        }
        let view = View::of(new, &outputs[0]);
        let whole = [Run { size: view.source.count(), stride: Dim::from(1) }];
        if view.length > 1 && view.runs() == whole {
            outputs[0] = Context::new(new).reshape(&view.source, outputs[0].shape())?;
        } else if let (Layer::Transpose(second), Some((Layer::Transpose(first), x))) =
            (&node.layer, made_by(new, &inputs[0]))
        {
            outputs[0] = Context::new(new)
                .permute(&x[0], &second.iter().map(|&axis| first[axis]).collect::<Vec<_>>())?;
        }
        Ok(outputs)
    })
}
