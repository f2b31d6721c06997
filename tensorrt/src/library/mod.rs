//! Finding and loading a TensorRT library, and pairing it with the shim for its ABI.
#![allow(unsafe_code)]

mod file;
mod release;

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::OnceLock;

pub(crate) use file::cause;
use file::{File, in_process};
use release::{Release, listed};
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{Flavor, Target};

use crate::manifest::TensorRt;
use crate::search::SearchPath;
use crate::shim::{Owned, SHIMS, Shim, sys};
use crate::{cuda, logger};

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
/// nothing else tells which one it is.
pub fn default_target() -> Target {
    let compiled = compiled();
    let search = SearchPath::for_tensorrt();
    let in_folder =
        |folder: &PathBuf| compiled.iter().find(|release| folder.join(release.file_name()).exists());
    let found = search.folders.iter().find_map(in_folder);
    match found.or_else(|| compiled.iter().find(|release| open(**release).is_ok())) {
        // All the minor versions of a major version have one soname.
        Some(&release) if release.flavor == Flavor::Standard => {
            Library::of_series(release).map_or_else(|_| release.target(), |library| library.target())
        }
        Some(release) => release.target(),
        None => compiled[0].target(),
    }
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
        let Some(&wanted) = compiled.iter().find(|release| release.is_of_series(target)) else {
            return Err(Error::Library(format!(
                "this program cannot build with {}, because it was compiled for {}. \
                 Rebuild it with TENSORRT_INCLUDE_DIR set to that TensorRT's headers.",
                target.name(),
                listed(&compiled)
            )));
        };
        let library = Self::of_series(wanted)
            .map_err(|error| Error::Library(format!("the target is {}: {error}", target.name())))?;
        let File { path, release, .. } = library.file;
        // The target `rtx` stands for every release of TensorRT-RTX.
        let versions = [release.target().version(), library.target().version()];
        if release.flavor == Flavor::Standard && !versions.contains(&target.version()) {
            let found = format!("{} is {release}", path.display());
            return Err(Error::Library(format!(
                "the target is {}, but {found}. {}",
                target.name(),
                install_advice()
            )));
        }
        Ok(library)
    }

    /// What both the library and its shim can build.
    fn target(&self) -> Target {
        let own = self.file.release.target();
        let headers = release_of(self.shim).target();
        if headers.version() < own.version() && !headers.is_like(&own) { headers } else { own }
    }

    /// Fails unless the shim can add all the layers of `target`, which only a build that starts from ONNX can do without.
    pub(crate) fn check_layers(&self, target: &Target) -> Result<()> {
        let headers = release_of(self.shim);
        let has_all = target.flavor() == Flavor::Rtx || target.version() == self.target().version();
        if has_all && headers.defines_layers_in(self.file.release) {
            return Ok(());
        }
        Err(Error::Library(format!(
            "this program was compiled for {headers}, and cannot add every layer to a network of {}. Convert to an .onnx \
             file and `tch2trt build` that, or rebuild with TENSORRT_INCLUDE_DIR set to that TensorRT's headers.",
            self.file.release
        )))
    }

    /// The library that may run a plan from `builder`, which the caller has yet to check. A bare plan, or one from a
    /// TensorRT that there is no shim for, gets the default.
    pub(crate) fn for_plan(builder: Option<&TensorRt>) -> Result<Self> {
        if let Some(builder) = builder
            && let Some(wanted) = compiled().into_iter().find(|release| release.shares_file_with(builder))
        {
            return Self::of_series(wanted)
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
        Self::paired(file)
    }

    /// The library with the soname of `wanted`, in whichever minor version there is.
    fn of_series(wanted: Release) -> Result<Self> {
        Self::paired(open(wanted)?)
    }

    fn paired(file: &'static File) -> Result<Self> {
        let compiled = compiled();
        if let Some(index) = release::shim_for(&compiled, file.release) {
            return Ok(Self { file, shim: cuda::shim_for_driver(SHIMS[index]) });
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
        type Create = unsafe extern "C" fn(*mut c_void, i32) -> *mut sys::IBuilder;
        let version = self.file.release.version;
        // SAFETY: the signature is the same in every release. The logger lives for ever, and the caller owns the object.
        unsafe {
            self.shim.t2t_use_library(version);
            let create = self.file.handle.get::<Create>("createInferBuilder_INTERNAL").map_err(incomplete)?;
            Ok(Owned::new(create(logger::get(self.shim), version), self.shim.t2t_builder_destroy))
        }
    }

    pub(crate) fn create_runtime(&self) -> Result<Option<Owned<sys::IRuntime>>> {
        // SAFETY: the shim expects this factory. The logger lives for ever, and the caller owns the object.
        unsafe {
            let factory = self.file.handle.get("createInferRuntime_INTERNAL").map_err(incomplete)?;
            let runtime =
                self.shim.t2t_runtime_create(*factory, logger::get(self.shim), self.file.release.version);
            Ok(Owned::new(runtime, self.shim.t2t_runtime_destroy))
        }
    }

    /// NVIDIA's ONNX parser, which is a library of its own.
    ///
    /// # Safety
    /// `network` must be one of this library's, and must outlive the parser.
    pub(crate) unsafe fn create_parser(
        &self,
        network: *mut sys::INetworkDefinition,
    ) -> Result<Option<Owned<sys::t2t_parser>>> {
        type Version = unsafe extern "C" fn() -> i32;
        type Create =
            unsafe extern "C" fn(*mut sys::INetworkDefinition, *mut c_void, i32) -> *mut sys::t2t_parser;
        // SAFETY: this function takes nothing, and returns a constant.
        if !unsafe { self.shim.t2t_has_parser() } {
            let reason = "this program was compiled without NvOnnxParser.h; install libnvonnxparsers-dev, and rebuild it";
            return Err(Error::Library(reason.into()));
        }
        let name = self.file.release.parser_file_name();
        let missing = |cause| {
            Error::Library(format!(
                "cannot load TensorRT's ONNX parser, {name}: {cause}. {}",
                install_advice()
            ))
        };
        let parser = self.file.beside(&name).map_err(missing)?;
        // SAFETY: the signatures are the same in every release. The logger lives for ever, and the caller owns the object.
        unsafe {
            let version = parser.get::<Version>("getNvOnnxParserVersion").map_err(incomplete)?();
            let create = parser.get::<Create>("createNvOnnxParser_INTERNAL").map_err(incomplete)?;
            Ok(Owned::new(create(network, logger::get(self.shim), version), self.shim.t2t_parser_destroy))
        }
    }

    /// The library's plugin registry, which is never null and never destroyed.
    pub(crate) fn plugin_registry(&self) -> Result<*mut sys::IPluginRegistry> {
        type Get = unsafe extern "C" fn() -> *mut sys::IPluginRegistry;
        // SAFETY: the signature is the same in every release.
        let registry = unsafe { self.file.handle.get::<Get>("getPluginRegistry").map_err(incomplete)?() };
        if registry.is_null() {
            return Err(Error::Library("this TensorRT has no plugin registry".into()));
        }
        Ok(registry)
    }
}

/// The release of each of the [`SHIMS`], in their order. There is at least one.
fn compiled() -> Vec<Release> {
    SHIMS.iter().copied().map(release_of).collect()
}

/// The release of a shim's headers.
fn release_of(shim: &Shim) -> Release {
    Release { flavor: if shim.is_rtx { Flavor::Rtx } else { Flavor::Standard }, version: shim.version }
}

/// The library with the soname of `wanted`, of whatever minor version.
fn open(wanted: Release) -> Result<&'static File> {
    let flavor = wanted.flavor;
    File::open(&wanted.file_name(), flavor)
        .map_err(|cause| Error::Library(format!("cannot load {flavor}: {cause}. {}", install_advice())))
}

fn incomplete(error: libloading::Error) -> Error {
    Error::Library(format!("this TensorRT library is incomplete: {}", cause(&error)))
}
