//! Python's values as the compiler's samples.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use tch2trt_core::{CalibrationData, Result, Samples};

use crate::entry::call_user;
use crate::host::Value;

pub(crate) fn in_order(values: Vec<Value>) -> Samples {
    Samples::InOrder(values.into_iter().map(|value| value.0).collect())
}

#[derive(FromPyObject)]
pub(crate) enum Arguments {
    Named(HashMap<String, Value>),
    InOrder(Vec<Value>),
}

impl Arguments {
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

/// The data of a `tch2trt._host.streams.Stream`.
pub(crate) fn stream(stream: Py<PyAny>) -> CalibrationData {
    let stream = Arc::new(stream);
    CalibrationData::Stream(Arc::new(move || {
        let stream = stream.clone();
        // After a failure here, taking an item fails too.
        let length = call_user(|py| stream.call_method0(py, "open")?.extract(py)).unwrap_or(None);
        let next =
            move || match call_user(|py| stream.call_method0(py, "take")?.extract::<Option<Arguments>>(py)) {
                Ok(item) => item.map(Arguments::samples),
                Err(error) => Some(Err(error.into())),
            };
        Box::new(Counted { items: std::iter::from_fn(next), length })
    }))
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
