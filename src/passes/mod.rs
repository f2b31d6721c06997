//! Passes: each reads a network and writes a new one that computes the same.

mod attention;
mod convolutions;
mod legalize;
mod linear;
mod padding;
mod perturb;
mod precision;
mod products;
mod projections;
mod rewrite;
mod shuffles;
mod simplify;
mod view;

use std::collections::HashSet;

pub(crate) use legalize::{finish, is_finished};
pub(crate) use perturb::perturb;
pub use precision::{Overflow, Pin, PinReason};
pub(crate) use precision::{Reduced, Reduction, Survey, is_pinned_by};
use tch2trt_network::{Layer, Network};
use tch2trt_tensorrt::manifest::Padding;

use crate::Result;

/// Turns what the converters made into a lean network of fixed capacities, in the model's own types. `pinned` are
/// the patterns for what must stay in fp32.
pub(crate) fn prepare(network: &Network, pinned: &[String]) -> Result<(Network, Padding)> {
    let (mut network, padding) = padding::pad(network)?;
    for pass in [
        simplify::prune,
        legalize::widen_bytes,
        simplify::fold_constants,
        simplify::merge_repeats,
        simplify::drop_idle_selects,
        simplify::prune,
    ] {
        network = pass(&network)?;
    }
    let pins = |network: &Network| -> HashSet<String> {
        let origins = network
            .nodes()
            .iter()
            .filter(|node| {
                !matches!(node.layer, Layer::Constant(_) | Layer::Reshape(_) | Layer::Transpose(_))
            })
            .map(|node| &node.origin);
        origins
            .filter(|origin| pinned.iter().any(|pattern| is_pinned_by(pattern, origin)))
            .map(ToString::to_string)
            .collect()
    };
    for fuse in [
        convolutions::fold_into_convolutions,
        attention::recognise,
        projections::merge,
        shuffles::hoist,
        shuffles::cancel,
    ] {
        // An operator that is fused into another can no longer be pinned.
        let fused = simplify::prune(&fuse(&network)?)?;
        if pins(&fused) == pins(&network) {
            network = fused;
        }
    }
    Ok((network, padding))
}
