//! Finding and loading a TensorRT library, and pairing it with the shim for its ABI.
#![allow(unsafe_code)]

mod file;
mod release;

use std::ffi::c_void;
use std::sync::OnceLock;

pub(crate) use file::cause;
use file::{File, in_process};
use release::{Release, listed};
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{Flavor, Target};

use crate::logger;
use crate::manifest::TensorRt;
use crate::search::SearchPath;
use crate::shim::{Owned, SHIMS, Shim, sys};

static INSTALL_ADVICE: OnceLock<String> = OnceLock::new();

/// Says how this program's users install TensorRT, in whole sentences, for the error when it is missing or of another
/// version. Only the first call counts.
pub fn set_install_advice(advice: &str) {
    INSTALL_ADVICE.get_or_init(|| advice.to_owned());
}

fn install_advice() -> &'static str {
    INSTALL_ADVICE.get().map_or(
        "Set TENSORRT_LIB_DIR to the folder that holds it; in tch2trt's checkout, `make setup` installs it.",
        String::as_str,
    )
}

/// Each TensorRT that this program was compiled for. The first is the one that [`FLAVOR`](crate::FLAVOR) names.
pub fn compiled_versions() -> Vec<TensorRt> {
    compiled().into_iter().map(TensorRt::from).collect()
}

/// The TensorRT that builds unless [`BuildOptions::target`](crate::BuildOptions::target) names another.
///
/// Of the [`compiled_versions`], it is the first that is found, or else the first. This loads a library only if
/// nothing else tells which of several it is.
pub fn default_target() -> Target {
    let compiled = compiled();
    let is_one_target =
        |releases: &[Release]| releases.iter().all(|release| release.builds_for(&releases[0].target()));
    if is_one_target(&compiled) {
        return compiled[0].target();
    }
    let search = SearchPath::for_tensorrt();
    let in_folder = |folder: &std::path::PathBuf| {
        compiled.iter().find(|release| folder.join(release.file_name()).exists())
    };
    let found = search
        .folders
        .iter()
        .find_map(in_folder)
        .or_else(|| compiled.iter().find(|release| open(**release).is_ok()));
    let Some(&first) = found else { return compiled[0].target() };

    // All the minor versions of a major version have one soname.
    let mut candidates = compiled.clone();
    candidates.retain(|release| release.file_name() == first.file_name());
    if is_one_target(&candidates) {
        return first.target();
    }
    let matching = open(first).ok().and_then(|file| release::shim_for_engines(&compiled, file.release));
    matching.map_or(first, |index| compiled[index]).target()
}

/// A loaded TensorRT, and the shim that calls it.
#[derive(Clone, Copy, derive_more::Debug)]
#[debug("Library({})", file.release)]
pub(crate) struct Library {
    file: &'static File,
    pub(crate) shim: &'static Shim,
}

impl Library {
    /// The library that builds for `target`.
    pub(crate) fn for_target(target: &Target) -> Result<Self> {
        let compiled = compiled();
        let Some(&wanted) = compiled.iter().find(|release| release.builds_for(target)) else {
            return Err(Error::Library(format!(
                "this program cannot build with {}, because it was compiled for {}. \
                 Rebuild it with TENSORRT_INCLUDE_DIR set to that TensorRT's headers.",
                target.name(),
                listed(&compiled)
            )));
        };
        let library = Self::for_engines(wanted)?;
        if !library.file.release.builds_for(target) {
            let File { path, release, .. } = library.file;
            let message = format!(
                "the target is {}, but {} is {release}. {}",
                target.name(),
                path.display(),
                install_advice()
            );
            return Err(Error::Library(message));
        }
        Ok(library)
    }

    /// The library that may run a plan from `builder`, which the caller has yet to check. A bare plan, or one from a
    /// TensorRT that there is no shim for, gets the default.
    pub(crate) fn for_plan(builder: Option<&TensorRt>) -> Result<Self> {
        if let Some(builder) = builder
            && let Some(wanted) = compiled().into_iter().find(|release| release.shares_file_with(builder))
        {
            return Self::for_engines(wanted)
                .map_err(|error| Error::Library(format!("the plan was built by {builder}: {error}")));
        }
        Self::for_target(&default_target())
    }

