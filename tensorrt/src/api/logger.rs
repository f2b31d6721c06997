//! TensorRT's messages: passed on to `log`, and kept for the build or the call that they are about.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use log::Level;

use super::sys;
use crate::{Error, Result};

/// What TensorRT has said during the current build.
#[derive(Default, Clone)]
pub(crate) struct Transcript {
    errors: Vec<String>,
    pub(crate) kernels: usize,
    pub(crate) activation_bytes: Option<u64>,
}

static TRANSCRIPT: Mutex<Option<Transcript>> = Mutex::new(None);

/// Listens to TensorRT. Its builder logs from threads of its own to one logger, so builds take turns.
pub(super) struct Listener(#[allow(dead_code)] MutexGuard<'static, ()>);

impl Listener {
    pub(super) fn start() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = lock(&TURN);
        *lock(&TRANSCRIPT) = Some(Transcript::default());
        Self(turn)
    }

    /// `value`, unless it is missing or an error was logged: after some errors, TensorRT carries on.
    pub(super) fn check<T>(&self, value: Option<T>) -> Result<T> {
        match lock(&TRANSCRIPT).as_ref().and_then(|transcript| transcript.errors.first()) {
            Some(first) => Err(Error::build(first.trim())),
            None => value.ok_or_else(|| Error::build("it refused, and gave no reason")),
        }
    }

    pub(super) fn transcript(&self) -> Transcript {
        lock(&TRANSCRIPT).clone().unwrap_or_default()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        *lock(&TRANSCRIPT) = None;
    }
}

thread_local! {
    /// The errors of the call that [`checked`] is making on this thread.
    static CALL_ERRORS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Makes one call outside a build, and fails if it returns nothing or logs an error.
pub(super) fn checked<T>(action: &str, call: impl FnOnce() -> Option<T>) -> Result<T> {
    let outer = CALL_ERRORS.replace(Some(Vec::new()));
    let value = call();
    match (CALL_ERRORS.replace(outer).unwrap_or_default().first(), value) {
        (None, Some(value)) => Ok(value),
        (None, None) => Err(Error::Runtime(format!("TensorRT cannot {action}"))),
        (Some(first), _) => Err(Error::Runtime(format!("TensorRT cannot {action}: {}", first.trim()))),
    }
}

pub(crate) fn get() -> *mut c_void {
    // SAFETY: `receive` may be called from any thread, for ever.
    unsafe { sys::t2t_logger(Some(receive)) }
}

unsafe extern "C" fn receive(severity: i32, message: *const c_char) {
    if message.is_null() {
        return;
    }
    // SAFETY: TensorRT passes a string that lives through the call.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    // The program's logger may panic, and that must not reach C++.
    let _ = std::panic::catch_unwind(|| record(severity, &message));
}

fn record(severity: i32, message: &str) {
    // TensorRT's INFO is chatter to someone converting a model.
    let level = match severity {
        ..=1 => Level::Error,
        2 => Level::Warn,
        3 => Level::Debug,
        _ => Level::Trace,
    };
    let in_call = |errors: &RefCell<Option<Vec<_>>>| {
        errors
            .borrow_mut()
            .as_mut()
            .map(|errors| errors.extend((level == Level::Error).then(|| message.to_owned())))
            .is_some()
    };
    if CALL_ERRORS.try_with(in_call) != Ok(true)
        && let Some(transcript) = lock(&TRANSCRIPT).as_mut()
    {
        if level == Level::Error {
            transcript.errors.push(message.to_owned());
        } else if let Some(rest) = message.strip_prefix("Total Activation Memory: ") {
            transcript.activation_bytes = rest.split_whitespace().next().and_then(|bytes| bytes.parse().ok());
        } else {
            let kernel = |line: &&str| line.starts_with("Name: ") && line.contains("LayerType: ");
            transcript.kernels += message.lines().filter(kernel).count();
        }
    }
    log::log!(target: "tensorrt", level, "{}", message.trim_end());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
