//! The manifest: what a bare plan does not say about itself. `docs/manifest.md` gives its JSON form.

pub use tch2trt_network::Flavor;
pub use tch2trt_network::program::{
    Argument, Batching, CallRules, Count, Distribution, FORMAT_VERSION, HardwareCompatibility, Interface,
    Key, Manifest, ModelType, Noise, Padding, PlanDigest, PluginId, Precision, Profile, Quantization, Scheme,
    Size, State, Structure, Swappable, TensorRt, TensorSpec, Verification,
};
