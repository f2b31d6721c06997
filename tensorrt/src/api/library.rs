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
    path: PathBuf,
    version: i32,
}

static FULL: LazyLock<Result<Library, String>> = LazyLock::new(Library::open);

impl Library {
    /// The library that builds and runs engines.
    pub(crate) fn get() -> Result<&'static Self> {
        Self::checked(&FULL, is_same_release)
    }

    /// The library whose registry serves plugins. One that is stored in a version-compatible plan is loaded by later
    /// releases, and by the lean runtime.
    pub(super) fn for_plugins() -> Result<&'static Self> {
        static LEAN: LazyLock<Option<Result<Library, String>>> = LazyLock::new(|| {
            if FLAVOR == Flavor::Rtx || in_process(&file_name("libnvinfer")).is_some() {
                return None;
            }
            let name = file_name("libnvinfer_lean");
            in_process(&name).map(|loaded| Library::new(loaded, name.into()))
        });
        Self::checked(LEAN.as_ref().unwrap_or_else(|| &FULL), keeps_plugin_interfaces)
    }

    pub(crate) fn version(&self) -> TensorRt {
        TensorRt { flavor: FLAVOR, version: dotted(self.version) }
    }

    fn checked(opened: &Result<Self, String>, suits: fn(i32, i32) -> bool) -> Result<&Self> {
        let library = opened.as_ref().map_err(|message| Error::Library(message.clone()))?;
        if suits(sys::T2T_VERSION, library.version) {
            return Ok(library);
        }
        let found = dotted(library.version);
        Err(Error::Library(format!(
            "{} is TensorRT {found}, but this program was compiled for {}. {ADVICE} \
             Or rebuild with TENSORRT_INCLUDE_DIR set to the headers of {found}.",
            library.path.display(),
            expected()
        )))
    }

    fn open() -> Result<Self, String> {
        let name = file_name(if FLAVOR == Flavor::Rtx { "libtensorrt_rtx" } else { "libnvinfer" });
        let path = locate(&name, "TENSORRT_LIB_DIR", option_env!("TCH2TRT_TENSORRT_LIB_DIR"));
        // A plugin library must use the copy that its host has loaded, if there is one.
        let loaded = match in_process(&name) {
            Some(loaded) => loaded,
            // SAFETY: this runs the initialisers of the library that the user named, which is what they ask for.
            None => unsafe { Loaded::new(&path) }.map_err(cannot_load)?,
        };
        Self::new(loaded, path)
    }

    fn new(loaded: Loaded, path: PathBuf) -> Result<Self, String> {
        // SAFETY: the one function with this signature in every flavour and version.
        let version = unsafe {
            loaded.get::<unsafe extern "C" fn() -> i32>("getInferLibVersion").map_err(cannot_load)?()
        };
        let library = Self { loaded, path, version };
        log::debug!("loaded {}", library.version());
        Ok(library)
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

/// The builder's and the runtime's vtables differ between minor versions, and TensorRT does not check.
fn is_same_release(compiled: i32, found: i32) -> bool {
    compiled / 100 == found / 100
}

/// Within a major version, the registry and the plugins' interfaces only gain methods, at their ends.
fn keeps_plugin_interfaces(compiled: i32, found: i32) -> bool {
    compiled / 10_000 == found / 10_000 && compiled / 100 <= found / 100
}

fn expected() -> TensorRt {
    TensorRt { flavor: FLAVOR, version: dotted(sys::T2T_VERSION) }
}

fn file_name(stem: &str) -> String {
    format!("{stem}.so.{}", sys::T2T_VERSION / 10_000)
}

/// The library `name`, if the process has loaded it already.
fn in_process(name: &str) -> Option<Loaded> {
    // SAFETY: nothing is loaded, so no initialiser runs.
    unsafe { Loaded::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

fn cannot_load(error: libloading::Error) -> String {
    format!("cannot load {}: {}. {ADVICE}", expected(), cause(&error))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plugins_accept_later_releases_of_their_major_version_and_nothing_else_does() {
        for (found, for_engines, for_plugins) in [
            (100_800, true, true),
            (100_802, true, true),
            (101_600, false, true),
            (100_700, false, false),
            (110_000, false, false),
        ] {
            assert_eq!(is_same_release(100_801, found), for_engines, "{found}");
            assert_eq!(keeps_plugin_interfaces(100_801, found), for_plugins, "{found}");
        }
    }
}
