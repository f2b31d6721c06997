//! The nodes that are TorchScript's syntax rather than operators: constants, attributes, tuples and so on.

use std::collections::HashMap;

use crate::frontend::attributes::join;
use crate::frontend::{Node, Type, TypeKind};
use crate::host::{self, Data};
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::containers;
use crate::walk::values::value::{Content, Object, TensorRef, Value};

impl Walk<'_> {
    /// The node's results, or `None` if it is an operator.
    pub(crate) fn language(&mut self, node: &Node, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let one = |value| vec![value];
        Ok(Some(match (&*node.kind, inputs) {
            ("prim::Constant", _) => one(self.constant(&node.attribute)?),
            ("prim::Uninitialized", _) => one(Value::Unknown),
            ("prim::CreateObject", _) => one(Object::value(node.name(), None, HashMap::new())),
            ("prim::GetAttr", [Value::Object(object)]) => one(get_attribute(object, node.name())?),
            ("prim::SetAttr", [Value::Object(object), value]) => {
                self.regions.check_is_local(object.born, "sets an attribute")?;
                object.attributes.borrow_mut().insert(node.name().to_owned(), value.clone());
                object.written.borrow_mut().insert(node.name().to_owned());
                if let Some(path) = &object.path {
                    self.states.note_change(&join(path, node.name()), self.builder.origin());
                }
                Vec::new()
            }
            ("prim::Flatten", _) => inputs.iter().flat_map(Value::leaves).collect(),
            ("prim::ListConstruct", _) => one(Value::list(inputs.to_vec())),
            ("prim::TupleConstruct", _) => one(Value::Tuple(inputs.into())),
            ("prim::DictConstruct", _) => one(containers::dict_of(inputs.chunks_exact(2))?),
            ("prim::TupleUnpack", [Value::Tuple(items)]) => items.to_vec(),
            ("prim::ListUnpack", [Value::List(list)]) if list.len() == node.outputs.len() => list.items(),
            ("prim::ListUnpack", [Value::List(list)]) => {
                return Err(Stop::Invalid(format!(
                    "expected {} elements, got {}",
                    node.outputs.len(),
                    list.len()
                )));
            }
            ("prim::TupleIndex", [Value::Tuple(items), index]) => {
                one(items[containers::index(index, items.len())?].clone())
            }
            ("prim::EnumName", [Value::Tuple(member)]) => member.iter().take(1).cloned().collect(),
            ("prim::EnumValue", [Value::Tuple(member)]) => member.iter().skip(1).cloned().collect(),
            ("prim::ModuleContainerIndex", [Value::Object(object), key]) => one(match key {
                Value::Str(key) => get_attribute(object, key)?,
                index => {
                    let count =
                        object.attributes.borrow().keys().filter(|key| key.parse::<usize>().is_ok()).count();
                    get_attribute(object, &containers::index(index, count)?.to_string())?
                }
            }),
            (
                "prim::unchecked_cast"
                | "prim::unchecked_unwrap_optional"
                | "aten::_unwrap_optional"
                | "aten::wait"
                | "aten::requires_grad_"
                | "aten::detach_"
                | "prim::data",
                [value, ..],
            ) => one(value.clone()),
            ("prim::tolist", [x @ Value::Tensor(_), ..]) if x.known().is_none() => one(self.items_of(x)?),
            ("prim::RaiseException", [message, ..]) => {
                let message = if let Value::Str(text) = message { text } else { "an exception" };
                return Err(Stop::Invalid(format!("the model raises: {}", message.trim())));
            }
            ("prim::Print" | "aten::warn" | "aten::set_grad_enabled", _) => Vec::new(),
            (kind, _)
                if kind.starts_with("prim::")
                    && node.operator.is_none()
                    && inputs.iter().any(|input| matches!(input, Value::Unknown)) =>
            {
                Vec::new()
            }
            ("prim::TupleIndex" | "prim::TupleUnpack", _) => Vec::new(),
            ("prim::isinstance", [value]) => {
                one(Value::bool(node.types.iter().any(|ty| is_instance(value, ty))))
            }
            _ => return Ok(None),
        }))
    }

    /// A tensor is copied: code may write to one of its constants, and libtorch's own run of it would.
    fn constant(&self, data: &Data) -> Result<Value> {
        let copy =
            |tensor: &host::Tensor| if tensor.is_number() { Ok(tensor.clone()) } else { tensor.copy() };
        let own = |tensor: &host::Tensor| -> host::Result<Value> {
            let sample = self.sampler.is_running().then(|| copy(tensor)).transpose()?;
            Ok(Value::Tensor(TensorRef::new(Content::known(&copy(tensor)?), sample)))
        };
        let mut failure = None;
        let value = Value::of(data, &mut |tensor| {
            own(tensor).map_err(|error| failure = Some(error)).unwrap_or(Value::Unknown)
        });
        failure.map_or(Ok(value), |error| Err(error.into()))
    }
}

fn get_attribute(object: &Object, name: &str) -> Result<Value> {
    if !object.written.borrow().contains(name) {
        object.read.borrow_mut().insert(name.to_owned());
    }
    object
        .attributes
        .borrow()
        .get(name)
        .cloned()
        .ok_or_else(|| Stop::Invalid(format!("there is no attribute `{name}`")))
}

fn is_instance(value: &Value, ty: &Type) -> bool {
    let all = |items: &[Value], ty: Option<&Type>| {
        ty.is_none_or(|ty| items.iter().all(|item| is_instance(item, ty)))
    };
    match (value, ty.kind) {
        (_, TypeKind::Union) => ty.contained.iter().any(|ty| is_instance(value, ty)),
        (Value::List(list), TypeKind::List) => all(&list.items(), ty.contained.first()),
        (Value::Dict(dict), TypeKind::Dict) => {
            let (keys, items): (Vec<_>, Vec<_>) = dict.items().into_iter().unzip();
            all(&keys, ty.contained.first()) && all(&items, ty.contained.get(1))
        }
        (Value::Tuple(items), TypeKind::Tuple) => {
            let each = items.len() == ty.contained.len()
                && items.iter().zip(&ty.contained).all(|(v, t)| is_instance(v, t));
            ty.contained.is_empty() || each
        }
        (Value::Number(tensor, _), TypeKind::Int) => tensor.dtype().is_integer(),
        (Value::Number(tensor, _), TypeKind::Float) => tensor.dtype().is_float(),
        (Value::Object(object), _) => object.class == ty.text,
        (Value::Device, _) => ty.text == "Device",
        (_, TypeKind::Any)
        | (Value::None, TypeKind::None)
        | (Value::Bool(_), TypeKind::Bool)
        | (Value::Int(_), TypeKind::Int)
        | (Value::Float(_), TypeKind::Float)
        | (Value::Str(_), TypeKind::Str)
        | (Value::Tensor(_), TypeKind::Tensor) => true,
        _ => false,
    }
}