    /// The library whose registry a plugin library serves: the one that its host has loaded. A plugin library that is
    /// stored in a version-compatible plan is loaded by later releases, and by the lean runtime.
    pub(crate) fn for_plugins() -> Result<Self> {
        // Only standard TensorRT has plugin layers, so it wins if the process has both flavours.
        let mut releases = compiled();
        releases.sort_by_key(|release| release.flavor == Flavor::Rtx);
        let loaded = releases.iter().find_map(|release| {
            let mut names = std::iter::once(release.file_name()).chain(release.lean_file_name());
            File::open(&names.find(|name| in_process(name).is_some())?, release.flavor).ok()
        });
        // With `LD_PRELOAD`, the host may not have loaded any yet.
        let file = match loaded.or_else(|| releases.iter().find_map(|release| open(*release).ok())) {
            Some(file) => file,
            None => open(releases[0])?,
        };
        Self::paired(file, release::shim_for_plugins)
    }

    /// The library with the soname of `wanted`, in whichever minor version there is a shim for.
    fn for_engines(wanted: Release) -> Result<Self> {
        Self::paired(open(wanted)?, release::shim_for_engines)
    }

    fn paired(file: &'static File, choose: fn(&[Release], Release) -> Option<usize>) -> Result<Self> {
        let compiled = compiled();
        if let Some(index) = choose(&compiled, file.release) {
            return Ok(Self { file, shim: SHIMS[index] });
        }
        let found = TensorRt::from(file.release).version;
        Err(Error::Library(format!(
            "{} is TensorRT {found}, but this program was compiled for {}. {} \
             Or rebuild with TENSORRT_INCLUDE_DIR set to the headers of {found}.",
            file.path.display(),
            listed(&compiled),
            install_advice()
        )))
    }

    pub(crate) fn release(&self) -> Release {
        self.file.release
    }

    pub(crate) fn create_builder(&self) -> Result<Option<Owned<sys::IBuilder>>> {
        // SAFETY: this function makes a builder.
        unsafe { self.create("createInferBuilder_INTERNAL", self.shim.t2t_builder_destroy) }
    }

    pub(crate) fn create_runtime(&self) -> Result<Option<Owned<sys::IRuntime>>> {
        // SAFETY: this function makes a runtime.
        unsafe { self.create("createInferRuntime_INTERNAL", self.shim.t2t_runtime_destroy) }
    }

    /// # Safety
    /// `function` must be one of NvInfer's factories, and must make a `T`.
    unsafe fn create<T>(
        &self,
        function: &str,
        destroy: unsafe extern "C" fn(*mut T),
    ) -> Result<Option<Owned<T>>> {
        type Create<T> = unsafe extern "C" fn(*mut c_void, i32) -> *mut T;
        // SAFETY: the signature is the headers', whose version the library has. The logger lives for ever,
        // and the caller owns the object.
        unsafe {
            let create = self.file.handle.get::<Create<T>>(function).map_err(incomplete)?;
            Ok(Owned::new(create(logger::get(self.shim), self.shim.version), destroy))
        }
    }

    /// The library's plugin registry, which is never null and never destroyed.
    pub(crate) fn plugin_registry(&self) -> Result<*mut sys::IPluginRegistry> {
        type Get = unsafe extern "C" fn() -> *mut sys::IPluginRegistry;
        // SAFETY: the signature is the headers', whose version the library has.
        let registry = unsafe { self.file.handle.get::<Get>("getPluginRegistry").map_err(incomplete)?() };
        if registry.is_null() {
            return Err(Error::Library("this TensorRT has no plugin registry".into()));
        }
        Ok(registry)
    }
}

/// The release of each of the [`SHIMS`], in their order. There is at least one.
fn compiled() -> Vec<Release> {
    let flavor = |shim: &Shim| if shim.is_rtx { Flavor::Rtx } else { Flavor::Standard };
    SHIMS.iter().map(|shim| Release { flavor: flavor(shim), version: shim.version }).collect()
}

/// The library with the soname of `wanted`, of whatever minor version.
fn open(wanted: Release) -> Result<&'static File> {
    File::open(&wanted.file_name(), wanted.flavor)
        .map_err(|cause| Error::Library(format!("cannot load {wanted}: {cause}. {}", install_advice())))
}

fn incomplete(error: libloading::Error) -> Error {
    Error::Library(format!("this TensorRT library is incomplete: {}", cause(&error)))
}
