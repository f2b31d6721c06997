//! Legalisation: rewrites of what the target cannot build into what it can.

mod bytes;
mod compose;
mod copies;
mod dequantization;
mod gathers;
mod products;
mod reductions;
mod scatters;
mod sums;
mod workarounds;

pub(super) use bytes::widen as widen_bytes;
pub(crate) use copies::spare_copies;
pub(super) use products::fusable as fusable_attention;
use tch2trt_network::{Layer, Network, Node, Origin, Target, if_conversion};

use super::pass::run;
use super::rewrite::model_error;
use super::simplify;
use crate::host::Host;
use crate::{Obstacle, Report, Result};

/// What `target`'s builder is given, once the types are settled.
pub(crate) fn finish(host: &dyn Host, network: Network, target: &Target) -> Result<Network> {
    let network = if_conversion::for_target(&network, target).map_err(model_error)?.unwrap_or(network);
    let network = workarounds::apply(network, target)?;
    let network = scatters::make_room(network)?;
    let network = sums::cut_chains(network, target)?;
    let network = gathers::cut_chains(network, target)?;
    let network = reductions::merge_axes(network, target)?;
    let network = dequantization::scale_after_products(network, target)?;
    if is_finished(&network, target) {
        return Ok(network);
    }
    let composed = compose::compose(&network, target)?;
    let cleaning = [simplify::prune, simplify::fold_constants, simplify::eliminate_common_subexpressions];
    Ok(run(host, &composed, &cleaning)?.unwrap_or(composed))
}

/// Whether [`finish`] would change no value that the network computes.
pub(crate) fn is_finished(network: &Network, target: &Target) -> bool {
    !network.nodes().iter().any(|node| compose::is_needed(network, node, target))
}

/// Reports every node of a finished network that `target` cannot build. Plugins pass if `any_plugins` is set.
pub(crate) fn refuse_obstacles(network: &Network, target: &Target, any_plugins: bool) -> Result<()> {
    let obstacle = |node: &Node| {
        let reason = target.obstacle(node)?;
        let types = node.inputs.iter().map(|x| x.ty().to_string()).collect();
        Some(Obstacle::new(Origin::clone(&node.origin), Some(reason), types))
    };
    let judged =
        network.nodes().iter().filter(|node| !(any_plugins && matches!(node.layer, Layer::Plugin(_))));
    let obstacles: Vec<_> = judged.filter_map(obstacle).collect();
    if obstacles.is_empty() { Ok(()) } else { Err(Report::new(obstacles).into()) }
}
