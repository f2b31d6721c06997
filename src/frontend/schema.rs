//! Operators, their schemas, and TorchScript's types.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tch2trt_tensorrt::manifest::Structure;

use super::Data;
use super::bridge::{OperatorHandle, Result};

/// A TorchScript type.
#[derive(Debug)]
pub(crate) struct Type {
    pub(crate) kind: TypeKind,
    /// As Python writes it.
    pub(crate) text: String,
    pub(crate) contained: Vec<Type>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TypeKind {
    Tensor,
    Int,
    Float,
    Bool,
    Str,
    None,
    List,
    Tuple,
    Dict,
    /// `Optional` too.
    Union,
    Any,
    Other,
}

impl Type {
    pub(super) fn read(data: Data) -> Option<Self> {
        let [kind, text, contained] = data.into_fields()?;
        let mut contained = contained.into_list(Self::read)?;
        let kind = match &*kind.into_string()? {
            "TensorType" => TypeKind::Tensor,
            "IntType" => TypeKind::Int,
            "FloatType" => TypeKind::Float,
            "BoolType" => TypeKind::Bool,
            "StringType" => TypeKind::Str,
            "NoneType" => TypeKind::None,
            "ListType" | "AnyListType" => TypeKind::List,
            "TupleType" | "AnyTupleType" => TypeKind::Tuple,
            "DictType" => TypeKind::Dict,
            "UnionType" => TypeKind::Union,
            "OptionalType" => {
                contained.push(Self { kind: TypeKind::None, text: "None".into(), contained: Vec::new() });
                TypeKind::Union
            }
            "AnyType" => TypeKind::Any,
            _ => TypeKind::Other,
        };
        Some(Self { kind, text: text.into_string()?, contained })
    }

    pub(crate) fn holds_tensors(&self) -> bool {
        self.kind == TypeKind::Tensor || self.contained.iter().any(Self::holds_tensors)
    }
}

/// An argument or a result.
#[derive(Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) ty: Type,
    pub(crate) default: Option<Data>,
    /// What an exported program was given: it takes other tensors, and nothing else may change.
    pub(crate) template: Option<Structure<()>>,
    pub(crate) is_written: bool,
    pub(crate) may_alias: bool,
}

impl Parameter {
    pub(super) fn exported(name: &str, template: Structure<()>) -> Self {
        let ty = Type { kind: TypeKind::Any, text: spelled(&template), contained: Vec::new() };
        Self {
            name: name.to_owned(),
            ty,
            default: None,
            template: Some(template),
            is_written: false,
            may_alias: false,
        }
    }
}

/// As Python writes it.
fn spelled(value: &Structure<()>) -> String {
    let each = |items: &[Structure<()>]| items.iter().map(spelled).collect::<Vec<_>>().join(", ");
    match value {
        Structure::Tensor(()) => "Tensor".into(),
        Structure::Bool(truth) => if *truth { "True" } else { "False" }.into(),
        Structure::Int(value) => value.to_string(),
        Structure::Float(value) => format!("{value:?}"),
        Structure::Str(text) => format!("{text:?}"),
        Structure::List(items) => format!("[{}]", each(items)),
        Structure::Tuple(items) => format!("({})", each(items)),
        Structure::Dict(entries) => {
            let entries: Vec<_> =
                entries.iter().map(|(key, item)| format!("{key}: {}", spelled(item))).collect();
            format!("{{{}}}", entries.join(", "))
        }
        _ => "None".into(),
    }
}

#[derive(Debug)]
pub(crate) struct Schema {
    pub(crate) name: String,
    pub(crate) overload: String,
    pub(crate) arguments: Vec<Parameter>,
    pub(crate) results: Vec<Parameter>,
    pub(crate) is_random: bool,
}

impl Schema {
    pub(super) fn read(data: Data) -> Option<Self> {
        let parameter = |data: Data| {
            let [name, ty, default, is_written, may_alias] = data.into_fields()?;
            Some(Parameter {
                name: name.into_string()?,
                ty: Type::read(ty)?,
                default: default.into_list(Some)?.pop(),
                template: None,
                is_written: is_written.into_bool()?,
                may_alias: may_alias.into_bool()?,
            })
        };
        let [name, overload, arguments, results, is_random] = data.into_fields()?;
        Some(Self {
            name: name.into_string()?,
            overload: overload.into_string()?,
            arguments: arguments.into_list(parameter)?,
            results: results.into_list(parameter)?,
            is_random: is_random.into_bool()?,
        })
    }

