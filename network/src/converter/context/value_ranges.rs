//! What the layers that make a tensor prove about its values, by interval arithmetic.

use std::collections::HashMap;

use super::Context;
use crate::layer::{Activation, Binary, Reduce, Unary};
use crate::{DType, Layer, Network, Node, Tensor, TensorId};

/// How many layers back a bound is looked for.
const DEEPEST: usize = 32;
const ANY: Interval = [f64::NEG_INFINITY, f64::INFINITY];

type Interval = [f64; 2];

impl Context<'_> {
    /// The least and the greatest value that an element of `x` can have, NaN apart. Either may be infinite.
    pub fn value_range(&self, x: &Tensor) -> [f64; 2] {
        Analysis { network: self.network, known: HashMap::new() }.of(x, DEEPEST)
    }
}

struct Analysis<'a> {
    network: &'a Network,
    known: HashMap<TensorId, Interval>,
}

impl Analysis<'_> {
    fn of(&mut self, x: &Tensor, depth: usize) -> Interval {
        if let Some(known) = self.known.get(&x.id()) {
            return *known;
        }
        let found = match self.network.producer(x) {
            Some(node) if depth > 0 => self.of_node(node, x, depth - 1),
            _ => ANY,
        };
        // An integer that may leave its type wraps around, and can then be any of that type.
        let [least, greatest] = of_type(x.dtype());
        let found = if least <= found[0] && found[1] <= greatest { found } else { [least, greatest] };
        self.known.insert(x.id(), found);
        found
    }

    fn of_node(&mut self, node: &Node, x: &Tensor, depth: usize) -> Interval {
        let mut input = |index: usize| self.of(&node.inputs[index], depth);
        match &node.layer {
            Layer::Constant(weights) => hull(weights.values().map(|value| value.to_f64())),
            Layer::Size(dim) => [dim.bounds().0 as f64, dim.bounds().1 as f64],
            Layer::Iota { length } => [0.0, (length.bounds().1 - 1).max(0) as f64],
            Layer::TopK { axis, .. } if *x == node.outputs[1] => {
                [0.0, (node.inputs[0].size(*axis).bounds().1 - 1).max(0) as f64]
            }
            Layer::Reshape(_) | Layer::Transpose(_) | Layer::TopK { .. } => input(0),
            Layer::Gather { .. } | Layer::GatherElements { .. } => input(0),
            Layer::Reduce { op: Reduce::Min | Reduce::Max, .. } => input(0),
            Layer::Reduce { op: Reduce::Sum, axes, .. } if x.dtype().is_integer() => {
                let terms: f64 =
                    axes.iter().map(|&axis| node.inputs[0].size(axis).bounds().1 as f64).product();
                binary(Binary::Mul, input(0), [0.0, terms], x.dtype())
            }
            Layer::Slice { .. } | Layer::Concat { .. } => hull((0..node.inputs.len()).flat_map(input)),
            Layer::Select => hull([1, 2].into_iter().flat_map(input)),
            Layer::Cast(DType::F32) => input(0).map(|end| f64::from(end as f32)),
            Layer::Cast(dtype) if dtype.is_integer() => input(0).map(f64::trunc),
            Layer::Unary(Unary::Floor) => input(0).map(f64::floor),
            Layer::Unary(Unary::Ceil) => input(0).map(f64::ceil),
            Layer::Unary(Unary::Round) => input(0).map(f64::round_ties_even),
            Layer::Softmax { .. } | Layer::Activation(Activation::Sigmoid) => [0.0, 1.0],
            Layer::Activation(Activation::Tanh) => [-1.0, 1.0],
            Layer::Activation(Activation::Relu) => input(0).map(|end| end.max(0.0)),
            Layer::Activation(Activation::Clip { min, max }) => input(0).map(|end| end.max(*min).min(*max)),
            Layer::Binary(op) => binary(*op, input(0), input(1), x.dtype()),
            _ => ANY,
        }
    }
}

/// Each of these operations is monotonic in either operand, and so is rounding, so the corners decide.
fn binary(op: Binary, a: Interval, b: Interval, dtype: DType) -> Interval {
    let apply: fn(f64, f64) -> f64 = match op {
        Binary::Add => |a, b| a + b,
        Binary::Sub => |a, b| a - b,
        Binary::Mul => |a, b| a * b,
        Binary::Min => f64::min,
        Binary::Max => f64::max,
        _ => return ANY,
    };
    let corners = hull(a.into_iter().flat_map(|a| b.map(|b| apply(a, b))));
    match dtype {
        DType::F32 => corners.map(|end| f64::from(end as f32)),
        DType::F16 | DType::BF16 if !matches!(op, Binary::Min | Binary::Max) => ANY,
        _ => corners,
    }
}

fn hull(values: impl Iterator<Item = f64>) -> Interval {
    let widen = |[least, greatest]: Interval, value: f64| {
        if value.is_nan() { ANY } else { [least.min(value), greatest.max(value)] }
    };
    let found = values.fold([f64::INFINITY, f64::NEG_INFINITY], widen);
    if found[0] <= found[1] { found } else { ANY }
}

fn of_type(dtype: DType) -> Interval {
    match dtype {
        DType::Bool => [0.0, 1.0],
        DType::U8 => [0.0, 255.0],
        DType::I8 => [-128.0, 127.0],
        DType::I32 => [i32::MIN.into(), i32::MAX.into()],
        _ => ANY,
    }
}
