//! The target: which TensorRT, of which version, for which GPUs, and what that one can build.
//!
//! To add a target, add a row to `RELEASES`. To add something in which targets differ, add a field to
//! `Capabilities` or a [`Fault`], and a pass that asks the target about it.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{DType, Layer, Node};

/// What a release can build. The facts are from `NvInfer.h`, and the faults from failed builds.
struct Capabilities {
    attention: bool,
    cache_update: bool,
    fuses_attention_products: bool,
    cumulative_sum: bool,
    fp8_convolution: bool,
    /// The sizes of the blocks that int4 weights may have, from the largest.
    int4_blocks: &'static [i64],
    /// The highest opset that its ONNX parser is known to take.
    onnx_opset: i64,
    plugins: bool,
    grid_sample_rank: usize,
    /// How many of a tensor's last axes a TopK may work along.
    top_k_axes: usize,
    same_capability_plans: bool,
    faults: &'static [Fault],
}

const STANDARD_10_3: Capabilities = Capabilities {
    attention: false,
    cache_update: false,
    fuses_attention_products: false,
    cumulative_sum: false,
    fp8_convolution: true,
    int4_blocks: &[128, 64],
    onnx_opset: 20,
    plugins: true,
    grid_sample_rank: 4,
    top_k_axes: 4,
    same_capability_plans: false,
    faults: &[Fault::Bf16Deconvolution],
};
const STANDARD_10_8: Capabilities = Capabilities { cumulative_sum: true, ..STANDARD_10_3 };
const STANDARD_10_9: Capabilities = Capabilities { same_capability_plans: true, ..STANDARD_10_8 };
const STANDARD_10_14: Capabilities = Capabilities { attention: true, onnx_opset: 23, ..STANDARD_10_9 };
const STANDARD_10_15: Capabilities = Capabilities { cache_update: true, onnx_opset: 24, ..STANDARD_10_14 };
const STANDARD_11_2: Capabilities = Capabilities { grid_sample_rank: 5, ..STANDARD_10_15 };
const RTX_1_7: Capabilities = Capabilities {
    fuses_attention_products: true,
    fp8_convolution: false,
    int4_blocks: &[128, 64, 32],
    plugins: false,
    same_capability_plans: false,
    faults: &[
        Fault::NestedConditional,
        Fault::ConcatenatedOutput,
        Fault::ReshapedLoopState,
        Fault::TransposedGather,
        Fault::AlternatingSums,
        Fault::ChainedGathers,
        Fault::CastAfterReduction,
        Fault::UnpackedWeights,
        Fault::CopiedWeights,
    ],
    ..STANDARD_11_2
};

/// The known targets: a flavour, a major version and its minor versions. Each flavour's rows ascend.
static RELEASES: &[Release] = &[
    Release { flavor: Flavor::Rtx, major: 1, minors: 7..=7, can: RTX_1_7 },
    Release { flavor: Flavor::Standard, major: 10, minors: 3..=7, can: STANDARD_10_3 },
    Release { flavor: Flavor::Standard, major: 10, minors: 8..=8, can: STANDARD_10_8 },
    Release { flavor: Flavor::Standard, major: 10, minors: 9..=13, can: STANDARD_10_9 },
    Release { flavor: Flavor::Standard, major: 10, minors: 14..=14, can: STANDARD_10_14 },
    Release { flavor: Flavor::Standard, major: 10, minors: 15..=16, can: STANDARD_10_15 },
    Release { flavor: Flavor::Standard, major: 11, minors: 0..=1, can: STANDARD_10_15 },
    Release { flavor: Flavor::Standard, major: 11, minors: 2..=5, can: STANDARD_11_2 },
];

/// The first compute capability that has bfloat16: Ampere's.
const FIRST_GPU_WITH_BF16: u32 = 80;
/// The first compute capability that has fp8: Ada's.
#[doc(hidden)]
pub const FIRST_GPU_WITH_FP8: u32 = 89;

struct Release {
    flavor: Flavor,
    major: u32,
    minors: RangeInclusive<u32>,
    can: Capabilities,
}

