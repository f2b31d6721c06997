//! TensorRT's rules for loops, and which nodes are inside which.

use std::collections::HashMap;

use crate::infer::unify;
use crate::layer::Along;
use crate::{Dim, Layer, Network, Node, Relation, Result, Tensor, TensorType, ensure};

/// One step in running a network.
#[derive(Debug)]
#[non_exhaustive]
pub enum Step<'a> {
    /// A node that is no part of a loop's boundary.
    Node(&'a Node),
    /// A [`Layer::Loop`], the steps that depend on it, and its [`Layer::LoopEnd`].
    Loop(&'a Node, Vec<Step<'a>>, &'a Node),
}

impl<'a> Step<'a> {
    /// Every tensor that it reads, those made within it included.
    pub fn reads(&self) -> Vec<&'a Tensor> {
        match self {
            Self::Node(node) => node.inputs.iter().collect(),
            Self::Loop(start, body, end) => {
                start.inputs.iter().chain(body.iter().flat_map(Self::reads)).chain(&end.inputs).collect()
            }
        }
    }
}

impl Network {
    /// The nodes in an order to run them. As in TensorRT, a node is in a loop only if it depends on the loop.
    pub fn steps(&self) -> Vec<Step<'_>> {
        let (mut starts, mut bodies, mut depths) = (Vec::new(), vec![Vec::new()], HashMap::new());
        for node in self.nodes() {
            let step = match (&node.layer, starts.last()) {
                (Layer::Loop { .. }, _) => {
                    starts.push(node);
                    bodies.push(Vec::new());
                    depths.extend(node.outputs.iter().map(|x| (x.id(), starts.len())));
                    continue;
                }
                (Layer::LoopEnd { .. }, Some(&start)) => {
                    starts.pop();
                    Step::Loop(start, bodies.pop().unwrap_or_default(), node)
                }
                _ => Step::Node(node),
            };
            let read = step.reads().into_iter().filter_map(|x| depths.get(&x.id()).copied());
            let depth = read.filter(|depth| *depth <= starts.len()).max().unwrap_or(0);
            depths.extend(node.outputs.iter().map(|x| (x.id(), depth)));
            bodies[depth].push(step);
        }
        bodies.swap_remove(0)
    }
}

pub(crate) fn open(
    network: &mut Network,
    trips: &Dim,
    scans: &[Along],
    inputs: &[&Tensor],
) -> Result<Vec<TensorType>> {
    let mut types: Vec<_> = inputs.iter().map(|x| x.ty().clone()).collect();
    ensure!(scans.len() <= types.len(), "a loop scans more tensors than it has");
    network.require(trips, Relation::AtLeast, &1.into())?;
    for (ty, Along { axis, .. }) in types.iter_mut().zip(scans) {
        ensure!(*axis < ty.shape.len(), "{ty} has no axis {axis}");
        network.unify(&ty.shape.remove(*axis), trips)?;
    }
    Ok(types)
}

pub(crate) fn close(network: &mut Network, stacks: &[Along], inputs: &[&Tensor]) -> Result<Vec<TensorType>> {
    let mut closed = 0;
    let innermost = network.nodes().iter().rev().find(|node| {
        closed += i32::from(matches!(node.layer, Layer::LoopEnd { .. }))
            - i32::from(matches!(node.layer, Layer::Loop { .. }));
        closed < 0
    });
    let Some(Node { layer: Layer::Loop { trips, scans }, outputs, .. }) = innermost.cloned() else {
        return Err(crate::Error::Invalid("there is no loop to close".into()));
    };
    let states = &outputs[scans.len()..];
    ensure!(
        inputs.len() == 1 + states.len() + stacks.len() && *inputs[0] == outputs[0],
        "the loop's end does not fit its start"
    );
    let mut types = Vec::new();
    for (state, next) in states.iter().zip(&inputs[1..]) {
        ensure!(state.dtype() == next.dtype(), "a loop's state changes from {} to {}", state.ty(), next.ty());
        types.push(TensorType { dtype: state.dtype(), shape: unify(network, state.shape(), next.shape())? });
    }
    for (x, Along { axis, .. }) in inputs[1 + states.len()..].iter().zip(stacks) {
        let (before, after) = x
            .shape()
            .split_at_checked(*axis)
            .ok_or_else(|| crate::Error::Invalid(format!("{} has no axis {axis}", x.ty())))?;
        types.push(TensorType {
            dtype: x.dtype(),
            shape: [before, std::slice::from_ref(&trips), after].concat(),
        });
    }
    Ok(types)
}