    /// The name of the operator that computes the same without writing: `aten::relu` for `aten::relu_`.
    pub(crate) fn functional_name(&self) -> String {
        if !self.arguments.first().is_some_and(|first| first.is_written) {
            return self.name.clone();
        }
        match self.name.split_once("::__i") {
            Some((namespace, rest)) => format!("{namespace}::__{rest}"),
            None => self.name.strip_suffix('_').unwrap_or(&self.name).to_owned(),
        }
    }
}

/// One overload of one of libtorch's operators.
#[derive(Debug)]
pub(crate) struct Operator {
    handle: OperatorHandle,
    pub(crate) schema: Schema,
}

impl Operator {
    pub(super) fn get(handle: OperatorHandle) -> Result<Rc<Self>> {
        thread_local!(static SEEN: RefCell<HashMap<OperatorHandle, Rc<Operator>>> = RefCell::default());
        if let Some(operator) = SEEN.with_borrow(|seen| seen.get(&handle).cloned()) {
            return Ok(operator);
        }
        let schema = Schema::read(handle.schema()?).ok_or("the bridge sent a malformed schema")?;
        let operator = Rc::new(Self { handle, schema });
        SEEN.with_borrow_mut(|seen| seen.insert(handle, operator.clone()));
        Ok(operator)
    }

    pub(crate) fn find(name: &str, overload: &str) -> Result<Rc<Self>> {
        if super::extensions::supplied(name).is_some() && OperatorHandle::find(name, overload)?.is_none() {
            super::extensions::stand_in_for(name)?;
        }
        Self::get(
            OperatorHandle::find(name, overload)?
                .ok_or_else(|| format!("libtorch has no {name}.{overload}"))?,
        )
    }

    /// Whether libtorch has no code for it.
    pub(crate) fn is_only_declared(&self) -> bool {
        super::extensions::is_only_declared(&self.schema.name, &self.schema.overload)
    }

    /// Whether it reaches outside its arguments: to files, other processes or libtorch's settings. What returns
    /// nothing and writes to no argument can have no other purpose.
    pub(crate) fn has_side_effects(&self) -> bool {
        let Schema { name, arguments, results, .. } = &self.schema;
        (results.is_empty() && !arguments.iter().any(|argument| argument.is_written))
            || ["aten::from_file", "aten::seed", "aten::_test_"].iter().any(|prefix| name.starts_with(prefix))
            || name.contains("c10d")
    }

    /// Whether running it now gives what it would give later. Of another library's operator, we cannot know.
    pub(crate) fn can_be_folded(&self) -> bool {
        let own =
            ["aten::", "prim::", "prims::"].iter().any(|namespace| self.schema.name.starts_with(namespace));
        own && !self.schema.is_random && !self.has_side_effects() && !self.is_only_declared()
    }

    /// Runs libtorch's own kernel.
    pub(crate) fn call(&self, arguments: &[Data]) -> Result<Vec<Data>> {
        self.call_within(usize::MAX, arguments).map_err(|failure| match failure {
            Failure::TooLarge(bytes) => format!("it needs {bytes} bytes"),
            Failure::Other(message) => message,
        })
    }

    /// As [`Operator::call`], but it stops before it allocates a tensor of more than `bytes`.
    pub(crate) fn call_within(
        &self,
        bytes: usize,
        arguments: &[Data],
    ) -> std::result::Result<Vec<Data>, Failure> {
        let results = self.handle.call(arguments, bytes).map_err(|message| {
            let wanted =
                message.strip_prefix("over the allocation limit: ").and_then(|bytes| bytes.parse().ok());
            wanted.map_or(Failure::Other(message.clone()), Failure::TooLarge)
        })?;
        results.into_list(Some).ok_or_else(|| Failure::Other("the bridge sent malformed results".into()))
    }
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// The bytes that were asked for.
    TooLarge(usize),
    Other(String),
}
