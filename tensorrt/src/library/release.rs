//! Which of the releases that there are shims for suits a library, a target or a plan. Nothing here loads anything.

use tch2trt_network::{Flavor, Target};

use crate::manifest::TensorRt;

/// A release of TensorRT, as a set of headers or a library states it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::Display)]
#[display("{}", TensorRt::from(*self))]
pub(crate) struct Release {
    pub(crate) flavor: Flavor,
    /// `major * 10000 + minor * 100 + patch`.
    pub(crate) version: i32,
}

impl Release {
    fn major(self) -> i32 {
        self.version / 10_000
    }

    fn minor(self) -> i32 {
        self.version / 100 % 100
    }

    /// The soname of the library that builds and runs engines.
    pub(super) fn file_name(self) -> String {
        let stem = if self.flavor == Flavor::Rtx { "libtensorrt_rtx" } else { "libnvinfer" };
        format!("{stem}.so.{}", self.major())
    }

    /// The soname of the lean runtime, which only standard TensorRT has.
    pub(super) fn lean_file_name(self) -> Option<String> {
        if self.flavor == Flavor::Rtx { None } else { Some(format!("libnvinfer_lean.so.{}", self.major())) }
    }

    pub(super) fn target(self) -> Target {
        Target::of_release(self.flavor, self.major() as u32, self.minor() as u32)
    }

    /// The soname of its ONNX parser.
    pub(super) fn parser_file_name(self) -> String {
        let stem = if self.flavor == Flavor::Rtx { "libtensorrt_onnxparser_rtx" } else { "libnvonnxparser" };
        format!("{stem}.so.{}", self.major())
    }

    /// Whether its library has the soname of the one for `target`.
    pub(super) fn is_of_series(self, target: &Target) -> bool {
        self.flavor == target.flavor() && self.major() as u32 == target.version().0
    }

    /// Whether a shim from these headers can call `library`, apart from [`Release::defines_layers_in`].
    ///
    /// Within a major version TensorRT only appends to its vtables, and the shim asks the library's version before it calls
    /// anything new. TensorRT-RTX keeps to that rule from 1.5.
    fn serves(self, library: Self) -> bool {
        let first_stable = match (self.flavor, self.major()) {
            (Flavor::Rtx, 1) => 5,
            (Flavor::Standard, 10) => 3,
            _ => 0,
        };
        let are_stable = self.minor().min(library.minor()) >= first_stable;
        self.is_of_series(&library.target()) && (are_stable || self.minor() == library.minor())
    }

    /// Whether a shim from these headers can add layers to a network of `library`. 10.8 alone has a method in the middle of
    /// that vtable.
    pub(super) fn defines_layers_in(self, library: Self) -> bool {
        let is_odd = |release: Self| release.flavor == Flavor::Standard && release.version / 100 == 1008;
        is_odd(self) == is_odd(library)
    }

    /// Whether its library has the soname of the one that built a plan.
    pub(super) fn shares_file_with(self, builder: &TensorRt) -> bool {
        self.flavor == builder.flavor && builder.version.split('.').next() == Some(&self.major().to_string())
    }
}

impl From<Release> for TensorRt {
    fn from(release: Release) -> Self {
        let version = format!("{}.{}.{}", release.major(), release.minor(), release.version % 100);
        Self { flavor: release.flavor, version }
    }
}

/// The position of the shim that suits `library` best: of those that can do most with it, the newest.
pub(super) fn shim_for(shims: &[Release], library: Release) -> Option<usize> {
    let serving = shims.iter().enumerate().rev().filter(|(_, shim)| shim.serves(library));
    serving
        .max_by_key(|(_, shim)| (shim.defines_layers_in(library), shim.minor()))
        .map(|(position, _)| position)
}

/// As in `TensorRT-RTX 1.7.1, standard TensorRT 11.4.0`.
pub(super) fn listed(shims: &[Release]) -> String {
    let is_first = |index: &usize| !shims[..*index].contains(&shims[*index]);
    (0..shims.len()).filter(is_first).map(|index| shims[index].to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn rtx(version: i32) -> Release {
        Release { flavor: Flavor::Rtx, version }
    }

    const fn standard(version: i32) -> Release {
        Release { flavor: Flavor::Standard, version }
    }

    const SHIMS: [Release; 6] =
        [rtx(10_701), standard(110_400), standard(100_801), standard(101_601), rtx(10_701), rtx(10_400)];

    #[test]
    fn one_shim_serves_a_major_version_but_for_the_known_exceptions() {
        for (library, shim) in [
            (rtx(10_500), Some(0)),
            (rtx(10_700), Some(0)),
            (rtx(10_900), Some(0)),
            (rtx(10_401), Some(5)),
            (rtx(10_300), None),
            (rtx(100_801), None),
            (standard(100_200), None),
            (standard(100_300), Some(3)),
            (standard(100_800), Some(2)),
            (standard(101_700), Some(3)),
            (standard(110_000), Some(1)),
            (standard(110_500), Some(1)),
            (standard(120_100), None),
        ] {
            assert_eq!(shim_for(&SHIMS, library), shim, "{library}");
        }
    }

    #[test]
    fn another_shim_runs_and_parses_with_10_8_and_adds_no_layers() {
        assert_eq!(shim_for(&[standard(101_601)], standard(100_800)), Some(0));
        assert!(!standard(101_601).defines_layers_in(standard(100_800)));
        assert!(!standard(100_800).defines_layers_in(standard(100_900)));
        assert!(standard(101_601).defines_layers_in(standard(100_300)));
    }

    #[test]
    fn a_plan_leads_to_the_library_of_its_flavour_and_major_version() {
        let file_for = |builder: Release| {
            SHIMS.iter().find(|shim| shim.shares_file_with(&builder.into())).map(|shim| shim.file_name())
        };
        assert_eq!(file_for(rtx(10_300)).unwrap(), "libtensorrt_rtx.so.1");
        assert_eq!(file_for(standard(100_300)).unwrap(), "libnvinfer.so.10");
        assert_eq!(file_for(standard(110_400)).unwrap(), "libnvinfer.so.11");
        assert_eq!(file_for(standard(120_000)), None);
    }

    #[test]
    fn each_release_is_listed_once() {
        assert_eq!(listed(&[SHIMS[0], SHIMS[1], SHIMS[4]]), "TensorRT-RTX 1.7.1, standard TensorRT 11.4.0");
    }
}
