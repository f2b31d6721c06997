//! Branches: chosen now, turned into a check, or left to a conditional.

use std::rc::Rc;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Unary;
use tch2trt_network::{Dim, Layer, Relation, Tensor};

use super::blocks::Frame;
use crate::Error;
use crate::frontend::Block;
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::state::builder::Builder;
use crate::walk::state::regions::{Writes, add_written};
use crate::walk::stop::{Result, Stop};
use crate::walk::values::aliases::may_alias;
use crate::walk::values::pairs::{is_same, zip};
use crate::walk::values::value::{Content, Slot, Value};

/// What one branch leaves behind.
struct Outcome {
    results: Value,
    /// What each tensor among the results held at the branch's end.
    tensors: Vec<(Value, Tensor)>,
    writes: Writes,
}

impl Walk<'_> {
    /// Walks an `if`, whose `branches` are those for true and for false.
    pub(crate) fn branch(
        &mut self,
        condition: &Value,
        branches: [&Block; 2],
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        let [then, otherwise] = branches;
        if let Some(Data::Bool(truth)) = condition.known() {
            return self.block(if truth { then } else { otherwise }, Vec::new(), frame);
        }
        if raises(then) != raises(otherwise) {
            let truth = raises(otherwise);
            self.require_condition(condition, truth)?;
            return self.block(if truth { then } else { otherwise }, Vec::new(), frame);
        }
        if let Value::Unknown = condition {
            // Either branch may hold more obstacles.
            self.block(otherwise, Vec::new(), frame)?;
            return self.block(then, Vec::new(), frame);
        }
        self.conditional(condition, branches, frame)
    }

    /// Has the engine check that `condition` is `truth`, or warns that it cannot.
    fn require_condition(&mut self, condition: &Value, truth: bool) -> Result<()> {
        match condition {
            Value::Bool(actual) if !self.regions.is_inside() || actual.depends_on_data() => {
                self.builder.network_mut().require(actual, Relation::Equal, &i64::from(truth).into())?;
            }
            _ => self.check_data(condition, truth, "the model raises an error on these values")?,
        }
        Ok(())
    }

    /// Walks both branches, and leaves the choice between their results and their writes to the engine.
    fn conditional(
        &mut self,
        condition: &Value,
        branches: [&Block; 2],
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        let predicate = self.builder.number(condition)?;
        let negated = self.builder.context().unary(Unary::Not, &predicate)?;
        let refuse = |stop| refuse_failed_branch(stop, condition);
        let taken = match condition {
            Value::Bool(truth) if self.module.is_recorded => [Some(truth.clone()), Some(-truth + 1)],
            _ => [None, None],
        };
        let then = self.one_branch(branches[0], &negated, taken[0].as_ref(), frame).map_err(refuse)?;
        let otherwise = self.one_branch(branches[1], &predicate, taken[1].as_ref(), frame).map_err(refuse)?;

        let mut pairs = self.result_pairs(condition, &then, &otherwise)?;
        let result_count = pairs.len();
        let written = written_by_either(&then, &otherwise);
        for base in &written {
            let a = self.builder.tensor(&then.content_of(base))?;
            let b = self.builder.tensor(&otherwise.content_of(base))?;
            pairs.push([a, b]);
        }
        let mut chosen = choose(&mut self.builder, condition, &predicate, pairs)?;
        for (base, tensor) in written.iter().zip(chosen.split_off(result_count)) {
            self.write(base, Content::Network(tensor))?;
        }
        let merged = self.merged_results(condition, [&then, &otherwise], &chosen)?;
        self.sampler.learn_counts(std::slice::from_ref(&merged));
        Ok(merged.tuple_items())
    }

    /// Walks a branch under its branch predicate, since the checks in it must pass wherever it is `not_taken`.
    fn one_branch(
        &mut self,
        block: &Block,
        not_taken: &Tensor,
        taken: Option<&Dim>,
        frame: &mut Frame,
    ) -> Result<Outcome> {
        let outer = self.builder.network().skip_predicate().cloned();
        let is_skipped = match &outer {
            Some(outer) => self.builder.context().or(outer, not_taken)?,
            None => not_taken.clone(),
        };
        self.builder.network_mut().set_skip_predicate(Some(is_skipped));
        let walked = self.in_region(|walk| {
            let results = match taken {
                Some(taken) => walk.branch_on_sizes(block, taken, frame)?,
                None => walk.block(block, Vec::new(), frame)?,
            };
            let results = Value::Tuple(results.into());
            let mut tensors = Vec::new();
            for result in results.tensors().into_iter().map(Value::Tensor) {
                if !result.has_unknown_part()
                    && let Some(tensor) = walk.carried_in(&result)?
                {
                    tensors.push((result, tensor));
                }
            }
            Ok((results, tensors))
        });
        self.builder.network_mut().set_skip_predicate(outer);
        let ((results, tensors), writes) = walked?;
        Ok(Outcome { results, tensors, writes })
    }

    /// The tensors of both branches for each result that the engine must choose.
    fn result_pairs(
        &mut self,
        condition: &Value,
        then: &Outcome,
        otherwise: &Outcome,
    ) -> Result<Vec<[Tensor; 2]>> {
        let mut pairs = Vec::new();
        zip(&then.results, &otherwise.results, true, &mut |a, b| {
            if settled(condition, a, b).is_some() {
                return Ok(Value::None);
            }
            let is_same_kind = a.tensors().len() == b.tensors().len();
            match [self.tensor_at_end(then, a)?, self.tensor_at_end(otherwise, b)?] {
                [Some(x), Some(y)] if is_same_kind && x.dtype() == y.dtype() && x.rank() == y.rank() => {
                    pairs.push([x, y]);
                    Ok(Value::None)
                }
                _ => Err(Stop::unsupported(format!(
                    "depending on {}, it gives {} or {}",
                    cause(condition),
                    a.describe(),
                    b.describe()
                ))),
            }
        })?;
        Ok(pairs)
    }

    /// What one of a branch's results held at its end.
    fn tensor_at_end(&mut self, outcome: &Outcome, result: &Value) -> Result<Option<Tensor>> {
        match outcome.tensors.iter().find(|(own, _)| is_same(own, result)) {
            Some((_, tensor)) => Ok(Some(tensor.clone())),
            None => self.carried_in(result),
        }
    }

    /// The results of the `if`, with the `chosen` tensors where the branches differ. Each of those may alias the
    /// tensors that a branch gave for it, and the other results that share their memory.
    fn merged_results(
        &mut self,
        condition: &Value,
        [then, otherwise]: [&Outcome; 2],
        chosen: &[Tensor],
    ) -> Result<Value> {
        let samples_take_otherwise = matches!(self.sampler.value(condition), Some(Data::Bool(false)));
        let mut chosen = chosen.iter();
        let mut earlier_results: Vec<(Value, Value)> = Vec::new();
        zip(&then.results, &otherwise.results, true, &mut |a, b| {
            if let Some(value) = settled(condition, a, b) {
                return Ok(value);
            }
            let Some(tensor) = chosen.next() else { return Ok(Value::Unknown) };
            let result = self.carried_out(tensor, if samples_take_otherwise { b } else { a })?;
            for source in [a, b] {
                let Some(base) = base_of(source) else { continue };
                for (earlier_source, earlier) in &earlier_results {
                    if base_of(earlier_source).is_some_and(|other| Rc::ptr_eq(&other, &base)) {
                        may_alias(&result, earlier);
                    }
                }
                earlier_results.push((source.clone(), result.clone()));
                may_alias(&result, source);
            }
            Ok(result)
        })
    }
}

