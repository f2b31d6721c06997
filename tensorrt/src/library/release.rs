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

    /// The target `rtx` stands for every release of TensorRT-RTX.
    pub(super) fn builds_for(self, target: &Target) -> bool {
        self.flavor == target.flavor()
            && (self.flavor == Flavor::Rtx || self.target().version() == target.version())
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

/// The position of the shim that can build and run with `library`. The vtables of the builder and the runtime differ
/// between minor versions, and TensorRT does not check.
pub(super) fn shim_for_engines(shims: &[Release], library: Release) -> Option<usize> {
    shims.iter().position(|shim| shim.flavor == library.flavor && shim.version / 100 == library.version / 100)
}

/// The position of the newest shim that can serve plugins to `library`. Within a major version, the registry and the
/// plugins' interfaces only gain methods, at their ends.
pub(super) fn shim_for_plugins(shims: &[Release], library: Release) -> Option<usize> {
    let suits = |shim: &Release| {
        shim.flavor == library.flavor && shim.major() == library.major() && shim.minor() <= library.minor()
    };
    let newest = shims.iter().filter(|shim| suits(shim)).map(|shim| shim.minor()).max()?;
    shims.iter().position(|shim| suits(shim) && shim.minor() == newest)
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

    const SHIMS: [Release; 5] =
        [rtx(10_701), standard(110_100), standard(100_801), standard(110_000), rtx(10_701)];

    #[test]
    fn plugins_accept_later_releases_of_their_major_version_and_nothing_else_does() {
        for (library, for_engines, for_plugins) in [
            (rtx(10_700), Some(0), Some(0)),
            (rtx(10_600), None, None),
            (rtx(100_801), None, None),
            (standard(100_800), Some(2), Some(2)),
            (standard(100_802), Some(2), Some(2)),
            (standard(101_600), None, Some(2)),
            (standard(100_700), None, None),
            (standard(110_000), Some(3), Some(3)),
            (standard(110_400), None, Some(1)),
            (standard(120_100), None, None),
        ] {
            assert_eq!(shim_for_engines(&SHIMS, library), for_engines, "{library}");
            assert_eq!(shim_for_plugins(&SHIMS, library), for_plugins, "{library}");
        }
    }

    #[test]
    fn a_target_takes_its_own_minor_version_and_rtx_takes_any() {
        let builds = |release: Release, name: &str| release.builds_for(&name.parse().unwrap());
        assert!(builds(standard(101_601), "10.16") && builds(rtx(10_600), "rtx"));
        assert!(!builds(standard(101_601), "10.3") && !builds(standard(110_400), "rtx"));
        assert!(!builds(rtx(10_701), "11.4"));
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
        assert_eq!(listed(&[SHIMS[0], SHIMS[1], SHIMS[4]]), "TensorRT-RTX 1.7.1, standard TensorRT 11.1.0");
    }
}
