//! Loops: unrolled for as long as their course is known, and from there left to TensorRT.

use std::collections::BTreeMap;
use std::rc::Rc;

use tch2trt_network::{DType, Layer, Origin, Tensor};

use super::control::Frame;
use super::regions::{Writes, is_same, may_be, zip};
use super::value::{Content, Slot, Value};
use super::{Step, Stop, Walk};
use crate::frontend::{Block, Data};

/// What changes from one iteration to the next.
#[derive(Default)]
struct States {
    /// The carried values that do, by their positions among all the leaves, each with its first value.
    carried: BTreeMap<usize, Value>,
    /// The older tensors that the body writes to.
    written: Vec<Rc<Slot>>,
}

/// What one walk of the body made.
struct Iteration {
    condition: Tensor,
    /// Each leaf as it went in and as it came out, with its tensor then.
    leaves: Vec<(Value, Value, Option<Tensor>)>,
}

impl Walk<'_> {
    pub(super) fn unroll(
        &mut self,
        trips: &Value,
        condition: &Value,
        carried: &[Value],
        body: &Block,
        frame: &mut Frame,
    ) -> Step<Vec<Value>> {
        let (origin, mut condition, mut carried) =
            (Origin::clone(&self.origin), condition.clone(), carried.to_vec());
        for trip in 0.. {
            self.enter(origin.clone());
            self.count_step()?;
            let is_blind = [trips, &condition].into_iter().chain(&carried).any(Value::has_unknown_part)
                && !self.obstacles.is_empty();
            let is_known = match (trips.int(), condition.known()) {
                (_, Some(Data::Bool(false))) => break,
                (Some(trips), _) if trip >= trips => break,
                (count, truth) => count.and(truth).is_some(),
            };
            if !is_known && !is_blind {
                return self.repeat(trip, trips, &condition, &Value::Tuple(carried.into()), body, frame);
            }
            carried.insert(0, Value::Int(trip.into()));
            carried = self.block(body, carried, frame)?;
            condition = carried.remove(0);
            if !is_known {
                break;
            }
        }
        Ok(carried)
    }

    /// Nothing is a state until the body is seen to change it, so that sizes and constants stay known. Each time
    /// that happens the body is walked again, and the loop so far is left for pruning.
    fn repeat(
        &mut self,
        first: i64,
        trips: &Value,
        condition: &Value,
        carried: &Value,
        body: &Block,
        frame: &mut Frame,
    ) -> Step<Vec<Value>> {
        let (trips, mut condition, mut states) =
            (self.number(trips)?, self.number(condition)?, States::default());
        // TensorRT may compute a branch that is not taken, and on such data the loop might never end.
        if let Some(not_taken) = self.network.excuse().cloned() {
            condition = self.context().select(&not_taken, false, condition)?;
        }
        loop {
            let counter = self.context().cast(first, DType::I64)?;
            let mut initial = vec![self.goes_on(&condition, &counter, &trips)?, counter];
            for value in states.carried.values() {
                initial.extend(self.carried(value)?);
            }
            for slot in &states.written {
                initial.push(self.tensor(&slot.content.borrow().clone())?);
            }
            let current = self.network.add(Layer::While, &initial.iter().collect::<Vec<_>>())?;
            let next = self.in_region(|walk| walk.iterate(&states, &current, carried, body, frame)).and_then(
                |(iteration, writes)| {
                    if self.discover(&mut states, &iteration, &writes)? {
                        return Ok(None);
                    }
                    self.next_states(&states, &current, &iteration, &writes, &trips)
                        .map(|next| Some((next, iteration)))
                },
            );
            let ends = if let Ok(Some((next, _))) = &next { next } else { &current };
            let last = self.network.add(
                Layer::LoopEnd { stacks: Vec::new() },
                &current[..1].iter().chain(ends).collect::<Vec<_>>(),
            )?;
            let Some((_, iteration)) = next? else { continue };
            let results = self.bind(&states, &last, carried, Some(&iteration))?;
            return Ok(if let Value::Tuple(results) = results { results.to_vec() } else { Vec::new() });
        }
    }

    fn goes_on(&mut self, condition: &Tensor, counter: &Tensor, trips: &Tensor) -> Step<Tensor> {
        let mut ctx = self.context();
        if trips.scalar().is_some_and(|trips| trips.to_i64() == i64::MAX) {
            return Ok(condition.clone());
        }
        Ok(ctx.less(counter, trips).and_then(|within| ctx.and(condition, within))?)
    }

    /// Gives the states the values of `tensors`, which start with the condition and the counter.
    fn bind(
        &mut self,
        states: &States,
        tensors: &[Tensor],
        carried: &Value,
        after: Option<&Iteration>,
    ) -> Step<Value> {
        let (mut tensors, mut positions) = (tensors.iter().skip(2), 0..);
        let bound = zip(carried, carried, false, &mut |value, _| {
            let position = positions.next().unwrap_or(0);
            let Some((like, tensor)) =
                states.carried.get(&position).and_then(|like| Some((like, tensors.next()?)))
            else {
                return Ok(value.clone());
            };
            let state = self.delivered(tensor, like);
            may_be(&state, value);
            after.iter().for_each(|iteration| may_be(&state, &iteration.leaves[position].1));
            Ok(state)
        })?;
        states
            .written
            .iter()
            .zip(tensors)
            .try_for_each(|(slot, tensor)| self.write(slot, Content::Network(tensor.clone())))?;
        Ok(bound)
    }

    fn iterate(
        &mut self,
        states: &States,
        current: &[Tensor],
        carried: &Value,
        body: &Block,
        frame: &mut Frame,
    ) -> Step<Iteration> {
        let before = self.bind(states, current, carried, None)?;
        let mut arguments = vec![self.delivered(&current[1], &Value::Int(0.into()))];
        if let Value::Tuple(all) = &before {
            arguments.extend(all.iter().cloned());
        }
        let mut after = self.block(body, arguments, frame)?;
        let (condition, mut leaves) = (self.number(&after.remove(0))?, Vec::new());
        zip(&before, &Value::Tuple(after.into()), false, &mut |before, after| {
            leaves.push((before.clone(), after.clone(), self.carried(after)?));
            Ok(Value::None)
        })?;
        Ok(Iteration { condition, leaves })
    }

    /// Adds to `states` what else the iteration changed, and says whether there was any.
    fn discover(&mut self, states: &mut States, iteration: &Iteration, writes: &Writes) -> Step<bool> {
        let known = states.carried.len() + states.written.len();
        for (position, (before, after, tensor)) in iteration.leaves.iter().enumerate() {
            if states.carried.contains_key(&position)
                || is_same(before, after)
                || matches!(after, Value::Unknown)
            {
                continue;
            }
            let first = match (before, tensor) {
                // What a `return` inside the loop sets has no value before it.
                (Value::Unknown, Some(tensor)) => {
                    let zeros = self.context().full(tensor.shape(), 0, tensor.dtype())?;
                    self.delivered(&zeros, after)
                }
                (_, Some(_)) if self.carried(before)?.is_some() => before.clone(),
                _ => return Err(changes(&before.describe(), &after.describe())),
            };
            states.carried.insert(position, first);
        }
        for (slot, _) in writes {
            if !states.written.iter().any(|seen| Rc::ptr_eq(seen, slot)) {
                states.written.push(slot.clone());
            }
        }
        Ok(states.carried.len() + states.written.len() > known)
    }

    fn next_states(
        &mut self,
        states: &States,
        current: &[Tensor],
        iteration: &Iteration,
        writes: &Writes,
        trips: &Tensor,
    ) -> Step<Vec<Tensor>> {
        let counter = self.context().add(&current[1], 1)?;
        let mut next = vec![self.goes_on(&iteration.condition, &counter, trips)?, counter];
        for position in states.carried.keys() {
            let (before, after, tensor) = &iteration.leaves[*position];
            next.push(tensor.clone().ok_or_else(|| changes(&before.describe(), &after.describe()))?);
        }
        // `bind` wrote to these first, and in this order.
        for (_, content) in writes {
            next.push(self.tensor(content)?);
        }
        match current.iter().zip(&next).find(|(state, next)| state.ty() != next.ty()) {
            Some((state, next)) => Err(changes(&state.ty().to_string(), &next.ty().to_string())),
            None => Ok(next),
        }
    }
}

fn changes(before: &str, after: &str) -> Stop {
    Stop::unsupported(format!(
        "its number of iterations is known only at run time, and one turns {before} into {after}"
    ))
}
