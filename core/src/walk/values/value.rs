//! The values that a walk computes with: Python's, with parts left open until the engine runs.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tch2trt_network::program::{Key, Structure};
use tch2trt_network::{DType, Dim, Real, Scalar, Symbol, Tensor, TensorType};

use super::moment::Moment;
use super::storage::Storage;
use crate::frontend::attributes::{join, key_name};
use crate::frontend::{Operator, Passed};
use crate::host::{self, Data};
use crate::walk::stop::{Refusal, Result, Stop};

#[derive(Clone, derive_more::From)]
pub(crate) enum Value {
    None,
    /// A truth, held as 1 or 0.
    Bool(Dim),
    Int(Dim),
    Float(Real),
    /// A constant, as its real and its imaginary part.
    Complex(f64, f64),
    /// A number that depends on the data, as from `x.item()`, and its value on the samples.
    Number(Tensor, Option<Scalar>),
    Str(Rc<str>),
    Device,
    Tensor(TensorRef),
    List(Rc<Container<Value>>),
    Tuple(Rc<[Value]>),
    Dict(Rc<Container<(Value, Value)>>),
    Object(Rc<Object>),
    Other(Rc<str>),
    #[from(Placeholder)]
    Placeholder(Rc<Placeholder>),
    /// A value that follows from an obstacle, or that is never used.
    Unknown,
}

pub(crate) type List = Rc<Container<Value>>;

/// A value that the network does not hold as such. Any operator that does not know of it refuses it.
pub(crate) enum Placeholder {
    /// The result at this position, which the converter of this operator left off.
    Omitted(usize, std::sync::Arc<tch2trt_network::Origin>),
    /// What a loop appended to a list, as one tensor with an axis for the iterations.
    Rows(Value),
    Nested(NestedTensor),
}

/// A nested tensor as a padded batch and its masks.
#[derive(Clone)]
pub(crate) struct NestedTensor {
    /// Its shape is `[batch, length, features]`.
    pub(crate) padded: Value,
    /// The mask of the positions that nothing attends to, of shape `[batch, length]`.
    pub(crate) hidden: Value,
    /// The mask of the positions that are filled at the end, of shape `[batch, length]`.
    pub(crate) filled: Value,
}

pub(crate) struct Container<T> {
    items: RefCell<Vec<T>>,
    /// Its path, if it belongs to the model and so outlives the call.
    pub(crate) path: Option<Rc<str>>,
    pub(crate) born: Moment,
    /// Whether a dict's entries have been read in their order.
    pub(crate) is_listed: Cell<bool>,
    /// Whether a dict has been asked for a key that it lacked.
    pub(crate) has_missed: Cell<bool>,
}

pub(crate) struct Object {
    pub(crate) born: Moment,
    pub(crate) class: String,
    /// Its path, if it is part of the model.
    pub(crate) path: Option<Rc<str>>,
    pub(crate) attributes: RefCell<HashMap<String, Value>>,
    /// The attributes whose value from before the call has been read, and those that have been set.
    pub(crate) read: RefCell<HashSet<String>>,
    pub(crate) written: RefCell<HashSet<String>>,
}

/// One Python tensor object. `x.unsqueeze_(0)` points it at another slot.
#[derive(Clone)]
pub(crate) struct TensorRef(Rc<RefCell<Rc<Slot>>>);

/// A tensor's memory, or a view of another slot's.
pub(crate) struct Slot {
    pub(crate) content: RefCell<Content>,
    pub(crate) storage: Rc<Storage>,
    pub(crate) view: Option<View>,
    /// Its path, if it belongs to the model and so outlives the call.
    pub(crate) path: Option<Rc<str>>,
    /// libtorch's own tensor on the samples, which aliases and changes as PyTorch's would.
    pub(crate) sample: Option<host::Tensor>,
    pub(crate) born: Moment,
}

/// How a slot is made from another.
pub(crate) struct View {
    pub(crate) parent: Rc<Slot>,
    pub(crate) operator: Rc<Operator>,
    pub(crate) inputs: Vec<Value>,
    /// Its position among the tensors that the operator returns.
    pub(crate) index: usize,
    /// The version of the storage that its content reflects.
    pub(crate) version: Cell<u64>,
}

