//! Code that runs or not, or again, depending on the data.
//!
//! Such a region is walked once, whatever the samples do. Its writes to older tensors are taken back, for the
//! conditional or the loop to carry out with its results. It may make no other change to what is older.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use tch2trt_network::{Origin, Tensor};

use super::floats::is_float;
use super::stacks::List;
use super::value::{Content, Slot, TensorRef, Value};
use super::{Mode, Step, Stop, Walk};
use crate::frontend::Data;

/// When something was made, relative to all else.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Moment(u64);

impl Moment {
    pub(super) fn now() -> Self {
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        Self(CLOCK.fetch_add(1, Ordering::Relaxed))
    }
}

pub(super) struct Region {
    start: Moment,
    /// The older bases that it has written to, with what they held before.
    writes: Vec<(Rc<Slot>, Content)>,
    /// What it has appended to older lists, if it may.
    appends: Option<Vec<(List, Value)>>,
}

/// The older bases that a region wrote to, with what they held at its end.
pub(super) type Writes = Vec<(Rc<Slot>, Content)>;

impl Walk<'_> {
    pub(super) fn in_region<T>(&mut self, body: impl FnOnce(&mut Self) -> Step<T>) -> Step<(T, Writes)> {
        // From here on the samples show how tensors share memory, and no longer what PyTorch would compute.
        self.mode = self.mode.min(Mode::Sampling);
        let outer = self.region.replace(Region { start: Moment::now(), writes: Vec::new(), appends: None });
        let origin = Origin::clone(&self.origin);
        let result = body(self);
        self.enter(origin);
        let mut writes =
            std::mem::replace(&mut self.region, outer).map(|region| region.writes).unwrap_or_default();
        for (slot, content) in &mut writes {
            *content = slot.content.replace(content.clone());
            slot.version.update(|version| version + 1);
        }
        Ok((result?, writes))
    }

    /// Lets `body`, which is all of the current region, append to older lists. Returns what it would have appended.
    pub(super) fn appending<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Step<T>,
    ) -> Step<(T, Vec<(List, Value)>)> {
        self.region.iter_mut().for_each(|region| region.appends = Some(Vec::new()));
        let result = body(self)?;
        Ok((result, self.region.as_mut().and_then(|region| region.appends.take()).unwrap_or_default()))
    }

    /// Holds back the first append of a new tensor to an older list, and says whether it did.
    pub(super) fn note_append(&mut self, list: &List, item: &Value) -> bool {
        let Some(Region { start, appends: Some(appends), .. }) = &mut self.region else { return false };
        let is_new = item.tensors().iter().all(|x| x.slot().base().born > *start);
        let is_first =
            list.born < *start && is_new && !appends.iter().any(|(seen, _)| Rc::ptr_eq(seen, list));
        appends.extend(is_first.then(|| (list.clone(), item.clone())));
        is_first
    }

    /// To be called before the content of a base is replaced.
    pub(super) fn note_write(&mut self, base: &Rc<Slot>) {
        base.twins.borrow().iter().filter_map(std::rc::Weak::upgrade).for_each(|twin| twin.is_lost.set(true));
        if let Some(region) = self.region.as_mut().filter(|region| base.born < region.start)
            && !region.writes.iter().any(|(slot, _)| Rc::ptr_eq(slot, base))
        {
            region.writes.push((base.clone(), base.content.borrow().clone()));
        }
    }

    pub(super) fn check_is_local(&self, born: Moment, action: &str) -> Step<()> {
        match &self.region {
            Some(region) if born < region.start => Err(Stop::unsupported(format!(
                "it {action} in a branch or a loop that is decided only at run time"
            ))),
            _ => Ok(()),
        }
    }

    /// A tensor or a number as it is now, for a conditional or a loop to carry.
    pub(super) fn carried(&mut self, value: &Value) -> Step<Option<Tensor>> {
        Ok(match value {
            Value::Tensor(tensor) => {
                self.refresh(&tensor.slot())?;
                Some(self.tensor(&tensor.content())?)
            }
            float if is_float(float) => Some(self.packed_float(float)?),
            Value::Bool(_) | Value::Int(_) | Value::Number(..) => Some(self.number(value)?),
            _ => None,
        })
    }

    /// What comes out for a value that went in as `like`, whose sample it takes.
    pub(super) fn delivered(&mut self, tensor: &Tensor, like: &Value) -> Step<Value> {
        let sample = like.sample(&self.counts).filter(|_| self.mode > Mode::Quick);
        Ok(match (like, sample) {
            (Value::Tensor(_), Some(Data::Tensor(sample))) => {
                Value::Tensor(TensorRef::new(Content::Network(tensor.clone()), Some(sample.copy())))
            }
            (Value::Tensor(_), _) => Value::of_content(Content::Network(tensor.clone())),
            (float, sample) if is_float(float) => {
                Value::Number(self.unpacked_float(tensor)?, sample.and_then(Data::into_scalar))
            }
            (_, sample) => Value::Number(tensor.clone(), sample.and_then(Data::into_scalar)),
        })
    }
}

