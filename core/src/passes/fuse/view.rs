//! What a chain of reshapes, transposes and slices comes to, as strides into the tensor that it starts from.

use tch2trt_network::{Dim, Layer, Tensor};

use crate::passes::graph::Graph;

/// A run of elements that are `stride` apart in the source.
#[derive(Clone, PartialEq)]
pub(super) struct Run {
    pub(super) size: Dim,
    pub(super) stride: Dim,
}

impl Run {
    /// The runs of an axis whose elements are evenly spaced. An axis of size 1 has none.
    pub(super) fn axis(size: Dim, stride: Dim) -> Vec<Self> {
        if size == 1 { Vec::new() } else { vec![Self { size, stride }] }
    }
}

/// A tensor as the elements that it takes from `source`, starting at `offset`.
#[derive(Clone)]
pub(super) struct View {
    pub(super) source: Tensor,
    pub(super) offset: Dim,
    /// Each axis as nested runs, the outermost first. None has size 1.
    pub(super) axes: Vec<Vec<Run>>,
    /// The number of layers in the chain.
    pub(super) length: usize,
}

/// Chains are followed this far, so that a pass stays linear.
const LONGEST: usize = 16;

impl View {
    /// `x` as a view of the earliest tensor that strides can describe it in.
    pub(super) fn of(graph: Graph, x: &Tensor) -> Self {
        Self::within(graph, x, LONGEST)
    }

    fn within(graph: Graph, x: &Tensor, depth: usize) -> Self {
        if depth > 0
            && let Some(node) = graph.producer(x)
            && matches!(
                node.layer,
                Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice { outside: None, .. }
            )
            && x.count().bounds().0 > 0
            && let Some(view) = Self::within(graph, &node.inputs[0], depth - 1).through(&node.layer)
        {
            return view;
        }
        Self::whole(x)
    }

    fn whole(x: &Tensor) -> Self {
        let runs = |axis: usize| Run::axis(x.size(axis), x.shape()[axis + 1..].iter().product());
        Self { source: x.clone(), offset: 0.into(), axes: (0..x.rank()).map(runs).collect(), length: 0 }
    }

    /// All its runs in order, with those that continue each other joined.
    pub(super) fn runs(&self) -> Vec<Run> {
        joined(self.axes.concat())
    }

    /// Whether it has all the elements of its source, in the order that this transpose would put them.
    pub(super) fn is_transpose(&self, order: &[usize]) -> bool {
        let whole = Self::whole(&self.source);
        let runs = order.iter().flat_map(|axis| whole.axes[*axis].clone());
        self.offset == 0 && self.runs() == joined(runs.collect())
    }

    fn through(mut self, layer: &Layer) -> Option<Self> {
        match layer {
            Layer::Transpose(order) => {
                self.axes = order.iter().map(|&axis| self.axes[axis].clone()).collect()
            }
            Layer::Reshape(shape) => {
                let mut runs = self.runs();
                self.axes = shape
                    .iter()
                    .rev()
                    .map(|size| take_inner(&mut runs, size))
                    .collect::<Option<_>>()
                    .filter(|_| runs.is_empty())?;
                self.axes.reverse();
            }
            Layer::Slice { start, size, stride, .. } => {
                for (axis, runs) in self.axes.iter_mut().enumerate() {
                    match &joined(runs.clone())[..] {
                        _ if stride[axis] != 1 => return None,
                        all if start[axis] == 0
                            && size[axis] == all.iter().map(|run| &run.size).product::<Dim>() => {}
                        [run] => {
                            self.offset = self.offset + &start[axis] * &run.stride;
                            *runs = Run::axis(size[axis].clone(), run.stride.clone());
                        }
                        _ => return None,
                    }
                }
            }
            _ => return None,
        }
        Some(Self { length: self.length + 1, ..self })
    }
}

fn joined(runs: Vec<Run>) -> Vec<Run> {
    runs.into_iter().fold(Vec::new(), |mut all: Vec<Run>, run| {
        match all.last_mut() {
            Some(outer) if outer.stride == &run.size * &run.stride => {
                *outer = Run { size: &outer.size * run.size, ..run }
            }
            _ => all.push(run),
        }
        all
    })
}

/// Takes the innermost `size` elements off `runs`, if that splits no run unevenly.
fn take_inner(runs: &mut Vec<Run>, size: &Dim) -> Option<Vec<Run>> {
    let mut taken = Vec::new();
    let mut left = size.clone();
    while left != 1 {
        let run = runs.pop()?;
        if let Some(rest) = left.exact_div(&run.size) {
            left = rest;
            taken.insert(0, run);
        } else {
            runs.push(Run { size: run.size.exact_div(&left)?, stride: &run.stride * &left });
            taken.insert(0, Run { size: std::mem::replace(&mut left, 1.into()), ..run });
        }
    }
    Some(taken)
}
