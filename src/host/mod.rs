//! libtorch as the compiler's host, through `tch` and `bridge.cpp`.
#![allow(unsafe_code)]

mod script;
mod tensor;
mod values;

use std::ffi::{CStr, CString, c_char};
use std::path::Path;

use tch2trt_core::host::{Data, Error, Extension, Host, Mode, Result, Script, Tensor};
use tch2trt_network::Weights;
use tch2trt_tensorrt::manifest::Distribution;

pub use self::tensor::{from_tch, to_tch};
pub(crate) use self::tensor::{message, named_from_tch, named_to_tch};
use self::values::{Item, Sink, encode_all, exchange};

#[allow(improper_ctypes, reason = "C++ only hands back the pointers to Rust's types")]
unsafe extern "C" {
    fn t2t_operator_schema(name: *const c_char, overload: *const c_char, sink: Sink) -> bool;
    fn t2t_operator_call(
        name: *const c_char,
        overload: *const c_char,
        arguments: *const Item,
        limit: usize,
        sink: Sink,
    ) -> bool;
    fn t2t_operator_declare(schema: *const c_char, source: *const c_char, sink: Sink) -> bool;
    fn t2t_operator_retract(schema: *const c_char, sink: Sink) -> bool;
    fn t2t_current_stream(device: i8, sink: Sink) -> bool;
    fn t2t_ties_order_by_index(wanted: bool, sink: Sink) -> bool;
    fn t2t_noise_supply(draws: *const Item, sink: Sink) -> bool;
    safe fn t2t_gradients_record(wanted: bool) -> bool;
    safe fn t2t_tracing_abandon();
}

/// The libtorch that this program is linked with.
pub static LIBTORCH: &dyn Host = &Libtorch;

struct Libtorch;

impl Host for Libtorch {
    fn version(&self) -> String {
        env!("TCH2TRT_TORCH_VERSION").into()
    }

    fn schema(&self, name: &str, overload: &str) -> Result<Option<Data>> {
        let name = c_string(name)?;
        let overload = c_string(overload)?;
        // SAFETY: the strings outlive the call.
        let schema = exchange(|sink| unsafe { t2t_operator_schema(name.as_ptr(), overload.as_ptr(), sink) })?;
        Ok(Some(schema).filter(|schema| !matches!(schema, Data::None)))
    }

    fn call(&self, name: &str, overload: &str, arguments: &[Data], most_bytes: usize) -> Result<Vec<Data>> {
        let name = c_string(name)?;
        let overload = c_string(overload)?;
        let items = encode_all(arguments);
        // SAFETY: the strings outlive the call, and `items` is one whole list that borrows from `arguments`. The
        // bridge checks their number, and libtorch their types.
        let results = exchange(|sink| unsafe {
            t2t_operator_call(name.as_ptr(), overload.as_ptr(), items.as_ptr(), most_bytes, sink)
        });
        match results {
            Ok(Data::List(results)) => Ok(results),
            Ok(_) => Err("the bridge sent malformed results".into()),
            Err(error) => {
                let message = error.to_string();
                let bytes =
                    message.strip_prefix("over the allocation limit: ").and_then(|bytes| bytes.parse().ok());
                Err(bytes.map_or(error, Error::TooLarge))
            }
        }
    }

    fn tensor(&self, weights: &Weights) -> Result<Tensor> {
        tensor::from_weights(weights)
    }

    fn load_script(&self, path: &Path, gpu: Option<usize>) -> Result<Box<dyn Script>> {
        Ok(Box::new(script::Module::load(path, gpu)?))
    }

    fn extend(&self, extension: Extension<'_>) -> Result<()> {
        match extension {
            Extension::Library(path) => load_library(path),
            Extension::Declare { schema, source } => {
                let schema = c_string(schema)?;
                let source = c_string(source.unwrap_or_default())?;
                // SAFETY: the strings outlive the call.
                exchange(|sink| unsafe { t2t_operator_declare(schema.as_ptr(), source.as_ptr(), sink) })
                    .map(drop)
            }
            Extension::Retract(schema) => {
                let schema = c_string(schema)?;
                // SAFETY: the string outlives the call.
                exchange(|sink| unsafe { t2t_operator_retract(schema.as_ptr(), sink) }).map(drop)
            }
        }
    }

    fn within(&self, mode: Mode, body: &mut dyn FnMut()) -> Result<bool> {
        match mode {
            Mode::Gradients => {
                let before = t2t_gradients_record(true);
                body();
                t2t_gradients_record(before);
                Ok(false)
            }
            Mode::Noise(draws) => {
                let pair = |(distribution, values): &(Distribution, Tensor)| {
                    Data::Tuple(vec![(*distribution == Distribution::Normal).into(), values.into()])
                };
                let supply = |pairs: &[Data]| {
                    let items = encode_all(pairs);
                    // SAFETY: `items` is one whole list that borrows from `pairs`, and the bridge keeps its own
                    // references to the tensors.
                    exchange(|sink| unsafe { t2t_noise_supply(items.as_ptr(), sink) })
                };
                supply(&draws.iter().map(pair).collect::<Vec<_>>())?;
                body();
                supply(&[]).map(|_| true)
            }
            Mode::TiesByIndex => {
                // SAFETY: the sink outlives the call.
                let order = |wanted| exchange(|sink| unsafe { t2t_ties_order_by_index(wanted, sink) });
                order(true)?;
                body();
                Ok(matches!(order(false)?, Data::Bool(true)))
            }
        }
    }

    fn enable_cuda(&self) -> bool {
        load_library("libtorch_cuda.so".as_ref()).is_ok() && tch::Cuda::is_available()
    }

    fn current_stream(&self, gpu: usize) -> Result<usize> {
        // SAFETY: libtorch checks the device.
        match exchange(|sink| unsafe { t2t_current_stream(gpu as i8, sink) })? {
            Data::Int(address) => Ok(address as usize),
            _ => Err("the bridge sent no stream".into()),
        }
    }
}

/// Ends this thread's tracing, which tch leaves on when the traced code fails.
pub(crate) fn abandon_tracing() {
    t2t_tracing_abandon();
}

/// Loads a library that extends libtorch, for the life of the process.
fn load_library(path: &Path) -> Result<()> {
    // SAFETY: this runs the initialisers of the library that the user named, or of libtorch's own.
    let library = unsafe { libloading::Library::new(path) };
    library.map(std::mem::forget).map_err(|error| {
        std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string).into()
    })
}

/// These are the model's own, or about libtorch's deprecations, and say nothing of the conversion.
#[unsafe(no_mangle)]
unsafe extern "C" fn t2t_torch_warned(message: *const c_char) {
    // SAFETY: the bridge passes a string that lives through the call.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy();
    // The program's logger may panic, and that must not reach C++.
    let _ = std::panic::catch_unwind(|| log::debug!("libtorch warns: {message}"));
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text).map_err(|_| "a name holds a NUL character".into())
}
