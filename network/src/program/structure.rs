//! Nested lists, tuples and dicts, with tensors at the leaves.

use serde::{Deserialize, Serialize};

/// A Python value that holds tensors. In a manifest, each tensor is the name of an engine's tensor.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Structure<T = String> {
    Tensor(T),
    None,
    Bool(bool),
    Int(i64),
    Float(#[serde(with = "as_text")] f64),
    Str(String),
    List(Vec<Self>),
    Tuple(Vec<Self>),
    Dict(Vec<(Key, Self)>),
}

/// A dict's key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(untagged)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Key {
    Int(i64),
    Str(String),
}

impl<T> Structure<T> {
    /// The same structure with each tensor replaced. `replace` also gets the tensor's path: `root`, then
    /// list indices and dict keys, joined by dots.
    pub fn try_map<'a, U, E>(
        &'a self,
        root: &str,
        replace: &mut impl FnMut(&str, &'a T) -> Result<U, E>,
    ) -> Result<Structure<U>, E> {
        let mut each = |items: &'a [Self]| {
            let mapped = items
                .iter()
                .enumerate()
                .map(|(index, item)| item.try_map(&format!("{root}.{index}"), replace));
            mapped.collect::<Result<_, E>>()
        };
        Ok(match self {
            Self::List(items) => Structure::List(each(items)?),
            Self::Tuple(items) => Structure::Tuple(each(items)?),
            Self::Dict(entries) => {
                let entry = |(key, item): &'a (Key, Self)| {
                    Ok((key.clone(), item.try_map(&format!("{root}.{key}"), replace)?))
                };
                Structure::Dict(entries.iter().map(entry).collect::<Result<_, E>>()?)
            }
            Self::Tensor(tensor) => Structure::Tensor(replace(root, tensor)?),
            Self::None => Structure::None,
            Self::Bool(value) => Structure::Bool(*value),
            Self::Int(value) => Structure::Int(*value),
            Self::Float(value) => Structure::Float(*value),
            Self::Str(value) => Structure::Str(value.clone()),
        })
    }

    /// The same structure with each tensor replaced.
    pub fn map<U>(&self, mut replace: impl FnMut(&T) -> U) -> Structure<U> {
        let Ok(mapped) =
            self.try_map("", &mut |_, tensor| Ok::<_, std::convert::Infallible>(replace(tensor)));
        mapped
    }

    /// Passes each tensor to `pair` with its counterpart in `other`. Returns `None` unless all else is equal.
    /// As in a call of `forward`, a list and a tuple can stand for each other, and a dict's order is free.
    pub fn zip<'a, 'b, U>(
        &'a self,
        other: &'b Structure<U>,
        pair: &mut impl FnMut(&'a T, &'b U),
    ) -> Option<()> {
        let equal = match (self, other) {
            (Self::Tensor(a), Structure::Tensor(b)) => {
                pair(a, b);
                true
            }
            (Self::List(a) | Self::Tuple(a), Structure::List(b) | Structure::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.zip(b, pair).is_some())
            }
            (Self::Dict(a), Structure::Dict(b)) => {
                let mut matches = |key, a: &'a Self| a.zip(&b.iter().find(|(own, _)| own == key)?.1, pair);
                a.len() == b.len() && a.iter().all(|(key, a)| matches(key, a).is_some())
            }
            (Self::None, Structure::None) => true,
            (Self::Bool(a), Structure::Bool(b)) => a == b,
            (Self::Int(a), Structure::Int(b)) => a == b,
            (Self::Float(a), Structure::Int(b)) => *a == *b as f64,
            (Self::Float(a), Structure::Float(b)) => a == b || (a.is_nan() && b.is_nan()),
            (Self::Str(a), Structure::Str(b)) => a == b,
            _ => false,
        };
        if equal { Some(()) } else { None }
    }

    /// Whether each dict has its keys in the order of its counterpart in `other`.
    pub fn is_ordered_like<U>(&self, other: &Structure<U>) -> bool {
        match (self, other) {
            (Self::List(a) | Self::Tuple(a), Structure::List(b) | Structure::Tuple(b)) => {
                a.iter().zip(b).all(|(a, b)| a.is_ordered_like(b))
            }
            (Self::Dict(a), Structure::Dict(b)) => {
                a.iter().zip(b).all(|((own, a), (key, b))| own == key && a.is_ordered_like(b))
            }
            _ => true,
        }
    }

    /// The tensors in order, each with its path under `root`.
    pub fn leaves(&self, root: &str) -> Vec<(String, &T)> {
        let mut leaves = Vec::new();
        let Ok(_) = self.try_map(root, &mut |path, tensor| {
            leaves.push((path.to_owned(), tensor));
            Ok::<_, std::convert::Infallible>(())
        });
        leaves
    }
}

/// JSON's numbers cannot hold an infinity or a NaN.
mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(super) fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format!("{value:?}"))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
