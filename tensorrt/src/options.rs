//! The builder's options, and which TensorRT has which.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use tch2trt_network::options::Options;
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{FIRST_GPU_WITH_FP8, Target};

use crate::library::default_target;
use crate::manifest::{Flavor, HardwareCompatibility};

/// A kind of GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Gpu {
    /// The GPU in this machine. It must be the only one named.
    Current,
    /// Volta: V100. Only standard TensorRT has it, and only up to 10.4.
    Sm70,
    /// Turing: T4, RTX 20. TensorRT-RTX builds for it only on request.
    Sm75,
    /// Ampere: A100.
    Sm80,
    /// Ampere: A10, RTX 30.
    Sm86,
    /// Ampere: Jetson Orin. Only standard TensorRT has it.
    Sm87,
    /// Ada: L4, L40, RTX 40.
    Sm89,
    /// Hopper: H100, H200. Only standard TensorRT has it.
    Sm90,
    /// Blackwell: B200. Only standard TensorRT has it.
    Sm100,
    /// Blackwell: B300. Only standard TensorRT has it.
    Sm103,
    /// Blackwell: Jetson Thor. Only standard TensorRT has it.
    Sm110,
    /// Blackwell: RTX 50.
    Sm120,
    /// Blackwell: GB10.
    Sm121,
}

impl Gpu {
    const OF_RTX: [Self; 7] =
        [Self::Current, Self::Sm75, Self::Sm80, Self::Sm86, Self::Sm89, Self::Sm120, Self::Sm121];
    const OF_STANDARD_ONLY: [Self; 6] =
        [Self::Sm70, Self::Sm87, Self::Sm90, Self::Sm100, Self::Sm103, Self::Sm110];

    /// Its compute capability, which is also its `nvinfer1::ComputeCapability`.
    pub(crate) fn code(self) -> i32 {
        [1, 70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121][self as usize]
    }
}

fn listed(gpus: &[Gpu]) -> String {
    gpus.iter().map(Gpu::to_string).collect::<Vec<_>>().join(", ")
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::Current { f.write_str("current") } else { write!(f, "sm{}", self.code()) }
    }
}

/// Reads `sm86`, `sm_86`, `86`, `8.6` or `current`.
impl FromStr for Gpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.to_lowercase().replace(['_', '.'], "");
        let named = |gpu: &Self| [bare.clone(), format!("sm{bare}")].contains(&gpu.to_string());
        let mut all = [&Self::OF_RTX[..], &Self::OF_STANDARD_ONLY].concat();
        all.sort();
        let unknown =
            || Error::Option(format!("`{text}` is not a known GPU; the known ones are {}", listed(&all)));
        all.iter().copied().find(named).ok_or_else(unknown)
    }
}

/// What TensorRT's builder is told, beside the network. Each default but that of `tf32` is TensorRT's own.
#[derive(Debug, Clone, Options)]
#[non_exhaustive]
pub struct BuildOptions {
    /// The TensorRT that the network is for: rtx, or a version such as 10.3. The default is the one that would build.
    ///
    /// Only building needs it to be installed. Naming one also refuses plugins if it has none, and types that its GPUs lack.
    #[option(group = Network, keyword = "tensorrt", setter = target, value = "rtx|VERSION")]
    pub target: Option<Target>,
    /// Gather the builder's figures. The command prints them as JSON, and then its summary goes to standard error.
    ///
    /// That gives the plan detailed profiling, which slows each run unless the runtime turns it down, as tch2trt's do.
    #[option(group = Building)]
    pub stats: bool,
    /// Let fp32 products and convolutions round to TF32, which is faster from Ampere on and is not verified.
    #[option(group = Building)]
    pub tf32: bool,
    /// The most scratch memory that a layer may use, in bytes or as 512M or 2G.
    #[option(group = Building, keyword = "workspace", setter = workspace_limit, value = "BYTES", read = bytes)]
    pub workspace_bytes: Option<usize>,
    /// From 0, the quickest build, to 5, the quickest engine.
    #[option(group = Building, value = "LEVEL", read = whole::<_, 0, 5>)]
    pub optimization_level: Option<u8>,
    /// The GPUs that the engine is for, such as sm86, or current alone. A type that one of them lacks is refused.
    ///
    /// TensorRT-RTX builds for sm75, sm80, sm86, sm89, sm120 and sm121, and by default for all but the first. Standard TensorRT
    /// also takes sm70, sm87, sm90, sm100, sm103 and sm110, and builds only on the GPU that is named.
    #[option(group = Building, flag = "gpu", value = "GPU", list)]
    pub gpus: Vec<Gpu>,
    /// The index of the GPU that builds, for standard TensorRT and for `current`.
    ///
    /// The default is the GPU that a Python model's samples are on, or else the thread's current GPU, or else the first.
    #[option(group = Building, value = "INDEX")]
    pub build_device: Option<usize>,
    /// A file of kernel timings that speeds up later builds of standard TensorRT. It is read if it is there, and then written.
    #[option(group = Standard)]
    pub timing_cache: Option<PathBuf>,
    /// Other GPUs that a plan of standard TensorRT must run on: ampere-plus or same-capability.
    #[option(group = Standard, value = "LEVEL")]
    pub hardware_compatibility: Option<HardwareCompatibility>,
    /// Let later releases of the same major version of standard TensorRT run the plan.
    #[option(group = Standard)]
    pub version_compatible: bool,
    /// A library of plugins for standard TensorRT. Plugins that are linked into the program need none.
    #[option(group = Standard, flag = "plugin-library")]
    pub plugin_libraries: Vec<PathBuf>,
    /// Store the plugin libraries in the plan. If none is named, that is the one beside this program.
    #[option(group = Standard)]
    pub embed_plugins: bool,
}

