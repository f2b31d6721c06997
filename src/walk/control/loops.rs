//! Loops: unrolled for as long as their course is known, and from there left to TensorRT.

use std::collections::BTreeMap;
use std::rc::Rc;

use tch2trt_network::layer::Along;
use tch2trt_network::{DType, Dim, Layer, Origin, Tensor};

use super::blocks::Frame;
use crate::frontend::{Block, Data};
use crate::walk::Walk;
use crate::walk::state::regions::Writes;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::aliases::may_alias;
use crate::walk::values::pairs::{is_same, zip};
use crate::walk::values::value::{Content, List, Placeholder, Slot, Value};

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
    pub(crate) fn unroll(
        &mut self,
        trips: &Value,
        condition: &Value,
        carried: &[Value],
        body: &Block,
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        let (origin, mut condition, mut carried) =
            (Origin::clone(self.builder.origin()), condition.clone(), carried.to_vec());
        for trip in 0.. {
            self.builder.enter(origin.clone());
            self.budget.count_node(&self.builder)?;
            let is_blind = [trips, &condition].into_iter().chain(&carried).any(Value::has_unknown_part)
                && self.findings.has_obstacles();
            let is_known = match (trips.int(), condition.known()) {
                (_, Some(Data::Bool(false))) => break,
                (Some(trips), _) if trip >= trips => break,
                (count, truth) => count.and(truth).is_some(),
            };
            if !is_known && !is_blind {
                return self.repeat(trip, trips, &condition, &Value::Tuple(carried.into()), body, frame);
            }
            carried.insert(0, Value::of_int(trip));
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
    ) -> Result<Vec<Value>> {
        let mut states = States::default();
        if let (Value::Int(trips), Some(_)) = (trips, condition.known()) {
            states.trips = Some(trips - first).filter(|trips| {
                !trips.depends_on_data() && trips.constant().is_none() && trips.bounds().0 > 0
            });
        }
        let (trips, mut condition) = (self.builder.number(trips)?, self.builder.number(condition)?);
        // TensorRT may compute a branch that is not taken, and on such data the loop might never end.
        if let Some(not_taken) = self.builder.network_mut().skip_predicate().cloned() {
            condition = self.builder.context().select(&not_taken, false, condition)?;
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
                may_alias(&rows, item);
                self.regions.append_rows(list, rows)?;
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
    ) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
        let mut ctx = self.builder.context();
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
            initial.push(self.builder.tensor(&slot.content())?);
        }
        let mut head = self.builder.network_mut().add(layer, &initial.iter().collect::<Vec<_>>())?;
        let current = head.split_off(own);
        Ok((head, current))
    }

    fn close(&mut self, head: &[Tensor], next: &[Tensor], rows: &[Tensor]) -> Result<Vec<Tensor>> {
        // A layer needs a result, even for a loop that changes nothing.
        let rows = if next.is_empty() && rows.is_empty() { head } else { rows };
        let inputs: Vec<_> = head[..1].iter().chain(next).chain(rows).collect();
        Ok(self.builder.network_mut().add(Layer::LoopEnd { stacks: vec![ROWS; rows.len()] }, &inputs)?)
    }

    fn next_head(&mut self, head: &[Tensor], iteration: &Iteration, trips: &Tensor) -> Result<Vec<Tensor>> {
        let [_, counter] = head else { return Ok(Vec::new()) };
        let counter = self.builder.context().add(counter, 1)?;
        Ok(vec![self.goes_on(&iteration.condition, &counter, trips)?, counter])
    }

    fn goes_on(&mut self, condition: &Tensor, counter: &Tensor, trips: &Tensor) -> Result<Tensor> {
        let mut ctx = self.builder.context();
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
    ) -> Result<Value> {
        let (mut tensors, mut positions) = (tensors.iter(), 0..);
        let bound = zip(carried, carried, false, &mut |value, _| {
            let position = positions.next().unwrap_or(0);
            let Some((like, tensor)) =
                states.carried.get(&position).and_then(|like| Some((like, tensors.next()?)))
            else {
                return Ok(value.clone());
            };
            let state = self.delivered(tensor, like)?;
            may_alias(&state, value);
            after.iter().for_each(|iteration| may_alias(&state, &iteration.leaves[position].1));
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
    ) -> Result<Iteration> {
        let before = self.bind(states, current, carried, None)?;
        let mut arguments = vec![self.delivered(counter, &Value::of_int(0))?];
        if let Value::Tuple(all) = &before {
            arguments.extend(all.iter().cloned());
        }
        if states.trips.is_some() {
            self.regions.allow_appends();
        }
        let mut after = self.block(body, arguments, frame)?;
        // A list that the body reads is too short, and a state that it writes to may be what it appended before.
        let is_written = before.tensors().iter().any(|x| {
            x.slot().view.is_none()
                && x.slot().storage.version() > 0
                && !carried.tensors().iter().any(|own| own.is(x))
        });
        let mut appends = Vec::new();
        for (list, item) in self.regions.take_appends() {
            match self.carried(&item)? {
                Some(tensor) if !is_written && !self.regions.has_read(&list) => {
                    appends.push((list, item, tensor))
                }
                _ => return Err(Stop::unsupported(Placeholder::LIST_REFUSAL)),
            }
        }
        let (condition, mut leaves) = (self.builder.number(&after.remove(0))?, Vec::new());
        zip(&before, &Value::Tuple(after.into()), false, &mut |before, after| {
            leaves.push((before.clone(), after.clone(), self.carried(after)?));
            Ok(Value::None)
        })?;
        Ok(Iteration { condition, leaves, appends })
    }

    /// Adds to `states` what else the iteration changed, and says whether there was any.
    fn discover(&mut self, states: &mut States, iteration: &Iteration, writes: &Writes) -> Result<bool> {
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
                    let zeros = self.builder.context().full(tensor.shape(), 0, tensor.dtype())?;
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
    ) -> Result<Vec<Tensor>> {
        let mut next = Vec::new();
        for position in states.carried.keys() {
            let (before, after, tensor) = &iteration.leaves[*position];
            next.push(tensor.clone().ok_or_else(|| changes(&before.describe(), &after.describe()))?);
        }
        // `bind` wrote to these first, and in this order.
        for (_, content) in writes {
            next.push(self.builder.tensor(content)?);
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
