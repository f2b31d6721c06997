//! Loops: unrolled for as long as their course is known, and from there left to TensorRT.

use std::collections::BTreeMap;
use std::rc::Rc;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Along;
use tch2trt_network::{DType, Dim, Layer, Origin, Tensor};

use super::blocks::Frame;
use crate::frontend::Block;
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::state::builder::Builder;
use crate::walk::state::regions::{Writes, add_written};
use crate::walk::stop::{Result, Stop};
use crate::walk::values::aliases::may_alias;
use crate::walk::values::pairs::{is_same, zip};
use crate::walk::values::value::{Content, List, Placeholder, Slot, Value};

const ROWS: Along = Along { axis: 0, reverse: false };

/// What changes from one iteration to the next.
#[derive(Default)]
struct States {
    /// The number of iterations, if the inputs' shapes give it. If it is 0, TensorRT makes one that is discarded.
    trips: Option<Dim>,
    /// The carried values that change, by their positions among all the leaves, each with its first value.
    carried: BTreeMap<usize, Value>,
    /// The older tensors that the body writes to.
    written: Vec<Rc<Slot>>,
}

/// The part of a loop that is left to TensorRT.
struct Loop<'a> {
    /// The number of iterations that were unrolled before it.
    first: i64,
    trips: Tensor,
    condition: Tensor,
    /// A tuple of the values that go into its first iteration.
    carried: Value,
    body: &'a Block,
}

/// The tensors that a loop's body starts from.
struct Header {
    /// A counted loop has none. In any other, it is a state, and so is the counter.
    condition: Option<Tensor>,
    counter: Tensor,
    /// The carried values, and then the written tensors.
    states: Vec<Tensor>,
    /// What those were before the loop.
    initial: Vec<Tensor>,
}

/// What one walk of the body made.
struct Iteration {
    condition: Tensor,
    leaves: Vec<Leaf>,
    appends: Vec<Append>,
}

/// One carried value as it went into the body and as it came out.
struct Leaf {
    before: Value,
    after: Value,
    /// What `after` held at the body's end, if a loop can carry it.
    tensor: Option<Tensor>,
}

/// An item that the body appended to an older list.
struct Append {
    list: List,
    item: Value,
    tensor: Tensor,
}