impl BuildOptions {
    /// The TensorRT that these options are for. A target that was named gets the GPUs that were.
    pub fn effective_target(&self) -> Target {
        match self.target.clone() {
            None => default_target(),
            Some(target) if self.gpus.is_empty() || self.gpus.contains(&Gpu::Current) => target,
            Some(target) => target.for_gpus(self.gpus.iter().map(|gpu| gpu.code() as u32)),
        }
    }

    /// The GPUs that were named, in order.
    pub(crate) fn effective_gpus(&self) -> Result<Vec<Gpu>> {
        let mut gpus = match &self.target {
            Some(target) if self.gpus.is_empty() && target.flavor() == Flavor::Rtx => {
                target.gpus().iter().map(|gpu| format!("sm{gpu}").parse()).collect::<Result<_>>()?
            }
            _ => self.gpus.clone(),
        };
        gpus.sort();
        gpus.dedup();
        Ok(gpus)
    }

    /// The GPUs that an engine with fp8 is built for. TensorRT-RTX would otherwise list some that cannot run it.
    #[doc(hidden)]
    pub fn gpus_for_fp8(&self) -> Result<Vec<Gpu>> {
        let named = self.effective_gpus()?;
        let target = self.effective_target();
        let numbers = named.iter().filter(|gpu| **gpu != Gpu::Current).map(|gpu| gpu.code() as u32);
        if let Some(old) = numbers.chain(target.gpus().iter().copied()).find(|gpu| *gpu < FIRST_GPU_WITH_FP8)
        {
            return Err(Error::Option(format!(
                "sm{old} has no fp8, which starts with sm{FIRST_GPU_WITH_FP8}; use int8"
            )));
        }
        if self.hardware_compatibility == Some(HardwareCompatibility::AmperePlus) {
            return Err(Error::Option("Ampere has no fp8, so `ampere-plus` cannot go with it".into()));
        }
        let is_open = named.is_empty() && target.flavor() == Flavor::Rtx;
        Ok(if is_open { vec![Gpu::Sm89, Gpu::Sm120, Gpu::Sm121] } else { named })
    }

    /// Standard TensorRT builds for the GPU that it runs on, which has this compute capability.
    pub(crate) fn check_builds_here(&self, capability: u32) -> Result<()> {
        let reaches_others = self.hardware_compatibility == Some(HardwareCompatibility::AmperePlus);
        let is_missed = |gpu: &&Gpu| **gpu != Gpu::Current && gpu.code() as u32 != capability;
        match self.gpus.iter().find(is_missed).filter(|_| !reaches_others) {
            Some(gpu) => Err(Error::Option(format!(
                "standard TensorRT builds for the GPU that it runs on, which is sm{capability} and not {gpu}; convert to an \
                 .onnx file, and build that on the target"
            ))),
            None => Ok(()),
        }
    }

    /// Checks the options against the target, which need not be installed.
    pub fn validate(&self) -> Result<()> {
        let target = self.effective_target();
        let refuse = |problem: &str| Err(Error::Option(problem.into()));
        if let Some(level) = self.optimization_level.filter(|level| *level > 5) {
            return refuse(&format!("the optimization level is 0 to 5, not {level}"));
        }
        for (is_used, flavor, what) in [
            (self.timing_cache.is_some(), Flavor::Standard, "a timing cache"),
            (self.hardware_compatibility.is_some(), Flavor::Standard, "hardware compatibility"),
            (self.version_compatible, Flavor::Standard, "version compatibility"),
            (self.embed_plugins || !self.plugin_libraries.is_empty(), Flavor::Standard, "a plugin library"),
        ] {
            if is_used && target.flavor() != flavor {
                return refuse(&format!("{what} needs {flavor}, and the target is {}", target.name()));
            }
        }
        let gpus = self.effective_gpus()?;
        if let Some(gpu) =
            gpus.iter().find(|gpu| target.flavor() == Flavor::Rtx && !Gpu::OF_RTX.contains(gpu))
        {
            let advice = "Name a version of standard TensorRT with --tensorrt";
            return refuse(&format!(
                "TensorRT-RTX cannot build for `{gpu}`; it knows {}. {advice}.",
                listed(&Gpu::OF_RTX)
            ));
        }
        if gpus.contains(&Gpu::Current) && gpus.len() > 1 {
            return refuse("`current` must be the only GPU; name this machine's by its number");
        }
        if self.embed_plugins && self.plugin_libraries.is_empty() {
            return refuse("there is no plugin library to embed");
        }
        if self.hardware_compatibility == Some(HardwareCompatibility::SameCapability)
            && !target.has_same_capability_plans()
        {
            return refuse("`same-capability` needs TensorRT 10.9");
        }
        Ok(())
    }
}
