//! TensorRT plugins written as a Rust trait and CUDA source. `docs/plugins.md` is the guide.
//!
//! Implement [`Plugin`] and name the type in [`register_plugin!`](crate::register_plugin). It is then
//! available to every build, evaluation and run in the program. For other programs, such as Triton, name it
//! in [`export_plugins!`](crate::export_plugins), in a `cdylib` crate.

mod creator;

pub use creator::{Creator, Instance};
pub use tch2trt_network::plugin::{Field, Fields};
pub use tch2trt_network::{DType, Dim, Error, Result, Weights, ensure, unsupported};

pub use crate::cuda::{Argument, Description, Launch};

/// An `IPluginV3` plugin over dense, row-major tensors. It is stored in a plan as the fields that it was
/// created from.
///
/// Nothing can check a kernel: [`Plugin::launches`] must give each the arguments that it declares, and it must
/// stay within its tensors.
pub trait Plugin: Send + Sync + Sized + 'static {
    /// The name that it is registered under, in the empty namespace.
    const NAME: &'static str;
    /// Change this when the fields or their meaning change.
    const VERSION: &'static str = "1";
    /// The number of input tensors.
    const INPUTS: usize = 1;
    /// The number of output tensors.
    const OUTPUTS: usize = 1;
    /// The fields that it takes, each with an empty value of its type. Any other is an error.
    const FIELDS: &'static [(&'static str, Field)];
    /// CUDA C++ with `extern "C" __global__` kernels and no `#include`. NVRTC compiles it on first use.
    const SOURCE: &'static str;

    /// Reads and checks the fields.
    fn new(fields: &Fields) -> Result<Self>;

    /// The outputs' types, or an error for input types that it has no kernel for.
    fn output_types(&self, inputs: &[DType]) -> Result<Vec<DType>>;

    /// The outputs' shapes. `sizes` are the values of the shape input, if there is one.
    fn output_shapes(&self, inputs: &[Vec<Dim>], sizes: &[Dim]) -> Result<Vec<Vec<Dim>>>;

    /// The kernels to launch, in order.
    fn launches(&self, inputs: &[Description], outputs: &[Description]) -> Result<Vec<Launch>>;

    /// Computes the outputs on the CPU. Without this, a model that uses the plugin cannot be verified,
    /// evaluated or calibrated for fp16.
    fn run_on_host(&self, inputs: &[Weights], outputs: &[Description]) -> Result<Vec<Weights>> {
        let _ = (inputs, outputs);
        unsupported!("the plugin {} has no host version", Self::NAME)
    }
}

/// Registers a type that implements [`Plugin`](crate::plugin::Plugin).
#[macro_export]
macro_rules! register_plugin {
    ($plugin:ty) => {
        $crate::__private::submit! { $crate::plugin::Creator::of::<$plugin>() }
        $crate::__private::submit! { $crate::plugin::Creator::host_version_of::<$plugin>() }
    };
}

/// Makes a `cdylib` a TensorRT plugin library, of the types listed.
///
/// The library works with `IPluginRegistry::loadLibrary`, with a plain `dlopen`, and with `LD_PRELOAD`.
#[macro_export]
macro_rules! export_plugins {
    ($($plugin:ty),+ $(,)?) => {
        #[allow(unsafe_code, non_snake_case)]
        const _: () = {
            static EXPORTS: $crate::__private::Exports =
                $crate::__private::Exports::new(&[$($crate::plugin::Creator::of::<$plugin>()),+]);

            #[used]
            #[unsafe(link_section = ".init_array")]
            static ON_LOAD: extern "C" fn() = {
                extern "C" fn on_load() {
                    EXPORTS.on_load();
                }
                on_load
            };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn setLoggerFinder(finder: *mut ::core::ffi::c_void) {
                // SAFETY: TensorRT passes its finder.
                unsafe { $crate::__private::set_logger_finder(finder) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn getCreators(count: &mut i32) -> *const usize {
                let creators = EXPORTS.offer();
                *count = creators.len() as i32;
                creators.as_ptr()
            }
        };
    };
}
