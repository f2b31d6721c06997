//! The runtime entries of our shim's table. Each pointer is as `shim.h` says, and an object's is its handle.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{mem, ptr, slice, thread};

use tch2trt_network::DType;
use tch2trt_tensorrt::__private::sys::*;

use crate::machine::{Broken, CAPABILITIES, Handle, Machine, Result, current, refused};
use crate::protocol::{Plan, Question, Recording};
use crate::{abort, builds, with_machine};

const ERROR: i32 = 1;
const VERBOSE: i32 = 4;
/// What a runtime cache holds.
static KERNELS: [u8; 17] = *b"simulated kernels";

static REAL: OnceLock<&Shim> = OnceLock::new();
static LOG: OnceLock<unsafe extern "C" fn(i32, *const c_char)> = OnceLock::new();
static IS_STANDARD: AtomicBool = AtomicBool::new(false);

pub(crate) fn real() -> &'static Shim {
    REAL.get().unwrap()
}

/// The runtime calls this for each shim. Only TensorRT-RTX builds here, so only its shim is replaced.
#[unsafe(no_mangle)]
extern "C" fn simulated_shim(shim: &'static Shim) -> &'static Shim {
    static TABLES: OnceLock<[Shim; 2]> = OnceLock::new();
    if !shim.is_rtx {
        return shim;
    }
    REAL.get_or_init(|| shim);
    &TABLES.get_or_init(|| [table(true), table(false)])[usize::from(IS_STANDARD.load(Ordering::Relaxed))]
}

/// While this is set, a plan that is loaded is run as standard TensorRT's are, for which our runtime captures CUDA graphs.
#[unsafe(no_mangle)]
extern "C" fn simulated_pose_as_standard(is_standard: bool) {
    IS_STANDARD.store(is_standard, Ordering::Relaxed);
}

fn table(is_rtx: bool) -> Shim {
    let mut shim = Shim {
        is_rtx,
        t2t_logger: logger,
        t2t_memory_data: memory_data,
        t2t_memory_destroy: memory_destroy,
        t2t_runtime_create: runtime_create,
        t2t_runtime_destroy: destroy,
        t2t_plan_validity: plan_validity,
        t2t_engine_load: engine_load,
        t2t_engine_destroy: destroy,
        t2t_engine_tensor_count: tensor_count,
        t2t_engine_tensor: tensor,
        t2t_kernel_cache_create: cache_create,
        t2t_kernel_cache_destroy: destroy,
        t2t_kernel_cache_load: cache_load,
        t2t_kernel_cache_save: cache_save,
        t2t_jit_create: jit_create,
        t2t_jit_destroy: destroy,
        t2t_context_create: context_create,
        t2t_context_destroy: destroy,
        t2t_context_set_profile: set_profile,
        t2t_context_set_shape: set_shape,
        t2t_context_shape: shape,
        t2t_context_set_address: set_address,
        t2t_context_is_capturable: is_capturable,
        t2t_context_enqueue: enqueue,
        ..real().clone()
    };
    builds::record(&mut shim);
    shim
}

/// Does `work` as a call of TensorRT's, which waits for threads of its own that log, and which logs why it fails.
fn call<T>(work: impl FnOnce(&mut Machine) -> Result<T>) -> Option<T> {
    // SAFETY: the runtime's logger takes a C string, on any thread.
    let log = |severity, message: &CStr| unsafe { LOG.get().unwrap()(severity, message.as_ptr()) };
    let (sender, logged) = mpsc::channel();
    thread::spawn(move || {
        log(VERBOSE, c"a message from another thread");
        sender.send(())
    });
    if logged.recv_timeout(Duration::from_secs(20)).is_err() {
        abort("a deadlock: the logger waits for a lock that the caller holds");
    }
    with_machine(work).inspect_err(|message| log(ERROR, &CString::new(&**message).unwrap())).ok()
}

fn made<T>(work: impl FnOnce(&mut Machine) -> Result<Handle>) -> *mut T {
    call(work).unwrap_or(0) as *mut T
}

pub(crate) fn sizes(dims: Dims) -> Vec<i64> {
    dims.d[..dims.nbDims as usize].to_vec()
}

fn dims(sizes: &[i64]) -> Dims {
    Dims { nbDims: sizes.len() as i32, d: std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0)) }
}

unsafe fn text<'a>(name: *const c_char) -> &'a str {
    CStr::from_ptr(name).to_str().unwrap()
}

unsafe fn load(machine: &mut Machine, plan: *const c_void, length: usize) -> Result<Plan> {
    let recording = Recording::path(slice::from_raw_parts(plan.cast(), length));
    if !recording.exists() {
        return refused("the plan is damaged, or was not built beside the simulated device");
    }
    machine.evaluator.ask(&recording, Question::Load).map_err(Broken::Refused)
}

unsafe extern "C" fn logger(function: t2t_log_function) -> *mut c_void {
    LOG.get_or_init(|| function.unwrap());
    real().t2t_logger(function)
}

unsafe extern "C" fn destroy<T>(object: *mut T) {
    call(|machine| machine.destroy(object as Handle));
}

unsafe extern "C" fn runtime_create(_: *mut c_void, _: *mut c_void, _: i32) -> *mut IRuntime {
    made(|machine| machine.create(&[]))
}