/// What a tensor holds at one moment. It never changes: a write replaces it.
#[derive(Clone)]
pub(crate) enum Content {
    /// A constant, and its node once a layer has needed it.
    Known(Rc<(host::Tensor, OnceCell<Tensor>)>),
    Network(Tensor),
    /// An `F32` tensor that stands for an `F64` one.
    Narrowed(Tensor),
    /// The real and the imaginary part. A complex constant is [`Content::Known`] like any other.
    Complex(Rc<[Content; 2]>),
    /// A number computed from sizes. Traces do such arithmetic in tensors of rank 0.
    Size(Rc<Value>, DType),
    Unknown,
}

impl Value {
    pub(crate) fn list(items: Vec<Value>) -> Self {
        Self::List(Container::new(items, None))
    }

    pub(crate) fn dict(entries: Vec<(Value, Value)>) -> Self {
        Self::Dict(Container::new(entries, None))
    }

    pub(crate) fn bool(truth: bool) -> Self {
        Self::Bool(i64::from(truth).into())
    }

    pub(crate) fn of_int(value: i64) -> Self {
        Self::Int(value.into())
    }

    pub(crate) fn of_shape(shape: &[Dim]) -> Self {
        Self::list(shape.iter().cloned().map(Self::Int).collect())
    }

    pub(crate) fn of_content(content: Content) -> Self {
        Self::Tensor(TensorRef::new(content, None))
    }

    /// Converts `data`, with `tensor` making each tensor.
    pub(crate) fn of(data: &Data, tensor: &mut dyn FnMut(&host::Tensor) -> Value) -> Self {
        match data {
            Data::None => Self::None,
            Data::Bool(truth) => Self::bool(*truth),
            Data::Int(value) => Self::Int((*value).into()),
            Data::Float(value) => Self::Float((*value).into()),
            Data::Complex(real, imaginary) => Self::Complex(*real, *imaginary),
            Data::Str(text) => Self::Str(text.as_str().into()),
            Data::Tensor(value) => tensor(value),
            Data::Device => Self::Device,
            Data::List(items) => Self::list(items.iter().map(|item| Self::of(item, tensor)).collect()),
            Data::Tuple(items) => Self::Tuple(items.iter().map(|item| Self::of(item, tensor)).collect()),
            Data::Dict(entries) => {
                Self::dict(entries.iter().map(|(k, v)| (Self::of(k, tensor), Self::of(v, tensor))).collect())
            }
            Data::Object(class, attributes) => Object::value(
                class,
                None,
                attributes.iter().map(|(name, v)| (name.clone(), Self::of(v, tensor))).collect(),
            ),
            Data::Part(what) | Data::Other(what) => Self::Other(what.as_str().into()),
        }
    }

    /// The part of a module that is at `path`, with `state` in place of its own values.
    pub(crate) fn of_module(data: &Data, path: &str, state: &HashMap<String, Value>) -> Self {
        let part = |name: &str, data| Self::of_module(data, &join(path, name), state);
        let numbered = |items: &[Data]| -> Vec<_> {
            let part =
                |(at, item): (usize, &Data)| Self::of_module(item, &join(path, &at.to_string()), state);
            items.iter().enumerate().map(part).collect()
        };
        match data {
            _ if let Some(value) = state.get(path) => value.clone(),
            Data::Object(class, attributes) => {
                let attributes = attributes.iter().map(|(name, data)| (name.clone(), part(name, data)));
                Object::value(class, Some(path.into()), attributes.collect())
            }
            Data::List(items) => Self::List(Container::new(numbered(items), Some(path.into()))),
            Data::Tuple(items) => Self::Tuple(numbered(items).into()),
            Data::Dict(entries) => {
                let entries = entries.iter().map(|(key, item)| (part("", key), part(&key_name(key), item)));
                Self::Dict(Container::new(entries.collect(), Some(path.into())))
            }
            other => Self::of(other, &mut |tensor| {
                Self::of_attribute(path, Content::known(tensor), Some(tensor.clone()))
            }),
        }
    }

    /// The tensor that the model has at `path`.
    pub(crate) fn of_attribute(path: &str, content: Content, sample: Option<host::Tensor>) -> Self {
        Self::Tensor(Rc::new(Slot { path: Some(path.into()), ..Slot::new(content, sample) }).into())
    }

