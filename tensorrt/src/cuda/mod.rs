//! CUDA: whether there is a GPU, compiling kernels with NVRTC, and launching them.
#![allow(unsafe_code)]

mod buffer;
mod current;
mod launch;

use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

pub(crate) use buffer::Buffer;
use cudarc::driver::result;
use cudarc::driver::sys::{self as driver, CUdevice_attribute as Attribute};
use cudarc::nvrtc;
pub(crate) use current::Visit;
pub use launch::{Argument, Description, Launch};
use tch2trt_network::program::{Error, Result};

use crate::search::SearchPath;
use crate::shim::{Shim, c_string};

// SAFETY: this loads NVIDIA's driver library, if there is one.
static HAS_DRIVER: LazyLock<bool> = LazyLock::new(|| unsafe { driver::is_culib_present() });

/// The major and the minor version of the newest CUDA that NVIDIA's driver supports, if there is a driver.
pub fn driver_version() -> Option<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the driver is there, and this call needs no initialisation.
    let found = *HAS_DRIVER && unsafe { driver::cuDriverGetVersion(&mut version) }.result().is_ok();
    if found { Some((version as u32 / 1000, version as u32 % 1000 / 10)) } else { None }
}

/// The name of each GPU, or why there is none.
pub fn gpu_names() -> Result<Vec<String>> {
    (0..gpu_count()? as i32).map(|index| Ok(result::device::get_name(result::device::get(index)?)?)).collect()
}

/// `shim` itself, unless the driver is the simulated one of our tests, which brings its own runtime entries.
pub(crate) fn shim_for_driver(shim: &'static Shim) -> &'static Shim {
    type Replace = extern "C" fn(&'static Shim) -> &'static Shim;
    // SAFETY: the driver is there, and only `tests/simulator` has this function, with this signature.
    let replace = HAS_DRIVER.then(|| unsafe { driver::culib().get::<Replace>("simulated_shim") });
    replace.and_then(Result::ok).map_or(shim, |replace| replace(shim))
}

/// The number of GPUs, or why there is none.
// Call this before anything else that needs one: cudarc panics without a driver, and TensorRT returns junk.
pub fn gpu_count() -> Result<usize> {
    if !*HAS_DRIVER {
        return Err(Error::NoGpu("there is no NVIDIA driver (libcuda.so.1)".into()));
    }
    match result::init().and_then(|()| result::device::get_count()) {
        Ok(count @ 1..) => Ok(count as usize),
        Ok(_) => Err(Error::NoGpu("the NVIDIA driver finds none".into())),
        Err(error) => Err(Error::NoGpu(format!("the NVIDIA driver reports {:?}", error.0))),
    }
}

/// Loads NVRTC, which compiles the plugins' kernels, and says whether it is there.
// Once it is loaded, cudarc and any plugin library find it by its soname.
pub fn has_nvrtc() -> bool {
    static IS_LOADED: AtomicBool = AtomicBool::new(false);
    if !IS_LOADED.load(Ordering::Acquire) {
        let search = SearchPath::for_nvrtc();
        // SAFETY: this runs the initialisers of NVIDIA's library, which is never unloaded.
        unsafe {
            let load = |name| libloading::Library::new(search.locate(name)).ok();
            std::mem::forget(["libnvrtc.so.13", "libnvrtc.so.12"].into_iter().find_map(load));
            IS_LOADED.fetch_or(nvrtc::sys::is_culib_present(), Ordering::AcqRel);
        }
    }
    IS_LOADED.load(Ordering::Acquire)
}

/// Compiles `source` to machine code for one architecture, such as 86. That, unlike PTX, loads under a
/// driver that is older than NVRTC.
pub(crate) fn compile(name: &str, source: &str, architecture: u32) -> Result<Vec<u8>> {
    if !has_nvrtc() {
        let advice = "Install the CUDA toolkit, or set NVRTC_LIB_DIR to the folder that holds libnvrtc.so";
        return Err(Error::Plugin(format!("the plugin {name} needs NVRTC. {advice}.")));
    }
    let failed = |reason: String| {
        Error::Plugin(format!("NVRTC cannot compile {name} for sm_{architecture}: {reason}"))
    };
    let source = c_string(source);
    let file = c_string(&format!("{name}.cu"));
    let program = nvrtc::result::create_program(&source, Some(&file))
        .map_err(|error| failed(format!("{:?}", error.0)))?;
    let options = [format!("--gpu-architecture=sm_{architecture}"), "--std=c++17".into()];
    // SAFETY: the program is alive until it is destroyed here, and each buffer has the size that NVRTC asks for.
    unsafe {
        let cubin = nvrtc::result::compile_program(program, &options).and_then(|()| {
            let mut size = 0;
            nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result()?;
            let mut cubin = vec![0_u8; size];
            nvrtc::sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
        });
        let cubin = cubin.map_err(|error| match nvrtc::result::get_program_log(program) {
            Ok(log) if log.len() > 1 => {
                failed(CStr::from_ptr(log.as_ptr()).to_string_lossy().trim().to_owned())
            }
            _ => failed(format!("{:?}", error.0)),
        });
        let _ = nvrtc::result::destroy_program(program);
        cubin
    }
}

/// Launches a kernel of `source` in the thread's current CUDA context, compiling it on first use there.
///
/// # Safety
/// `inputs` and `outputs` must be the addresses of the tensors that `launch` was planned for, and must stay
/// valid until `stream`, which is of the current context, has run it.
pub(crate) unsafe fn launch(
    name: &'static str,
    source: &'static str,
    launch: &Launch,
    [inputs, outputs]: [&[u64]; 2],
    stream: driver::CUstream,
) -> Result<()> {
    /// By the context's unique id and the source. A module lives as long as its context.
    static MODULES: LazyLock<Mutex<HashMap<(u64, &str), usize>>> = LazyLock::new(Mutex::default);
    gpu_count()?;
    let mut values = launch.values(inputs, outputs).map_err(|error| Error::Plugin(error.to_string()))?;
    let mut pointers: Vec<*mut c_void> =
        values.iter_mut().map(|value| std::ptr::from_mut(value).cast()).collect();
    // SAFETY: the driver checks the context, module and function. That the arguments suit the kernel is what
    // a `Plugin` promises, and the addresses are the caller's promise.
    unsafe {
        let mut context = 0;
        let mut device = 0;
        driver::cuCtxGetId(std::ptr::null_mut(), &mut context).result()?;
        let mut modules = MODULES.lock().unwrap_or_else(PoisonError::into_inner);
        let module = match modules.get(&(context, source)) {
            Some(module) => *module as driver::CUmodule,
            None => {
                driver::cuCtxGetDevice(&mut device).result()?;
                let major = result::device::get_attribute(
                    device,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                )?;
                let minor = result::device::get_attribute(
                    device,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                )?;
                result::module::load_data(
                    compile(name, source, (major * 10 + minor) as u32)?.as_ptr().cast(),
                )?
            }
        };
        modules.insert((context, source), module as usize);
        drop(modules);
        let function = result::module::get_function(module, c_string(&launch.kernel))?;
        Ok(result::launch_kernel(
            function,
            launch.grid.into(),
            launch.block.into(),
            launch.shared_bytes,
            stream,
            &mut pointers,
        )?)
    }
}
