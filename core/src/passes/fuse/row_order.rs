//! Moving a transpose of rows from after a normalisation to before it.
//!
//! TensorRT's kernel for a normalisation can read its rows in any order, but writes them in the order that it has them.

use std::collections::HashMap;
use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::{Layer, Network, Node, Tensor, TensorId};

use super::normalizations::RmsNorm;
use crate::host::Host;
use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, any, constant, one_of};
use crate::passes::rewrite::{Built, Outcome, copy, rewrite};

/// A scale or a shift that is the same for every row.
static AFFINE: LazyLock<Pattern> = LazyLock::new(|| {
    let row = || constant("row").such_that(|row| row.count() == row.size(row.rank().max(1) - 1));
    one_of([any("x") * row(), any("x") + row()])
});

/// The layers of one normalisation of the last axis, with any scale and shift.
struct Normalisation {
    input: Tensor,
    result: Tensor,
}

/// Computes each normalisation whose rows are then transposed in that order. Its other readers get it transposed back.
pub(in crate::passes) fn transpose_before_normalising(_: &dyn Host, network: &Network) -> Outcome {
    let found: HashMap<_, _> = network
        .nodes()
        .iter()
        .filter_map(|node| find(network.into(), node))
        .map(|(norm, order)| (norm.result.id(), (norm.input, order)))
        .collect();
    if found.is_empty() {
        return Ok(None);
    }
    let mut counterparts = HashMap::new();
    let rewritten = rewrite(network, |new, node, inputs| {
        counterparts.extend(node.inputs.iter().map(Tensor::id).zip(inputs.iter().cloned()));
        let outputs = copy(new, node, inputs)?;
        let Some((input, order)) = found.get(&node.outputs[0].id()) else { return Ok(outputs) };
        let input = &counterparts[&input.id()];
        let transposed = Context::new(new).permute(input, order)?;
        let result = replayed(new, &outputs[0], &mut HashMap::from([(input.id(), transposed)]))?;
        let back: Vec<_> =
            (0..order.len()).filter_map(|axis| order.iter().position(|at| *at == axis)).collect();
        Ok(vec![Context::new(new).permute(&result, &back)?])
    })?;
    Ok(Some(rewritten))
}

fn find<'a>(graph: Graph, node: &'a Node) -> Option<(Normalisation, &'a [usize])> {
    let (Layer::Transpose(order), [result]) = (&node.layer, &node.inputs[..]) else { return None };
    let last = result.rank() - 1;
    let mut normalised = result.clone();
    for _ in 0..2 {
        if let Some(found) = AFFINE.find(graph, &normalised) {
            normalised = found["x"].clone();
        }
    }
    let input = match graph.producer(&normalised)? {
        Node { layer: Layer::Normalization { first_axis, .. }, inputs, .. }
            if *first_axis == last && inputs[1..].iter().all(|x| x.weights().is_some()) =>
        {
            inputs[0].clone()
        }
        _ => RmsNorm::of(graph, &normalised).filter(|norm| norm.axes == [last])?.x,
    };
    if order[last] == last { Some((Normalisation { input, result: result.clone() }, order)) } else { None }
}

/// `x` computed again, with some of the tensors that it comes from replaced.
fn replayed(new: &mut Network, x: &Tensor, replaced: &mut HashMap<TensorId, Tensor>) -> Built<Tensor> {
    if let Some(known) = replaced.get(&x.id()) {
        return Ok(known.clone());
    }
    let Some(node) = new.producer(x).filter(|_| x.weights().is_none()).cloned() else { return Ok(x.clone()) };
    let inputs = node.inputs.iter().map(|input| replayed(new, input, replaced)).collect::<Built<Vec<_>>>()?;
    new.set_origin(node.origin.clone());
    let result = copy(new, &node, &inputs)?.swap_remove(0);
    replaced.insert(x.id(), result.clone());
    Ok(result)
}
