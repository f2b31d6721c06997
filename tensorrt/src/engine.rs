//! A built engine, and its two files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tch2trt_network::Weights;
use tch2trt_network::files::{self, check_replaceable, failed, write_atomically};
use tch2trt_network::program::{Result, Swappable};
use tch2trt_network::spool::Bytes;

use crate::manifest::{Manifest, PlanDigest};
use crate::stats::BuildStats;

/// The first entry in the file of an engine in several parts.
const PARTS_INDEX: &[u8] = b"tch2trt-parts.json";

/// The length of the header that comes before the name of a zip archive's first entry.
const ZIP_HEADER: usize = 30;

/// A TensorRT plan, and what we know about it.
#[derive(Clone, derive_more::Debug)]
#[debug("Engine {{ manifest: {manifest:?}, .. }}")]
pub struct Engine {
    pub(crate) plan: Bytes,
    pub(crate) manifest: Manifest,
    pub(crate) stats: Option<BuildStats>,
    pub(crate) traffic: Vec<(String, u64)>,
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

    /// Replaces the swappable weights that are named, for [`Engine::save`] and for any runtime that loads it from now on.
    /// Nothing changes unless all of them fit.
    pub fn set_weights(&mut self, values: &[(&str, Weights)]) -> Result<()> {
        Swappable::replace(&mut self.manifest.interface.weights, values)
    }

    /// What the builder reported, if the options asked for `stats`. An engine that was loaded from a file has none.
    pub fn stats(&self) -> Option<BuildStats> {
        self.stats
    }

    /// For each kernel in [`BuildStats::traffic_bytes`], the innermost module that holds all its layers, and its bytes.
    pub fn traffic_by_module(&self) -> &[(String, u64)] {
        &self.traffic
    }

    /// Where the manifest of the plan at `path` is: `path` with `.json` added. If `path` is a link, and the file that
    /// it leads to has a manifest, it is that one.
    pub fn manifest_path(path: impl AsRef<Path>) -> PathBuf {
        let places = manifest_places(path.as_ref());
        places.iter().find(|place| place.exists()).unwrap_or(&places[0]).clone()
    }

    /// Fails now if [`Engine::save`] would refuse `path`: if it cannot be written, or if the plan or its manifest would
    /// replace a file that is not one of our engines.
    pub fn check_destination(path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if files::is_onnx_name(path) {
            let reason = "a plan is not ONNX, and cannot be turned into it; convert the model again, or choose another name";
            return Err(failed("write", path)(io::Error::other(reason)));
        }
        let is_manifest = |place: &Path| fs::read(place).is_ok_and(|json| Manifest::is_ours(&json));
        check_replaceable(path, "an engine", || {
            let head = files::head(path, (ZIP_HEADER + PARTS_INDEX.len()) as u64);
            has_parts(&head) || (is_plan(&head) && is_manifest(&Self::manifest_path(path)))
        })?;
        manifest_places(path)
            .iter()
            .try_for_each(|place| check_replaceable(place, "a manifest", || is_manifest(place)))
    }

    /// Writes the plan to `path` and the manifest beside it. Both files change or neither does, and only an earlier
    /// engine is ever replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Self::save_all(&[(self, path.as_ref())])
    }

    /// As [`Engine::save`], for engines that are of use only together.
    #[doc(hidden)]
    pub fn save_all(engines: &[(&Self, &Path)]) -> Result<()> {
        let mut manifests = Vec::new();
        for (engine, path) in engines {
            Self::check_destination(path)?;
            let json = engine.manifest.to_json().map_err(failed("write", path))?;
            manifests
                .extend(manifest_places(path).into_iter().map(|place| (place, json.clone().into_bytes())));
        }
        // The manifests go first, since a plan is known to be ours by the manifest beside it.
        let manifests = manifests.iter().map(|(place, json)| (&**place, &**json));
        let plans = engines.iter().map(|(engine, path)| (*path, engine.plan()));
        write_atomically(&manifests.chain(plans).collect::<Vec<_>>())
    }

    /// Reads what [`Engine::save`] wrote, and checks that the two files belong together.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let lock = files::lock_for_reading(path);
        let plan = read_plan(path)?;
        let read = |place: PathBuf| {
            let json = fs::read(&place).map_err(failed("read", &place))?;
            manifest_of(&plan, path, &json, &place)
        };
        let mut places = manifest_places(path).into_iter().filter(|place| place.exists());
        let first = read(places.next().unwrap_or_else(|| Self::manifest_path(path)));
        let manifest = places.fold(first, |found, place| found.or_else(|_| read(place)))?;
        drop(lock);
        Ok(Self { plan: plan.into(), manifest, stats: None, traffic: Vec::new() })
    }

    /// As [`Engine::load`], from the contents of the two files.
    pub fn from_bytes(plan: Vec<u8>, manifest: &[u8]) -> Result<Self> {
        let manifest = manifest_of(&plan, Path::new("engine"), manifest, Path::new("engine.json"))?;
        Ok(Self { plan: plan.into(), manifest, stats: None, traffic: Vec::new() })
    }
}

/// Where a manifest belongs. For a link that is beside the file that it leads to, and also beside the link if one is
/// there already, as in a cache whose every file is a link.
fn manifest_places(path: &Path) -> Vec<PathBuf> {
    let beside = path.with_added_extension("json");
    if !path.is_symlink() {
        return vec![beside];
    }
    let beside_target = files::destination(path).with_added_extension("json");
    let is_another = beside.exists() && files::destination(&beside) != files::destination(&beside_target);
    [beside_target].into_iter().chain(is_another.then_some(beside)).collect()
}

/// The manifest in `json`, which was read from `place`, unless it is of another plan than the one at `path`.
fn manifest_of(plan: &[u8], path: &Path, json: &[u8], place: &Path) -> Result<Manifest> {
    let manifest = Manifest::from_json(json).map_err(failed("read", place))?;
    if manifest.plan != PlanDigest::of(plan) {
        let reason = format!("it is damaged, or is not the plan that {} describes", place.display());
        return Err(failed("read", path)(io::Error::new(io::ErrorKind::InvalidData, reason)));
    }
    Ok(manifest)
}

pub(crate) fn is_plan(content: &[u8]) -> bool {
    content.get(1..4) == Some(b"trt")
}

/// Whether `content` starts as an engine in several parts does, which is a zip archive.
fn has_parts(content: &[u8]) -> bool {
    content.starts_with(b"PK") && content.get(ZIP_HEADER..).is_some_and(|name| name.starts_with(PARTS_INDEX))
}

/// The content of the file at `path`, unless it is an engine in several parts, which only Python can run.
pub(crate) fn read_plan(path: &Path) -> Result<Vec<u8>> {
    let content = fs::read(path).map_err(failed("read", path))?;
    if !is_plan(&content) && files::is_onnx_name(path) {
        let reason = "it is ONNX, and not a plan; `tch2trt build` makes one of it";
        return Err(failed("use", path)(io::Error::new(io::ErrorKind::InvalidData, reason)));
    }
    if has_parts(&content) {
        let reason = "it was converted with `fallback=True` and has parts that run in PyTorch, so it is not a \
                      TensorRT plan. Run or serve it from Python with `tch2trt.load`, or give those operators a \
                      `tch2trt.decomposition` and convert the model without `fallback`";
        return Err(failed("use", path)(io::Error::new(io::ErrorKind::InvalidData, reason)));
    }
    Ok(content)
}
