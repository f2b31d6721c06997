//! If-conversion: a conditional becomes selects between the results of both its branches.
//!
//! The pass is in this crate because the builder applies it too, to networks that came through no other pass.

use std::collections::HashMap;
use std::ops::Range;

use crate::converter::Context;
use crate::layer::{Binary, Unary};
use crate::{Dim, Error, Fault, Layer, Network, Node, Result, Step, Target, Tensor, TensorId};

/// Converts the conditionals that `target` is known to fail on. `None` means that there are none.
pub fn for_target(network: &Network, target: &Target) -> Result<Option<Network>> {
    let is_dynamic = network.inputs().iter().any(|port| Dim::constants(port.tensor.shape()).is_none());
    if is_dynamic && target.has_fault(Fault::NestedConditional) { convert(network, 1) } else { Ok(None) }
}

/// Converts every conditional. `None` means that there are none.
pub fn all(network: &Network) -> Result<Option<Network>> {
    convert(network, 0)
}

/// Converts the conditionals that are within at least `kept_depth` others.
fn convert(network: &Network, kept_depth: usize) -> Result<Option<Network>> {
    if !network.nodes().iter().any(|node| matches!(node.layer, Layer::Conditional)) {
        return Ok(None);
    }
    let steps = network.steps();
    if depth(&steps) <= kept_depth {
        return Ok(None);
    }
    let mut pass = Pass { new: Network::default(), counterparts: HashMap::new() };
    for port in network.inputs() {
        let input = pass.new.add_input(&port.name, port.tensor.ty().clone())?;
        pass.counterparts.insert(port.tensor.id(), input);
    }
    pass.new.adopt_requirements(network);
    pass.steps(&steps, kept_depth, &[])?;
    for port in network.outputs() {
        let output = pass.counterpart(&port.tensor)?;
        pass.new.add_output(&port.name, &output)?;
    }
    Ok(Some(pass.new))
}

/// How deeply the conditionals in `steps` nest.
fn depth(steps: &[Step]) -> usize {
    let of_step = |step: &Step| match step {
        Step::Node(_) => 0,
        Step::Loop(_, body, _) => depth(body),
        Step::Conditional(_, [then, otherwise]) => 1 + depth(then).max(depth(otherwise)),
    };
    steps.iter().map(of_step).max().unwrap_or(0)
}

fn is_constant_within(x: &Tensor, range: Range<i64>) -> bool {
    x.weights().is_some_and(|weights| weights.values().all(|value| range.contains(&(value.to_f64() as i64))))
}

/// A converted conditional's condition, and the value that it has when a branch is taken.
type Predicate = (Tensor, bool);

struct Pass {
    new: Network,
    counterparts: HashMap<TensorId, Tensor>,
}

impl Pass {
    /// `predicates` are those of the converted branches that `steps` are in.
    fn steps(&mut self, steps: &[Step], kept_depth: usize, predicates: &[Predicate]) -> Result<()> {
        for step in steps {
            match step {
                Step::Node(node) => self.copy(node, predicates)?,
                Step::Loop(start, body, end) => {
                    self.copy(start, predicates)?;
                    self.steps(body, kept_depth, predicates)?;
                    self.copy(end, predicates)?;
                }
                Step::Conditional(node, branches) if kept_depth > 0 => {
                    for branch in branches {
                        self.steps(branch, kept_depth - 1, predicates)?;
                    }
                    self.copy(node, predicates)?;
                }
                Step::Conditional(node, branches) => self.select(node, branches, predicates)?,
            }
        }
        Ok(())
    }

    fn select(&mut self, node: &Node, branches: &[Vec<Step>; 2], outer: &[Predicate]) -> Result<()> {
        let condition = self.counterpart(&node.inputs[0])?;
        for (branch, value) in branches.iter().zip([true, false]) {
            self.steps(branch, 0, &[outer, &[(condition.clone(), value)]].concat())?;
        }
        self.new.set_origin(node.origin.clone());
        let [then, otherwise] = node.halves();
        for (output, (then, otherwise)) in node.outputs.iter().zip(then.iter().zip(otherwise)) {
            let then = self.counterpart(then)?;
            let otherwise = self.counterpart(otherwise)?;
            let chosen = if then == otherwise {
                then
            } else {
                Context::new(&mut self.new).select(&condition, then, otherwise)?
            };
            self.counterparts.insert(output.id(), chosen);
        }
        Ok(())
    }

    /// A branch that is not taken now runs, on values that the model never gives it. So there an index is 0, an
    /// integer divisor is 1, and a `while` loop does not start.
    fn copy(&mut self, node: &Node, predicates: &[Predicate]) -> Result<()> {
        self.new.set_origin(node.origin.clone());
        let mut inputs = node.inputs.iter().map(|x| self.counterpart(x)).collect::<Result<Vec<_>>>()?;
        let mut ctx = Context::new(&mut self.new);
        for (condition, value) in predicates {
            let mut only_if_taken = |x: &Tensor, harmless: i64| match value {
                true => ctx.select(condition, x, harmless),
                false => ctx.select(condition, harmless, x),
            };
            match node.layer {
                Layer::Gather { axis } | Layer::GatherElements { axis } | Layer::ScatterElements { axis }
                    if !is_constant_within(&inputs[1], 0..inputs[0].size(axis).bounds().0) =>
                {
                    inputs[1] = only_if_taken(&inputs[1], 0)?;
                }
                Layer::Binary(Binary::Div | Binary::FloorDiv)
                    if !inputs[1].dtype().is_float() && !is_constant_within(&inputs[1], 1..i64::MAX) =>
                {
                    inputs[1] = only_if_taken(&inputs[1], 1)?;
                }
                Layer::While => {
                    let is_taken = if *value { condition.clone() } else { ctx.unary(Unary::Not, condition)? };
                    inputs[0] = ctx.and(&inputs[0], is_taken)?;
                }
                _ => {}
            }
        }
        let outputs = self.new.add(node.layer.clone(), &inputs.iter().collect::<Vec<_>>())?;
        self.counterparts.extend(node.outputs.iter().map(Tensor::id).zip(outputs));
        Ok(())
    }

    fn counterpart(&self, x: &Tensor) -> Result<Tensor> {
        let found = self.counterparts.get(&x.id()).cloned();
        found.ok_or_else(|| Error::Invalid(format!("{x:?} is read outside its loop")))
    }
}
