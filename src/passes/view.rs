//! What a chain of reshapes, transposes and slices comes to, as strides into the tensor that it starts from.

use tch2trt_network::{Dim, Layer, Network, Tensor};

/// A run of elements that are `stride` apart in the source.
#[derive(Clone, PartialEq)]
pub(super) struct Run {
    pub(super) size: Dim,
    pub(super) stride: Dim,
}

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
    pub(super) fn of(network: &Network, x: &Tensor) -> Self {
        Self::within(network, x, LONGEST)
    }

    fn within(network: &Network, x: &Tensor, steps: usize) -> Self {
        let moves = |layer: &Layer| {
            matches!(layer, Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice { outside: None, .. })
        };
        let node =
            network.maker(x).filter(|node| steps > 0 && moves(&node.layer) && x.count().bounds().0 > 0);
        node.and_then(|node| Self::within(network, &node.inputs[0], steps - 1).through(&node.layer))
            .unwrap_or_else(|| {
                let run =
                    |axis: usize| Run { size: x.size(axis), stride: x.shape()[axis + 1..].iter().product() };
                let axes = (0..x.rank())
                    .map(|axis| Vec::from_iter(Some(run(axis)).filter(|run| run.size != 1)))
                    .collect();
                Self { source: x.clone(), offset: 0.into(), axes, length: 0 }
            })
    }

    /// All its runs in order, with those that continue each other joined.
    pub(super) fn runs(&self) -> Vec<Run> {
        joined(self.axes.concat())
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
                            *runs = Vec::from_iter(
                                (size[axis] != 1).then(|| Run { size: size[axis].clone(), ..run.clone() }),
                            );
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
    let (mut taken, mut left) = (Vec::new(), size.clone());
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
