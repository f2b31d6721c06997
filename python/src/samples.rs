//! Python's values as the compiler's samples.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use tch2trt_core::host::Data;
use tch2trt_core::{CalibrationData, Result, Samples, tensor_files};

use crate::entry::{call_user, enter};
use crate::host::{PYTHON, Value};

pub(crate) fn in_order(values: Vec<Value>) -> Samples {
    Samples::InOrder(values.into_iter().map(|value| value.0).collect())
}

#[derive(FromPyObject)]
pub(crate) enum Given {
    Named(HashMap<String, Value>),
    InOrder(Vec<Value>),
}

impl Given {
    pub(crate) fn samples(self) -> Result<Samples> {
        match self {
            Self::InOrder(values) => Ok(in_order(values)),
            Self::Named(named) => {
                let mut named = named
                    .into_iter()
                    .map(|(name, x)| Ok((name, x.into_tensor()?)))
                    .collect::<Result<Vec<_>>>()?;
                named.sort_by(|a, b| a.0.cmp(&b.0));
                Ok(Samples::Named(named))
            }
        }
    }
}

#[pyfunction]
pub(crate) fn read_samples(py: Python<'_>, files: Vec<PathBuf>) -> PyResult<HashMap<String, Value>> {
    let named = enter(py, || tensor_files::load_all(PYTHON, &files))?;
    Ok(named.into_iter().map(|(name, x)| (name, Value(Data::Tensor(x)))).collect())
}

/// A path, or a `tch2trt._calibration.Stream`.
#[derive(FromPyObject)]
pub(crate) enum Calibration {
    Files(PathBuf),
    Stream(Py<PyAny>),
}

impl Calibration {
    pub(crate) fn path(&self) -> Option<&PathBuf> {
        if let Self::Files(path) = self { Some(path) } else { None }
    }

    pub(crate) fn data(&self) -> CalibrationData {
        let stream = match self {
            Self::Files(path) => return CalibrationData::Files(path.clone()),
            Self::Stream(stream) => Arc::new(Python::attach(|py| stream.clone_ref(py))),
        };
        CalibrationData::Stream(Arc::new(move || {
            let stream = stream.clone();
            // After a failure here, taking an item fails too.
            let length = call_user(|py| stream.call_method0(py, "open")?.extract(py)).unwrap_or(None);
            let next =
                move || match call_user(|py| stream.call_method0(py, "take")?.extract::<Option<Given>>(py)) {
                    Ok(item) => item.map(Given::samples),
                    Err(error) => Some(Err(error.into())),
                };
            Box::new(Counted { items: std::iter::from_fn(next), length })
        }))
    }
}

/// An iterator that knows how long it is at first, so that there can be a bar of progress.
struct Counted<I> {
    items: I,
    length: Option<usize>,
}

impl<I: Iterator> Iterator for Counted<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.length = self.length.map(|length| length.saturating_sub(1));
        self.items.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.length)
    }
}
