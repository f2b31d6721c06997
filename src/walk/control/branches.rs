//! Branches: chosen now, turned into a check, or left to a conditional.

use std::rc::Rc;

use tch2trt_network::layer::Unary;
use tch2trt_network::{Dim, Layer, Relation, Tensor};

use super::blocks::Frame;
use crate::error::Error;
use crate::frontend::{Block, Data};
use crate::walk::Walk;
use crate::walk::state::regions::Writes;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::aliases::may_alias;
use crate::walk::values::moment::Moment;
use crate::walk::values::pairs::{is_same, zip};
use crate::walk::values::value::{Content, Value};

/// What one branch leaves behind.
struct Outcome {
    results: Value,
    /// What each tensor among the results held at the branch's end.
    tensors: Vec<(Value, Tensor)>,
    writes: Writes,
}

impl Walk<'_> {
    /// `branches` are those for true and for false.
    pub(crate) fn branch(
        &mut self,
        condition: &Value,
        branches: [&Block; 2],
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        if let Some(Data::Bool(truth)) = condition.known() {
            return self.block(branches[usize::from(!truth)], Vec::new(), frame);
        }
        let raises = |block: &Block| block.nodes.iter().any(|node| node.kind == "prim::RaiseException");
        if let [false, true] | [true, false] = branches.map(raises) {
            let survivor = usize::from(raises(branches[0]));
            match condition {
                Value::Bool(truth) if !self.regions.is_inside() || truth.depends_on_data() => self
                    .builder
                    .network_mut()
                    .require(truth, Relation::Equal, &(1 - survivor as i64).into())?,
                _ => self.findings.note_dropped_check(self.builder.origin()),
            }
            return self.block(branches[survivor], Vec::new(), frame);
        }
        if let Value::Unknown = condition {
            // Either branch may hold more obstacles.
            self.block(branches[1], Vec::new(), frame)?;
            return self.block(branches[0], Vec::new(), frame);
        }
        let (start, truth) = (Moment::now(), self.builder.number(condition)?);
        let untruth = self.builder.context().unary(Unary::Not, &truth)?;
        let both = self
            .one_branch(branches[0], &untruth, frame)
            .and_then(|then| Ok([then, self.one_branch(branches[1], &truth, frame)?]));
        // TensorRT checks the sizes in both branches, and PyTorch only in the one that it takes.
        let both = both.map_err(|stop| match stop {
            Stop::Failed(error) if matches!(*error, Error::Operator { .. }) => Stop::unsupported(format!(
                "which branch is taken depends on {}, and one fails: {error}",
                cause(condition)
            )),
            other => other,
        })?;
        self.merge(condition, &truth, both, start)
    }

    fn one_branch(&mut self, block: &Block, not_taken: &Tensor, frame: &mut Frame) -> Result<Outcome> {
        let outer = self.builder.network_mut().skip_predicate().cloned();
        let excuse = outer
            .as_ref()
            .map_or(Ok(not_taken.clone()), |outer| self.builder.context().or(outer, not_taken))?;
        self.builder.network_mut().set_skip_predicate(Some(excuse));
        let walked = self.in_region(|walk| {
            let results = Value::Tuple(walk.block(block, Vec::new(), frame)?.into());
            let mut tensors = Vec::new();
            for result in
                results.tensors().into_iter().map(Value::Tensor).filter(|result| !result.has_unknown_part())
            {
                tensors.extend(walk.carried(&result)?.map(|tensor| (result, tensor)));
            }
            Ok((results, tensors))
        });
        self.builder.network_mut().set_skip_predicate(outer);
        walked.map(|((results, tensors), writes)| Outcome { results, tensors, writes })
    }

    fn merge(
        &mut self,
        condition: &Value,
        truth: &Tensor,
        both: [Outcome; 2],
        start: Moment,
    ) -> Result<Vec<Value>> {
        let (mut pairs, mut written) = (Vec::new(), Vec::new());
        zip(&both[0].results, &both[1].results, true, &mut |a, b| {
            if settled(condition, a, b).is_none() {
                let mut tensor = |value: &Value, outcome: &Outcome| match outcome
                    .tensors
                    .iter()
                    .find(|(own, _)| is_same(own, value))
                {
                    Some((_, tensor)) => Ok(Some(tensor.clone())),
                    None => self.carried(value),
                };
                let pair = tensor(a, &both[0])?.zip(tensor(b, &both[1])?);
                let fits = |(x, y): &(Tensor, Tensor)| {
                    (x.dtype(), x.rank(), a.tensors().len()) == (y.dtype(), y.rank(), b.tensors().len())
                };
                let unlike = || {
                    Stop::unsupported(format!(
                        "depending on {}, it gives {} or {}",
                        cause(condition),
                        a.describe(),
                        b.describe()
                    ))
                };
                pairs.push(pair.filter(fits).ok_or_else(unlike)?);
            }
            Ok(Value::None)
        })?;
        for (slot, _) in both.iter().flat_map(|outcome| &outcome.writes) {
            if !written.iter().any(|seen| Rc::ptr_eq(seen, slot)) {
                let [a, b] = both.each_ref().map(|outcome| {
                    let own = outcome.writes.iter().find(|(own, _)| Rc::ptr_eq(own, slot));
                    self.builder.tensor(&own.map_or_else(|| slot.content(), |(_, content)| content.clone()))
                });
                pairs.push((a?, b?));
                written.push(slot.clone());
            }
        }
        let mut chosen = self.choose(condition, truth, pairs)?;
        for (slot, tensor) in written.iter().zip(chosen.split_off(chosen.len() - written.len())) {
            self.write(slot, Content::Network(tensor))?;
        }
        let (mut chosen, is_false) =
            (chosen.iter(), matches!(self.sampler.value(condition), Some(Data::Bool(false))));
        let mut made: Vec<(Value, Value)> = Vec::new();
        let merged = zip(&both[0].results, &both[1].results, true, &mut |a, b| {
            if let Some(value) = settled(condition, a, b) {
                return Ok(value);
            }
            let Some(tensor) = chosen.next() else { return Ok(Value::Unknown) };
            let result = self.delivered(tensor, if is_false { b } else { a })?;
            for source in [a, b] {
                let Some(base) = source.tensors().pop().map(|tensor| tensor.slot().base()) else {
                    continue;
                };
                let shares =
                    |own: &Value| own.tensors().iter().any(|own| Rc::ptr_eq(&own.slot().base(), &base));
                made.iter()
                    .filter(|(own, _)| shares(own))
                    .for_each(|(_, earlier)| may_alias(&result, earlier));
                made.push((source.clone(), result.clone()));
                if base.born < start {
                    may_alias(&result, source);
                }
            }
            Ok(result)
        })?;
        self.sampler.learn_counts(std::slice::from_ref(&merged));
        Ok(if let Value::Tuple(results) = merged { results.to_vec() } else { Vec::new() })
    }

    /// TensorRT wants one shape from both branches, so where theirs differ both are padded to the larger.
    fn choose(
        &mut self,
        condition: &Value,
        truth: &Tensor,
        pairs: Vec<(Tensor, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let (mut ctx, mut halves, mut shapes) =
            (self.builder.context(), [Vec::new(), Vec::new()], Vec::new());
        for (a, b) in pairs {
            let mut shape = Vec::new();
            for (a, b) in a.shape().iter().zip(b.shape()) {
                shape.push(match condition {
                    _ if a == b => a.clone(),
                    Value::Bool(truth) if ![truth, a, b].iter().any(|dim| dim.depends_on_data()) => {
                        mix(truth, a, b)
                    }
                    _ => ctx.select(truth, a, b).and_then(|size| ctx.count(&size, Some(&a.at_least(b))))?,
                });
            }
            let larger: Vec<_> = a.shape().iter().zip(b.shape()).map(|(a, b)| a.at_least(b)).collect();
            for (half, x) in halves.iter_mut().zip([a, b]) {
                let amounts: Vec<_> =
                    larger.iter().zip(x.shape()).map(|(to, from)| (0.into(), to - from)).collect();
                half.push(if x.count() == 0 {
                    ctx.full(&larger, 0, x.dtype())?
                } else {
                    ctx.pad(&x, &amounts, 0)?
                });
            }
            shapes.push(shape);
        }
        if shapes.is_empty() {
            return Ok(Vec::new());
        }
        let chosen = self.builder.network_mut().add(
            Layer::Conditional,
            &[truth].into_iter().chain(halves.iter().flatten()).collect::<Vec<_>>(),
        )?;
        let mut ctx = self.builder.context();
        let cropped = |(x, shape): (Tensor, Vec<Dim>)| {
            (0..x.rank()).try_fold(x, |x, axis| ctx.slice(&x, axis, 0, &shape[axis], 1))
        };
        Ok(chosen.into_iter().zip(shapes).map(cropped).collect::<Result<_, _>>()?)
    }
}

/// The merged value, if it needs no conditional. A branch that returns early leaves its other results unknown.
fn settled(condition: &Value, a: &Value, b: &Value) -> Option<Value> {
    match (condition, a, b) {
        _ if is_same(a, b) || b.has_unknown_part() => Some(a.clone()),
        _ if a.has_unknown_part() => Some(b.clone()),
        (Value::Bool(truth), Value::Int(a), Value::Int(b)) => Some(Value::Int(mix(truth, a, b))),
        (Value::Bool(truth), Value::Bool(a), Value::Bool(b)) => {
            Some(Value::Bool(mix(truth, a, b).equal_to(1)))
        }
        _ => None,
    }
}

fn mix(truth: &Dim, then: &Dim, otherwise: &Dim) -> Dim {
    truth * (then - otherwise) + otherwise
}

fn cause(condition: &Value) -> String {
    match condition {
        Value::Bool(dim) if !dim.depends_on_data() => {
            dim.symbols().into_iter().map(|symbol| &*symbol.name).collect::<Vec<_>>().join(" and ")
        }
        _ => "the data".into(),
    }
}
