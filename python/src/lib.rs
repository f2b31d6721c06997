//! `tch2trt._native`: the compiler and the runtime for Python. `_native.pyi` documents what it offers.

mod account;
mod compile;
mod contexts;
mod entry;
mod host;
mod onnx;
mod options;
mod plan;
mod samples;
mod source;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Runs the command, and ends the process.
#[pyfunction]
fn command(arguments: Vec<OsString>, advice: &str) {
    tch2trt_command::exit(tch2trt_command::run(host::PYTHON, arguments, Some(advice)))
}

/// What `doctor` prints, and whether there is a GPU.
#[pyfunction]
fn examine() -> (String, bool) {
    (tch2trt_command::examine(host::PYTHON).0, tch2trt_tensorrt::gpu_count().is_ok())
}

#[pyfunction]
fn set_up_libraries(folders: Vec<PathBuf>, advice: &str) {
    folders.into_iter().for_each(tch2trt_tensorrt::add_library_folder);
    tch2trt_tensorrt::set_install_advice(advice);
}

#[pyfunction]
fn write_atomically(py: Python<'_>, path: PathBuf, content: &[u8]) -> PyResult<()> {
    entry::enter(py, || py.detach(|| tch2trt_network::files::write_atomically(&[(&path, content)])))
}

#[pyfunction]
fn check_output(py: Python<'_>, path: PathBuf) -> PyResult<()> {
    entry::enter(py, || tch2trt_driver::check_output(&path))
}

#[pyfunction]
fn encoder_path(path: PathBuf) -> PathBuf {
    tch2trt_driver::encoder_path(&path)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        account::Account, check_output, command, compile::Compiled, compile::Unproved, compile::compare,
        compile::compile, compile::function_converters, compile::unproved, compile::verify_parts,
        contexts::Runner, contexts::State, encoder_path, examine, onnx::Onnx, options::Options,
        options::definitions, options::read_samples, plan::Plan, set_up_libraries, write_atomically,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
