//! Finding, loading and checking the TensorRT library.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libloading::os::unix::{Library as Loaded, RTLD_LAZY};

use super::{Owned, logger, sys};
use crate::manifest::{Flavor, TensorRt};
use crate::{Error, FLAVOR, Result};

const ADVICE: &str =
    "Set TENSORRT_LIB_DIR to the folder that holds it; in tch2trt's checkout, `make setup` installs it.";

/// TensorRT, loaded for the life of the process.
pub(crate) struct Library {
    loaded: Loaded,
    version: i32,
}

impl Library {
    pub(crate) fn get() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Library, String>> = LazyLock::new(Library::open);
        LOADED.as_ref().map_err(|message| Error::Library(message.clone()))
    }

    pub(crate) fn version(&self) -> TensorRt {
        TensorRt { flavor: FLAVOR, version: dotted(self.version) }
    }

    fn open() -> Result<Self, String> {
        let expected = TensorRt { flavor: FLAVOR, version: dotted(sys::T2T_VERSION) };
        let stem = if FLAVOR == Flavor::Rtx { "libtensorrt_rtx" } else { "libnvinfer" };
        let name = format!("{stem}.so.{}", sys::T2T_VERSION / 10_000);
        let path = locate(&name, "TENSORRT_LIB_DIR", option_env!("TCH2TRT_TENSORRT_LIB_DIR"));
        let failed = |error| format!("cannot load {expected}: {}. {ADVICE}", cause(&error));
        // A plugin library must use the copy that its host has loaded, if there is one.
        // SAFETY: this runs the initialisers of the library that the user named, which is what they ask for.
        let loaded = unsafe {
            Loaded::open(Some(&name), RTLD_LAZY | libc::RTLD_NOLOAD).or_else(|_| Loaded::new(&path))
        };
        let loaded = loaded.map_err(failed)?;
        // SAFETY: the one function with this signature in every flavour and version.
        let version =
            unsafe { loaded.get::<unsafe extern "C" fn() -> i32>("getInferLibVersion").map_err(failed)?() };
        // Vtables differ between flavours and between minor versions, and TensorRT does not check.
        if version / 100 != sys::T2T_VERSION / 100 {
            let (path, found) = (path.display(), dotted(version));
            return Err(format!(
                "{path} is TensorRT {found}, but this program was compiled for {expected}. {ADVICE} \
                 Or rebuild with TENSORRT_INCLUDE_DIR set to the headers of {found}."
            ));
        }
        log::debug!("loaded {expected}");
        Ok(Self { loaded, version })
    }

    pub(super) fn create_builder(&self) -> Result<Option<Owned<sys::IBuilder>>> {
        // SAFETY: this function makes a builder.
        unsafe { self.create("createInferBuilder_INTERNAL", sys::t2t_builder_destroy) }
    }

    pub(super) fn create_runtime(&self) -> Result<Option<Owned<sys::IRuntime>>> {
        // SAFETY: this function makes a runtime.
        unsafe { self.create("createInferRuntime_INTERNAL", sys::t2t_runtime_destroy) }
    }

    /// # Safety
    /// `function` must be one of NvInfer's factories, and must make a `T`.
    unsafe fn create<T>(
        &self,
        function: &str,
        destroy: unsafe extern "C" fn(*mut T),
    ) -> Result<Option<Owned<T>>> {
        // SAFETY: the signature is the headers', whose version the library has. The logger lives for ever,
        // and the caller owns the object.
        unsafe {
            let create = self
                .loaded
                .get::<unsafe extern "C" fn(*mut c_void, i32) -> *mut T>(function)
                .map_err(lacks)?;
            Ok(Owned::new(create(logger::get(), sys::T2T_VERSION), destroy))
        }
    }

    /// The process's plugin registry, which is never null and never destroyed.
    pub(super) fn registry(&self) -> Result<*mut sys::IPluginRegistry> {
        type Get = unsafe extern "C" fn() -> *mut sys::IPluginRegistry;
        // SAFETY: the signature is the headers', whose version the library has.
        let registry = unsafe { self.loaded.get::<Get>("getPluginRegistry").map_err(lacks)?() };
        if registry.is_null() {
            Err(Error::Library("this TensorRT has no plugin registry".into()))
        } else {
            Ok(registry)
        }
    }
}

/// The library `name`: in the folder that `variable` gives now, or else gave when compiling, or else
/// wherever the system looks.
pub(super) fn locate(name: &str, variable: &str, compiled: Option<&str>) -> PathBuf {
    let now = std::env::var_os(variable).filter(|folder| !folder.is_empty());
    let then = compiled.map(|folder| Path::new(folder).join(name)).filter(|path| path.exists());
    now.map(|folder| Path::new(&folder).join(name)).or(then).unwrap_or(name.into())
}

fn lacks(error: libloading::Error) -> Error {
    Error::Library(format!("this TensorRT library is incomplete: {}", cause(&error)))
}

pub(super) fn cause(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or(error.to_string(), ToString::to_string)
}

fn dotted(version: i32) -> String {
    format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100)
}
