//! What a call leaves changed in the model, as the network's state.
//!
//! A model may also cache constants, raise flags, and store values that it never reads. None of those is state.

use std::rc::Rc;

use tch2trt_network::{DType, Dim, Origin, Relation, State, Tensor, TensorType};

use super::Walk;
use super::stop::{Result, Stop};
use super::values::value::{Content, Value};
use crate::frontend::attributes::{as_tensor, join, key_name, leaves};
use crate::host::Data;
use crate::inputs::swappable::Chosen;

/// One place in the model, before and after a call.
struct Place<'a> {
    path: String,
    before: &'a Data,
    after: Value,
    /// Whether the call has read what was there before it.
    is_read: bool,
}

impl Walk<'_> {
    /// The model, with an input for each part of the state and for each swappable weight.
    pub(super) fn model_with_inputs(&mut self, swappable: &[Chosen]) -> Result<Value> {
        for (path, first) in leaves(&self.module.root, "") {
            if !self.states.is_known(&path) {
                continue;
            }
            let sample = as_tensor(self.module.host, first)?;
            let Some(ty) = sample.ty().filter(|ty| ty.dtype != DType::F64) else {
                return Err(Stop::unsupported(format!(
                    "the state `{path}` is {sample}, which TensorRT cannot hold"
                )));
            };
            let input = self.builder.network_mut().add_input(&State::new(&path).input, ty)?;
            let value = match first.clone().into_scalar() {
                Some(number) => Value::Number(input, Some(number)),
                None => {
                    let sample = self.sampler.is_running().then(|| sample.copy()).transpose()?;
                    Value::of_attribute(&path, Content::Network(input), sample)
                }
            };
            self.states.inputs.insert(path, value);
        }
        let mut inputs = self.states.inputs.clone();
        for Chosen { input, paths, value } in swappable {
            let is_written = paths.iter().any(|path| self.states.is_known(path));
            let Some(ty) = value.ty().filter(|ty| ty.dtype != DType::F64 && !is_written) else {
                let problem =
                    if is_written { "the model changes it".into() } else { format!("it is {value}") };
                return Err(Stop::unsupported(format!(
                    "`{}` cannot be swappable, because {problem}",
                    paths[0]
                )));
            };
            let input = self.builder.network_mut().add_swappable(input, ty)?;
            let sample = self.sampler.is_running().then(|| value.copy()).transpose()?;
            let value = Value::of_attribute(&paths[0], Content::Network(input), sample);
            inputs.extend(paths.iter().map(|path| (path.clone(), value.clone())));
        }
        Ok(Value::of_module(&self.module.root, "", &inputs))
    }

    /// Adds an output for each part of the state, and discovers the parts that this walk took for constants. It says
    /// whether the call has both raised a flag and stored a value, which PyTorch's next call may therefore read.
    pub(super) fn add_state_outputs(&mut self, model: Value) -> Result<bool> {
        let mut places = Vec::new();
        let root = Place { path: String::new(), before: &self.module.root, after: model, is_read: true };
        root.split_into(&mut places);
        let mut has_flag = false;
        let mut has_stored = false;
        for place in &places {
            let origin = self.states.origin_of(&place.path).cloned();
            let is_known = self.states.is_known(&place.path);
            if origin.is_none() && !is_known {
                continue;
            }
            self.builder.enter(origin.unwrap_or_else(|| Origin::new("the model's state", "", None)));
            self.refresh_all(std::slice::from_ref(&place.after))?;
            let outcome = match place.before {
                _ if is_known => self.add_state_output(place, &places),
                before if place.after.known().is_some_and(|after| is_equal(before, &after)) => Ok(()),
                _ if !place.is_read => {
                    has_stored |= !is_constant(&place.after);
                    Ok(())
                }
                Data::None | Data::Bool(false) if is_constant(&place.after) => {
                    has_flag = true;
                    Ok(())
                }
                Data::Tensor(_) | Data::Bool(_) | Data::Int(_) | Data::Float(_) => {
                    self.states.discover(&place.path);
                    Ok(())
                }
                Data::None => Err(refusal(place, "has no first value; set it to a tensor before converting")),
                _ => {
                    Err(refusal(place, "changes its length or its keys, or is neither a tensor nor a number"))
                }
            };
            outcome.or_else(|stop| self.findings.absorb(stop, self.builder.origin(), &[]))?;
        }
        Ok(has_flag && has_stored)
    }

    fn add_state_output(&mut self, place: &Place, all: &[Place]) -> Result<()> {
        let first = as_tensor(self.module.host, place.before)?;
        let next = match (&place.after, place.before) {
            (Value::Tensor(tensor), Data::Tensor(_)) => {
                self.check_unshared(place, all)?;
                self.builder.tensor(&tensor.content())?
            }
            (Value::Unknown, _) => return Ok(()),
            (_, Data::Tensor(_)) => {
                return Err(refusal(place, "is a tensor before the call, and not after it"));
            }
            (number, _) => self.builder.number(number)?,
        };
        let fitted = first.ty().and_then(|ty| self.with_type(&next, &ty)).ok_or_else(|| {
            refusal(
                place,
                &format!(
                    "is {first} before the call and {} after it, and must keep one type and shape",
                    next.ty()
                ),
            )
        })?;
        Ok(self.builder.network_mut().add_state(State::new(&place.path), &fitted)?)
    }

    /// `x` with the fixed shape of `ty`, if it always has that type.
    fn with_type(&mut self, x: &Tensor, ty: &TensorType) -> Option<Tensor> {
        if x.dtype() != ty.dtype || x.rank() != ty.shape.len() {
            return None;
        }
        let mut require =
            |(size, wanted): (&Dim, &Dim)| self.builder.network_mut().require(size, Relation::Equal, wanted);
        x.shape().iter().zip(&ty.shape).try_for_each(&mut require).ok()?;
        self.builder.context().reshape(x, &ty.shape).ok()
    }

    /// Each state has memory of its own in an engine. That differs from PyTorch if a write in place to one attribute
    /// would show in another, in this call or in the next.
    fn check_unshared(&self, place: &Place, all: &[Place]) -> Result<()> {
        let storage = |value: &Value| value.tensors().pop().map(|tensor| tensor.slot().storage.clone());
        let is_written =
            self.states.inputs.get(&place.path).and_then(storage).is_some_and(|own| own.version() > 0);
        let shares = |other: &&Place| {
            let before = place.before.as_tensor().zip(other.before.as_tensor());
            let after = storage(&place.after).zip(storage(&other.after));
            before.is_some_and(|(a, b)| a.overlaps(b)) || after.is_some_and(|(a, b)| Rc::ptr_eq(&a, &b))
        };
        match all.iter().filter(|other| is_written && other.path != place.path).find(shares) {
            Some(other) => Err(refusal(
                place,
                &format!(
                    "is written in place and shares memory with `{}`; call `clone()` on one of them",
                    other.path
                ),
            )),
            None => Ok(()),
        }
    }
}