    /// An argument, whose leaves are indices into `tensors`.
    pub(crate) fn of_structure(structure: &Structure<usize>, tensors: &[Value]) -> Self {
        let part = |item| Self::of_structure(item, tensors);
        let key = |key: &Key| {
            if let Key::Int(key) = key { Self::Int((*key).into()) } else { Self::Str(key.to_string().into()) }
        };
        match structure {
            Structure::Tensor(index) => tensors[*index].clone(),
            Structure::Bool(truth) => Self::bool(*truth),
            Structure::Int(value) => Self::Int((*value).into()),
            Structure::Float(value) => Self::Float((*value).into()),
            Structure::Str(text) => Self::Str(text.as_str().into()),
            Structure::List(items) => Self::list(items.iter().map(part).collect()),
            Structure::Tuple(items) => Self::Tuple(items.iter().map(part).collect()),
            Structure::Dict(entries) => {
                Self::dict(entries.iter().map(|(k, item)| (key(k), part(item))).collect())
            }
            _ => Self::None,
        }
    }

    /// Its value, if it is the same for all inputs.
    pub(crate) fn known(&self) -> Option<Data> {
        self.data(None)
    }

    /// Its value on the samples, if that has been computed. `counts` are the counts' values there.
    pub(crate) fn sample(&self, counts: &HashMap<String, i64>) -> Option<Data> {
        self.data(Some(counts))
    }

    fn data(&self, counts: Option<&HashMap<String, i64>>) -> Option<Data> {
        let on_samples = counts.is_some();
        let is_missing = Cell::new(false);
        let value_of = |symbol: &Symbol| {
            let value = if symbol.is_count {
                counts.and_then(|all| all.get(&symbol.name).copied())
            } else {
                Some(symbol.sample)
            };
            is_missing.update(|earlier| earlier || value.is_none());
            value.unwrap_or(0)
        };
        let int = |dim: &Dim| if on_samples { Some(dim.evaluate(&value_of)) } else { dim.constant() };
        let each = |items: &[Value]| items.iter().map(|item| item.data(counts)).collect::<Option<_>>();
        let data = match self {
            Self::None => Data::None,
            Self::Bool(truth) => Data::Bool(int(truth)? != 0),
            Self::Int(dim) => Data::Int(int(dim)?),
            Self::Float(real) if on_samples => Data::Float(real.evaluate(&value_of)),
            Self::Float(real) => Data::Float(real.constant()?),
            Self::Number(_, sample) => match sample.filter(|_| on_samples)? {
                Scalar::Bool(truth) => Data::Bool(truth),
                Scalar::Int(value) => Data::Int(value),
                Scalar::Float(value) => Data::Float(value),
            },
            Self::Complex(real, imaginary) => Data::Complex(*real, *imaginary),
            Self::Str(text) => Data::Str(text.to_string()),
            Self::Device => Data::Device,
            Self::Tensor(tensor) if on_samples => Data::Tensor(tensor.slot().sample.as_ref()?.clone()),
            Self::Tensor(tensor) => Data::Tensor(tensor.content().constant()?.clone()),
            Self::List(list) => Data::List(each(&list.items.borrow())?),
            Self::Tuple(items) => Data::Tuple(each(items)?),
            Self::Dict(dict) => {
                let entry = |(key, item): &(Value, Value)| key.data(counts).zip(item.data(counts));
                Data::Dict(dict.items.borrow().iter().map(entry).collect::<Option<_>>()?)
            }
            Self::Object(_) | Self::Other(_) | Self::Placeholder(_) | Self::Unknown => return None,
        };
        if is_missing.get() { None } else { Some(data) }
    }

    pub(crate) fn int(&self) -> Option<i64> {
        if let Self::Int(dim) = self { dim.constant() } else { None }
    }

    /// Its items if it is a tuple, and nothing otherwise.
    pub(crate) fn tuple_items(&self) -> Vec<Value> {
        if let Self::Tuple(items) = self { items.to_vec() } else { Vec::new() }
    }

    /// The type of its last tensor, which is its own type if it is a tensor.
    pub(crate) fn tensor_type(&self) -> Option<TensorType> {
        self.tensors().pop()?.content().ty()
    }

    pub(crate) fn is_float(&self) -> bool {
        match self {
            Self::Number(tensor, _) => tensor.dtype().is_float(),
            other => matches!(other, Self::Float(_)),
        }
    }

