//! Reductions over one axis in place of several, on a target with [`Fault::CastAfterReduction`].

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Reduce;
use tch2trt_network::{DType, Dim, Fault, Layer, Network, Node, Target};

use crate::Result;
use crate::passes::graph::Graph;
use crate::passes::rewrite::replace_matches;
use crate::passes::simplify::pruned;

struct Found {
    reduction: Node,
    op: Reduce,
    /// The first of the axes that it reduces.
    first: usize,
    /// The type that its result is cast to.
    dtype: DType,
}

/// Flattens the last axes of each reduction that is then cast, such as the mean in a squeeze-and-excitation block.
pub(super) fn merge_axes(network: Network, target: &Target) -> Result<Network> {
    if !target.has_fault(Fault::CastAfterReduction) {
        return Ok(network);
    }
    let merged = replace_matches(&network, find, |new, Found { reduction, op, first, dtype }| {
        new.set_origin(reduction.origin.clone());
        let x = &reduction.inputs[0];
        let mut ctx = Context::new(new);
        let rows = ctx.flatten(x, first..x.rank())?;
        let totals = ctx.reduce(op, &rows, &[first])?;
        let totals = ctx.reshape(&totals, reduction.outputs[0].shape())?;
        Ok(vec![ctx.cast(totals, dtype)?])
    })?;
    merged.map_or(Ok(network), pruned)
}

fn find(graph: Graph, node: &Node) -> Option<Found> {
    let (Layer::Cast(dtype), [total]) = (&node.layer, &node.inputs[..]) else { return None };
    let reduction = graph.producer(total).filter(|_| graph.is_single_use(total))?;
    let (Layer::Reduce { op, axes }, [x]) = (&reduction.layer, &reduction.inputs[..]) else { return None };
    let first = x.rank() - axes.len();
    let are_last = axes.len() > 1 && axes.iter().all(|axis| *axis >= first);
    let are_static = Dim::constants(&x.shape()[first..]).is_some();
    if !are_last || !are_static || !dtype.is_float() || x.dtype() != DType::F32 {
        return None;
    }
    Some(Found { reduction: reduction.clone(), op: *op, first, dtype: *dtype })
}