/// NVIDIA's two products. Neither runs the other's plans.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Flavor {
    /// TensorRT-RTX.
    #[display("TensorRT-RTX")]
    Rtx,
    /// Standard TensorRT.
    #[display("standard TensorRT")]
    Standard,
}

/// A valid network that a target's builder is known to fail on, or to do badly with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// With dynamic shapes, a conditional within a branch of another.
    NestedConditional,
    /// Beside a conditional, an output that is a concatenation along a dynamic axis.
    ConcatenatedOutput,
    /// With dynamic shapes, a `while` loop whose state starts as a reshape.
    ReshapedLoopState,
    /// The transpose of a gather, if it is then reshaped and read twice.
    TransposedGather,
    /// A long chain of sums along alternating axes. It becomes one kernel, whose size grows exponentially.
    AlternatingSums,
    /// A long chain of gathers. It becomes one kernel, which computes a value again for each gather that reads it.
    ChainedGathers,
    /// A cast of a reduction over several axes. It gets a kernel of its own, which it does not after one long axis.
    CastAfterReduction,
    /// A product with weights that are dequantized by a scale for each channel. It builds, but writes them all to memory
    /// in every run, which it does not with one scale for the whole.
    UnpackedWeights,
    /// Weights that the builder rearranges. It holds the copies in memory, and the plan has them again for each profile.
    CopiedWeights,
    /// A transposed convolution in bf16, for which it has no kernel.
    Bf16Deconvolution,
}

/// The TensorRT that a network is meant for. It reads and prints as `rtx`, or as a version of standard TensorRT.
///
/// ```
/// use tch2trt_network::{Layer, Target};
///
/// let jetson = "10.3".parse::<Target>()?.for_gpus([87]);
/// assert!(!jetson.has_layer(&Layer::Attention { causal: false }));
/// # Ok::<_, tch2trt_network::UnknownTarget>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Target {
    flavor: Flavor,
    version: (u32, u32),
    gpus: Vec<u32>,
}

impl Target {
    /// A release that need not be a known one. It is taken to be like the last known one before it, or else the first.
    #[doc(hidden)]
    pub fn of_release(flavor: Flavor, major: u32, minor: u32) -> Self {
        Self { flavor, version: (major, minor), gpus: Vec::new() }
    }

    /// Every target that can be named.
    pub fn known() -> impl Iterator<Item = Self> {
        RELEASES
            .iter()
            .flat_map(|row| row.minors.clone().map(|minor| Self::of_release(row.flavor, row.major, minor)))
    }

    /// The same TensorRT, for the GPUs of these compute capabilities, such as 86 for 8.6.
    #[must_use]
    pub fn for_gpus(mut self, capabilities: impl IntoIterator<Item = u32>) -> Self {
        self.gpus = capabilities.into_iter().collect();
        self.gpus.sort_unstable();
        self.gpus.dedup();
        self
    }

    /// The product.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The major and the minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The GPUs' compute capabilities. With none, the builder chooses, and the GPUs rule nothing out.
    pub fn gpus(&self) -> &[u32] {
        &self.gpus
    }

    /// Whether it has layers of this kind at all.
    pub fn has_layer(&self, layer: &Layer) -> bool {
        match layer {
            Layer::Attention { .. } => self.can().attention,
            Layer::CacheUpdate => self.can().cache_update,
            Layer::CumulativeSum { .. } => self.can().cumulative_sum,
            Layer::Plugin(_) => self.has_plugins(),
            _ => true,
        }
    }

    /// Whether it has plugin layers.
    pub fn has_plugins(&self) -> bool {
        self.can().plugins
    }

    /// Whether it has tensors of this type on all its GPUs.
    pub fn has_type(&self, dtype: DType) -> bool {
        match dtype {
            DType::F64 => false,
            DType::F8 => self.gpus.iter().all(|gpu| *gpu >= FIRST_GPU_WITH_FP8),
            DType::BF16 => self.gpus.iter().all(|gpu| *gpu >= FIRST_GPU_WITH_BF16),
            _ => true,
        }
    }

