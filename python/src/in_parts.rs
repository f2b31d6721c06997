//! For a model that runs in several parts: its inputs, and verification's measure.

use crate::samples::Given;
use std::path::PathBuf;

use pyo3::prelude::*;
use tch2trt_core::{Conversion, Result};
use tch2trt_tensorrt::files;

use crate::compile::{Compiled, Source};
use crate::entry::{call_back, enter, enter_with_logs};
use crate::host::Value;
use crate::options::Settings;

#[pyfunction]
pub(crate) fn samples(
    py: Python<'_>,
    source: Source,
    given: Given,
    settings: Settings,
    parts: Option<Vec<PyRef<'_, Compiled>>>,
) -> PyResult<Vec<Vec<Value>>> {
    enter_with_logs(py, || {
        let conversion = Conversion::new(|| source.load(), given.samples()?, settings.options()?)?;
        let all = match &parts {
            None => vec![conversion.samples()],
            Some(parts) => {
                conversion.other_samples(&parts.iter().map(|part| &part.network).collect::<Vec<_>>())
            }
        };
        let kept = |samples: Result<Vec<_>>| {
            samples.inspect_err(|why| log::warn!("some shapes are not verified: {why}")).ok()
        };
        Ok(all.into_iter().filter_map(kept).map(|values| values.into_iter().map(Value).collect()).collect())
    })
}

#[pyfunction]
pub(crate) fn compare(
    py: Python<'_>,
    got: Value,
    expected: Value,
    tolerance: f64,
    perturbed: Py<PyAny>,
) -> PyResult<(String, f64, String)> {
    let perturbed = || call_back(|py| Ok(perturbed.bind(py).call0()?.extract::<Value>()?.0)).ok();
    enter(py, || tch2trt_core::compare(&got.0, &expected.0, tolerance, perturbed))
}

#[pyfunction]
pub(crate) fn limits(py: Python<'_>, settings: Settings) -> PyResult<(Option<f64>, Option<f64>)> {
    enter(py, || settings.options().map(|options| (options.tolerance, options.max_error)))
}

#[pyfunction]
pub(crate) fn write_atomically(py: Python<'_>, path: PathBuf, content: &[u8]) -> PyResult<()> {
    enter(py, || Ok(py.detach(|| files::write_atomically(&[(&path, content)]))?))
}
