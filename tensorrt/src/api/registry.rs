//! TensorRT's plugin registry, and the entry points of a plugin library.

use std::collections::HashSet;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use super::glue::{LOGGER_FINDER, guarded, make_creator};
use super::logger::checked;
use super::{Library, c_path, c_string, sys};
use crate::manifest::PluginId;
use crate::plugin::Creator;
use crate::{Error, Result};

type Raw = *mut sys::IPluginCreatorInterface;

/// Plugins in Rust, each with the address of its C++ creator.
type Creators = Vec<(PluginId, usize)>;

fn make_all(creators: impl IntoIterator<Item = &'static Creator>) -> Creators {
    creators
        .into_iter()
        .map(|creator| (creator.id(), make_creator(creator) as usize))
        .filter(|(_, raw)| *raw != 0)
        .collect()
}

/// The registered creator, if there is one. It stays valid: we never unload a library.
pub(super) fn find(id: &PluginId) -> Result<Option<Raw>> {
    let [name, version, namespace] = [&id.name, &id.version, &id.namespace].map(|text| c_string(text));
    // SAFETY: the registry is alive, and the strings outlive the call.
    let found = unsafe {
        sys::t2t_registry_find(
            Library::for_plugins()?.registry()?,
            name.as_ptr(),
            version.as_ptr(),
            namespace.as_ptr(),
        )
    };
    Ok((!found.is_null()).then_some(found))
}

/// Loads `libraries`, registers the plugins that are linked in, and checks that all of `needed` are there.
pub(crate) fn provide(libraries: &[PathBuf], needed: &[PluginId]) -> Result<()> {
    // Whoever provides plugins goes on to build or run, which takes the very release that it was compiled for.
    Library::get()?;
    static LOADED: LazyLock<Mutex<HashSet<PathBuf>>> = LazyLock::new(Mutex::default);
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    for path in libraries {
        let path = path.canonicalize().map_err(crate::files::failed("read", path))?;
        if !loaded.contains(&path) {
            load(&path)?;
            loaded.insert(path);
        }
    }
    static LINKED: LazyLock<Creators> = LazyLock::new(|| make_all(Creator::all()));
    register(&LINKED)?;
    for id in needed {
        if find(id)?.is_none() {
            return Err(Error::Plugin(format!(
                "the plugin {id} is not registered; name the library that holds it"
            )));
        }
    }
    Ok(())
}

fn load(path: &Path) -> Result<()> {
    let registry = Library::for_plugins()?.registry()?;
    // SAFETY: this runs the initialisers of the library that the user named. Many plugin libraries register
    // there, and have no entry points for `loadLibrary`.
    let library = unsafe { libloading::Library::new(path) }.map_err(|error| {
        Error::Plugin(format!("cannot load the plugin library {}", super::library::cause(&error)))
    })?;
    // SAFETY: the symbol is only looked for.
    let has_entry_points = ["getCreators", "getPluginCreators"]
        .iter()
        .any(|name| unsafe { library.get::<*const c_void>(*name).is_ok() });
    std::mem::forget(library);

    let load = || {
        // SAFETY: the registry is alive, and the path outlives the call.
        (!has_entry_points || unsafe { sys::t2t_registry_load(registry, c_path(path).as_ptr()) })
            .then_some(())
    };
    checked(&format!("load the plugin library {}", path.display()), load)
}

/// A plugin that a library has registered already is left as it is.
fn register(creators: &Creators) -> Result<()> {
    let registry = Library::for_plugins()?.registry()?;
    for (id, creator) in creators {
        if find(id)?.is_none() {
            checked(&format!("register the plugin {id}"), || {
                // SAFETY: the registry is alive, and the creator lives for ever.
                unsafe { sys::t2t_registry_add(registry, *creator as Raw) }.then_some(())
            })?;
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
    creators: OnceLock<Creators>,
    offered: OnceLock<Vec<usize>>,
}

impl Exports {
    /// A library of `plugins`.
    pub const fn new(plugins: &'static [Creator]) -> Self {
        Self { plugins, creators: OnceLock::new(), offered: OnceLock::new() }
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
        guarded("library", || register(self.creators()));
    }

    /// `getCreators`. TensorRT is about to register these itself, and refuses any that is registered already:
    /// so those from [`Exports::on_load`] are taken back, and those that another library serves are left out.
    ///
    /// It also refuses a library that offers nothing. Taking another library's plugins away would break the engines
    /// that need them, so if all are served, the offer is a placeholder under a name that is this copy's alone.
    pub fn offer(&self) -> &[usize] {
        let is_free = |(id, creator): &&(PluginId, usize)| {
            let free = || match find(id)? {
                Some(found) if found as usize == *creator => {
                    // SAFETY: the registry is alive, and this is its creator.
                    Ok(unsafe { sys::t2t_registry_remove(Library::for_plugins()?.registry()?, found) })
                }
                found => Ok(found.is_none()),
            };
            guarded(&id.name, free) == Some(true)
        };
        self.offered.get_or_init(|| {
            let mut offered: Creators = self.creators().iter().filter(is_free).cloned().collect();
            let is_served = |(id, _): &(PluginId, usize)| matches!(find(id), Ok(Some(_)));
            if offered.is_empty() && self.creators().iter().all(is_served) {
                let name = format!("tch2trt_library_{self:p}").leak();
                offered = make_all([&*Box::leak(Box::new(Creator::placeholder(name)))]);
            }
            offered.into_iter().map(|(_, creator)| creator).collect()
        })
    }

    fn creators(&self) -> &Creators {
        self.creators.get_or_init(|| make_all(self.plugins))
    }
}