    /// Whether it is known to make one kernel of two products and a softmax in half precision. That is the kernel of its
    /// attention layer, without the layer's copies of the operands and the result.
    pub fn fuses_attention_products(&self) -> bool {
        self.can().fuses_attention_products
    }

    /// Whether attention of this type should reach its builder as a layer, and not as products and a softmax.
    ///
    /// The layer has fused kernels only for half precision. In fp32, TensorRT-RTX takes it apart, and crashes if anything
    /// else reads the scaled query. A causal layer is worth its copies, because it skips half of the work.
    pub fn prefers_attention_layer(&self, dtype: DType, causal: bool) -> bool {
        let is_fused = self.can().attention && matches!(dtype, DType::F16 | DType::BF16);
        is_fused && (causal || !self.fuses_attention_products())
    }

    /// Whether it has kernels for convolutions in fp8, as all have for products.
    pub fn has_fp8_convolution(&self) -> bool {
        self.can().fp8_convolution
    }

    /// The largest block of int4 weights that it takes and that divides `length`.
    pub fn int4_block(&self, length: i64) -> Option<i64> {
        self.can().int4_blocks.iter().copied().find(|block| length % block == 0)
    }

    /// Whether it can build a plan for all the GPUs of one compute capability.
    pub fn has_same_capability_plans(&self) -> bool {
        self.can().same_capability_plans
    }

    /// The highest opset that its ONNX parser is known to take.
    pub fn onnx_opset(&self) -> i64 {
        self.can().onnx_opset
    }

    /// Whether the two can build the same.
    #[doc(hidden)]
    pub fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.can(), other.can())
    }

    /// Whether its builder has this fault.
    pub fn has_fault(&self, fault: Fault) -> bool {
        self.can().faults.contains(&fault)
    }

    /// Why it cannot build `node`, if a layer, a rank, an axis or a type is in the way.
    pub fn obstacle(&self, node: &Node) -> Option<String> {
        let rank = node.inputs.first().map_or(0, |x| x.rank());
        let needs = |what: &str, has: &dyn Fn(&Capabilities) -> bool| {
            Some(format!("{what} needs {}, and the target is {}", first_releases_with(has), self.name()))
        };
        match node.layer {
            Layer::Attention { .. } if !self.can().attention => {
                needs("an attention layer", &|can| can.attention)
            }
            Layer::CacheUpdate if !self.can().cache_update => {
                needs("a cache update layer", &|can| can.cache_update)
            }
            Layer::CumulativeSum { .. } if !self.can().cumulative_sum => {
                needs("a cumulative sum layer", &|can| can.cumulative_sum)
            }
            Layer::Plugin(_) if !self.can().plugins => needs("a plugin layer", &|can| can.plugins),
            Layer::GridSample { .. } if rank > self.can().grid_sample_rank => {
                needs(&format!("sampling a volume (rank {rank})"), &|can| rank <= can.grid_sample_rank)
            }
            Layer::TopK { axis, .. } if rank - axis > self.can().top_k_axes => Some(format!(
                "{} has a top-k only along the last {} axes",
                self.name(),
                self.can().top_k_axes
            )),
            _ => {
                let lacking = node.outputs.iter().find(|y| !self.has_type(y.dtype()))?;
                Some(format!(
                    "{} has no {} on GPUs of the capabilities {:?}",
                    self.name(),
                    lacking.dtype(),
                    self.gpus
                ))
            }
        }
    }

    /// The product and its version, for messages.
    #[doc(hidden)]
    pub fn name(&self) -> String {
        format!("{} {}.{}", self.flavor, self.version.0, self.version.1)
    }

    fn can(&self) -> &'static Capabilities {
        let rows = || RELEASES.iter().filter(|row| row.flavor == self.flavor);
        let earlier = rows().rfind(|row| (row.major, *row.minors.start()) <= self.version);
        &earlier.or_else(|| rows().next()).unwrap_or(&RELEASES[0]).can
    }
}

