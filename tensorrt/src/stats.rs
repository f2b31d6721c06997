//! The builder's figures for an engine.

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
    /// It is of the first profile whose sizes are all fixed. Without one it is `None`, because the builder lists no
    /// size that varies.
    pub traffic_bytes: Option<u64>,
    /// The GPU memory that one execution context needs, if TensorRT said.
    pub activation_bytes: Option<u64>,
}

/// The builder's names for the types that do not take one byte. `BFloat16` must come before `Float`.
const ELEMENT_BITS: [(&str, u64); 10] = [
    ("Int64", 64),
    ("INT64", 64),
    ("Half", 16),
    ("FP16", 16),
    ("BFloat16", 16),
    ("BF16", 16),
    ("Float", 32),
    ("FP32", 32),
    ("Int32", 32),
    ("Int4", 4),
];

/// The totals of the builder's list of kernels.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Kernels {
    pub(crate) count: usize,
    regions: Vec<Region>,
}

/// Kernels that were compiled together, and so are of one profile.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Region {
    number: Option<usize>,
    /// The builder marks some of the names in each profile but the first.
    profile: usize,
    /// `None` if a size varies.
    traffic_bytes: Option<u64>,
    /// For each kernel, the innermost module that holds all its layers, and its traffic.
    modules: Vec<(String, u64)>,
}

impl Kernels {
    /// Adds the kernel that a line of the builder's log describes, if it describes one.
    pub(crate) fn read(&mut self, line: &str) {
        let Some((name, rest)) = line.strip_prefix("Name: ").and_then(|rest| rest.split_once("LayerType: "))
        else {
            return;
        };
        if rest.starts_with("signal") || rest.starts_with("wait") {
            return;
        }
        self.count += 1;
        let number = number_after(name, "_myl");
        let last = self.regions.last();
        if number.is_none() || last.is_none_or(|region| region.number != number) {
            let profile = last.map_or(0, |region| region.profile);
            self.regions.push(Region { number, profile, traffic_bytes: Some(0), modules: Vec::new() });
        }
        let Some(region) = self.regions.last_mut() else { return };
        region.profile = number_after(line, " [profile ").unwrap_or(region.profile);
        let bytes = rest
            .split("Dimensions: [")
            .skip(1)
            .try_fold(0_u64, |sum, tensor| Some(sum.saturating_add(tensor_bytes(tensor)?)));
        region.traffic_bytes = region.traffic_bytes.zip(bytes).map(|(sum, own)| sum.saturating_add(own));
        region.modules.push((common_module(rest), bytes.unwrap_or(0)));
    }

    pub(crate) fn traffic_bytes(&self) -> Option<u64> {
        if self.regions.is_empty() {
            return Some(0);
        }
        self.fixed_profile()?.iter().map(|region| region.traffic_bytes).sum()
    }

    pub(crate) fn traffic_by_module(&self) -> Vec<(String, u64)> {
        self.fixed_profile().into_iter().flatten().flat_map(|region| region.modules.clone()).collect()
    }

    /// The regions of the first profile in which no size varies.
    fn fixed_profile(&self) -> Option<&[Region]> {
        let mut profiles = self.regions.chunk_by(|a, b| a.profile == b.profile);
        profiles.find(|regions| regions.iter().all(|region| region.traffic_bytes.is_some()))
    }
}

/// The innermost module around a kernel's layers. Their metadata is like `[layer1.0/aten::add#7]`.
fn common_module(kernel: &str) -> String {
    let metadata = kernel.split_once("Metadata: ").map_or("", |(_, metadata)| metadata);
    let modules = metadata.split('[').filter_map(|layer| Some(layer.rsplit_once('/')?.0));
    let common = modules.map(|module| module.split('.').collect::<Vec<_>>()).reduce(|common, other| {
        common.into_iter().zip(other).take_while(|(a, b)| a == b).map(|(name, _)| name).collect()
    });
    common.unwrap_or_default().join(".")
}

/// The number that follows the last `mark` in `text`.
fn number_after(text: &str, mark: &str) -> Option<usize> {
    text.rsplit_once(mark)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Reads the likes of `8,256], Format/Datatype: Half }`. A size that varies is listed as -1.
fn tensor_bytes(text: &str) -> Option<u64> {
    let (sizes, rest) = text.split_once(']')?;
    let (_, rest) = rest.split_once("Datatype: ")?;
    let format = rest.split('}').next()?;
    let element = ELEMENT_BITS.iter().find(|(name, _)| format.contains(name)).map_or(8, |(_, bits)| *bits);
    let mut sizes = sizes.split(',').filter(|size| !size.is_empty());
    let bits = sizes.try_fold(element, |bits: u64, size| bits.checked_mul(size.trim().parse().ok()?))?;
    Some(bits.div_ceil(8))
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
        let unmarked = kernel.replace("k,", "k_myl1_0,");
        let marked = unmarked.replace("x,", "x [profile 1],");
        assert_eq!(totals(&[&dynamic.replace("k,", "k_myl0_0,"), &unmarked, &marked]), (3, Some(2 * 37)));
        assert_eq!(totals(&[&kernel.replace("BFloat16", "Int4")]), (1, Some(24 + 1 + 3)));
    }
}