unsafe extern "C" fn plan_validity(
    runtime: *const IRuntime,
    plan: *const c_void,
    length: usize,
) -> t2t_validity {
    let is_for_another = call(|machine| {
        machine.check(runtime as Handle)?;
        let named = load(machine, plan, length)?.settings.capabilities;
        Ok(!named.is_empty() && !named.contains(&CAPABILITIES[current()?]))
    });
    t2t_validity {
        is_invalid: is_for_another != Some(false),
        other_gpu: is_for_another == Some(true),
        is_malformed: is_for_another.is_none(),
        ..mem::zeroed()
    }
}

unsafe extern "C" fn engine_load(
    runtime: *mut IRuntime,
    plan: *const c_void,
    length: usize,
    _: bool,
) -> *mut ICudaEngine {
    made(|machine| {
        load(machine, plan, length).and_then(|plan| machine.create_engine(runtime as Handle, plan))
    })
}

unsafe extern "C" fn tensor_count(engine: *const ICudaEngine) -> i32 {
    call(|machine| Ok(machine.engine(engine as Handle)?.names.len() as i32)).unwrap()
}

unsafe extern "C" fn tensor(engine: *const ICudaEngine, index: i32) -> t2t_tensor {
    let index = index as usize;
    let describe = |machine: &mut Machine| {
        let engine = machine.engine(engine as Handle)?;
        let plan = &engine.plan;
        let port = plan.inputs.iter().chain(&plan.outputs).nth(index).unwrap();
        let range = plan.settings.profiles.first().and_then(|profile| profile.get(&port.name));
        let [min, opt, max] = [0, 1, 2].map(|at| dims(range.map_or(&port.shape, |range| &range[at])));
        let type_ = match port.dtype {
            DType::F32 => DataType::kFLOAT,
            DType::F16 => DataType::kHALF,
            DType::BF16 => DataType::kBF16,
            DType::I64 => DataType::kINT64,
            DType::I32 => DataType::kINT32,
            DType::I8 => DataType::kINT8,
            DType::U8 => DataType::kUINT8,
            DType::Bool => DataType::kBOOL,
            other => return refused(format!("no port is {other}")),
        };
        let name = engine.names[index].as_ptr();
        let is_input = index < plan.inputs.len();
        Ok(t2t_tensor { name, is_input, is_plain: true, type_, shape: dims(&port.shape), min, opt, max })
    };
    call(describe).unwrap()
}

unsafe extern "C" fn cache_create(engine: *mut ICudaEngine) -> *mut t2t_kernel_cache {
    made(|machine| machine.create(&[engine as Handle]))
}

unsafe extern "C" fn cache_load(cache: *mut t2t_kernel_cache, bytes: *const c_void, length: usize) -> bool {
    let is_cache = slice::from_raw_parts(bytes.cast::<u8>(), length) == KERNELS;
    call(|machine| machine.check(cache as Handle)).is_some() && is_cache
}

unsafe extern "C" fn cache_save(cache: *mut t2t_kernel_cache) -> *mut IHostMemory {
    made(|machine| machine.check(cache as Handle).map(|()| KERNELS.as_ptr() as Handle))
}

unsafe extern "C" fn memory_data(memory: *mut IHostMemory, length: *mut usize) -> *const c_void {
    if !ptr::addr_eq(memory, &KERNELS) {
        return real().t2t_memory_data(memory, length);
    }
    length.write(KERNELS.len());
    memory.cast()
}

unsafe extern "C" fn memory_destroy(memory: *mut IHostMemory) {
    if !ptr::addr_eq(memory, &KERNELS) {
        real().t2t_memory_destroy(memory);
    }
}

unsafe extern "C" fn jit_create(
    engine: *mut ICudaEngine,
    cache: *mut t2t_kernel_cache,
    _: bool,
    _: bool,
) -> *mut t2t_jit {
    made(|machine| machine.create(&[engine as Handle, cache as Handle]))
}

unsafe extern "C" fn context_create(engine: *mut ICudaEngine, jit: *mut t2t_jit) -> *mut IExecutionContext {
    made(|machine| machine.create_context(engine as Handle, jit as Handle))
}

unsafe extern "C" fn set_profile(context: *mut IExecutionContext, profile: i32, stream: *mut c_void) -> bool {
    call(|machine| machine.set_profile(context as Handle, profile as usize, stream as Handle)).is_some()
}

unsafe extern "C" fn set_shape(context: *mut IExecutionContext, input: *const c_char, shape: Dims) -> bool {
    call(|machine| machine.set_shape(context as Handle, text(input), &sizes(shape))).is_some()
}

unsafe extern "C" fn shape(context: *const IExecutionContext, output: *const c_char) -> Dims {
    let shape = call(|machine| {
        let outputs = &machine.context(context as Handle)?.plan.outputs;
        let Some(index) = outputs.iter().position(|port| port.name == text(output)) else {
            return refused("there is no such output");
        };
        Ok(dims(&machine.output_shapes(context as Handle)?[index]))
    });
    shape.unwrap_or(Dims { nbDims: -1, d: [0; 8] })
}

unsafe extern "C" fn set_address(
    context: *mut IExecutionContext,
    tensor: *const c_char,
    address: u64,
) -> bool {
    call(|machine| machine.set_address(context as Handle, text(tensor), address)).is_some()
}

unsafe extern "C" fn is_capturable(context: *const IExecutionContext, _: *mut c_void) -> bool {
    call(|machine| Ok(!machine.context(context as Handle)?.plan.has_control_flow)).unwrap()
}

unsafe extern "C" fn enqueue(context: *mut IExecutionContext, stream: *mut c_void) -> bool {
    call(|machine| machine.enqueue(context as Handle, stream as Handle)).is_some()
}
