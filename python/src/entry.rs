//! What surrounds each call from Python: logging, interruptions, and errors as exceptions.

use std::cell::RefCell;

use log::{Level, LevelFilter, Log, Metadata, Record};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tch2trt_core::{Error, Obstacle, Result, host};

thread_local! {
    /// A `KeyboardInterrupt` or its like. The compiler goes on after some failures of its host, so this is kept
    /// until the call from Python ends, and until then the host does no work.
    static INTERRUPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Does `work` for Python.
pub(crate) fn enter<T>(py: Python<'_>, work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    let result = work();
    match INTERRUPTION.take() {
        Some(interruption) => Err(interruption),
        None => result.map_err(|error| exception(py, &error).unwrap_or_else(|failure| failure)),
    }
}

/// As [`enter`], with the logs going to `logging`.
pub(crate) fn enter_with_logs<T>(py: Python<'_>, work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    let lowest: u32 = py.import("tch2trt._base.logs")?.call_method0("lowest_level")?.extract()?;
    // Only the first call installs the logger.
    let _ = log::set_logger(&Logging);
    let level = Level::iter().take_while(|level| number(*level) >= lowest).last();
    log::set_max_level(level.map_or(LevelFilter::Off, |level| level.to_level_filter()));
    enter(py, work)
}

/// Calls back into Python, unless it has been interrupted.
pub(crate) fn call_back<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> host::Result<T> {
    if INTERRUPTION.with_borrow(Option::is_some) {
        return Err("it was interrupted".into());
    }
    Python::attach(|py| work(py).map_err(|error| failure(py, error)))
}

/// As [`call_back`], for the user's own code. Any exception of that ends the work, and reaches the caller as it is.
pub(crate) fn call_user<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> host::Result<T> {
    call_back(|py| work(py).inspect_err(|error| INTERRUPTION.set(Some(error.clone_ref(py)))))
}

/// As [`call_back`], for a question that the compiler expects an answer to even after an interruption.
pub(crate) fn insist<T>(work: impl Fn(Python<'_>) -> PyResult<T>) -> host::Result<T> {
    Python::attach(|py| {
        loop {
            match work(py) {
                Err(error) if !error.is_instance_of::<PyException>(py) => INTERRUPTION.set(Some(error)),
                other => return other.map_err(|error| failure(py, error)),
            }
        }
    })
}

fn failure(py: Python<'_>, error: PyErr) -> host::Error {
    if !error.is_instance_of::<PyException>(py) {
        INTERRUPTION.set(Some(error));
        return "it was interrupted".into();
    }
    let value = error.value(py);
    match value.getattr("wanted_bytes").and_then(|bytes| bytes.extract()) {
        Ok(bytes) => host::Error::TooLarge(bytes),
        Err(_) => value.to_string().trim().into(),
    }
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let errors = py.import("tch2trt._base.errors")?;
    let class = match error {
        Error::Unsupported(report) => {
            let operator = |each: &Obstacle| {
                let Obstacle { op, reason, count, module, source, inputs, node, .. } = each;
                errors.call_method1(
                    "Operator",
                    (op, reason, count, module, source, PyTuple::new(py, inputs)?, node),
                )
            };
            let [operators, calls] = [report.obstacles(), report.calls()]
                .map(|all| all.iter().map(operator).collect::<PyResult<Vec<_>>>());
            let message = report.with_advice(&errors.getattr("WAYS_ON")?.extract::<String>()?);
            return Ok(PyErr::from_value(
                errors.call_method1("UnsupportedError", (with_keywords(&message), operators?, calls?))?,
            ));
        }
        Error::Model(_) | Error::Operator { .. } => "ModelError",
        Error::Inputs(_) | Error::Option(_) | Error::Check(_) => "InputError",
        Error::Limit(_) => "LimitError",
        Error::Mismatch { .. } | Error::NonFinite { .. } | Error::TooInexact { .. } => "MismatchError",
        Error::NoGpu(_) => "NoGpuError",
        Error::File { .. } => "FileError",
        Error::Registry(_) | Error::Host(_) => "Error",
        _ => "TensorRTError",
    };
    Ok(PyErr::from_value(errors.call_method1(class, (with_keywords(&error.to_string()),))?))
}

/// A message of the compiler's, with keywords where it names flags.
fn with_keywords(message: &str) -> String {
    let mut options: Vec<_> = tch2trt_driver::Options::definitions().collect();
    // One flag may be the start of another.
    options.sort_by_key(|option| std::cmp::Reverse(option.flag.len()));
    options.iter().fold(message.into(), |text, option| {
        text.replace(&format!("--{}", option.flag), &format!("{}=", option.keyword))
    })
}

/// The level in `logging`'s numbers.
fn number(level: Level) -> u32 {
    match level {
        Level::Error => 40,
        Level::Warn => 30,
        Level::Info => 20,
        Level::Debug => 10,
        Level::Trace => 5,
    }
}

struct Logging;

impl Log for Logging {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let arguments = (
            number(record.level()),
            record.target() == "tensorrt",
            with_keywords(&record.args().to_string()),
        );
        // TensorRT can log from its own threads while the interpreter shuts down, and then nobody is listening.
        Python::try_attach(|py| {
            if let Err(error) =
                py.import("tch2trt._base.logs").and_then(|logs| logs.call_method1("emit", arguments))
            {
                failure(py, error);
            }
        });
    }

    fn flush(&self) {}
}
