//! TensorRT's messages: passed on to `log`, and kept for the build or the call that they are about.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use log::Level;
use tch2trt_network::program::{Error, Result};

use crate::shim::Shim;
use crate::stats::Kernels;

/// What TensorRT has said during the current build.
#[derive(Default, Clone)]
pub(crate) struct Transcript {
    errors: Vec<String>,
    pub(crate) kernels: Kernels,
    pub(crate) activation_bytes: Option<u64>,
}

static TRANSCRIPT: Mutex<Option<Transcript>> = Mutex::new(None);

/// Listens to TensorRT. Its builder logs from threads of its own to one logger, so builds take turns.
pub(crate) struct Listener(#[allow(dead_code)] MutexGuard<'static, ()>);

impl Listener {
    pub(crate) fn start() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = lock(&TURN);
        *lock(&TRANSCRIPT) = Some(Transcript::default());
        Self(turn)
    }

    /// `value`, unless it is missing or an error was logged: after some errors, TensorRT carries on.
    pub(crate) fn check<T>(&self, value: Option<T>) -> Result<T> {
        match lock(&TRANSCRIPT).as_ref().and_then(|transcript| transcript.errors.first()) {
            Some(first) => Err(Error::build(first.trim())),
            None => value.ok_or_else(|| Error::build("it refused, and gave no reason")),
        }
    }

    /// As [`Listener::check`], for a call that says whether it succeeded.
    pub(crate) fn confirm(&self, succeeded: bool) -> Result<()> {
        self.check(if succeeded { Some(()) } else { None })
    }

    /// As [`Listener::check`], for a call that returns null on failure.
    pub(crate) fn non_null<T>(&self, pointer: *mut T) -> Result<*mut T> {
        self.confirm(!pointer.is_null()).map(|()| pointer)
    }

    pub(crate) fn transcript(&self) -> Transcript {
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

/// As [`checked`], for a call that says whether it succeeded.
pub(crate) fn confirmed(action: &str, call: impl FnOnce() -> bool) -> Result<()> {
    checked(action, || if call() { Some(()) } else { None })
}

/// Makes one call outside a build, and fails if it returns nothing or logs an error.
pub(crate) fn checked<T>(action: &str, call: impl FnOnce() -> Option<T>) -> Result<T> {
    let outer = CALL_ERRORS.replace(Some(Vec::new()));
    let value = call();
    match (CALL_ERRORS.replace(outer).unwrap_or_default().first(), value) {
        (None, Some(value)) => Ok(value),
        (None, None) => Err(Error::Runtime(format!("TensorRT cannot {action}"))),
        (Some(first), _) => Err(Error::Runtime(format!("TensorRT cannot {action}: {}", first.trim()))),
    }
}

/// The `ILogger` for the library that `shim` calls.
pub(crate) fn get(shim: &Shim) -> *mut c_void {
    // SAFETY: `receive` may be called from any thread, for ever.
    unsafe { shim.t2t_logger(Some(receive)) }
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
        // The parser says this of every input of that type, and our runtimes check the types.
        2 if message.contains("has Int64 binding") => Level::Debug,
        2 => Level::Warn,
        3 => Level::Debug,
        _ => Level::Trace,
    };
    let in_call = |errors: &RefCell<Option<Vec<_>>>| {
        let mut errors = errors.borrow_mut();
        let Some(errors) = errors.as_mut() else { return false };
        if level == Level::Error {
            errors.push(message.to_owned());
        }
        true
    };
    if CALL_ERRORS.try_with(in_call) != Ok(true)
        && let Some(transcript) = lock(&TRANSCRIPT).as_mut()
    {
        if level == Level::Error {
            transcript.errors.push(message.to_owned());
        } else if let Some(rest) = message.strip_prefix("Total Activation Memory: ") {
            transcript.activation_bytes = rest.split_whitespace().next().and_then(|bytes| bytes.parse().ok());
        } else {
            message.lines().for_each(|line| transcript.kernels.read(line));
        }
    }
    log::log!(target: "tensorrt", level, "{}", message.trim_end());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
