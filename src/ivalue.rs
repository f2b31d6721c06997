//! Between tch's nested values and the compiler's.

use tch::IValue;
use tch2trt_core::host::{Data, Tensor};
use tch2trt_tensorrt::manifest::{Key, Structure};

use crate::host::{from_tch, to_tch};

pub(crate) fn to_data(value: &IValue) -> Data {
    let tensor = |x: &tch::Tensor| Data::Tensor(from_tch(x.shallow_clone()));
    match value {
        IValue::None => Data::None,
        IValue::Tensor(x) => tensor(x),
        IValue::Double(value) => Data::Float(*value),
        IValue::Int(value) => Data::Int(*value),
        IValue::Bool(value) => Data::Bool(*value),
        IValue::String(text) => Data::Str(text.clone()),
        IValue::Tuple(items) => Data::Tuple(items.iter().map(to_data).collect()),
        IValue::GenericList(items) => Data::List(items.iter().map(to_data).collect()),
        IValue::IntList(items) => Data::List(items.iter().copied().map(Data::Int).collect()),
        IValue::DoubleList(items) => Data::List(items.iter().copied().map(Data::Float).collect()),
        IValue::BoolList(items) => Data::List(items.iter().copied().map(Data::Bool).collect()),
        IValue::StringList(items) => Data::List(items.iter().cloned().map(Data::Str).collect()),
        IValue::TensorList(items) => Data::List(items.iter().map(tensor).collect()),
        IValue::GenericDict(entries) => {
            Data::Dict(entries.iter().map(|(k, v)| (to_data(k), to_data(v))).collect())
        }
        IValue::Device(_) => Data::Device,
        _ => Data::Other("an object".into()),
    }
}

/// In the forms that [`tch::CModule::forward_is`] returns.
pub(crate) fn from_structure(value: &Structure<Tensor>) -> IValue {
    let key =
        |key: &Key| if let Key::Int(key) = key { IValue::Int(*key) } else { IValue::String(key.to_string()) };
    match value {
        Structure::Tensor(tensor) => IValue::Tensor(to_tch(tensor)),
        Structure::Bool(value) => IValue::Bool(*value),
        Structure::Int(value) => IValue::Int(*value),
        Structure::Float(value) => IValue::Double(*value),
        Structure::Str(text) => IValue::String(text.clone()),
        Structure::List(items)
            if !items.is_empty() && items.iter().all(|item| matches!(item, Structure::Tensor(_))) =>
        {
            IValue::TensorList(value.leaves("").into_iter().map(|(_, x)| to_tch(x)).collect())
        }
        Structure::List(items) => IValue::GenericList(items.iter().map(from_structure).collect()),
        Structure::Tuple(items) => IValue::Tuple(items.iter().map(from_structure).collect()),
        Structure::Dict(entries) => {
            IValue::GenericDict(entries.iter().map(|(k, item)| (key(k), from_structure(item))).collect())
        }
        _ => IValue::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_are_nested_as_tch_nests_a_result() {
        let x = |value: i64| tch::Tensor::from(value);
        let dict = IValue::GenericDict(vec![
            (IValue::String("aux".into()), IValue::Tensor(x(3))),
            (IValue::Int(2), IValue::None),
        ]);
        let result = IValue::Tuple(vec![
            IValue::Tensor(x(0)),
            IValue::TensorList(vec![x(1), x(2)]),
            dict,
            IValue::Double(0.5),
        ]);
        assert_eq!(from_structure(&to_data(&result).to_structure().unwrap()), result);
    }
}
