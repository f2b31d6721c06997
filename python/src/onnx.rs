//! ONNX files: writing them, and calling one through a runtime that Python has.

use std::path::PathBuf;

use pyo3::prelude::*;
use tch2trt_core::calls::Caller;
use tch2trt_core::host::Data;
use tch2trt_onnx::OnnxFile;
use tch2trt_report::summary::inspection;

use crate::compile::Compiled;
use crate::contexts::State;
use crate::entry::{call_user, enter};
use crate::host::{PYTHON, Value};
use crate::options::Options;
use crate::plan::arguments;
use crate::samples::in_order;

#[pyclass(frozen, module = "tch2trt._native")]
pub(crate) struct Onnx(OnnxFile);

#[pymethods]
impl Onnx {
    #[staticmethod]
    fn is_name(path: PathBuf) -> bool {
        tch2trt_network::files::is_onnx_name(&path)
    }

    #[staticmethod]
    fn save_all(
        py: Python<'_>,
        models: Vec<(PyRef<'_, Compiled>, String, PathBuf)>,
        options: &Options,
    ) -> PyResult<Option<String>> {
        let programs: Vec<_> =
            models.iter().map(|(compiled, python, _)| compiled.program_for(python)).collect();
        let files: Vec<_> = programs.iter().zip(models.iter().map(|(.., path)| &**path)).collect();
        let saved = enter(py, || py.detach(|| tch2trt_onnx::save_all(&files)))?;
        let builder = options.all.for_builder();
        let commands = files
            .iter()
            .zip(saved)
            .map(|((_, path), saved)| tch2trt_driver::trtexec_command(path, &saved.manifest, &builder));
        Ok(commands.collect::<Option<Vec<_>>>().map(|commands| commands.join("\n")))
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        enter(py, || py.detach(|| OnnxFile::read(path)).map(Self))
    }

    #[getter]
    fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    #[getter]
    fn manifest(&self) -> String {
        serde_json::json!(self.0.manifest()).to_string()
    }

    #[getter]
    fn summary(&self) -> String {
        inspection("onnx", &self.0.path().to_string_lossy(), self.0.manifest())
    }

    #[getter]
    fn arguments(&self) -> Vec<(String, Option<(Value,)>)> {
        arguments(self.0.manifest())
    }

    fn first_state(&self) -> State {
        State::first_of(self.0.manifest())
    }

    fn without_bf16(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        enter(py, || py.detach(|| self.0.without_bf16()))
    }

    fn evaluate(
        &self,
        py: Python<'_>,
        values: Vec<Value>,
        state: &State,
        compute: Py<PyAny>,
    ) -> PyResult<Value> {
        let manifest = self.0.manifest();
        let caller = Caller::new(PYTHON, manifest);
        state.with(py, |state| {
            let outputs = caller.evaluate_with(in_order(values), state, |inputs| {
                caller.check_all(&manifest.profiles, &inputs)?;
                let inputs: Vec<_> = inputs.into_iter().map(|x| Value(Data::Tensor(x))).collect();
                let outputs: Vec<Value> = call_user(|py| compute.call1(py, (inputs,))?.extract(py))?;
                outputs.into_iter().map(Value::into_tensor).collect()
            })?;
            Ok(Value(Data::from(&caller.nest(&outputs)?)))
        })
    }
}
