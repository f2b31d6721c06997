//! Concrete values, as they pass to and from a host.

use tch2trt_network::program::{Key, Structure};
use tch2trt_network::{DType, Scalar};

use super::Tensor;

/// A value that is known in full. Clones share its tensors.
#[derive(Debug, Clone, Default)]
pub enum Data {
    /// Also an undefined tensor.
    #[default]
    None,
    /// A `bool`.
    Bool(bool),
    /// Also an element type, a layout or a memory format, by its code in libtorch.
    Int(i64),
    /// A `float`.
    Float(f64),
    /// A `complex`, as its real and its imaginary part.
    Complex(f64, f64),
    /// A `str`.
    Str(String),
    /// A tensor of the host that it passes to or from.
    Tensor(Tensor),
    /// Always the CPU.
    Device,
    /// A `list`.
    List(Vec<Data>),
    /// A `tuple`. An enum's member is the pair of its name and its value.
    Tuple(Vec<Data>),
    /// A `dict`, in its order.
    Dict(Vec<(Data, Data)>),
    /// The class's qualified name, and the attributes.
    Object(String, Vec<(String, Data)>),
    /// The part of the model at this path, as an argument for one of its own functions.
    Part(String),
    /// A description of something that we cannot look into.
    Other(String),
}

impl Data {
    pub(crate) fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    pub(crate) fn into_string(self) -> Option<String> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    pub(crate) fn into_bool(self) -> Option<bool> {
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

    pub(crate) fn into_index(self) -> Option<usize> {
        if let Self::Int(value) = self { value.try_into().ok() } else { None }
    }

    pub(crate) fn into_list<T>(self, read: impl FnMut(Data) -> Option<T>) -> Option<Vec<T>> {
        if let Self::List(items) = self { items.into_iter().map(read).collect() } else { None }
    }

    pub(crate) fn into_fields<const N: usize>(self) -> Option<[Data; N]> {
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
        self.leaves().into_iter().filter_map(Self::as_tensor).collect()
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
    pub fn to_structure(&self) -> Result<Structure<Tensor>, String> {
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
            Self::Tensor(tensor) => Structure::Tensor(tensor.clone()),
            Self::List(items) => Structure::List(each(items)?),
            Self::Tuple(items) => Structure::Tuple(each(items)?),
            Self::Dict(entries) => Structure::Dict(entries.iter().map(entry).collect::<Result<_, _>>()?),
            Self::Complex(..) => return Err("a complex number".into()),
            Self::Device => return Err("a device".into()),
            Self::Object(class, _) => return Err(format!("an object of class {class}")),
            Self::Part(what) | Self::Other(what) => return Err(what.clone()),
        })
    }
}

impl From<&Structure<Tensor>> for Data {
    fn from(structure: &Structure<Tensor>) -> Self {
        let key =
            |key: &Key| if let Key::Int(key) = key { Self::Int(*key) } else { Self::Str(key.to_string()) };
        match structure {
            Structure::Tensor(tensor) => Self::Tensor(tensor.clone()),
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

macro_rules! conversions {
    ($($value:ident: $ty:ty => $data:expr,)*) => {$(
        impl From<$ty> for Data {
            fn from($value: $ty) -> Self {
                $data
            }
        }
    )*};
}

conversions! {
    value: bool => Self::Bool(value),
    value: i64 => Self::Int(value),
    value: f64 => Self::Float(value),
    text: &str => Self::Str(text.to_owned()),
    dtype: DType => Self::Int(dtype.to_torch()),
    tensor: &Tensor => Self::Tensor(tensor.clone()),
    values: &[i64] => Self::List(values.iter().copied().map(Self::Int).collect()),
    tensors: &[Tensor] => Self::List(tensors.iter().map(Self::from).collect()),
}

impl<T: Into<Data>> From<Option<T>> for Data {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}
