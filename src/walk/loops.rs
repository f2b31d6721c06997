//! Loops: unrolled for as long as their course is known, and from there left to TensorRT.

use std::collections::BTreeMap;
use std::rc::Rc;

use tch2trt_network::layer::Along;
use tch2trt_network::{DType, Dim, Layer, Origin, Tensor};

use super::control::Frame;
use super::regions::{Writes, is_same, may_be, zip};
use super::stacks::{self, List};
use super::value::{Content, Slot, Value};
use super::{Step, Stop, Walk};
use crate::frontend::{Block, Data};

const ROWS: Along = Along { axis: 0, reverse: false };

/// What changes from one iteration to the next.
#[derive(Default)]
struct States {
    /// The number of iterations, if the inputs' shapes give it and it is at least 1.
    trips: Option<Dim>,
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
    /// What it appended to each older list.
    appends: Vec<(List, Value, Tensor)>,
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
        let mut states = States::default();
        if let (Value::Int(trips), Some(_)) = (trips, condition.known()) {
            states.trips = Some(trips - first).filter(|trips| {
                !trips.depends_on_data() && trips.constant().is_none() && trips.bounds().0 > 0
            });
        }
        let (trips, mut condition) = (self.number(trips)?, self.number(condition)?);
        // TensorRT may compute a branch that is not taken, and on such data the loop might never end.
        if let Some(not_taken) = self.network.skip_predicate().cloned() {
            condition = self.context().select(&not_taken, false, condition)?;
        }
        loop {
            let (head, current) = self.open(&states, first, &trips, &condition)?;
            let walked = self.in_region(|walk| {
                walk.iterate(&states, &head[head.len() - 1], &current, carried, body, frame)
            });
            let next = walked.and_then(|(iteration, writes)| {
                if self.discover(&mut states, &iteration, &writes)? {
                    return Ok(None);
                }
                let next = [
                    self.next_head(&head, &iteration, &trips)?,
                    self.next_states(&states, &current, &iteration, &writes)?,
                ]
                .concat();
                Ok(Some((next, iteration)))
            });
            let Ok(Some((next, iteration))) = next else {
                self.close(&head, &[if head.len() > 1 { &head[..] } else { &[] }, &current].concat(), &[])?;
                next?;
                continue;
            };
            let last = self.close(
                &head,
                &next,
                &iteration.appends.iter().map(|(.., x)| x.clone()).collect::<Vec<_>>(),
            )?;
            let (last, stacked) = last[next.len() - current.len()..].split_at(current.len());
            let results = self.bind(&states, last, carried, Some(&iteration))?;
            for ((list, item, _), rows) in iteration.appends.iter().zip(stacked) {
                let rows = Value::of_content(Content::Network(rows.clone()));
                may_be(&rows, item);
                self.append_rows(list, rows)?;
            }
            return Ok(if let Value::Tuple(results) = results { results.to_vec() } else { Vec::new() });
        }
    }

    /// The loop's own values, which are the condition unless it is counted and then the counter, and the states.
    fn open(
        &mut self,
        states: &States,
        first: i64,
        trips: &Tensor,
        condition: &Tensor,
    ) -> Step<(Vec<Tensor>, Vec<Tensor>)> {
        let mut ctx = self.context();
        let (layer, mut initial) = match &states.trips {
            Some(count) => (
                Layer::Loop { trips: count.clone(), scans: vec![ROWS] },
                vec![ctx.iota(count).and_then(|trip| ctx.add(trip, first))?],
            ),
            None => {
                let counter = ctx.cast(first, DType::I64)?;
                (Layer::While, vec![self.goes_on(condition, &counter, trips)?, counter])
            }
        };
        let own = initial.len();
        for value in states.carried.values() {
            initial.extend(self.carried(value)?);
        }
        for slot in &states.written {
            initial.push(self.tensor(&slot.content.borrow().clone())?);
        }
        let mut head = self.network.add(layer, &initial.iter().collect::<Vec<_>>())?;
        let current = head.split_off(own);
        Ok((head, current))
    }

    fn close(&mut self, head: &[Tensor], next: &[Tensor], rows: &[Tensor]) -> Step<Vec<Tensor>> {
        // A layer needs a result, even for a loop that changes nothing.
        let rows = if next.is_empty() && rows.is_empty() { head } else { rows };
        let inputs: Vec<_> = head[..1].iter().chain(next).chain(rows).collect();
        Ok(self.network.add(Layer::LoopEnd { stacks: vec![ROWS; rows.len()] }, &inputs)?)
    }

    fn next_head(&mut self, head: &[Tensor], iteration: &Iteration, trips: &Tensor) -> Step<Vec<Tensor>> {
        let [_, counter] = head else { return Ok(Vec::new()) };
        let counter = self.context().add(counter, 1)?;
        Ok(vec![self.goes_on(&iteration.condition, &counter, trips)?, counter])
    }

    fn goes_on(&mut self, condition: &Tensor, counter: &Tensor, trips: &Tensor) -> Step<Tensor> {
        let mut ctx = self.context();
        if trips.scalar().is_some_and(|trips| trips.to_i64() == i64::MAX) {
            return Ok(condition.clone());
        }
        Ok(ctx.less(counter, trips).and_then(|within| ctx.and(condition, within))?)
    }

    /// Gives the states the values of `tensors`.
    fn bind(
        &mut self,
        states: &States,
        tensors: &[Tensor],
        carried: &Value,
        after: Option<&Iteration>,
    ) -> Step<Value> {
        let (mut tensors, mut positions) = (tensors.iter(), 0..);
        let bound = zip(carried, carried, false, &mut |value, _| {
            let position = positions.next().unwrap_or(0);
            let Some((like, tensor)) =
                states.carried.get(&position).and_then(|like| Some((like, tensors.next()?)))
            else {
                return Ok(value.clone());
            };
            let state = self.delivered(tensor, like)?;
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
        counter: &Tensor,
        current: &[Tensor],
        carried: &Value,
        body: &Block,
        frame: &mut Frame,
    ) -> Step<Iteration> {
        let before = self.bind(states, current, carried, None)?;
        let mut arguments = vec![self.delivered(counter, &Value::Int(0.into()))?];
        if let Value::Tuple(all) = &before {
            arguments.extend(all.iter().cloned());
        }
        let (read, run) = (self.lists_read.len(), |walk: &mut Self| walk.block(body, arguments, frame));
        let (mut after, appended) =
            if states.trips.is_some() { self.appending(run)? } else { (run(self)?, Vec::new()) };
        // A list that the body reads is too short, and a state that it writes to may be what it appended before.
        let is_written = before.tensors().iter().any(|x| {
            x.slot().view.is_none()
                && x.slot().version.get() > 0
                && !carried.tensors().iter().any(|own| own.is(x))
        });
        let mut appends = Vec::new();
        for (list, item) in appended {
            let is_read = self.lists_read[read..].iter().any(|other| Rc::ptr_eq(other, &list));
            let tensor =
                self.carried(&item)?.filter(|_| !is_read && !is_written).ok_or_else(stacks::refusal)?;
            appends.push((list, item, tensor));
        }
        let (condition, mut leaves) = (self.number(&after.remove(0))?, Vec::new());
        zip(&before, &Value::Tuple(after.into()), false, &mut |before, after| {
            leaves.push((before.clone(), after.clone(), self.carried(after)?));
            Ok(Value::None)
        })?;
        Ok(Iteration { condition, leaves, appends })
    }

    /// Adds to `states` what else the iteration changed, and says whether there was any.
    fn discover(&mut self, states: &mut States, iteration: &Iteration, writes: &Writes) -> Step<bool> {
        let always = iteration.condition.scalar().is_some_and(|truth| truth.to_i64() != 0);
        if states.trips.take_if(|_| !always).is_some() {
            return Ok(true);
        }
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
                    self.delivered(&zeros, after)?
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
    ) -> Step<Vec<Tensor>> {
        let mut next = Vec::new();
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