/// Notes that `result` may be `source` itself, so that after a write to either the other cannot be read.
pub(super) fn may_be(result: &Value, source: &Value) {
    if let (Value::Tensor(result), Value::Tensor(source)) = (result, source) {
        let (result, source) = (result.slot().base(), source.slot().base());
        let others: Vec<_> = source.twins.borrow().iter().filter_map(std::rc::Weak::upgrade).collect();
        for twin in others.iter().chain([&source]).filter(|twin| !Rc::ptr_eq(twin, &result)) {
            result.twins.borrow_mut().push(Rc::downgrade(twin));
            twin.twins.borrow_mut().push(Rc::downgrade(&result));
        }
    }
}

/// Whether two values are one, whatever the inputs.
pub(super) fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::None, Value::None) | (Value::Device, Value::Device) | (Value::Unknown, Value::Unknown) => {
            true
        }
        (Value::Int(a), Value::Int(b)) | (Value::Bool(a), Value::Bool(b)) => a == b,
        (Value::Float(a), Value::Float(b)) => a == b,
        (Value::Number(a, _), Value::Number(b, _)) => a == b,
        (Value::Str(a), Value::Str(b)) => a == b,
        (Value::Tensor(a), Value::Tensor(b)) => a.is(b),
        (Value::List(a), Value::List(b)) => Rc::ptr_eq(a, b),
        (Value::Dict(a), Value::Dict(b)) => Rc::ptr_eq(a, b),
        (Value::Object(a), Value::Object(b)) => Rc::ptr_eq(a, b),
        _ => false,
    }
}

/// Two values of one structure, with `leaf` making each part of the result from the parts of both. Lists and
/// dicts are taken apart only if `deep`.
pub(super) fn zip(
    a: &Value,
    b: &Value,
    deep: bool,
    leaf: &mut dyn FnMut(&Value, &Value) -> Step<Value>,
) -> Step<Value> {
    let mut each = |a: &[Value], b: &[Value]| {
        a.iter().zip(b).map(|(a, b)| zip(a, b, deep, leaf)).collect::<Step<Vec<_>>>()
    };
    let open = deep && !is_same(a, b);
    Ok(match (a, b) {
        (Value::Tuple(a), Value::Tuple(b)) if a.len() == b.len() => Value::Tuple(each(a, b)?.into()),
        (Value::List(a), Value::List(b)) if open && a.len() == b.len() => {
            Value::list(each(&a.items(), &b.items())?)
        }
        (Value::Dict(a), Value::Dict(b)) if open && a.len() == b.len() => {
            let pair = |(a, b): ((Value, Value), (Value, Value))| {
                each(&[a.0, a.1], &[b.0, b.1]).map(|both| (both[0].clone(), both[1].clone()))
            };
            Value::dict(a.items().into_iter().zip(b.items()).map(pair).collect::<Step<_>>()?)
        }
        _ => leaf(a, b)?,
    })
}