impl Outcome {
    /// What an older base held at the branch's end.
    fn content_of(&self, base: &Rc<Slot>) -> Content {
        match self.writes.iter().find(|(own, _)| Rc::ptr_eq(own, base)) {
            Some((_, content)) => content.clone(),
            None => base.content(),
        }
    }
}

fn raises(block: &Block) -> bool {
    block.nodes.iter().any(|node| node.kind == "prim::RaiseException")
}

fn base_of(value: &Value) -> Option<Rc<Slot>> {
    Some(value.tensors().pop()?.slot().base())
}

fn written_by_either(then: &Outcome, otherwise: &Outcome) -> Vec<Rc<Slot>> {
    let mut written = Vec::new();
    add_written(&mut written, &then.writes);
    add_written(&mut written, &otherwise.writes);
    written
}

/// TensorRT checks the sizes in both branches, and PyTorch only in the one that it takes.
fn refuse_failed_branch(stop: Stop, condition: &Value) -> Stop {
    match stop {
        Stop::Failed(error) if matches!(*error, Error::Operator { .. }) => Stop::unsupported(format!(
            "which branch is taken depends on {}, and one fails: {error}",
            cause(condition)
        )),
        other => other,
    }
}

/// Adds the conditional that gives one tensor of each pair. TensorRT wants one shape from both branches, so where
/// theirs differ both are padded to the larger, and the result is cropped.
fn choose(
    builder: &mut Builder,
    condition: &Value,
    predicate: &Tensor,
    pairs: Vec<[Tensor; 2]>,
) -> Result<Vec<Tensor>> {
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let mut ctx = builder.context();
    let mut shapes = Vec::new();
    let mut then = Vec::new();
    let mut otherwise = Vec::new();
    for [a, b] in pairs {
        let sizes = a.shape().iter().zip(b.shape());
        let shape = sizes.clone().map(|(a, b)| chosen_size(&mut ctx, condition, predicate, a, b));
        shapes.push(shape.collect::<Result<Vec<_>>>()?);
        let larger: Vec<_> = sizes.map(|(a, b)| a.at_least(b)).collect();
        then.push(pad_to(&mut ctx, &a, &larger)?);
        otherwise.push(pad_to(&mut ctx, &b, &larger)?);
    }
    let inputs: Vec<_> = [predicate].into_iter().chain(&then).chain(&otherwise).collect();
    let mut chosen = builder.network_mut().add(Layer::Conditional, &inputs)?;
    for (x, shape) in chosen.iter_mut().zip(shapes) {
        for (axis, size) in shape.iter().enumerate() {
            *x = builder.context().slice(x, axis, 0, size, 1)?;
        }
    }
    Ok(chosen)
}

