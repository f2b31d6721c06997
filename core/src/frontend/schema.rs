//! Operators' schemas, and TorchScript's types.

use tch2trt_network::program::Structure;

use crate::host::Data;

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
