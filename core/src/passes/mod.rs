//! Passes: each reads a network and, if it finds something to change, writes a new one that computes the same.

mod fuse;
mod graph;
mod legalize;
mod padding;
mod pass;
mod pattern;
mod perturb;
mod precision;
mod rewrite;
mod simplify;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashSet;

pub(crate) use legalize::{finish, is_finished, refuse_obstacles};
pub(crate) use perturb::perturb;
pub(crate) use precision::{Calibration, Reduced, Reduction, is_pinned_by};
pub use precision::{Overflow, Pin, PinReason};
use tch2trt_network::{Layer, Network};
use tch2trt_tensorrt::manifest::Padding;

use self::pass::{Pass, run};
use crate::error::Result;
use crate::host::Host;

/// These run first, and leave each value computed once.
const CLEANING: &[Pass] = &[
    simplify::prune,
    legalize::widen_bytes,
    simplify::fold_constants,
    simplify::eliminate_common_subexpressions,
    simplify::drop_redundant_selects,
];

/// These run next, each on what the one before it left.
const FUSIONS: &[Pass] = &[
    fuse::convolutions::fold_scales,
    fuse::attention::recognise,
    fuse::projections::merge,
    fuse::shuffles::hoist,
    fuse::shuffles::cancel,
];

/// Turns what the converters made into a lean network of fixed capacities, in the model's own types. `pinned` are
/// the patterns for what must stay in fp32.
pub(crate) fn prepare(host: &dyn Host, network: &Network, pinned: &[String]) -> Result<(Network, Padding)> {
    let (mut network, padding) = match padding::pad(network)? {
        Some((padded, padding)) => (Cow::Owned(padded), padding),
        None => (Cow::Borrowed(network), Padding::default()),
    };
    if let Some(clean) = run(host, &network, CLEANING)? {
        network = Cow::Owned(clean);
    }
    for &fusion in FUSIONS {
        // An operator that is fused into another can no longer be pinned.
        if let Some(fused) = run(host, &network, &[fusion])?
            && pinned_operators(&fused, pinned) == pinned_operators(&network, pinned)
        {
            network = Cow::Owned(fused);
        }
    }
    Ok((network.into_owned(), padding))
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
