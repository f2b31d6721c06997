//! Between libtorch's tensors and the network's types and weights.

use tch::{Kind, TchError};
use tch2trt_network::{DType, Error, TensorType, Weights};

use tch2trt_tensorrt::manifest::Padding;

use crate::frontend::bridge::{self, TensorBytes};

const KINDS: [(DType, Kind); 9] = [
    (DType::F32, Kind::Float),
    (DType::F16, Kind::Half),
    (DType::BF16, Kind::BFloat16),
    (DType::F64, Kind::Double),
    (DType::I64, Kind::Int64),
    (DType::I32, Kind::Int),
    (DType::I8, Kind::Int8),
    (DType::U8, Kind::Uint8),
    (DType::Bool, Kind::Bool),
];

pub(crate) fn kind(dtype: DType) -> Kind {
    KINDS.iter().find(|(ours, _)| *ours == dtype).map_or(Kind::Float, |(_, kind)| *kind)
}

pub(crate) fn dtype(kind: Kind) -> Option<DType> {
    KINDS.iter().find(|(_, theirs)| *theirs == kind).map(|(dtype, _)| *dtype)
}

/// `None` if no network can hold the tensor.
pub(crate) fn type_of(tensor: &tch::Tensor) -> Option<TensorType> {
    // Asking a nested tensor for its sizes aborts in tch, and reshaping one is merely an error.
    let dense = tensor.defined() && !tensor.is_sparse() && tensor.f_view_as(tensor).is_ok();
    let dtype = dtype(tensor.f_kind().ok().filter(|_| dense)?)?;
    Some(TensorType { dtype, shape: tensor.size().into_iter().map(Into::into).collect() })
}

pub(crate) fn describe(tensor: &tch::Tensor) -> String {
    match (type_of(tensor), tensor.f_kind()) {
        (Some(ty), _) => ty.to_string(),
        (None, Ok(kind)) if dtype(kind).is_none() => format!("{kind:?}{:?}", tensor.size()),
        _ => "a tensor that is not dense".into(),
    }
}

/// The tensor with size 1 on each axis that only repeats its memory.
pub(crate) fn without_broadcast(tensor: &tch::Tensor) -> Result<tch::Tensor, TchError> {
    let dense = type_of(tensor).map(|_| tensor.size().into_iter().zip(tensor.stride()));
    let mut repeated =
        (0..).zip(dense.into_iter().flatten()).filter(|(_, (size, stride))| *size > 1 && *stride == 0);
    repeated.try_fold(tensor.shallow_clone(), |x, (axis, _)| x.f_narrow(axis, 0, 1))
}

/// Shares the tensor's storage if it is contiguous. Nothing may write to it afterwards.
pub(crate) fn to_weights(tensor: &tch::Tensor) -> Result<Weights, Error> {
    let ty = type_of(tensor)
        .ok_or_else(|| Error::Unsupported(format!("TensorRT cannot hold {}", describe(tensor))))?;
    let bytes = TensorBytes::new(tensor).map_err(|error| Error::Invalid(message(&error)))?;
    Weights::new(ty.dtype, &tensor.size(), bytes)
}

/// Shares the weights' bytes if it can. Nothing may write to the result.
pub(crate) fn from_weights(weights: &Weights) -> Result<tch::Tensor, TchError> {
    let copied = || tch::Tensor::f_from_data_size(weights.bytes(), weights.shape(), kind(weights.dtype()));
    bridge::borrow(weights).map_or_else(copied, Ok)
}

/// The model's outputs, from all of an engine's.
pub(crate) fn trim(
    padding: &Padding,
    outputs: Vec<(String, tch::Tensor)>,
) -> crate::Result<Vec<(String, tch::Tensor)>> {
    padding.trim(
        outputs,
        |x| Ok(x.f_int64_value(&[])?),
        |x, axis, length| Ok(x.f_narrow(axis as i64, 0, length)?),
    )
}

/// The error without libtorch's C++ backtrace.
pub(crate) fn message(error: &TchError) -> String {
    match error {
        TchError::Torch(text) => text.split("\nException raised from").next().unwrap_or_default().to_owned(),
        other => other.to_string(),
    }
}