/// As in `standard TensorRT 11.2, or TensorRT-RTX`.
fn first_releases_with(has: &dyn Fn(&Capabilities) -> bool) -> String {
    let first = |flavor| Target::known().find(|target| target.flavor == flavor && has(target.can()));
    let standard = first(Flavor::Standard).map(|target| target.name());
    let rtx = first(Flavor::Rtx).map(|target| target.flavor.to_string());
    standard.into_iter().chain(rtx).collect::<Vec<_>>().join(", or ")
}

/// The latest TensorRT-RTX that is known.
impl Default for Target {
    fn default() -> Self {
        Self::of_release(Flavor::Rtx, RELEASES[0].major, *RELEASES[0].minors.end())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.version;
        match self.flavor {
            Flavor::Rtx => f.pad("rtx"),
            Flavor::Standard => f.pad(&format!("{major}.{minor}")),
        }
    }
}

/// Reads `rtx`, `10.3`, or a whole version such as `10.3.0.26`. A minor version that is newer than any known one is taken
/// to be like the newest of its major version.
impl FromStr for Target {
    type Err = UnknownTarget;

    fn from_str(text: &str) -> Result<Self, UnknownTarget> {
        let numbers: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
        let has_begun = |major: u32, minor: u32| {
            RELEASES.iter().any(|row| {
                row.flavor == Flavor::Standard && row.major == major && *row.minors.start() <= minor
            })
        };
        match numbers.as_deref() {
            _ if text.eq_ignore_ascii_case("rtx") => Ok(Self::default()),
            Ok(&[major, minor, ..]) if has_begun(major, minor) => {
                Ok(Self::of_release(Flavor::Standard, major, minor))
            }
            _ => Err(UnknownTarget(text.to_owned())),
        }
    }
}

/// A name that is no known [`Target`]. Its message lists the known ones.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a known TensorRT; the known ones are {known}", known = known_names())]
pub struct UnknownTarget(String);

fn known_names() -> String {
    let mut names: Vec<_> = Target::known().map(|target| target.to_string()).collect();
    names.dedup();
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_target_reads_back_from_its_name() {
        for target in Target::known() {
            assert_eq!(target.to_string().parse(), Ok(target));
        }
        assert_eq!("10.16.1.11".parse::<Target>(), "10.16".parse());
        assert_eq!("RTX".parse::<Target>(), "rtx".parse());
    }

    #[test]
    fn an_unknown_name_gets_the_known_ones() {
        for name in ["", "10", "10.2", "11.4.x", "12.0", "1.7", "jetson"] {
            let message = name.parse::<Target>().unwrap_err().to_string();
            assert!(message.contains("are rtx, 10.3, 10.4,") && message.ends_with("11.5"), "{message}");
        }
    }

    #[test]
    fn layers_arrive_with_the_releases_whose_headers_first_have_them() {
        let layers = [Layer::CumulativeSum { axis: 0 }, Layer::Attention { causal: false }];
        for (name, expected) in [
            ("10.7", [false, false]),
            ("10.8", [true, false]),
            ("10.13", [true, false]),
            ("10.14", [true, true]),
            ("11.0", [true, true]),
            ("rtx", [true, true]),
        ] {
            let target: Target = name.parse().unwrap();
            assert_eq!(layers.each_ref().map(|layer| target.has_layer(layer)), expected, "{name}");
        }
    }

    #[test]
    fn a_release_that_is_not_listed_is_like_its_neighbour() {
        for (newer, newest) in [("10.17", "10.16"), ("11.9.0.3", "11.5")] {
            let [newer, newest] = [newer, newest].map(|name| name.parse::<Target>().unwrap());
            assert!(newer.is_like(&newest) && newer.version() > newest.version());
        }
        assert_eq!(Target::of_release(Flavor::Standard, 12, 0).can().grid_sample_rank, 5);
        assert!(Target::of_release(Flavor::Rtx, 1, 5).has_fault(Fault::NestedConditional));
    }
}
