//! The keywords of `convert` and `load` as options.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyMapping};
use tch2trt_core::host::Data;
use tch2trt_core::{Error, Shape, tensor_files};
use tch2trt_network::options::{Definition, Given, Reading, Table};
use tch2trt_tensorrt::runtime::LoadOptions;

use crate::entry::{enter, enter_with_logs};
use crate::host::{PYTHON, Value};
use crate::samples::stream;

/// A shape's name, the least, the tuned and the greatest size of each axis, the code of its element type, and its text.
type ShapeParts = (Option<String>, Vec<(i64, Option<i64>, i64)>, Option<i64>, String);

/// The keyword and the documentation of each option of a conversion, or else of loading an engine.
#[pyfunction]
pub(crate) fn definitions(of_loading: bool) -> Vec<(&'static str, &'static str)> {
    let describe = |option: &Definition| (option.keyword, option.doc);
    if of_loading {
        // The tensors of a call choose the GPU.
        LoadOptions::DEFINITIONS.iter().filter(|option| option.keyword != "device").map(describe).collect()
    } else {
        tch2trt_driver::Options::definitions().map(describe).collect()
    }
}

#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Options {
    pub(crate) all: tch2trt_driver::Options,
    pub(crate) loading: LoadOptions,
}

#[pymethods]
impl Options {
    #[new]
    fn new(keywords: &Bound<'_, PyDict>, streams: Vec<Py<PyAny>>, is_for_part: bool) -> PyResult<Self> {
        let mut all = tch2trt_driver::Options::default();
        let mut loading = LoadOptions::default();
        for (keyword, value) in keywords {
            let keyword: String = keyword.extract()?;
            let given = given(&value)?;
            let read: Reading<_> = all.set(&keyword, &given).and_then(|()| loading.set(&keyword, &given));
            let spelled = value.repr()?;
            enter(value.py(), || {
                read.map_err(|why| Error::Inputs(format!("`{keyword}` cannot be {spelled}: {why}")))
            })?;
        }
        all.compiler.calibration.extend(streams.into_iter().map(stream));
        all.compiler.allows_idle_patterns = is_for_part;
        Ok(Self { all, loading })
    }

    #[pyo3(signature = (builds, model = None))]
    fn check(&self, py: Python<'_>, builds: bool, model: Option<PathBuf>) -> PyResult<String> {
        enter_with_logs(py, || {
            self.all.validate()?;
            self.all.check_outputs(model.as_deref())?;
            if !builds {
                return Ok(self.all.builder.effective_target().to_string());
            }
            self.all.check_can_build()?;
            Ok(tch2trt_tensorrt::version()?.to_string())
        })
    }

    #[getter]
    fn profiles(&self) -> Vec<Vec<ShapeParts>> {
        let parts = |shape: &Shape| {
            let axes = shape.axes.iter().map(|axis| axis.sizes()).collect();
            (shape.name.clone(), axes, shape.dtype.map(|dtype| dtype.to_torch()), shape.to_string())
        };
        let compiler = &self.all.compiler;
        std::iter::once(&compiler.shapes)
            .chain(&compiler.profiles)
            .map(|shapes| shapes.iter().map(parts).collect())
            .collect()
    }

    #[getter]
    fn sample_sizes(&self) -> Vec<Vec<Vec<i64>>> {
        let own = &self.all.compiler.shapes;
        let small = Shape::for_small_samples(own);
        small.iter().chain([own]).map(|shapes| shapes.iter().map(Shape::sample_sizes).collect()).collect()
    }

    #[getter]
    fn input_names(&self) -> Vec<String> {
        self.all.compiler.input_names.clone()
    }

    #[getter]
    fn precision(&self) -> String {
        self.all.compiler.precision.to_string()
    }

    #[getter]
    fn keep_fp32(&self) -> Vec<String> {
        self.all.compiler.keep_fp32.clone()
    }

    #[getter]
    fn swappable(&self) -> Vec<String> {
        self.all.compiler.swappable.clone()
    }

    #[getter]
    fn error_limit(&self) -> f64 {
        self.all.compiler.error_limit()
    }

    #[getter]
    fn quantizes_activations(&self) -> bool {
        self.all.compiler.quantize.is_some_and(|scheme| scheme.has_activations())
    }

    #[getter]
    fn libraries(&self) -> [Vec<PathBuf>; 2] {
        [self.all.files.load_libraries.clone(), self.all.builder.plugin_libraries.clone()]
    }
}

#[pyfunction]
pub(crate) fn read_samples(py: Python<'_>, options: &Options) -> PyResult<HashMap<String, Value>> {
    let named = enter(py, || tensor_files::load_all(PYTHON, &options.all.files.samples))?;
    Ok(named.into_iter().map(|(name, x)| (name, Value(Data::Tensor(x)))).collect())
}

/// Anything that is none of Python's own values, such as a `torch.dtype`, stands for its name.
fn given(value: &Bound<'_, PyAny>) -> PyResult<Given> {
    if value.is_none() {
        Ok(Given::None)
    } else if value.is_instance_of::<PyBool>() {
        value.extract().map(Given::Bool)
    } else if let Ok(path) = value.extract::<PathBuf>() {
        Ok(Given::Text(path.into()))
    } else if let Ok(mapping) = value.cast::<PyMapping>() {
        let entry =
            |item: Bound<'_, PyAny>| Ok((item.get_item(0)?.str()?.to_string(), given(&item.get_item(1)?)?));
        mapping.items()?.iter().map(entry).collect::<PyResult<_>>().map(Given::Dict)
    } else if let Ok(items) = value.try_iter() {
        items.map(|item| given(&item?)).collect::<PyResult<_>>().map(Given::List)
    } else {
        let number = value.extract().map(Given::Int).or_else(|_| value.extract().map(Given::Float));
        number.or_else(|_| Ok(Given::Text(value.str()?.to_string().into())))
    }
}
