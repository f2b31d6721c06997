//! Concrete TorchScript values, as they pass to and from libtorch.

use tch::{IValue, Tensor};
use tch2trt_network::Scalar;
use tch2trt_tensorrt::manifest::{Key, Structure};

/// A value that is known in full.
#[derive(Debug, Default)]
pub(crate) enum Data {
    #[default]
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(String),
    Tensor(Tensor),
    /// Always the CPU.
    Device,
    List(Vec<Data>),
    /// An enum's member is the pair of its name and its value.
    Tuple(Vec<Data>),
    Dict(Vec<(Data, Data)>),
    /// The class's qualified name, and the attributes.
    Object(String, Vec<(String, Data)>),
    /// The part of the model at this path, as an argument for one of its own functions.
    Part(String),
    /// A description of something that we cannot look into.
    Other(String),
}

impl Data {
    pub(super) fn into_string(self) -> Option<String> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    pub(super) fn into_bool(self) -> Option<bool> {
        if let Self::Bool(value) = self { Some(value) } else { None }
    }

    pub(crate) fn into_scalar(self) -> Option<Scalar> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value.into()),
            Self::Float(value) => Some(value.into()),
            _ => None,
        }
    }

    pub(super) fn into_index(self) -> Option<usize> {
        if let Self::Int(value) = self { value.try_into().ok() } else { None }
    }

    pub(super) fn into_list<T>(self, read: impl FnMut(Data) -> Option<T>) -> Option<Vec<T>> {
        if let Self::List(items) = self { items.into_iter().map(read).collect() } else { None }
    }

    pub(super) fn into_fields<const N: usize>(self) -> Option<[Data; N]> {
        if let Self::Tuple(fields) = self { fields.try_into().ok() } else { None }
    }

    /// Whether it has more than `levels` of lists, tuples and dicts.
    pub(crate) fn is_deeper_than(&self, levels: usize) -> bool {
        let deeper = |item: &Self| levels == 0 || item.is_deeper_than(levels - 1);
        match self {
            Self::List(items) | Self::Tuple(items) => items.iter().any(deeper),
            Self::Dict(entries) => entries.iter().any(|(_, item)| deeper(item)),
            _ => false,
        }
    }

    /// Its tensors in order, outside objects.
    pub(crate) fn tensors(&self) -> Vec<&Tensor> {
        let leaves = self.leaves().into_iter();
        leaves.filter_map(|leaf| if let Self::Tensor(tensor) = leaf { Some(tensor) } else { None }).collect()
    }

    /// All that is in its lists, tuples and dicts' values, in order.
    pub(crate) fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::List(items) | Self::Tuple(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Dict(entries) => entries.iter().flat_map(|(_, item)| item.leaves()).collect(),
            leaf => vec![leaf],
        }
    }

    /// The same value as a structure, or a description of the part that no structure can hold.
    pub(crate) fn to_structure(&self) -> Result<Structure<Tensor>, String> {
        let each = |items: &[Data]| items.iter().map(Self::to_structure).collect::<Result<_, _>>();
        let entry = |(key, item): &(Data, Data)| match key {
            Self::Int(key) => Ok((Key::Int(*key), item.to_structure()?)),
            Self::Str(key) => Ok((Key::Str(key.clone()), item.to_structure()?)),
            _ => Err("a dict whose keys are neither strings nor integers".to_owned()),
        };
        Ok(match self {
            Self::None => Structure::None,
            Self::Bool(value) => Structure::Bool(*value),
            Self::Int(value) => Structure::Int(*value),
            Self::Float(value) => Structure::Float(*value),
            Self::Str(text) => Structure::Str(text.clone()),
            Self::Tensor(tensor) => Structure::Tensor(tensor.shallow_clone()),
            Self::List(items) => Structure::List(each(items)?),
            Self::Tuple(items) => Structure::Tuple(each(items)?),
            Self::Dict(entries) => Structure::Dict(entries.iter().map(entry).collect::<Result<_, _>>()?),
            Self::Device => return Err("a device".into()),
            Self::Object(class, _) => return Err(format!("an object of class {class}")),
            Self::Part(what) | Self::Other(what) => return Err(what.clone()),
        })
    }
}

/// Tensors are shared.
impl Clone for Data {
    fn clone(&self) -> Self {
        match self {
            Self::None => Self::None,
            Self::Bool(value) => Self::Bool(*value),
            Self::Int(value) => Self::Int(*value),
            Self::Float(value) => Self::Float(*value),
            Self::Str(text) => Self::Str(text.clone()),
            Self::Tensor(tensor) => Self::Tensor(tensor.shallow_clone()),
            Self::Device => Self::Device,
            Self::List(items) => Self::List(items.clone()),
            Self::Tuple(items) => Self::Tuple(items.clone()),
            Self::Dict(entries) => Self::Dict(entries.clone()),
            Self::Object(class, attributes) => Self::Object(class.clone(), attributes.clone()),
            Self::Part(path) => Self::Part(path.clone()),
            Self::Other(what) => Self::Other(what.clone()),
        }
    }
}

impl From<&Structure<Tensor>> for Data {
    fn from(structure: &Structure<Tensor>) -> Self {
        let key =
            |key: &Key| if let Key::Int(key) = key { Self::Int(*key) } else { Self::Str(key.to_string()) };
        match structure {
            Structure::Tensor(tensor) => Self::Tensor(tensor.shallow_clone()),
            Structure::Bool(value) => Self::Bool(*value),
            Structure::Int(value) => Self::Int(*value),
            Structure::Float(value) => Self::Float(*value),
            Structure::Str(text) => Self::Str(text.clone()),
            Structure::List(items) => Self::List(items.iter().map(Self::from).collect()),
            Structure::Tuple(items) => Self::Tuple(items.iter().map(Self::from).collect()),
            Structure::Dict(entries) => {
                Self::Dict(entries.iter().map(|(k, item)| (key(k), item.into())).collect())
            }
            _ => Self::None,
        }
    }
}

impl From<&IValue> for Data {
    fn from(value: &IValue) -> Self {
        match value {
            IValue::None => Self::None,
            IValue::Tensor(tensor) => Self::Tensor(tensor.shallow_clone()),
            IValue::Double(value) => Self::Float(*value),
            IValue::Int(value) => Self::Int(*value),
            IValue::Bool(value) => Self::Bool(*value),
            IValue::String(text) => Self::Str(text.clone()),
            IValue::Tuple(items) => Self::Tuple(items.iter().map(Self::from).collect()),
            IValue::GenericList(items) => Self::List(items.iter().map(Self::from).collect()),
            IValue::IntList(items) => Self::List(items.iter().copied().map(Self::Int).collect()),
            IValue::DoubleList(items) => Self::List(items.iter().copied().map(Self::Float).collect()),
            IValue::BoolList(items) => Self::List(items.iter().copied().map(Self::Bool).collect()),
            IValue::StringList(items) => Self::List(items.iter().cloned().map(Self::Str).collect()),
            IValue::TensorList(items) => {
                Self::List(items.iter().map(|t| Self::Tensor(t.shallow_clone())).collect())
            }
            IValue::GenericDict(entries) => {
                Self::Dict(entries.iter().map(|(k, v)| (k.into(), v.into())).collect())
            }
            IValue::Device(_) => Self::Device,
            _ => Self::Other("an object".into()),
        }
    }
}
