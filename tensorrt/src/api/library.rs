//! Finding, loading and checking the TensorRT library.

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::{Owned, logger, sys};
use crate::manifest::{Flavor, TensorRt};
use crate::{Error, Result};

const ADVICE: &str =
    "Set TENSORRT_LIB_DIR to the folder that holds it; in tch2trt's checkout, `make setup` installs it.";

/// TensorRT, loaded for the life of the process.
pub(crate) struct Library(libloading::Library);

impl Library {
    pub(crate) fn get() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Library, String>> = LazyLock::new(|| Library::open(&locate()));
        LOADED.as_ref().map_err(|message| Error::Library(message.clone()))
    }

    pub(crate) fn version(&self) -> TensorRt {
        TensorRt { flavor: Flavor::Rtx, version: dotted(sys::T2T_VERSION) }
    }

    fn open(path: &Path) -> Result<Self, String> {
        let expected = format!("TensorRT-RTX {}", dotted(sys::T2T_VERSION));
        let failed = |error: libloading::Error| {
            let cause = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
            format!("cannot load {expected}: {cause}. {ADVICE}")
        };
        // SAFETY: this runs the initialisers of the library that the user named, which is what they ask for.
        let library = unsafe { libloading::Library::new(path) }.map_err(failed)?;
        // SAFETY: the one function with this signature in every flavour and version.
        let found =
            unsafe { library.get::<unsafe extern "C" fn() -> i32>("getInferLibVersion").map_err(failed)?() };
        // Vtables differ between flavours and between minor versions, and TensorRT does not check.
        if found / 100 != sys::T2T_VERSION / 100 {
            let (path, found) = (path.display(), dotted(found));
            return Err(format!(
                "{path} is TensorRT {found}, but this program was compiled for {expected}. {ADVICE} \
                 Or rebuild with TENSORRT_INCLUDE_DIR set to the headers of {found}."
            ));
        }
        log::debug!("loaded {expected} from {}", path.display());
        Ok(Self(library))
    }

    pub(super) fn create_builder(&self) -> Result<Option<Owned<sys::IBuilder>>> {
        type Create = unsafe extern "C" fn(*mut c_void, i32) -> *mut sys::IBuilder;
        // SAFETY: the signature is NvInfer.h's, whose version the library has. The logger lives for ever,
        // and the caller owns the builder.
        unsafe {
            let create = self.0.get::<Create>("createInferBuilder_INTERNAL");
            let create = create.map_err(|_| Error::Library("this TensorRT library has no builder".into()))?;
            Ok(Owned::new(create(logger::get(), sys::T2T_VERSION), sys::t2t_builder_destroy))
        }
    }
}

/// In `TENSORRT_LIB_DIR` as it is now, or else as it was when compiling, or else wherever the system looks.
fn locate() -> PathBuf {
    let name = format!("libtensorrt_rtx.so.{}", sys::T2T_VERSION / 10_000);
    let now = std::env::var_os("TENSORRT_LIB_DIR").filter(|folder| !folder.is_empty());
    let then = option_env!("TCH2TRT_TENSORRT_LIB_DIR").map(|folder| Path::new(folder).join(&name));
    now.map(|folder| Path::new(&folder).join(&name))
        .or(then.filter(|path| path.exists()))
        .unwrap_or(name.into())
}

fn dotted(version: i32) -> String {
    format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100)
}
