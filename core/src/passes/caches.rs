//! Writes into the state at computed positions.
//!
//! TensorRT does not notice a position that is out of range, so each such write gets a check. One that fills a run of
//! positions in a cache of keys or values becomes a cache update, which can work in place.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Binary, Reduce};
use tch2trt_network::{DType, Dim, Layer, Network, Node, Step, Tensor, TensorId};

use super::broadcast::{is_unit_reshape, unbroadcast, uniform_value};
use super::pattern::{Pattern, layer};
use super::rewrite::{Built, Outcome, copy, rewrite};

/// The axis of a cache's positions.
const POSITIONS: usize = 2;

/// `where(index < 0, index + size, index)`.
static WRAPPED: LazyLock<Pattern> = LazyLock::new(|| {
    let is_negative = layer!(Layer::Binary(Binary::Less), "index", "zero");
    layer!(Layer::Select, is_negative, layer!(Layer::Binary(Binary::Add), "index", "size"), "index")
});

/// This comes before padding, which turns the checks into the status.
pub(super) fn guard_writes(network: &Network) -> Outcome {
    if network.states().is_empty() {
        return Ok(None);
    }
    // A check would run even if its branch is not taken, and cannot be inside a loop.
    let unconditional =
        |step: &Step| if let Step::Node(node) = step { Some(node.outputs[0].id()) } else { None };
    let unconditional: HashSet<_> = network.steps().iter().filter_map(unconditional).collect();
    // The layers of a model share their positions, and so can share one check.
    let mut starts = HashMap::<(TensorId, Dim), Tensor>::new();
    let guarded = rewrite(network, |new, node, inputs| {
        let (Layer::ScatterElements { axis }, [data, indices, updates]) = (&node.layer, inputs) else {
            return copy(new, node, inputs);
        };
        let state =
            network.state_of(&node.inputs[0]).filter(|_| unconditional.contains(&node.outputs[0].id()));
        let Some(state) = state.filter(|_| indices.weights().is_none()) else {
            return copy(new, node, inputs);
        };
        let capacity = data.size(*axis);
        let failure = format!("it writes past the end of `{}`, which holds {capacity} positions", state.name);
        let Some(run) = run_in_cache(new, *axis, inputs) else {
            let ctx = &mut Context::new(new);
            let inside = checked_inside(ctx, indices, &capacity, &failure)?;
            return Ok(vec![ctx.scatter(data, *axis, &inside, updates)?]);
        };
        let ctx = &mut Context::new(new);
        let start = match starts.entry((run.id(), capacity.clone())) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(free) => {
                let positions = ctx.reshape(&run, &[run.count()])?;
                let first = ctx.narrow(&positions, 0, 0, 1)?;
                checked_inside(ctx, &first, &(&capacity - run.count() + 1), &failure)?;
                free.insert(ctx.cast(first, DType::I32)?).clone()
            }
        };
        let start = ctx.expand(&start, &[data.size(0)])?;
        Ok(vec![ctx.layer(Layer::CacheUpdate, &[data, updates, &start])?])
    })?;
    Ok(Some(guarded))
}

/// `indices` clamped to `0..size`, with a check that this changes none.
fn checked_inside(ctx: &mut Context, indices: &Tensor, size: &Dim, failure: &str) -> Built<Tensor> {
    let inside = ctx.min(indices, size - 1).and_then(|below| ctx.max(below, 0))?;
    let is_kept = ctx.equal(&inside, indices).and_then(|same| ctx.cast(same, DType::I32))?;
    let all_kept = ctx.reduce(Reduce::Min, &is_kept, &(0..indices.rank()).collect::<Vec<_>>())?;
    ctx.check(&all_kept, failure)?;
    Ok(inside)
}

/// The consecutive positions that a scatter writes to in every row and head of a cache.
fn run_in_cache(network: &Network, axis: usize, inputs: &[Tensor]) -> Option<Tensor> {
    let [cache, indices, updates] = inputs else { return None };
    let is_cache = cache.rank() == 4 && axis == POSITIONS && cache.dtype().is_float();
    let is_whole = |other: usize| other == axis || updates.size(other) == cache.size(other);
    let length = updates.size(axis);
    if !is_cache || !(0..4).all(is_whole) || length.depends_on_data() || length.bounds().0 < 1 {
        return None;
    }
    let mut run = unbroadcast(network, indices);
    if run.size(axis) != length || run.count() != length {
        return None;
    }
    while let Some(node) = network.producer(&run).filter(|node| is_unit_reshape(node)) {
        run = node.inputs[0].clone();
    }
    let fits = length.bounds().1 <= cache.size(axis).bounds().1;
    if fits && is_run(network, &run) { Some(run) } else { None }
}

/// Whether each element of `x` is one more than the element before it. Negative indices that wrap around in the middle
/// of a run pass too, and then fail the check.
fn is_run(network: &Network, x: &Tensor) -> bool {
    if let Some(weights) = x.weights() {
        let values: Vec<_> = weights.values().map(|value| value.to_i64()).collect();
        return values.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]));
    }
    let Some(node @ Node { layer, inputs, .. }) = network.producer(x).filter(|_| x.count() != 1) else {
        return x.count() == 1;
    };
    let is_one = |factor: &Tensor| uniform_value(network, factor) == Some(1.0);
    let source = match (layer, &inputs[..]) {
        (Layer::Iota { .. }, _) => return true,
        (Layer::Reshape(_), [source]) if is_unit_reshape(node) => source.clone(),
        (Layer::Cast(DType::I32 | DType::I64), [source]) if source.dtype().is_integer() => source.clone(),
        (Layer::Binary(Binary::Add | Binary::Sub), [source, offset]) if offset.count() == 1 => source.clone(),
        (Layer::Binary(Binary::Add), [offset, source]) if offset.count() == 1 => source.clone(),
        (Layer::Binary(Binary::Mul), [source, factor]) if is_one(factor) => source.clone(),
        _ => match WRAPPED.find(network, x) {
            Some(found)
                if uniform_value(network, &found["zero"]) == Some(0.0) && found["size"].count() == 1 =>
            {
                found["index"].clone()
            }
            _ => return false,
        },
    };
    source.count() == x.count() && is_run(network, &source)
}
