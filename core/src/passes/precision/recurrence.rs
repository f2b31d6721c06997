//! The arithmetic by which a state feeds itself. Its rounding compounds from call to call.

use std::collections::HashSet;

use tch2trt_network::{Layer, Network, Node, Tensor, TensorId};

use super::policy::rearranges;

/// The results of the layers that compute on the way from a floating-point state back to that state, in one call or
/// through other states in several. A cache or a history only moves its values, and has none.
pub(crate) fn recurrent(network: &Network) -> HashSet<TensorId> {
    let states: Vec<_> = network.states().iter().filter_map(|state| network.ends_of(state)).collect();
    let only_moves =
        |node: &Node| rearranges(&node.layer) || matches!(node.layer, Layer::CacheUpdate | Layer::Cast(_));
    let mut found = HashSet::new();
    for [old, new] in states.iter().filter(|[old, _]| old.dtype().is_float()) {
        let downstream = reached(
            old,
            &states,
            |[old, new]| (new, old),
            |known| {
                for node in network.nodes() {
                    if floats(&node.inputs).any(|x| known.contains(&x)) {
                        known.extend(floats(&node.outputs));
                    }
                }
            },
        );
        let upstream = reached(
            new,
            &states,
            |[old, new]| (old, new),
            |known| {
                for node in network.nodes().iter().rev() {
                    if floats(&node.outputs).any(|x| known.contains(&x)) {
                        known.extend(floats(&node.inputs));
                    }
                }
            },
        );
        let computed =
            network.nodes().iter().filter(|node| !only_moves(node)).flat_map(|node| floats(&node.outputs));
        found.extend(computed.filter(|x| downstream.contains(x) && upstream.contains(x)));
    }
    found
}

/// All that `spread` reaches from `start`, over any number of calls. `across` gives the end of a state at which a call
/// is left, and the end at which the next is entered.
fn reached<'a>(
    start: &Tensor,
    states: &[[&'a Tensor; 2]],
    across: fn([&'a Tensor; 2]) -> (&'a Tensor, &'a Tensor),
    spread: impl Fn(&mut HashSet<TensorId>),
) -> HashSet<TensorId> {
    let mut known = HashSet::from([start.id()]);
    loop {
        spread(&mut known);
        let count = known.len();
        for (left, entered) in states.iter().copied().map(across) {
            if known.contains(&left.id()) {
                known.insert(entered.id());
            }
        }
        if known.len() == count {
            return known;
        }
    }
}

fn floats(tensors: &[Tensor]) -> impl Iterator<Item = TensorId> {
    tensors.iter().filter(|x| x.dtype().is_float()).map(Tensor::id)
}
