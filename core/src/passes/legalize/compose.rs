//! Layers composed from others, for the versions and types in which TensorRT lacks them or does better without.

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network, Node, Target, Tensor};

use super::products;
use crate::error::Result;
use crate::passes::rewrite::{Built, copy, rewrite};

/// Whether `node` must be composed from other layers for `target`.
pub(super) fn is_needed(node: &Node, target: &Target) -> bool {
    match node.layer {
        Layer::Attention { causal } => !target.prefers_attention_layer(node.outputs[0].dtype(), causal),
        Layer::CumulativeSum { .. } => !target.has_layer(&node.layer),
        _ => false,
    }
}

/// Replaces each layer that [`is_needed`] picks.
pub(super) fn compose(network: &Network, target: &Target) -> Result<Network> {
    rewrite(network, |new, node, inputs| match (&node.layer, inputs) {
        _ if !is_needed(node, target) => copy(new, node, inputs),
        (Layer::CumulativeSum { axis }, [x]) => Ok(vec![running_sums(&mut Context::new(new), x, *axis)?]),
        (Layer::Attention { causal }, _) => Ok(vec![products::attention(new, inputs, *causal)?]),
        _ => copy(new, node, inputs),
    })
}

/// Adds `x` to itself shifted by 1, 2, 4 and so on, up to its largest length.
fn running_sums(ctx: &mut Context, x: &Tensor, axis: usize) -> Built<Tensor> {
    let mut shifts = (0..63).map(|power| 1_i64 << power).take_while(|shift| *shift < x.size(axis).bounds().1);
    shifts.try_fold(x.clone(), |sums, shift| {
        let mut amounts = vec![(Dim::from(0), Dim::from(0)); x.rank() - axis];
        amounts[0] = (shift.into(), (-shift).into());
        let shifted = ctx.pad(&sums, &amounts, 0)?;
        ctx.add(sums, shifted)
    })
}
