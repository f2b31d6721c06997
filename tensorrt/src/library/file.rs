//! A loaded file of TensorRT, which may be of any version.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use libloading::os::unix::{Library as Handle, RTLD_LAZY};
use tch2trt_network::Flavor;

use super::release::Release;
use crate::search::SearchPath;

/// It stays loaded for the life of the process.
pub(super) struct File {
    pub(super) handle: Handle,
    pub(super) path: PathBuf,
    pub(super) release: Release,
}

impl File {
    /// The library of this soname. The error is the loader's reason, and the next call tries again.
    pub(super) fn open(name: &str, flavor: Flavor) -> Result<&'static Self, String> {
        static OPENED: Mutex<BTreeMap<String, &File>> = Mutex::new(BTreeMap::new());
        let mut opened = OPENED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = opened.get(name) {
            return Ok(file);
        }
        let file = Box::leak(Box::new(Self::load(name, flavor).map_err(|error| cause(&error))?));
        log::debug!("loaded {}", file.release);
        opened.insert(name.to_owned(), file);
        Ok(file)
    }

    /// Loads another library of the same installation, which then stays loaded too.
    pub(super) fn beside(&self, name: &str) -> Result<ManuallyDrop<Handle>, String> {
        // SAFETY: this runs the initialisers of a part of the library that the user named.
        unsafe { Handle::new(self.path.with_file_name(name)) }
            .map(ManuallyDrop::new)
            .map_err(|error| cause(&error))
    }

    fn load(name: &str, flavor: Flavor) -> Result<Self, libloading::Error> {
        let path = SearchPath::for_tensorrt().locate(name);
        // A plugin library must use the copy that its host has loaded, if there is one.
        let (handle, path) = match in_process(name) {
            Some(handle) => (handle, name.into()),
            // SAFETY: this runs the initialisers of the library that the user named, which is what they ask for.
            None => (unsafe { Handle::new(&path) }?, path),
        };
        // SAFETY: this one function has the same signature in every flavour and version.
        let version = unsafe { handle.get::<unsafe extern "C" fn() -> i32>("getInferLibVersion")?() };
        Ok(Self { handle, path, release: Release { flavor, version } })
    }
}

/// The library `name`, if the process has loaded it already.
pub(super) fn in_process(name: &str) -> Option<Handle> {
    // SAFETY: nothing is loaded, so no initialiser runs.
    unsafe { Handle::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}

/// The loader's own words.
pub(crate) fn cause(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or(error.to_string(), ToString::to_string)
}
