//! Where shared libraries are sought: TensorRT, NVRTC and tch2trt's plugins.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

static ADDED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds a folder in which TensorRT, NVRTC and `libtch2trt_plugins.so` are sought, such as one of NVIDIA's Python
/// packages.
///
/// Folders are tried in the order that they were added: after `TENSORRT_LIB_DIR` or `NVRTC_LIB_DIR`, and before the
/// folders that the program was compiled with and the system's. A library that is loaded already stays in use.
pub fn add_library_folder(folder: impl Into<PathBuf>) {
    let folder = folder.into();
    let mut added = ADDED.lock().unwrap_or_else(PoisonError::into_inner);
    if !added.contains(&folder) {
        added.push(folder);
    }
}

/// `libtch2trt_plugins.so`, if it is in a folder from [`add_library_folder`] or beside this program.
pub fn find_plugin_library() -> Option<PathBuf> {
    let mut folders = added_folders();
    folders.extend(env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned())));
    folders.iter().map(|folder| folder.join("libtch2trt_plugins.so")).find(|path| path.exists())
}

fn added_folders() -> Vec<PathBuf> {
    ADDED.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// The places where one of NVIDIA's libraries may be.
pub(crate) struct SearchPath {
    pub(crate) folders: Vec<PathBuf>,
    /// Whether the system is asked after the folders.
    pub(crate) includes_system: bool,
}

impl SearchPath {
    pub(crate) fn for_tensorrt() -> Self {
        Self::new(env::var_os("TENSORRT_LIB_DIR"), added_folders(), option_env!("TCH2TRT_TENSORRT_LIB_DIR"))
    }

    pub(crate) fn for_nvrtc() -> Self {
        Self::new(env::var_os("NVRTC_LIB_DIR"), added_folders(), option_env!("NVRTC_LIB_DIR"))
    }

    /// A user who names folders is not given the compiled folder's library or the system's in their place.
    fn new(named: Option<OsString>, added: Vec<PathBuf>, compiled: Option<&str>) -> Self {
        let split = |list: &OsString| -> Vec<_> {
            env::split_paths(list).filter(|folder| !folder.as_os_str().is_empty()).collect()
        };
        let mut folders = named.as_ref().map(split).unwrap_or_default();
        let includes_system = folders.is_empty();
        folders.extend(added);
        if includes_system {
            folders.extend(compiled.iter().flat_map(|list| split(&list.into())));
        }
        Self { folders, includes_system }
    }

    /// What to give `dlopen` for the library `name`. If that is nowhere, the path is one for the error to name.
    pub(crate) fn locate(&self, name: &str) -> PathBuf {
        let paths = || self.folders.iter().map(|folder| folder.join(name));
        let last_resort = if self.includes_system { None } else { paths().next() };
        paths().find(|path| path.exists()).or(last_resort).unwrap_or(name.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_added_folder_serves_all_three_libraries() {
        let folder = tempfile::tempdir().unwrap();
        let [plugins, other] = ["libtch2trt_plugins.so", "libother.so"].map(|name| folder.path().join(name));
        for path in [&plugins, &other] {
            std::fs::write(path, "").unwrap();
        }
        add_library_folder(folder.path());
        assert_eq!(find_plugin_library(), Some(plugins));
        assert_eq!(SearchPath::for_tensorrt().locate("libother.so"), other);
        assert_eq!(SearchPath::for_nvrtc().locate("libother.so"), other);
    }

    #[test]
    fn named_folders_come_first_then_added_ones_then_the_compiled_one_and_the_system() {
        let root = tempfile::tempdir().unwrap();
        let [named, added, compiled] = ["named", "added", "compiled"].map(|name| root.path().join(name));
        for (folder, files) in [(&named, "a"), (&added, "a b"), (&compiled, "a b c")] {
            std::fs::create_dir(folder).unwrap();
            files.split(' ').for_each(|file| std::fs::write(folder.join(file), "").unwrap());
        }
        let locate = |variable: &str, name| {
            SearchPath::new(Some(variable.into()), vec![added.clone()], compiled.to_str()).locate(name)
        };
        assert_eq!(locate("", "a"), added.join("a"));
        assert_eq!(locate("", "c"), compiled.join("c"));
        assert_eq!(locate("", "d"), PathBuf::from("d"));

        let variable = format!("/nowhere:{}", named.display());
        assert_eq!(locate(&variable, "a"), named.join("a"));
        assert_eq!(locate(&variable, "b"), added.join("b"));
        assert_eq!(locate(&variable, "c"), PathBuf::from("/nowhere/c"));
    }
}