impl Walk<'_> {
    /// Walks a loop, one iteration after another for as long as it is known that there is one more.
    pub(crate) fn unroll(
        &mut self,
        [trips, condition]: [&Value; 2],
        carried: &[Value],
        body: &Block,
        may_overrun: bool,
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        let origin = Origin::clone(self.builder.origin());
        let mut condition = condition.clone();
        let mut carried = carried.to_vec();
        for trip in 0.. {
            self.builder.enter(origin.clone());
            self.budget.count_node(&self.builder)?;
            // After an obstacle, the body is walked once more, only to find the obstacles in it.
            let follows_obstacle =
                [trips, &condition].into_iter().chain(&carried).any(Value::has_unknown_part)
                    && self.findings.has_obstacles();
            let is_known = match (trips.int(), condition.known()) {
                (_, Some(Data::Bool(false))) => break,
                (Some(trips), _) if trip >= trips => break,
                (count, truth) => count.and(truth).is_some(),
            };
            if !is_known && !follows_obstacle {
                let counted = counted_trips(trips, &condition, trip);
                let counted = counted.filter(|left| may_overrun || left.bounds().0 > 0);
                let states = States { trips: counted, ..States::default() };
                let rest = Loop {
                    first: trip,
                    trips: self.builder.number(trips)?,
                    condition: self.entry_condition(&condition)?,
                    carried: Value::Tuple(carried.into()),
                    body,
                };
                return self.repeat(&rest, states, frame);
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

    /// TensorRT may compute a branch that is not taken, and on such data a loop might never end. So there it
    /// does not start.
    fn entry_condition(&mut self, condition: &Value) -> Result<Tensor> {
        let condition = self.builder.number(condition)?;
        match self.builder.network().skip_predicate().cloned() {
            Some(is_skipped) => Ok(self.builder.context().select(&is_skipped, false, condition)?),
            None => Ok(condition),
        }
    }

    /// Adds one of TensorRT's loops.
    ///
    /// Nothing is a state until the body is seen to change it, so that sizes and constants stay known. Each time
    /// that happens the body is walked again, and the loop so far is left for pruning.
    fn repeat(&mut self, rest: &Loop, mut states: States, frame: &mut Frame) -> Result<Vec<Value>> {
        loop {
            let header = self.open(rest, &states)?;
            match self.try_body(rest, &mut states, &header, frame) {
                Ok(Some((next, iteration))) => return self.close(rest, &states, &header, &next, &iteration),
                abandoned => {
                    header.end(&mut self.builder, &header.recurrences(), &[])?;
                    abandoned?;
                }
            }
        }
    }

    /// Adds the layer that starts the loop.
    fn open(&mut self, rest: &Loop, states: &States) -> Result<Header> {
        let mut ctx = self.builder.context();
        let mut initial = Vec::new();
        let layer = if let Some(trips) = &states.trips {
            let trips = trips.at_least(1);
            let counters = ctx.iota(&trips)?;
            initial.push(ctx.add(counters, rest.first)?);
            Layer::Loop { trips, scans: vec![ROWS] }
        } else {
            let counter = ctx.cast(rest.first, DType::I64)?;
            initial.push(goes_on(&mut ctx, &rest.condition, &counter, &rest.trips)?);
            initial.push(counter);
            Layer::While
        };
        for value in states.carried.values() {
            initial.extend(self.carried_in(value)?);
        }
        for slot in &states.written {
            initial.push(self.builder.tensor(&slot.content())?);
        }
        let mut outputs = self.builder.network_mut().add(layer, &initial.iter().collect::<Vec<_>>())?;
        let condition = states.trips.is_none().then(|| outputs.remove(0));
        let counter = outputs.remove(0);
        let initial = initial.split_off(initial.len() - outputs.len());
        Ok(Header { condition, counter, states: outputs, initial })
    }

    /// Walks the body, and gives the next value of each recurrence, or `None` if that added to `states`.
    fn try_body(
        &mut self,
        rest: &Loop,
        states: &mut States,
        header: &Header,
        frame: &mut Frame,
    ) -> Result<Option<(Vec<Tensor>, Iteration)>> {
        let (iteration, writes) = self.in_region(|walk| walk.iterate(rest, states, header, frame))?;
        if self.discover(states, &iteration, &writes)? {
            return Ok(None);
        }
        let mut next = Vec::new();
        if header.condition.is_some() {
            let mut ctx = self.builder.context();
            let counter = ctx.add(&header.counter, 1)?;
            next.push(goes_on(&mut ctx, &iteration.condition, &counter, &rest.trips)?);
            next.push(counter);
        }
        next.extend(self.next_states(states, &header.states, &iteration, &writes)?);
        Ok(Some((next, iteration)))
    }

    /// Ends the loop, and carries out its writes and its appends. It returns the carried values.
    fn close(
        &mut self,
        rest: &Loop,
        states: &States,
        header: &Header,
        next: &[Tensor],
        iteration: &Iteration,
    ) -> Result<Vec<Value>> {
        let rows: Vec<_> = iteration.appends.iter().map(|append| append.tensor.clone()).collect();
        let outputs = header.end(&mut self.builder, next, &rows)?;
        let (last, stacked) = outputs.split_at(next.len());
        let mut last_states = last[last.len() - header.states.len()..].to_vec();
        let mut stacked = stacked.to_vec();
        if let Some(trips) = states.trips.as_ref().filter(|trips| trips.bounds().0 < 1) {
            let mut ctx = self.builder.context();
            let has_run = ctx.greater(trips, 0)?;
            for (last, first) in last_states.iter_mut().zip(&header.initial) {
                *last = ctx.select(&has_run, &*last, first)?;
            }
            for rows in &mut stacked {
                *rows = ctx.narrow(rows, 0, 0, trips.at_least(0))?;
            }
        }
        let results = self.bind(states, &last_states, &rest.carried, Some(iteration))?;
        for (append, rows) in iteration.appends.iter().zip(stacked) {
            let rows = Value::of_content(Content::Network(rows));
            may_alias(&rows, &append.item);
            self.regions.append_rows(&append.list, rows)?;
        }
        Ok(results.tuple_items())
    }

    /// Gives the states the values of `tensors`, either in the body or `after` it.
    fn bind(
        &mut self,
        states: &States,
        tensors: &[Tensor],
        carried: &Value,
        after: Option<&Iteration>,
    ) -> Result<Value> {
        let mut tensors = tensors.iter();
        let mut positions = 0..;
        let bound = zip(carried, carried, false, &mut |value, _| {
            let position = positions.next().unwrap_or(0);
            let Some(like) = states.carried.get(&position) else { return Ok(value.clone()) };
            let Some(tensor) = tensors.next() else { return Ok(value.clone()) };
            let state = self.carried_out(tensor, like)?;
            may_alias(&state, value);
            if let Some(iteration) = after {
                may_alias(&state, &iteration.leaves[position].after);
            }
            Ok(state)
        })?;
        for (slot, tensor) in states.written.iter().zip(tensors) {
            self.write(slot, Content::Network(tensor.clone()))?;
        }
        Ok(bound)
    }

    /// Walks the body once, inside its region.
    fn iterate(
        &mut self,
        rest: &Loop,
        states: &States,
        header: &Header,
        frame: &mut Frame,
    ) -> Result<Iteration> {
        let before = self.bind(states, &header.states, &rest.carried, None)?;
        let mut arguments = vec![self.carried_out(&header.counter, &Value::of_int(0))?];
        arguments.extend(before.tuple_items());
        if states.trips.is_some() {
            self.regions.allow_appends();
        }
        let mut after = self.block(rest.body, arguments, frame)?;
        let appends = self.appends(has_written_state(&before, &rest.carried))?;
        let condition = self.builder.number(&after.remove(0))?;
        let mut leaves = Vec::new();
        zip(&before, &Value::Tuple(after.into()), false, &mut |before, after| {
            leaves.push(Leaf {
                before: before.clone(),
                after: after.clone(),
                tensor: self.carried_in(after)?,
            });
            Ok(Value::None)
        })?;
        Ok(Iteration { condition, leaves, appends })
    }

    /// What the body appended to older lists. A list that it also reads is too short then, and a state that it
    /// writes to may be what it appended before, so both are refused.
    fn appends(&mut self, has_written_state: bool) -> Result<Vec<Append>> {
        let mut appends = Vec::new();
        for (list, item) in self.regions.take_appends() {
            match self.carried_in(&item)? {
                Some(tensor) if !has_written_state && !self.regions.has_read(&list) => {
                    appends.push(Append { list, item, tensor })
                }
                _ => return Err(Stop::unsupported(Placeholder::LIST_REFUSAL)),
            }
        }
        Ok(appends)
    }

    /// Adds to `states` what else the iteration changed, and says whether there was any.
    fn discover(&mut self, states: &mut States, iteration: &Iteration, writes: &Writes) -> Result<bool> {
        let never_breaks = iteration.condition.scalar().is_some_and(|truth| truth.to_i64() != 0);
        if states.trips.is_some() && !never_breaks {
            states.trips = None;
            return Ok(true);
        }
        let known = states.carried.len() + states.written.len();
        for (position, Leaf { before, after, tensor }) in iteration.leaves.iter().enumerate() {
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
                    self.carried_out(&zeros, after)?
                }
                (_, Some(_)) if self.carried_in(before)?.is_some() => before.clone(),
                _ => return Err(changes(&before.describe(), &after.describe())),
            };
            states.carried.insert(position, first);
        }
        add_written(&mut states.written, writes);
        Ok(states.carried.len() + states.written.len() > known)
    }

    /// The states at the end of the body, which must have the types that they started with.
    fn next_states(
        &mut self,
        states: &States,
        current: &[Tensor],
        iteration: &Iteration,
        writes: &Writes,
    ) -> Result<Vec<Tensor>> {
        let mut next = Vec::new();
        for position in states.carried.keys() {
            let Leaf { before, after, tensor } = &iteration.leaves[*position];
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

impl Header {
    /// All that goes from one iteration to the next.
    fn recurrences(&self) -> Vec<Tensor> {
        let own = self.condition.iter().flat_map(|condition| [condition, &self.counter]);
        own.chain(&self.states).cloned().collect()
    }

    /// Adds the layer that ends the loop. It gives the last value of each recurrence, and then `rows` stacked.
    fn end(&self, builder: &mut Builder, next: &[Tensor], rows: &[Tensor]) -> Result<Vec<Tensor>> {
        // A layer needs a result, even for a loop that changes nothing.
        let rows =
            if next.is_empty() && rows.is_empty() { std::slice::from_ref(&self.counter) } else { rows };
        let start = self.condition.as_ref().unwrap_or(&self.counter);
        let inputs: Vec<_> = [start].into_iter().chain(next).chain(rows).collect();
        Ok(builder.network_mut().add(Layer::LoopEnd { stacks: vec![ROWS; rows.len()] }, &inputs)?)
    }
}

/// The number of iterations from `first` on, if it is a dynamic size.
fn counted_trips(trips: &Value, condition: &Value, first: i64) -> Option<Dim> {
    let Value::Int(trips) = trips else { return None };
    let left = trips - first;
    let is_size = !left.depends_on_data() && left.constant().is_none();
    if is_size && condition.known().is_some() { Some(left) } else { None }
}

/// Whether the iteration `counter` runs. A `while` loop has the largest integer for its `trips`.
fn goes_on(ctx: &mut Context, condition: &Tensor, counter: &Tensor, trips: &Tensor) -> Result<Tensor> {
    if trips.scalar().is_some_and(|trips| trips.to_i64() == i64::MAX) {
        return Ok(condition.clone());
    }
    let is_within = ctx.less(counter, trips)?;
    Ok(ctx.and(condition, is_within)?)
}

/// Whether the body wrote to one of the states in `bound`, which are the tensors that `carried` lacks.
fn has_written_state(bound: &Value, carried: &Value) -> bool {
    bound.tensors().iter().any(|x| {
        let slot = x.slot();
        slot.view.is_none() && slot.storage.version() > 0 && !carried.tensors().iter().any(|own| own.is(x))
    })
}

fn changes(before: &str, after: &str) -> Stop {
    Stop::unsupported(format!(
        "its number of iterations is known only at run time, and one turns {before} into {after}"
    ))
}
