//! Attention's masks, made fit for a fused kernel in half precision.
//!
//! A value such as -1e9 is -inf in fp16, so a row that is all hidden would give NaN, and beside -1e4 no digit of a
//! score is left. Where such a value replaces scores, a smaller one does as well. Where it is added to them, each row
//! is shifted until its largest value is 0, which a softmax does not notice.

use std::collections::{HashMap, HashSet};

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Reduce;
use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

use crate::passes::broadcast::{unbroadcast, uniform_value};
use crate::passes::graph::readers;
use crate::passes::masks::ABSORBING;
use crate::passes::rewrite::Built;

/// This hides any score that is allowed in fp16, and the sum of the two is still finite.
const HIDDEN: f64 = -4e4;

/// Each `where(visible, scores, fill)` that only a softmax reads, if the fill is finite and too low for half precision.
#[derive(Default)]
pub(super) struct Fills {
    /// The position of the fill among the inputs of each such select, by its result.
    positions: HashMap<TensorId, usize>,
    values: HashSet<TensorId>,
}

impl Fills {
    pub(super) fn new(network: &Network) -> Self {
        let readers = readers(network);
        let is_fill = |x| uniform_value(network, x).is_some_and(|fill| fill.is_finite() && fill < HIDDEN);
        let mut fills = Self::default();
        for softmax in network.nodes().iter().filter(|node| matches!(node.layer, Layer::Softmax { .. })) {
            let scores = &softmax.inputs[0];
            if let Some(Node { layer: Layer::Select, inputs, .. }) = network.producer(scores)
                && let Some(position) = [1, 2].into_iter().find(|at| is_fill(&inputs[*at]))
                && readers[&scores.id()] == 1
                && scores.dtype() == DType::F32
            {
                fills.positions.insert(scores.id(), position);
                fills.values.insert(inputs[position].id());
            }
        }
        fills
    }

    /// Which input of `node` is a fill, if it is such a select.
    pub(super) fn position_in(&self, node: &Node) -> Option<usize> {
        self.positions.get(&node.outputs[0].id()).copied()
    }

    /// Whether `x`, which `node` reads or makes, is too large only for a fill that [`reduced_fill`] will replace.
    pub(super) fn is_replaced(&self, x: &Tensor, node: &Node) -> bool {
        let is_own = node.inputs.is_empty() || self.position_in(node).is_some_and(|at| node.inputs[at] == *x);
        self.positions.contains_key(&x.id()) || (is_own && self.values.contains(&x.id()))
    }
}

/// What stands for `fill` at the reduced precision.
pub(super) fn reduced_fill(new: &mut Network, fill: &Tensor, reduced: DType) -> Built<Tensor> {
    // Nothing limits the scores in bf16, so its fill stays far below them.
    let value = if reduced == DType::F16 { HIDDEN } else { ABSORBING };
    Context::new(new).full(fill.shape(), value, reduced)
}

/// A mask each of whose rows has 0 as its largest value.
#[derive(Clone)]
pub(super) struct ShiftedMask {
    /// It has the reduced precision.
    pub(super) mask: Tensor,
    /// The rows whose scores count for nothing.
    absorbed: Tensor,
}

impl ShiftedMask {
    pub(super) fn new(new: &mut Network, mask: &Tensor, reduced: DType) -> Built<Self> {
        let narrow = unbroadcast(&*new, mask);
        let ctx = &mut Context::new(new);
        let narrow = ctx.cast(narrow, DType::F32)?;
        let largest = ctx.reduce(Reduce::Max, &narrow, &[mask.rank() - 1])?;
        let shifted = ctx.sub(&narrow, &largest)?;
        let bounded = ctx.max(shifted, HIDDEN)?;
        let rounded = ctx.cast(bounded, reduced)?;
        Ok(Self { mask: ctx.expand(&rounded, mask.shape())?, absorbed: ctx.less(largest, ABSORBING)? })
    }

    /// The query to use with this mask.
    pub(super) fn query(&self, ctx: &mut Context, query: &Tensor) -> Built<Tensor> {
        ctx.select(&self.absorbed, 0, query)
    }
}
