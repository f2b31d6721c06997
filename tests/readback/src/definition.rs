//! What `describe.cpp` says about a definition.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_void};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::Value;
use tch2trt_network::{DType, Result, Symbol, Weights, unsupported};

/// A copy of an `INetworkDefinition`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Definition {
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    pub(crate) layers: Vec<RawLayer>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) id: u64,
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) dtype: String,
    pub(crate) shape: Vec<i64>,
    pub(crate) names: Vec<Option<String>>,
}

/// One layer. An input that is not set is 0.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RawLayer {
    pub(crate) kind: String,
    pub(crate) inputs: Vec<u64>,
    pub(crate) outputs: Vec<u64>,
    #[serde(flatten)]
    parameters: HashMap<String, Value>,
    #[serde(default)]
    bytes: HashMap<String, ByteBuf>,
}

type Receive = unsafe extern "C" fn(*mut c_void, *const c_char);

unsafe extern "C" {
    fn describe(
        network: *mut c_void,
        logger: *mut c_void,
        parser: *const c_char,
        onnx: *const u8,
        size: usize,
        state: *mut c_void,
        receive: Receive,
    );
}

impl Definition {
    /// Copies `network`. With an `onnx` model, NVIDIA's parser fills it first, and `None` means that it refused.
    ///
    /// # Safety
    /// `network` must be a live `INetworkDefinition`, and `logger` a live `ILogger`.
    pub unsafe fn copy(network: *mut c_void, logger: *mut c_void, onnx: Option<&[u8]>) -> Option<Self> {
        let parser =
            CString::new(concat!(env!("TENSORRT_LIB_DIR"), "/libtensorrt_onnxparser_rtx.so.1")).ok()?;
        let (onnx, size) = onnx.map_or((std::ptr::null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let mut copy = None::<Self>;
        // SAFETY: the caller's promise, and `receive` gets the `Option<Self>` that it expects.
        unsafe { describe(network, logger, parser.as_ptr(), onnx, size, (&raw mut copy).cast(), receive) };
        copy
    }

    /// The dynamic sizes of the inputs. `range` gives the minimum, optimum and maximum of one axis of an input.
    pub fn symbols(&self, range: impl Fn(&str, usize) -> [i64; 3]) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        for port in &self.inputs {
            for (axis, name) in port.names.iter().enumerate().filter(|(axis, _)| port.shape[*axis] < 0) {
                let range = range(&port.name, axis);
                symbols.extend(name.iter().map(|name| Symbol::new(name, range, range[1])));
            }
        }
        symbols
    }
}

unsafe extern "C" fn receive(copy: *mut c_void, json: *const c_char) {
    // SAFETY: the text, and the weights that it gives the addresses of, are alive during this call.
    unsafe {
        let mut definition: Definition =
            serde_json::from_slice(CStr::from_ptr(json).to_bytes()).expect("describe.cpp writes JSON");
        for RawLayer { parameters, bytes, .. } in &mut definition.layers {
            for (key, weights) in parameters.iter().filter(|(_, weights)| weights["count"].as_u64() > Some(0))
            {
                let width = dtype(weights["type"].as_str().unwrap_or_default()).map_or(0, DType::size);
                let [address, count] =
                    ["address", "count"].map(|field| weights[field].as_u64().unwrap_or(0) as usize);
                let stored = |length| std::slice::from_raw_parts(address as *const u8, length);
                let halves =
                    |byte: &u8| [byte << 4, *byte].map(|high| (high.cast_signed() >> 4).cast_unsigned());
                let elements: Vec<_> = match weights["type"].as_str() {
                    Some("INT4") => stored(count.div_ceil(2)).iter().flat_map(halves).take(count).collect(),
                    _ => stored(count * width).to_vec(),
                };
                bytes.insert(key.clone(), ByteBuf::from(elements));
            }
        }
        *copy.cast() = Some(definition);
    }
}

/// The readers panic on a key that `describe.cpp` does not write.
impl RawLayer {
    pub(crate) fn text(&self, key: &str) -> &str {
        self.parameters[key].as_str().unwrap()
    }

    pub(crate) fn int(&self, key: &str) -> i64 {
        self.parameters[key].as_i64().unwrap()
    }

    pub(crate) fn flag(&self, key: &str) -> bool {
        self.int(key) != 0
    }

    pub(crate) fn axis(&self) -> usize {
        self.int("axis") as usize
    }

    pub(crate) fn float(&self, key: &str) -> f64 {
        self.text(key).parse().unwrap()
    }

    pub(crate) fn ints(&self, key: &str) -> Vec<i64> {
        Vec::deserialize(&self.parameters[key]).unwrap()
    }

    pub(crate) fn floats(&self, key: &str) -> Vec<f64> {
        Vec::<String>::deserialize(&self.parameters[key])
            .unwrap()
            .iter()
            .map(|text| text.parse().unwrap())
            .collect()
    }

    /// The axes in the bit mask `axes`.
    pub(crate) fn axes(&self) -> Vec<usize> {
        (0..8).filter(|axis| self.int("axes") >> axis & 1 == 1).collect()
    }

    /// The loop, conditional or attention that it is part of.
    pub(crate) fn group(&self) -> Option<i64> {
        self.parameters.get("group")?.as_i64()
    }

    pub(crate) fn has_input(&self, index: usize) -> bool {
        self.inputs.get(index).is_some_and(|id| *id != 0)
    }

    /// With no `shape`, as a vector.
    pub(crate) fn weights(&self, key: &str, shape: Option<&[i64]>) -> Result<Weights> {
        let weights = &self.parameters[key];
        let bytes = self.bytes.get(key).cloned().unwrap_or_default();
        let count = [weights["count"].as_i64().unwrap()];
        Weights::new(dtype(weights["type"].as_str().unwrap())?, shape.unwrap_or(&count), bytes)
    }

    /// The one of `choices` that the enum `key` names.
    pub(crate) fn choose<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        match choices.iter().find(|(name, _)| *name == self.text(key)) {
            Some((_, choice)) => Ok(*choice),
            None => unsupported!("{} with {key} {}", self.kind, self.text(key)),
        }
    }
}

pub(crate) fn dtype(name: &str) -> Result<DType> {
    match name {
        "FLOAT" | "HALF" | "BF16" | "INT8" | "UINT8" | "INT32" | "INT64" | "BOOL" => name.parse(),
        "FP8" => Ok(DType::F8),
        "INT4" => Ok(DType::I4),
        _ => unsupported!("a type of 8 bits or fewer"),
    }
}
