//! TensorRT's plugin registry, and the entry points of a plugin library.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock, PoisonError};

use tch2trt_network::files::failed;
use tch2trt_network::program::{Error, Result};

use super::glue::{LOGGER_FINDER, guarded, make_creator};
use crate::cuda;
use crate::library::{self, Library};
use crate::logger::confirmed;
use crate::manifest::PluginId;
use crate::plugin::Creator;
use crate::shim::{c_path, c_string, sys};

type Raw = *mut sys::IPluginCreatorInterface;

/// Plugins in Rust, each with the address of its C++ creator.
type Creators = Vec<(PluginId, usize)>;

/// Each C++ creator is leaked, and is fit only for `library`.
fn make_all(library: Library, creators: impl IntoIterator<Item = &'static Creator>) -> Creators {
    creators
        .into_iter()
        .map(|creator| (creator.id(), make_creator(library.shim, creator) as usize))
        .filter(|(_, raw)| *raw != 0)
        .collect()
}

/// The registered creator, if there is one. It stays valid: we never unload a library.
pub(super) fn find(library: Library, id: &PluginId) -> Result<Option<Raw>> {
    let registry = library.plugin_registry()?;
    let [name, version, namespace] = [&id.name, &id.version, &id.namespace].map(|text| c_string(text));
    // SAFETY: the registry is alive, and the strings outlive the call.
    let found = unsafe {
        library.shim.t2t_registry_find(registry, name.as_ptr(), version.as_ptr(), namespace.as_ptr())
    };
    Ok(if found.is_null() { None } else { Some(found) })
}

/// Loads `plugin_libraries`, registers the plugins that are linked in, and checks that all of `needed` are there.
pub(crate) fn provide(library: Library, plugin_libraries: &[PathBuf], needed: &[PluginId]) -> Result<()> {
    /// The plugin libraries that each registry, by its address, has loaded.
    static LOADED: Mutex<BTreeSet<(usize, PathBuf)>> = Mutex::new(BTreeSet::new());
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    let registry = library.plugin_registry()? as usize;
    for path in plugin_libraries {
        let entry = (registry, path.canonicalize().map_err(failed("read", path))?);
        if !loaded.contains(&entry) {
            load(library, &entry.1)?;
            loaded.insert(entry);
        }
    }
    // A plugin that a library has registered already is left as it is.
    let unregistered = Creator::all().filter(|creator| !matches!(find(library, &creator.id()), Ok(Some(_))));
    register(library, &make_all(library, unregistered))?;
    for id in needed {
        if find(library, id)?.is_none() {
            return Err(Error::Plugin(format!(
                "the plugin {id} is not registered; name the library that holds it"
            )));
        }
    }
    Ok(())
}

fn load(library: Library, path: &Path) -> Result<()> {
    let registry = library.plugin_registry()?;
    // The plugin library does not know the folders that this program was given, but finds what is loaded.
    cuda::has_nvrtc();
    // SAFETY: this runs the initialisers of the library that the user named. Many plugin libraries register
    // there, and have no entry points for `loadLibrary`.
    let plugins = unsafe { libloading::Library::new(path) }.map_err(|error| {
        Error::Plugin(format!("cannot load the plugin library {}", library::cause(&error)))
    })?;
    // SAFETY: the symbol is only looked for.
    let has_entry_points = ["getCreators", "getPluginCreators"]
        .iter()
        .any(|name| unsafe { plugins.get::<*const c_void>(*name).is_ok() });
    std::mem::forget(plugins);
    if !has_entry_points {
        return Ok(());
    }
    // SAFETY: the registry is alive, and the path outlives the call.
    let load = || unsafe { library.shim.t2t_registry_load(registry, c_path(path).as_ptr()) };
    confirmed(&format!("load the plugin library {}", path.display()), load)
}

/// Registers those of `creators` whose identities are still free.
fn register(library: Library, creators: &Creators) -> Result<()> {
    let registry = library.plugin_registry()?;
    for (id, creator) in creators {
        if find(library, id)?.is_none() {
            // SAFETY: the registry is alive, and the creator is of its shim and lives for ever.
            let add = || unsafe { library.shim.t2t_registry_add(registry, *creator as Raw) };
            confirmed(&format!("register the plugin {id}"), add)?;
        }
    }
    Ok(())
}

/// `setLoggerFinder`.
///
/// # Safety
/// `finder` must be null, or TensorRT's `ILoggerFinder`.
pub unsafe fn set_logger_finder(finder: *mut c_void) {
    LOGGER_FINDER.store(finder.cast(), Ordering::Release);
}

/// The plugins of a plugin library.
#[derive(Debug)]
pub struct Exports {
    plugins: &'static [Creator],
    /// The TensorRT that the plugins serve, and their creators for it.
    served: OnceLock<(Library, Creators)>,
    offered: OnceLock<Vec<usize>>,
}

impl Exports {
    /// A library of `plugins`.
    pub const fn new(plugins: &'static [Creator]) -> Self {
        Self { plugins, served: OnceLock::new(), offered: OnceLock::new() }
    }

    /// Runs when the library is loaded, which with `dlopen` or `LD_PRELOAD` is all that happens.
    pub fn on_load(&'static self) {
        // SAFETY: `dladdr` fills in `own`, and the `dlopen` only pins what is loaded already, so that the
        // registry's pointers into it stay valid.
        unsafe {
            let mut own = std::mem::zeroed::<libc::Dl_info>();
            if libc::dladdr(std::ptr::from_ref(self).cast(), &mut own) != 0 {
                libc::dlopen(own.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
            }
        }
        guarded("library", || self.served().and_then(|(library, creators)| register(*library, creators)));
    }

    /// `getCreators`. TensorRT is about to register these itself, and refuses any that is registered already:
    /// so those from [`Exports::on_load`] are taken back, and those that another library serves are left out.
    ///
    /// It also refuses a library that offers nothing. Taking another library's plugins away would break the engines
    /// that need them, so if all are served, the offer is a placeholder under a name that is this copy's alone.
    pub fn offer(&self) -> &[usize] {
        let Some(&(library, ref creators)) = guarded("library", || self.served()) else { return &[] };
        let is_free = |(id, creator): &&(PluginId, usize)| {
            let free = || match find(library, id)? {
                Some(found) if found as usize == *creator => {
                    // SAFETY: the registry is alive, and this is its creator.
                    Ok(unsafe { library.shim.t2t_registry_remove(library.plugin_registry()?, found) })
                }
                found => Ok(found.is_none()),
            };
            guarded(&id.name, free) == Some(true)
        };
        self.offered.get_or_init(|| {
            let mut offered: Creators = creators.iter().filter(is_free).cloned().collect();
            let is_served = |(id, _): &(PluginId, usize)| matches!(find(library, id), Ok(Some(_)));
            if offered.is_empty() && creators.iter().all(is_served) {
                let name = format!("tch2trt_library_{self:p}").leak();
                offered = make_all(library, [&*Box::leak(Box::new(Creator::placeholder(name)))]);
            }
            offered.into_iter().map(|(_, creator)| creator).collect()
        })
    }

    fn served(&self) -> Result<&(Library, Creators)> {
        if let Some(served) = self.served.get() {
            return Ok(served);
        }
        let library = Library::for_plugins()?;
        Ok(self.served.get_or_init(|| (library, make_all(library, self.plugins))))
    }
}
