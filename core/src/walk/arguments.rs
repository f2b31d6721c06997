//! What a call does to its arguments: the tensors that it writes to, and the lists and dicts that it reads or changes.

use std::rc::Rc;

use super::Walk;
use super::stop::{Result, Stop};
use super::values::value::{Slot, Value};
use crate::inputs::Inputs;

/// A list or a dict among the arguments.
pub(super) struct Container {
    /// The position of the argument that holds it.
    argument: usize,
    value: Value,
    /// Its items before the call.
    before: Vec<Value>,
}

pub(super) fn containers_in(arguments: &[Value]) -> Vec<Container> {
    let within = |(argument, value): (usize, &Value)| {
        let container = move |value: Value| Container { argument, before: items_of(&value), value };
        nested_containers(value).into_iter().map(container)
    };
    arguments.iter().enumerate().flat_map(within).collect()
}

impl Walk<'_> {
    /// Adds an output for each input that the model has written to. `memories` are those of `inputs`.
    pub(super) fn add_written_inputs(
        &mut self,
        inputs: &Inputs,
        memories: &[Option<Rc<Slot>>],
    ) -> Result<()> {
        if self.findings.has_obstacles() {
            return Ok(());
        }
        for (input, slot) in inputs.tensors.iter().zip(memories) {
            let is_written = |slot: &&Rc<Slot>| slot.storage.version() > 0 || slot.storage.is_clobbered();
            let Some(slot) = slot.as_ref().filter(is_written) else { continue };
            self.rules.contiguous |= slot.storage.may_be_copied.get();
            self.refresh(slot)?;
            let (tensor, _) = self.output(&Value::Tensor(slot.clone().into()), &slot.content())?;
            let name = format!("written.{}", input.name);
            self.builder.network_mut().add_output(&name, &tensor)?;
            self.rules.writes.insert(input.name.clone(), name);
        }
        Ok(())
    }

    /// Notes the dicts whose order matters, and refuses a model that leaves a tensor in a container for its caller.
    pub(super) fn check_containers(
        &mut self,
        inputs: &Inputs,
        containers: &[Container],
        result: &Value,
    ) -> Result<()> {
        let returned = nested_containers(result);
        for container in containers {
            let name = &inputs.arguments[container.argument].0;
            let is_listed = matches!(&container.value, Value::Dict(dict) if dict.is_listed.get());
            if is_listed && !self.rules.ordered.contains(name) {
                self.rules.ordered.push(name.clone());
            }
            if container.keeps_new_tensor() && !returned.iter().any(|value| is_same(value, &container.value))
            {
                return Err(Stop::unsupported(format!(
                    "it stores a tensor in `{name}`, where its caller would find it; return the tensor instead"
                )));
            }
        }
        Ok(())
    }
}

impl Container {
    /// Whether it has gained a tensor that a second call with it could read.
    fn keeps_new_tensor(&self) -> bool {
        let after = items_of(&self.value);
        // A new key that the call never looked for only passes a value from one of its parts to the next.
        let is_blind =
            matches!(&self.value, Value::Dict(dict) if !dict.has_missed.get() && !dict.is_listed.get());
        let readable = if is_blind { self.before.len() } else { after.len() };
        let old: Vec<_> = self.before.iter().flat_map(Value::tensors).map(|tensor| tensor.slot()).collect();
        let mut now = after.iter().take(readable).flat_map(Value::tensors);
        now.any(|tensor| !old.iter().any(|slot| Rc::ptr_eq(&slot.storage, &tensor.slot().storage)))
    }
}

/// The lists and dicts in `value`, itself included.
fn nested_containers(value: &Value) -> Vec<Value> {
    let own = matches!(value, Value::List(_) | Value::Dict(_)).then(|| value.clone());
    own.into_iter().chain(items_of(value).iter().flat_map(nested_containers)).collect()
}

fn items_of(value: &Value) -> Vec<Value> {
    match value {
        Value::List(list) => list.items(),
        Value::Dict(dict) => dict.items().into_iter().map(|(_, item)| item).collect(),
        other => other.tuple_items(),
    }
}

fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::List(a), Value::List(b)) => Rc::ptr_eq(a, b),
        (Value::Dict(a), Value::Dict(b)) => Rc::ptr_eq(a, b),
        _ => false,
    }
}
