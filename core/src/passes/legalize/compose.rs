//! Layers composed from others, for the versions and types in which TensorRT lacks them or does better without.

use tch2trt_network::converter::Context;
use tch2trt_network::{DType, Fault, Layer, Network, Node, Target, Tensor};

use super::products;
use crate::Result;
use crate::passes::rewrite::{Built, cast, copy, rewrite};

/// Whether `node` must be composed from other layers for `target`.
pub(super) fn is_needed(network: &Network, node: &Node, target: &Target) -> bool {
    match node.layer {
        Layer::Attention { causal } => {
            // Products would copy a cache to transpose it, which costs more than the layer's own copies.
            let reads_cache =
                network.producer(&node.inputs[1]).is_some_and(|key| is_in_place(network, key, target));
            !target.prefers_attention_layer(node.outputs[0].dtype(), causal || reads_cache)
        }
        Layer::CacheUpdate => !is_in_place(network, node, target),
        Layer::CumulativeSum { .. } => !target.has_layer(&node.layer),
        Layer::Deconvolution { .. } => {
            node.outputs[0].dtype() == DType::BF16 && target.has_fault(Fault::Bf16Deconvolution)
        }
        _ => false,
    }
}

/// Whether `node` is a cache update that `target` does in place.
fn is_in_place(network: &Network, node: &Node, target: &Target) -> bool {
    let state = node.inputs.first().and_then(|cache| network.state_of(cache));
    let update = state.and_then(|state| network.update_in_place(state));
    target.has_layer(&Layer::CacheUpdate) && update.is_some_and(|update| update.outputs == node.outputs)
}

/// Replaces each layer that [`is_needed`] picks.
pub(super) fn compose(network: &Network, target: &Target) -> Result<Network> {
    rewrite(network, |new, node, inputs| match (&node.layer, inputs) {
        _ if !is_needed(network, node, target) => copy(new, node, inputs),
        (Layer::CacheUpdate, [cache, update, start]) => {
            Ok(vec![scattered(&mut Context::new(new), cache, update, start)?])
        }
        (Layer::CumulativeSum { axis }, [x]) => Ok(vec![running_sums(&mut Context::new(new), x, *axis)?]),
        (Layer::Attention { causal }, _) => Ok(vec![products::attention(new, inputs, *causal)?]),
        (Layer::Deconvolution { .. }, _) => Ok(vec![in_fp32(new, node, inputs)?]),
        _ => copy(new, node, inputs),
    })
}

fn in_fp32(new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Tensor> {
    let wide = inputs.iter().map(|x| cast(new, x, DType::F32)).collect::<Built<Vec<_>>>()?;
    let result = copy(new, node, &wide)?.remove(0);
    cast(new, &result, node.outputs[0].dtype())
}

/// Adds `x` to itself shifted by 1, 2, 4 and so on, up to its largest length.
fn running_sums(ctx: &mut Context, x: &Tensor, axis: usize) -> Built<Tensor> {
    let mut shifts = (0..63).map(|power| 1_i64 << power).take_while(|shift| *shift < x.size(axis).bounds().1);
    shifts.try_fold(x.clone(), |sums, shift| {
        let shifted = ctx.pad_axis(&sums, axis, (shift.into(), (-shift).into()), 0)?;
        ctx.add(sums, shifted)
    })
}

/// A cache update as a scatter. A write that does not fit has failed its check, and must only stay within the cache.
fn scattered(ctx: &mut Context, cache: &Tensor, update: &Tensor, start: &Tensor) -> Built<Tensor> {
    let steps = ctx.iota(update.size(2)).and_then(|steps| ctx.along(&steps, 2, 4))?;
    let start = ctx.along(start, 0, 4)?;
    let positions = ctx.add(start, steps)?;
    let inside = ctx.min(positions, cache.size(2) - 1).and_then(|below| ctx.max(below, 0))?;
    let indices = ctx.expand(&inside, update.shape())?;
    ctx.scatter(cache, 2, &indices, update)
}