/// The size that is `a` where the condition holds, and `b` elsewhere.
fn chosen_size(ctx: &mut Context, condition: &Value, predicate: &Tensor, a: &Dim, b: &Dim) -> Result<Dim> {
    match condition {
        _ if a == b => Ok(a.clone()),
        Value::Bool(truth) if ![truth, a, b].iter().any(|dim| dim.depends_on_data()) => {
            Ok(select(truth, a, b))
        }
        _ => {
            let size = ctx.select(predicate, a, b)?;
            Ok(ctx.count(&size, Some(&a.at_least(b)))?)
        }
    }
}

pub(super) fn pad_to(ctx: &mut Context, x: &Tensor, shape: &[Dim]) -> Result<Tensor> {
    if x.count() == 0 {
        return Ok(ctx.full(shape, 0, x.dtype())?);
    }
    let amounts: Vec<_> = shape.iter().zip(x.shape()).map(|(to, from)| (0.into(), to - from)).collect();
    Ok(ctx.pad(x, &amounts, 0)?)
}

/// The merged value, if it needs no conditional. A branch that returns early leaves its other results unknown.
fn settled(condition: &Value, a: &Value, b: &Value) -> Option<Value> {
    match (condition, a, b) {
        _ if is_same(a, b) || b.has_unknown_part() => Some(a.clone()),
        _ if a.has_unknown_part() => Some(b.clone()),
        (Value::Bool(truth), Value::Int(a), Value::Int(b)) => Some(Value::Int(select(truth, a, b))),
        (Value::Bool(truth), Value::Bool(a), Value::Bool(b)) => {
            Some(Value::Bool(select(truth, a, b).equal_to(1)))
        }
        _ => None,
    }
}

/// One size may do for both, as the length after padding does where no padding is needed.
pub(super) fn select(truth: &Dim, then: &Dim, otherwise: &Dim) -> Dim {
    let gap = then - otherwise;
    let is_zero_where = |condition: &Dim| (condition * &gap).bounds() == (0, 0);
    if is_zero_where(truth) {
        otherwise.clone()
    } else if is_zero_where(&(-truth + 1)) {
        then.clone()
    } else {
        // TensorRT-RTX's compiler can crash on the product of `truth` and the gap.
        let (low, high) = gap.bounds();
        gap.at_most(truth * high.max(0)).at_least(truth * low.min(0)) + otherwise
    }
}

/// Names what the condition depends on, for a message.
pub(super) fn cause(condition: &Value) -> String {
    match condition {
        Value::Bool(dim) if !dim.depends_on_data() => {
            dim.symbols().into_iter().map(|symbol| &*symbol.name).collect::<Vec<_>>().join(" and ")
        }
        _ => "the data".into(),
    }
}
