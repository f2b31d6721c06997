//! The builder's figures for an engine, and when they are gathered.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// What TensorRT reported while it built an engine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BuildStats {
    /// The time spent inside TensorRT's builder.
    pub build_time: Duration,
    /// The number of kernels, after fusion. Signals and waits between streams do not count.
    pub kernels: usize,
    /// The bytes that those kernels read and write, with weights counted at each use. It only stands in for latency.
    /// It is of the first profile, and `None` if that has a range of sizes, because the builder does not list those.
    pub traffic_bytes: Option<u64>,
    /// The GPU memory that one execution context needs, if TensorRT said.
    pub activation_bytes: Option<u64>,
}

/// When [`Engine::stats`](crate::Engine::stats) are gathered.
///
/// The builder lists its kernels only for a plan with detailed profiling. That slows each run unless the runtime turns
/// it down, as tch2trt's do and Triton's TensorRT back end may not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gathering {
    /// The first call builds a second plan for them. Until then the engine keeps the network, with its weights.
    #[default]
    OnDemand,
    /// The engine's own plan has detailed profiling.
    WhileBuilding,
    /// There are none.
    Never,
}

type Gather = Box<dyn FnOnce() -> Option<BuildStats> + Send>;

/// Figures that are computed when they are first read. Clones share them.
#[derive(Clone)]
pub(crate) struct LazyStats(Arc<AssertUnwindSafe<LazyLock<Option<BuildStats>, Gather>>>);

impl LazyStats {
    pub(crate) fn new(gather: impl FnOnce() -> Option<BuildStats> + Send + 'static) -> Self {
        Self(Arc::new(AssertUnwindSafe(LazyLock::new(Box::new(gather)))))
    }

    pub(crate) fn get(&self) -> Option<BuildStats> {
        *self.0.0
    }
}

/// The builder's names for the types that take more than a byte. `BFloat16` must come before `Float`.
const ELEMENT_BYTES: [(&str, u64); 9] = [
    ("Int64", 8),
    ("INT64", 8),
    ("Half", 2),
    ("FP16", 2),
    ("BFloat16", 2),
    ("BF16", 2),
    ("Float", 4),
    ("FP32", 4),
    ("Int32", 4),
];

/// The totals of the builder's list of kernels.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Kernels {
    pub(crate) count: usize,
    traffic_bytes: u64,
    has_unknown_size: bool,
    is_past_first_profile: bool,
}

impl Kernels {
    /// Adds the kernel that a line of the builder's log describes, if it describes one.
    pub(crate) fn read(&mut self, line: &str) {
        let Some((_, rest)) = line.strip_prefix("Name: ").and_then(|rest| rest.split_once("LayerType: "))
        else {
            return;
        };
        if rest.starts_with("signal") || rest.starts_with("wait") {
            return;
        }
        self.count += 1;
        self.is_past_first_profile |= line.contains(" [profile ");
        for tensor in rest.split("Dimensions: [").skip(1).filter(|_| !self.is_past_first_profile) {
            match tensor_bytes(tensor) {
                Some(bytes) => self.traffic_bytes = self.traffic_bytes.saturating_add(bytes),
                None => self.has_unknown_size = true,
            }
        }
    }

    pub(crate) fn traffic_bytes(&self) -> Option<u64> {
        if self.has_unknown_size { None } else { Some(self.traffic_bytes) }
    }
}

/// Reads the likes of `8,256], Format/Datatype: Half }`. A size that varies is listed as -1.
fn tensor_bytes(text: &str) -> Option<u64> {
    let (sizes, rest) = text.split_once(']')?;
    let (_, rest) = rest.split_once("Datatype: ")?;
    let format = rest.split('}').next()?;
    let element = ELEMENT_BYTES.iter().find(|(name, _)| format.contains(name)).map_or(1, |(_, bytes)| *bytes);
    let mut sizes = sizes.split(',').filter(|size| !size.is_empty());
    sizes.try_fold(element, |bytes: u64, size| bytes.checked_mul(size.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::Kernels;

    fn totals(lines: &[&str]) -> (usize, Option<u64>) {
        let mut kernels = Kernels::default();
        lines.iter().for_each(|line| kernels.read(line));
        (kernels.count, kernels.traffic_bytes())
    }

    #[test]
    fn only_kernels_count_and_each_tensor_by_its_type() {
        let kernel = "Name: k, LayerType: kgen, Inputs: [ { Name: x, Dimensions: [2,3], Format/Datatype: Float }, \
                      { Name: c, Dimensions: [], Format/Datatype: Bool }], Outputs: [ { Name: y, Dimensions: [6], \
                      Format/Datatype: BFloat16 }], TacticName: t";
        let others =
            ["Layers:", "Name: s, LayerType: signal, Inputs: []", "Name: w, LayerType: wait, Inputs: []"];
        assert_eq!(totals(&others), (0, Some(0)));
        assert_eq!(totals(&[kernel, kernel]), (2, Some(2 * (24 + 1 + 12))));
        let dynamic = kernel.replace("[6]", "[-1]");
        assert_eq!(totals(&[&dynamic]), (1, None));
        assert_eq!(totals(&[kernel, &dynamic.replace("x,", "x [profile 1],"), &dynamic]), (3, Some(37)));
    }
}