    /// Whether it is complex, or holds something that is.
    pub(crate) fn is_complex(&self) -> bool {
        match self {
            Self::Complex(..) => true,
            Self::Tensor(tensor) => tensor.content().is_complex(),
            Self::List(list) => list.items.borrow().iter().any(Self::is_complex),
            _ => false,
        }
    }

    /// Its tensors in order, outside objects.
    pub(crate) fn tensors(&self) -> Vec<TensorRef> {
        self.leaves()
            .into_iter()
            .filter_map(|leaf| if let Self::Tensor(tensor) = leaf { Some(tensor) } else { None })
            .collect()
    }

    pub(crate) fn has_unknown_part(&self) -> bool {
        self.leaves().iter().any(|leaf| match leaf {
            Self::Tensor(tensor) => matches!(tensor.content(), Content::Unknown),
            other => matches!(other, Self::Unknown),
        })
    }

    /// Refuses a value that holds a placeholder.
    pub(crate) fn check_present(&self) -> Result<()> {
        self.leaves().iter().try_for_each(|leaf| match leaf {
            Self::Placeholder(placeholder) => Err(placeholder.refusal()),
            _ => Ok(()),
        })
    }

    pub(crate) fn leaves(&self) -> Vec<Value> {
        match self {
            Self::List(list) => list.items.borrow().iter().flat_map(Self::leaves).collect(),
            Self::Tuple(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Dict(dict) => dict.items.borrow().iter().flat_map(|(_, item)| item.leaves()).collect(),
            leaf => vec![leaf.clone()],
        }
    }

    /// A copy of an operator's argument or result, with each tensor replaced.
    pub(crate) fn map_tensors(&self, replace: &mut dyn FnMut(&TensorRef) -> TensorRef) -> Self {
        match self {
            Self::Tensor(tensor) => Self::Tensor(replace(tensor)),
            Self::List(list) => {
                Self::list(list.items().iter().map(|item| item.map_tensors(replace)).collect())
            }
            other => other.clone(),
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Object(object) => format!("an object of class {}", object.class),
            Self::Other(what) => what.to_string(),
            Self::Complex(..) => "a complex number".into(),
            Self::Device => "a device".into(),
            Self::Dict(_) => "a dict".into(),
            Self::List(list) => format!("a list of {}", list.len()),
            Self::Tensor(tensor) => tensor.describe(),
            Self::None => "None".into(),
            _ => "a value".into(),
        }
    }
}

impl<T: Clone> Container<T> {
    fn new(items: Vec<T>, path: Option<Rc<str>>) -> Rc<Self> {
        Rc::new(Self {
            items: items.into(),
            path,
            born: Moment::now(),
            is_listed: false.into(),
            has_missed: false.into(),
        })
    }

    pub(crate) fn items(&self) -> Vec<T> {
        self.items.borrow().clone()
    }

    pub(crate) fn len(&self) -> usize {
        self.items.borrow().len()
    }

    pub(crate) fn get(&self, index: usize) -> Option<T> {
        self.items.borrow().get(index).cloned()
    }

    pub(crate) fn change<R>(&self, change: impl FnOnce(&mut Vec<T>) -> R) -> R {
        change(&mut self.items.borrow_mut())
    }
}

impl Object {
    pub(crate) fn value(class: &str, path: Option<Rc<str>>, attributes: HashMap<String, Value>) -> Value {
        Value::Object(
            Self {
                class: class.to_owned(),
                path,
                attributes: attributes.into(),
                read: RefCell::default(),
                written: RefCell::default(),
                born: Moment::now(),
            }
            .into(),
        )
    }
}

impl TensorRef {
    pub(crate) fn new(content: Content, sample: Option<host::Tensor>) -> Self {
        Rc::new(Slot::new(content, sample)).into()
    }

    pub(crate) fn slot(&self) -> Rc<Slot> {
        self.0.borrow().clone()
    }

