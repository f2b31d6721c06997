//! Tensors whose elements depend on nothing but their own positions, such as `arange(n)[:, None] >= arange(n)`.
//!
//! In every run, such a tensor is a leading corner of what it is at the largest sizes. One evaluation there proves
//! a fact about all runs.

use std::collections::{BTreeMap, HashMap};

use tch2trt_network::{DType, Dim, Layer, Network, Node, Point, Tensor, TensorId};

use super::ABSORBING;
use crate::eval::{Sizes, evaluate_node};
use crate::host::{self, Host};
use crate::passes::broadcast::is_unit_reshape;

/// A larger tensor is not evaluated. This is a mask of 4096 queries by 4096 keys.
const MOST_ELEMENTS: i64 = 1 << 24;
/// Nor is one that takes more layers, so that the pass stays linear.
const MOST_LAYERS: usize = 48;

pub(super) struct Positions<'a> {
    host: &'a dyn Host,
    largest: Sizes,
    /// The last tensor that was evaluated, since the layers of a model share a mask.
    last: Option<(TensorId, Option<host::Tensor>)>,
}

impl<'a> Positions<'a> {
    pub(super) fn new(host: &'a dyn Host, network: &Network) -> Self {
        Self { host, largest: Sizes::at(network, Point::Max), last: None }
    }

    /// Whether a `Bool` tensor is always true or always false.
    pub(super) fn uniform_truth(&mut self, network: &Network, x: &Tensor) -> Option<bool> {
        let value = self.evaluate(network, x)?;
        if everywhere(Ok(value.clone())) {
            return Some(true);
        }
        if everywhere(value.logical_not()) { Some(false) } else { None }
    }

    /// The largest value of `x`, if every row starts with it and so has it at any length.
    pub(super) fn largest_of_every_row(&mut self, network: &Network, x: &Tensor) -> Option<f64> {
        let value = self.evaluate(network, x)?;
        let first_column = value.select(-1, 0).ok()?;
        let first = *first_column.to_f64s().ok()?.first()?;
        let is_largest = everywhere(first_column.eq(first)) && everywhere(value.le(first));
        if is_largest { Some(first) } else { None }
    }

    /// Whether a mask lets query `i` attend to the keys up to `i`, and does nothing else.
    pub(super) fn is_causal(&mut self, network: &Network, mask: &Tensor) -> bool {
        let Some(value) = self.evaluate(network, mask) else { return false };
        let is_as_causal = || {
            let lower_left = value.full_like(1.0)?.to_dtype(DType::Bool)?.tril()?;
            if mask.dtype() == DType::Bool {
                return value.eq(&lower_left);
            }
            lower_left.choose(&value.eq(0.0)?, &value.to_dtype(DType::F32)?.lt(ABSORBING)?)
        };
        everywhere(is_as_causal())
    }

    fn evaluate(&mut self, network: &Network, x: &Tensor) -> Option<host::Tensor> {
        if self.last.as_ref().is_none_or(|(id, _)| *id != x.id()) {
            self.last = Some((x.id(), self.at_largest_sizes(network, x)));
        }
        self.last.as_ref()?.1.clone()
    }

    fn at_largest_sizes(&self, network: &Network, x: &Tensor) -> Option<host::Tensor> {
        if x.shape().iter().any(|size| size.at(Point::Max) != size.bounds().1 || size.at(Point::Max) == 0) {
            return None;
        }
        let mut values = HashMap::<TensorId, host::Tensor>::new();
        for (id, node) in ancestors(network, x)? {
            let inputs: Vec<_> = node.inputs.iter().map(|input| values[&input.id()].clone()).collect();
            values.insert(id, evaluate_node(self.host, node, &inputs, &self.largest).ok()?.pop()?);
        }
        values.remove(&x.id())
    }
}

fn everywhere(holds: host::Result<host::Tensor>) -> bool {
    holds.and_then(|holds| holds.all()?.is_nonzero()).unwrap_or(false)
}

/// The nodes that compute `x` in order, unless one of them depends on data or on a size.
fn ancestors<'a>(network: &'a Network, x: &Tensor) -> Option<BTreeMap<TensorId, &'a Node>> {
    let mut nodes = BTreeMap::new();
    let mut pending = vec![x.clone()];
    while let Some(x) = pending.pop() {
        let node = network.producer(&x).filter(|node| keeps_corners(node))?;
        if x.count().at(Point::Max) > MOST_ELEMENTS || nodes.len() > MOST_LAYERS {
            return None;
        }
        if nodes.insert(x.id(), node).is_none() {
            pending.extend(node.inputs.iter().cloned());
        }
    }
    Some(nodes)
}

/// Whether leading corners of the inputs of `node` give a leading corner of its result.
fn keeps_corners(node: &Node) -> bool {
    match &node.layer {
        Layer::Constant(_) | Layer::Iota { .. } | Layer::Transpose(_) => true,
        Layer::Binary(_) | Layer::Unary(_) | Layer::Select | Layer::Cast(_) => true,
        Layer::Slice { start, stride, outside: None, .. } => {
            Dim::constants(start).is_some() && stride.iter().all(|step| *step >= 0)
        }
        _ => is_unit_reshape(node),
    }
}
