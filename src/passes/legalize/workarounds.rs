//! Networks that TensorRT-RTX fails to build, until a tensor that it would leave as a view is computed.

use std::collections::HashSet;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Dim, Layer, Network, Tensor, TensorId};
use tch2trt_tensorrt::{FLAVOR, Flavor};

use crate::Result;
use crate::passes::graph::readers;
use crate::passes::rewrite::{Built, copy, rewrite};

pub(super) fn apply(network: Network) -> Result<Network> {
    let fragile = fragile_nodes(&network);
    if FLAVOR != Flavor::Rtx || fragile.is_empty() {
        return Ok(network);
    }
    rewrite(&network, |new, node, inputs| {
        if !fragile.contains(&node.outputs[0].id()) {
            return copy(new, node, inputs);
        }
        let inputs = inputs.iter().map(|x| computed(&mut Context::new(new), x)).collect::<Built<Vec<_>>>()?;
        copy(new, node, &inputs)
    })
}

/// The nodes that need their inputs computed, by their first outputs.
fn fragile_nodes(network: &Network) -> HashSet<TensorId> {
    let is_dynamic = network.inputs().iter().any(|port| Dim::constants(port.tensor.shape()).is_none());
    let readers = readers(network);
    let fragile = network.nodes().iter().filter_map(|node| match node.layer {
        // With dynamic shapes, a `while` loop whose state starts as a reshape.
        Layer::While if is_dynamic => Some(node),
        // The transpose of a gather, if it is then reshaped and read twice.
        Layer::Reshape(_) if readers.get(&node.outputs[0].id()) > Some(&1) => {
            let transpose =
                network.maker(&node.inputs[0]).filter(|maker| matches!(maker.layer, Layer::Transpose(_)))?;
            matches!(network.maker(&transpose.inputs[0])?.layer, Layer::Gather { .. }).then_some(transpose)
        }
        _ => None,
    });
    fragile.map(|node| node.outputs[0].id()).collect()
}

/// `x`, by a computation that changes no value and that TensorRT does not simplify away.
pub(super) fn computed(ctx: &mut Context, x: &Tensor) -> Built<Tensor> {
    match x.dtype() {
        _ if x.weights().is_some() => Ok(x.clone()),
        DType::Bool => ctx.binary(Binary::Xor, x, false),
        float if float.is_float() => ctx.sub(x, 0),
        _ => ctx.sub(0, x).and_then(|negative| ctx.sub(0, negative)),
    }
}
