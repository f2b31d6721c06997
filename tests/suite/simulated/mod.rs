//! Our runtime on the device that `tests/simulator` simulates. `make test-simulated` runs these, one at a time.
#![allow(unsafe_code)]

mod contexts;
mod host;
mod on_device;

use std::ffi::{CString, c_char};

use tch2trt::tensorrt::runtime::Runtime;
use tch2trt::tensorrt::runtime::cudarc::driver::sys::culib;
use tch2trt::{Engine, LoadOptions, Options, Precision};

use crate::gpu;
use crate::support::{Case, fixture, randn};

/// How often something has happened on the device, or how many of something it has now.
fn count(what: &str) -> usize {
    let what = CString::new(what).unwrap();
    // SAFETY: this is the function's signature.
    unsafe {
        culib().get::<unsafe extern "C" fn(*const c_char) -> usize>("simulated_count").unwrap()(what.as_ptr())
    }
}

fn build(case: &Case) -> Engine {
    case.prepare(Precision::Fp32).unwrap().build().unwrap()
}

fn build_fixture(name: &str, sample: &[i64]) -> Engine {
    Options::new().convert(fixture(name), &[randn(sample)]).unwrap()
}

fn load(engine: &Engine, device: usize) -> Runtime {
    let mut options = LoadOptions::default();
    options.device = device;
    Runtime::new(engine, &options).unwrap()
}

/// Only for standard TensorRT does our own runtime capture CUDA graphs.
fn load_with_graphs(engine: &Engine) -> Runtime {
    // SAFETY: this is the function's signature.
    let pose_as_standard =
        unsafe { culib().get::<extern "C" fn(bool)>("simulated_pose_as_standard") }.unwrap();
    let mut options = LoadOptions::default();
    options.cuda_graphs = true;
    pose_as_standard(true);
    let runtime = Runtime::new(engine, &options);
    pose_as_standard(false);
    runtime.unwrap()
}

#[test]
#[ignore = "needs the simulated device"]
fn threads_share_an_engine() {
    gpu::threads_share_an_engine_with_graphs_and_a_cache();
}

#[test]
#[ignore = "needs the simulated device"]
fn the_commands_run_verify_and_time_an_engine() {
    gpu::the_commands_run_verify_and_time_an_engine_with_or_without_its_manifest();
}

#[test]
#[ignore = "needs the simulated device"]
fn a_conversion_checks_and_times_its_engine() {
    gpu::an_engine_is_checked_and_timed_whichever_way_its_kernels_are_compiled();
}