impl<'a> Place<'a> {
    /// Goes down as far as the two sides have the same structure.
    fn split_into(self, places: &mut Vec<Place<'a>>) {
        let part = |name: &str, before, after| Place {
            path: join(&self.path, name),
            before,
            after,
            is_read: self.is_read,
        };
        let numbered = |before: &'a [Data], after: Vec<Value>| -> Vec<_> {
            let pairs = before.iter().zip(after).enumerate();
            pairs.map(|(at, (before, after))| part(&at.to_string(), before, after)).collect()
        };
        let parts = match (self.before, &self.after) {
            (Data::Object(_, attributes), Value::Object(object)) => {
                let attribute = |(name, before): &'a (String, Data)| {
                    let after = object.attributes.borrow().get(name).cloned().unwrap_or(Value::None);
                    let is_read = object.path.is_none() || object.read.borrow().contains(name);
                    Place { is_read: self.is_read && is_read, ..part(name, before, after) }
                };
                attributes.iter().map(attribute).collect()
            }
            (Data::List(before), Value::List(after)) if before.len() == after.len() => {
                numbered(before, after.items())
            }
            (Data::Tuple(before), Value::Tuple(after)) if before.len() == after.len() => {
                numbered(before, after.to_vec())
            }
            (Data::Dict(before), Value::Dict(after)) if has_keys(&after.items(), before) => {
                let pairs = before.iter().zip(after.items());
                pairs.map(|((key, before), (_, after))| part(&key_name(key), before, after)).collect()
            }
            _ => return places.push(self),
        };
        parts.into_iter().for_each(|part| part.split_into(places));
    }
}

fn has_keys(after: &[(Value, Value)], before: &[(Data, Data)]) -> bool {
    let is_kept = |((key, _), (old, _)): (&(Value, Value), &(Data, Data))| {
        key.known().is_some_and(|key| is_equal(&key, old))
    };
    after.len() == before.len() && after.iter().zip(before).all(is_kept)
}

fn refusal(place: &Place, problem: &str) -> Stop {
    Stop::unsupported(format!("it changes the module's state, and `{}` {problem}", place.path))
}

fn is_constant(value: &Value) -> bool {
    match value {
        Value::Object(object) => {
            object.attributes.borrow().values().all(|attribute| attribute.known().is_some())
        }
        other => other.known().is_some(),
    }
}

/// Whether two constants are equal.
fn is_equal(a: &Data, b: &Data) -> bool {
    match (a, b) {
        (Data::Tensor(a), Data::Tensor(b)) => a.equal(b).unwrap_or(false),
        _ => a.tensors().is_empty() && format!("{a:?}") == format!("{b:?}"),
    }
}
