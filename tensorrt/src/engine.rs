//! A built engine, and its two files.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use crate::error::Result;
use crate::files::{failed, write_atomically};
use crate::manifest::{Manifest, PlanDigest};
use crate::stats::{BuildStats, LazyStats};

/// The first entry in the file of an engine in several parts.
const PARTS_INDEX: &[u8] = b"tch2trt-parts.json";

/// A TensorRT plan, and what we know about it.
#[derive(Clone)]
pub struct Engine {
    pub(crate) plan: Vec<u8>,
    pub(crate) manifest: Manifest,
    pub(crate) stats: Option<LazyStats>,
}

impl Engine {
    /// The bare plan, as `IRuntime::deserializeCudaEngine` takes it.
    pub fn plan(&self) -> &[u8] {
        &self.plan
    }

    /// Its inputs and outputs, how it was built, and how it compared with PyTorch.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The manifest, for a front end to add what it knows of the model.
    #[doc(hidden)]
    pub fn manifest_mut(&mut self) -> &mut Manifest {
        &mut self.manifest
    }

    /// What the builder reported. An engine that was loaded from a file has none.
    ///
    /// By default the first call takes as long as the build did: see [`Gathering`](crate::Gathering).
    pub fn stats(&self) -> Option<BuildStats> {
        self.stats.as_ref()?.get()
    }

    /// Where the manifest of the plan at `path` is: `path` with `.json` added.
    pub fn manifest_path(path: impl AsRef<Path>) -> PathBuf {
        path.as_ref().with_added_extension("json")
    }

    /// Writes the plan to `path` and the manifest beside it. Neither is replaced until both are on disk.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let beside = Self::manifest_path(&path);
        let json = self.manifest.to_json().map_err(failed("write", &beside))?;
        write_atomically(&[(path.as_ref(), &self.plan), (&beside, &json)])
    }

    /// Reads what [`Engine::save`] wrote, and checks that the two files belong together.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let beside = Self::manifest_path(path);
        let plan = read_plan(path)?;
        let json = fs::read(&beside).map_err(failed("read", &beside))?;
        Self::checked(plan, path, &json)
    }

    /// As [`Engine::load`], from the contents of the two files.
    pub fn from_bytes(plan: Vec<u8>, manifest: &[u8]) -> Result<Self> {
        Self::checked(plan, Path::new("engine"), manifest)
    }

    fn checked(plan: Vec<u8>, path: &Path, json: &[u8]) -> Result<Self> {
        let beside = Self::manifest_path(path);
        let manifest = Manifest::from_json(json).map_err(failed("read", &beside))?;
        if manifest.plan != PlanDigest::of(&plan) {
            let reason = format!("it is damaged, or is not the plan that {} describes", beside.display());
            return Err(failed("read", path)(io::Error::new(io::ErrorKind::InvalidData, reason)));
        }
        Ok(Self { plan, manifest, stats: None })
    }
}

/// The content of the file at `path`, unless it is an engine in several parts, which only Python can run.
pub(crate) fn read_plan(path: &Path) -> Result<Vec<u8>> {
    let content = fs::read(path).map_err(failed("read", path))?;
    // Such an engine is a zip archive, and the name of the first entry follows a header of 30 bytes.
    if content.starts_with(b"PK") && content.get(30..).is_some_and(|name| name.starts_with(PARTS_INDEX)) {
        let reason = "it was converted with `fallback=True` and has parts that run in PyTorch, so it is not a \
                      TensorRT plan. Run or serve it from Python with `tch2trt.load`, or give those operators a \
                      `tch2trt.decomposition` and convert the model without `fallback`";
        return Err(failed("use", path)(io::Error::new(io::ErrorKind::InvalidData, reason)));
    }
    Ok(content)
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("manifest", &self.manifest).finish_non_exhaustive()
    }
}
