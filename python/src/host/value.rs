//! Values on their way between Python and the compiler.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use tch2trt_core::host::{Data, Tensor};

use super::tensor::TorchTensor;
use super::{PYTHON, module};

/// This ends the reading of a list that holds itself. The compiler has lower limits of its own.
const DEEPEST: usize = 1000;

/// The compiler's [`Data`] as a Python object, and back.
pub(crate) struct Value(pub(crate) Data);

impl Value {
    pub(crate) fn into_tensor(self) -> tch2trt_core::Result<tch2trt_core::host::Tensor> {
        match self.0 {
            Data::Tensor(tensor) => Ok(tensor),
            other => Err(tch2trt_core::Error::Inputs(format!("{other:?} is not a tensor"))),
        }
    }

    pub(crate) fn all(values: &[Data]) -> Vec<Self> {
        values.iter().cloned().map(Self).collect()
    }
}

impl<'py> IntoPyObject<'py> for Value {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        to_python(py, self.0)
    }
}

impl<'py> FromPyObject<'_, 'py> for Value {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        from_python(&object, 0).map(Self)
    }
}

fn to_python(py: Python<'_>, data: Data) -> PyResult<Bound<'_, PyAny>> {
    match data {
        Data::None => Ok(py.None().into_bound(py)),
        Data::Bool(value) => value.into_bound_py_any(py),
        Data::Int(value) => value.into_bound_py_any(py),
        Data::Float(value) => value.into_bound_py_any(py),
        Data::Complex(real, imaginary) => Ok(PyComplex::from_doubles(py, real, imaginary).into_any()),
        Data::Str(text) => text.into_bound_py_any(py),
        Data::Tensor(tensor) => match tensor.handle() {
            Some(TorchTensor(own)) => Ok(own.bind(py).clone()),
            None => Err(PyTypeError::new_err("the tensor is another host's")),
        },
        Data::Device => module(py)?.getattr(intern!(py, "CPU")),
        Data::List(items) => Ok(PyList::new(py, items.into_iter().map(Value))?.into_any()),
        Data::Tuple(items) => Ok(PyTuple::new(py, items.into_iter().map(Value))?.into_any()),
        Data::Dict(entries) => {
            let dict = PyDict::new(py);
            for (key, item) in entries {
                dict.set_item(Value(key), Value(item))?;
            }
            Ok(dict.into_any())
        }
        Data::Object(class, attributes) => {
            let attributes: Vec<_> = attributes.into_iter().map(|(name, item)| (name, Value(item))).collect();
            module(py)?.call_method1("Object", (class, attributes))
        }
        Data::Part(path) => module(py)?.call_method1("Part", (path,)),
        Data::Other(what) => Err(PyTypeError::new_err(format!("{what} cannot be passed to PyTorch"))),
    }
}

fn from_python(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Data> {
    let py = object.py();
    let inner = |item: Bound<'_, PyAny>| from_python(&item, depth + 1);
    let is = |class: &Bound<'_, PyString>| object.is_instance(&module(py)?.getattr(class)?);
    Ok(if object.is_none() {
        Data::None
    } else if depth > DEEPEST {
        Data::Other("a value that is nested too deeply".into())
    } else if object.is_instance_of::<PyBool>() {
        Data::Bool(object.extract()?)
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map_or(Data::Other("an integer of more than 64 bits".into()), Data::Int)
    } else if object.is_instance_of::<PyFloat>() {
        Data::Float(object.extract()?)
    } else if let Ok(number) = object.cast::<PyComplex>() {
        Data::Complex(number.real(), number.imag())
    } else if let Ok(text) = object.cast::<PyString>() {
        Data::Str(text.to_string_lossy().into_owned())
    } else if let Ok(list) = object.cast::<PyList>() {
        Data::List(list.iter().map(inner).collect::<PyResult<_>>()?)
    } else if let Ok(tuple) = object.cast::<PyTuple>() {
        Data::Tuple(tuple.iter().map(inner).collect::<PyResult<_>>()?)
    } else if let Ok(dict) = object.cast::<PyDict>() {
        Data::Dict(dict.iter().map(|(key, item)| Ok((inner(key)?, inner(item)?))).collect::<PyResult<_>>()?)
    } else if is(intern!(py, "Tensor"))? {
        Data::Tensor(Tensor::new(PYTHON, TorchTensor(object.clone().unbind())))
    } else if is(intern!(py, "Device"))? {
        Data::Device
    } else if is(intern!(py, "Object"))? {
        let attributes: Vec<(String, Bound<'_, PyAny>)> = object.getattr("attributes")?.extract()?;
        let attributes = attributes.into_iter().map(|(name, item)| Ok((name, inner(item)?)));
        Data::Object(object.getattr("name")?.extract()?, attributes.collect::<PyResult<_>>()?)
    } else if is(intern!(py, "Other"))? {
        Data::Other(object.getattr("description")?.extract()?)
    } else {
        Data::Other(format!("an object of class {}", object.get_type().name()?))
    })
}
