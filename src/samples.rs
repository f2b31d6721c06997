//! Sample arguments as a user gives them.

use tch::{IValue, Tensor};
use tch2trt_core::Samples as Given;
use tch2trt_core::host::Data;

use crate::host::from_tch;
use crate::ivalue;

/// Values for the arguments of a model's `forward`: in order, or as tensors by name.
///
/// A slice, array or `Vec` of [`Sample`]s converts into this.
#[derive(Debug)]
pub struct Samples(pub(crate) Given);

// SAFETY: its tensors are tch's, which may be sent. The counted references around them are made here, and none is
// shared until a conversion or a run takes the samples.
#[allow(unsafe_code)]
unsafe impl Send for Samples {}

impl Samples {
    /// No samples: each input is generated from its [`Shape`](crate::Shape).
    pub fn generated() -> Self {
        Self(Given::Named(Vec::new()))
    }

    /// Tensors by name. A name is an argument's name or position, then list indices and dict keys, joined by
    /// dots: `images.0` or `0.0`. The model's signature says how they nest.
    ///
    /// A tensor of rank 0 can also stand for an `int`, `float` or `bool` argument, which is then fixed.
    pub fn named(tensors: impl IntoIterator<Item = (impl Into<String>, Tensor)>) -> Self {
        Self(Given::Named(
            tensors.into_iter().map(|(name, tensor)| (name.into(), from_tch(tensor))).collect(),
        ))
    }
}

/// The value of one argument: a [`Tensor`], or an [`IValue`] for anything else.
pub trait Sample: sealed::Sealed {}

mod sealed {
    pub struct Value(pub(super) super::Data);

    pub trait Sealed {
        fn to_value(&self) -> Value;
    }
}

impl Sample for Tensor {}
impl sealed::Sealed for Tensor {
    fn to_value(&self) -> sealed::Value {
        sealed::Value(Data::Tensor(from_tch(self.shallow_clone())))
    }
}

impl Sample for IValue {}
impl sealed::Sealed for IValue {
    fn to_value(&self) -> sealed::Value {
        sealed::Value(ivalue::to_data(self))
    }
}

impl<T: Sample> Sample for &T {}
impl<T: Sample> sealed::Sealed for &T {
    fn to_value(&self) -> sealed::Value {
        T::to_value(self)
    }
}

impl<T: Sample> From<&[T]> for Samples {
    fn from(samples: &[T]) -> Self {
        Self(Given::InOrder(samples.iter().map(|sample| sample.to_value().0).collect()))
    }
}

impl<T: Sample, const N: usize> From<&[T; N]> for Samples {
    fn from(samples: &[T; N]) -> Self {
        samples[..].into()
    }
}

impl<T: Sample> From<&Vec<T>> for Samples {
    fn from(samples: &Vec<T>) -> Self {
        samples[..].into()
    }
}
