//! Passes: each reads a network and, if it finds something to change, writes a new one that computes the same.

mod broadcast;
mod caches;
mod fuse;
mod graph;
mod legalize;
mod masks;
mod padding;
mod parameters;
mod pass;
mod pattern;
mod perturb;
mod precision;
pub(crate) mod quantize;
mod rewrite;
mod simplify;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashSet;

pub(crate) use legalize::{finish, is_finished, refuse_obstacles, spare_copies};
pub use parameters::with_own_weights;
pub(crate) use parameters::with_parameter_names;
pub(crate) use perturb::{last_place, perturb};
pub(crate) use precision::{
    Calibration, Reduced, Reduction, has_weights_in, is_pinned_by, main_precision, recurrent, widened,
};
pub use precision::{Overflow, Pin, PinReason};
pub(crate) use simplify::pruned;
use tch2trt_network::program::{Padding, Precision};
use tch2trt_network::{DType, Layer, Network, Node};

use self::pass::{Pass, run};
use crate::Result;
use crate::host::Host;
use crate::options::Options;

/// These run first, and leave each value computed once.
const CLEANING: &[Pass] = &[
    simplify::prune,
    legalize::widen_bytes,
    simplify::fold_constants,
    simplify::eliminate_common_subexpressions,
    simplify::drop_redundant_selects,
    simplify::drop_identities,
];

/// These run next, each group on what the one before it left.
const FUSIONS: &[&[Pass]] = &[
    &[fuse::convolutions::fold_scales],
    &[fuse::activations::recognise_gelu],
    &[fuse::normalizations::recognise_layer_norm],
    &[fuse::attention::recognise],
    &[masks::simplify, simplify::drop_identities, simplify::eliminate_common_subexpressions],
    &[fuse::shuffles::cancel, fuse::attention::drop_repeated_heads],
];

/// These follow, and lay out the work around attention.
const LAYOUT: &[&[Pass]] = &[
    &[fuse::attention::merge_projections],
    &[fuse::shuffles::hoist],
    &[fuse::attention::sink_past_projection],
    &[fuse::rows::flatten],
    &[fuse::shuffles::cancel],
];

/// These take their place in half precision, for a target that fuses attention which is written as products.
const LAYOUT_FOR_FUSED_PRODUCTS: &[&[Pass]] = &[
    &[fuse::attention::merge_causal_projections],
    &[fuse::attention::project_in_place, simplify::prune, simplify::eliminate_common_subexpressions],
    &[fuse::attention::sink_past_projection],
    &[masks::split_filled],
    &[fuse::shuffles::cancel],
    &[fuse::row_order::transpose_before_normalising],
    &[fuse::rows::flatten],
    &[fuse::shuffles::cancel],
];

/// Turns what the converters made into a lean network of fixed capacities, in the model's own types.
pub(crate) fn prepare(host: &dyn Host, network: &Network, options: &Options) -> Result<(Network, Padding)> {
    let guarded = caches::guard_writes(network)?;
    let network = guarded.as_ref().unwrap_or(network);
    let (mut network, padding) = match padding::pad(network)? {
        Some((padded, padding)) => (Cow::Owned(padded), padding),
        None => (Cow::Borrowed(network), Padding::default()),
    };
    if let Some(clean) = run(host, &network, CLEANING)? {
        network = Cow::Owned(clean);
    }
    fuse(host, &mut network, FUSIONS, &options.keep_fp32)?;
    let is_half = |node: &Node| options.precision != Precision::Fp32 || node.outputs[0].dtype() != DType::F32;
    let has_half_attention =
        network.nodes().iter().any(|node| matches!(node.layer, Layer::Attention { .. }) && is_half(node));
    let fuses_products = has_half_attention && options.target.fuses_attention_products();
    fuse(
        host,
        &mut network,
        if fuses_products { LAYOUT_FOR_FUSED_PRODUCTS } else { LAYOUT },
        &options.keep_fp32,
    )?;
    Ok((network.into_owned(), padding))
}

/// Runs each group of passes, unless it fuses away an operator that one of the `pinned` patterns keeps in fp32.
fn fuse(host: &dyn Host, network: &mut Cow<Network>, groups: &[&[Pass]], pinned: &[String]) -> Result<()> {
    for passes in groups {
        if let Some(fused) = run(host, network, passes)?
            && pinned_operators(&fused, pinned) == pinned_operators(network, pinned)
        {
            *network = Cow::Owned(fused);
        }
    }
    Ok(())
}

/// The operators that `pinned` names and that still compute something.
fn pinned_operators(network: &Network, pinned: &[String]) -> HashSet<String> {
    network
        .nodes()
        .iter()
        .filter(|node| !matches!(node.layer, Layer::Constant(_) | Layer::Reshape(_) | Layer::Transpose(_)))
        .filter(|node| pinned.iter().any(|pattern| is_pinned_by(pattern, &node.origin)))
        .map(|node| node.origin.to_string())
        .collect()
}
