//! What a pass is, and how several are run.

use tch2trt_network::Network;

use super::rewrite::Outcome;
use super::simplify::pruned;
use crate::host::Host;

/// A pass gives a network that computes the same, or `None` if it changes nothing. It may leave dead nodes.
/// The host is for arithmetic on weights.
pub(super) type Pass = fn(&dyn Host, &Network) -> Outcome;

/// Runs `passes` in order, and prunes the result if any of them changed something.
pub(super) fn run(host: &dyn Host, network: &Network, passes: &[Pass]) -> Outcome {
    let mut changed = None;
    for pass in passes {
        if let Some(next) = pass(host, changed.as_ref().unwrap_or(network))? {
            changed = Some(next);
        }
    }
    changed.map(pruned).transpose()
}