    pub(crate) fn point_at(&self, slot: Rc<Slot>) {
        self.0.replace(slot);
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// What it held at its last refresh.
    pub(crate) fn content(&self) -> Content {
        self.slot().content()
    }

    pub(crate) fn describe(&self) -> String {
        let sampled = || self.slot().sample.as_ref().map(ToString::to_string);
        let prefix = if self.content().is_complex() { "complex " } else { "" };
        self.content()
            .ty()
            .map(|ty| format!("{prefix}{ty}"))
            .or_else(sampled)
            .unwrap_or_else(|| "Tensor".into())
    }
}

impl From<Rc<Slot>> for TensorRef {
    fn from(slot: Rc<Slot>) -> Self {
        Self(Rc::new(slot.into()))
    }
}

impl Slot {
    pub(crate) fn new(content: Content, sample: Option<host::Tensor>) -> Self {
        Self {
            content: content.into(),
            storage: Rc::default(),
            view: None,
            path: None,
            sample,
            born: Moment::now(),
        }
    }

    /// What it held at its last refresh.
    pub(crate) fn content(&self) -> Content {
        self.content.borrow().clone()
    }

    /// The slot that owns the memory.
    pub(crate) fn base(self: Rc<Self>) -> Rc<Self> {
        self.view.as_ref().map_or(self.clone(), |view| view.parent.clone().base())
    }
}

impl Passed for Value {
    fn tuple(items: Vec<Self>) -> Self {
        Self::Tuple(items.into())
    }

    fn into_items(self) -> Vec<Self> {
        if let Self::Tuple(items) = self { items.to_vec() } else { vec![self] }
    }

    fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }
}

impl Placeholder {
    pub(crate) const LIST_REFUSAL: &str =
        "it uses a list whose length is known only at run time, other than to stack or concatenate it";
    pub(crate) const NESTED_REFUSAL: &str =
        "it uses a nested tensor, other than in the fused layers of `nn.TransformerEncoder`";

    pub(crate) fn refusal(&self) -> Stop {
        match self {
            Self::Omitted(index, origin) => {
                let reason = format!("it uses result {index} of {origin}, which is not converted");
                Stop::Unsupported(Refusal { reason: Some(reason), cause: origin.node })
            }
            Self::Rows(_) => Stop::unsupported(Self::LIST_REFUSAL),
            Self::Nested(_) => Stop::unsupported(Self::NESTED_REFUSAL),
        }
    }
}

impl Content {
    pub(crate) fn known(tensor: &host::Tensor) -> Self {
        Self::Known(Rc::new((tensor.clone(), OnceCell::new())))
    }

    /// A converter's result. If that is a constant, what follows from it can be folded.
    pub(crate) fn of_tensor(host: &dyn host::Host, tensor: Tensor) -> Result<Self> {
        Ok(match tensor.weights() {
            Some(weights) => Self::Known(Rc::new((host.tensor(weights)?, tensor.into()))),
            None => Self::Network(tensor),
        })
    }

    pub(crate) fn constant(&self) -> Option<&host::Tensor> {
        if let Self::Known(known) = self { Some(&known.0) } else { None }
    }

    /// Whether it is a constant that stands for a Python number.
    pub(crate) fn is_number(&self) -> bool {
        self.constant().is_some_and(host::Tensor::is_number)
    }

    pub(crate) fn is_complex(&self) -> bool {
        matches!(self, Self::Complex(_)) || self.constant().is_some_and(host::Tensor::is_complex)
    }

    /// Its real and its imaginary part, if it is complex.
    pub(crate) fn parts(&self) -> Result<Option<[Content; 2]>> {
        Ok(match self {
            Self::Complex(parts) => Some((**parts).clone()),
            Self::Known(known) if self.is_complex() => {
                let pairs = known.0.as_pairs()?;
                let part =
                    |index| host::Result::<_>::Ok(Self::known(&pairs.select(-1, index)?.contiguous()?));
                Some([part(0)?, part(1)?])
            }
            _ => None,
        })
    }

    /// The type that the model has for it. For a complex tensor, it is that of each part.
    pub(crate) fn ty(&self) -> Option<TensorType> {
        match self {
            Self::Known(known) => known.0.ty().or_else(|| {
                let layout = known.0.layout();
                let shape = layout.sizes.into_iter().map(Into::into).collect();
                Some(TensorType { dtype: host::part_type(layout.scalar_type)?, shape })
            }),
            Self::Narrowed(tensor) => Some(TensorType { dtype: DType::F64, shape: tensor.shape().to_vec() }),
            Self::Complex(parts) => parts[0].ty(),
            Self::Network(tensor) => Some(tensor.ty().clone()),
            Self::Size(_, dtype) => Some(TensorType { dtype: *dtype, shape: Vec::new() }),
            Self::Unknown => None,
        }
    }
}
