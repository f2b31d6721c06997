//! ONNX's messages, and the network's types and values as such messages.

use bytes::Bytes;
use tch2trt_network::{DType, Dim, Weights};

use self::attribute_proto::AttributeType;
pub(crate) use self::generated::*;
use self::tensor_shape_proto::Dimension;

#[allow(clippy::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/onnx.rs"));
}

/// A longer formula would not help a reader as the name of an axis.
const LONGEST_AXIS_NAME: usize = 60;

pub(crate) fn data_type(dtype: DType) -> DataType {
    match dtype {
        DType::Bool => DataType::Bool,
        DType::U8 => DataType::Uint8,
        DType::I8 => DataType::Int8,
        DType::I32 => DataType::Int32,
        DType::I64 => DataType::Int64,
        DType::F16 => DataType::Float16,
        DType::BF16 => DataType::Bfloat16,
        DType::F32 => DataType::Float,
        DType::F64 => DataType::Double,
        DType::F8 => DataType::Float8e4m3fn,
        DType::I4 => DataType::Int4,
    }
}

/// It shares the bytes of `weights`.
pub(crate) fn tensor(name: &str, weights: &Weights, shape: &[i64]) -> TensorProto {
    TensorProto {
        name: name.to_owned(),
        dims: shape.to_vec(),
        data_type: data_type(weights.dtype()).into(),
        raw_data: (weights.count() > 0).then(|| Bytes::from_owner(weights.packed())),
        ..TensorProto::default()
    }
}

pub(crate) fn value_info(name: &str, dtype: DType, shape: &[Dim]) -> ValueInfoProto {
    let dimension = |dim: &Dim| {
        let is_brief = |text: &String| dim.symbol().is_some() || text.len() <= LONGEST_AXIS_NAME;
        let dim_param = dim.constant().is_none().then(|| dim.to_string()).filter(is_brief);
        Dimension { dim_value: dim.constant(), dim_param }
    };
    let shape = Some(TensorShapeProto { dim: shape.iter().map(dimension).collect() });
    let tensor_type = Some(type_proto::Tensor { elem_type: data_type(dtype).into(), shape });
    ValueInfoProto { name: name.to_owned(), r#type: Some(TypeProto { tensor_type }) }
}

pub(crate) fn entry(key: &str, value: impl ToString) -> StringStringEntryProto {
    StringStringEntryProto { key: key.to_owned(), value: value.to_string() }
}

pub(crate) fn opset(domain: &str, version: i64) -> OperatorSetIdProto {
    OperatorSetIdProto { domain: Some(domain.to_owned()), version }
}

impl AttributeProto {
    fn of(name: &str, kind: AttributeType) -> Self {
        Self { name: name.to_owned(), r#type: kind.into(), ..Self::default() }
    }

    pub(crate) fn int(name: &str, value: impl Into<i64>) -> Self {
        Self { i: Some(value.into()), ..Self::of(name, AttributeType::Int) }
    }

    pub(crate) fn axis(axis: usize) -> Self {
        Self::int("axis", axis as i64)
    }

    pub(crate) fn ints(name: &str, values: impl IntoIterator<Item = i64>) -> Self {
        Self { ints: values.into_iter().collect(), ..Self::of(name, AttributeType::Ints) }
    }

    pub(crate) fn float(name: &str, value: f64) -> Self {
        Self { f: Some(value as f32), ..Self::of(name, AttributeType::Float) }
    }

    pub(crate) fn floats(name: &str, values: &[f32]) -> Self {
        Self { floats: values.to_vec(), ..Self::of(name, AttributeType::Floats) }
    }

    pub(crate) fn text(name: &str, value: &str) -> Self {
        Self { s: Some(value.to_owned().into()), ..Self::of(name, AttributeType::String) }
    }

    pub(crate) fn tensor(name: &str, value: &Weights) -> Self {
        Self { t: Some(tensor("", value, value.shape())), ..Self::of(name, AttributeType::Tensor) }
    }

    pub(crate) fn graph(name: &str, graph: GraphProto) -> Self {
        Self { g: Some(graph), ..Self::of(name, AttributeType::Graph) }
    }

    /// Within a function, the integer of this name that its caller gave.
    pub(crate) fn callers_int(name: &str) -> Self {
        Self { ref_attr_name: name.to_owned(), ..Self::of(name, AttributeType::Int) }
    }
}

impl GraphProto {
    /// Calls `visit` with this graph, and then with each graph of its loops and branches.
    pub(crate) fn visit_graphs(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        let attributes = self.node.iter_mut().flat_map(|node| &mut node.attribute);
        attributes.filter_map(|attribute| attribute.g.as_mut()).for_each(|inner| inner.visit_graphs(visit));
    }
}
