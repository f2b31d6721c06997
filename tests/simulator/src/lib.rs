//! A simulated device, on which tests run our own runtime. It is not a GPU, and proves nothing about TensorRT's kernels.
//!
//! `make test-simulated` links this library as `target/simulated/libcuda.so`. cudarc finds that name before the driver's
//! own, `libcuda.so.1`, which is the only one that PyTorch and TensorRT look for.
//!
//! - `driver` has CUDA's functions, over the streams and the memory of `machine`.
//! - `shim` has the runtime entries of our shim's table, over the rules of `runtime`. Building stays real, and `builds`
//!   records the network of each plan, which the evaluator then computes in a process of its own.
//!
//! A broken rule that TensorRT or CUDA would report is reported in the same way. One that would be undefined behaviour ends
//! the process with a message, so that no caller can overlook it.
#![allow(unsafe_code)]

mod builds;
mod driver;
mod machine;
pub mod protocol;
mod runtime;
mod shim;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, c_char};
use std::sync::{LazyLock, Mutex};

use machine::{Broken, Machine, Result};

/// Does `work` on the process's one machine. The error is the message of a refusal.
fn with_machine<T>(work: impl FnOnce(&mut Machine) -> Result<T>) -> std::result::Result<T, String> {
    static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);
    work(&mut MACHINE.lock().unwrap()).map_err(|broken| match broken {
        Broken::Refused(message) => message,
        Broken::Undefined(message) => abort(&message),
    })
}

fn abort(message: &str) -> ! {
    eprintln!("simulated device: {message}");
    std::process::abort()
}

/// How often something has happened, such as `graph launches`, or how many `contexts` or `allocations` there are now.
///
/// # Safety
/// `what` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn simulated_count(what: *const c_char) -> usize {
    // SAFETY: the caller's promise.
    let what = unsafe { CStr::from_ptr(what) }.to_str().unwrap();
    with_machine(|machine| Ok(machine.count(what))).unwrap()
}
