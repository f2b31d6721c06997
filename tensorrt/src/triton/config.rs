//! The text of `config.pbtxt`.

use std::fmt::Write;

use tch2trt_network::DType;
use tch2trt_network::program::{Error, Result};

use crate::manifest::{Flavor, Manifest, Size, State, TensorSpec};

/// How many sequences each instance of a model with state works on at a time. The rest wait for one to end.
const OPEN_SEQUENCES: usize = 16;
/// Triton's own default of one second would drop the state of a client that pauses.
const IDLE_MICROSECONDS: u64 = 60_000_000;

/// What Triton's TensorRT back end would have to do for this engine, and cannot.
pub(super) fn obstacle(manifest: &Manifest) -> Option<&'static str> {
    if manifest.tensorrt.flavor == Flavor::Rtx {
        Some("load TensorRT-RTX's plans")
    } else if manifest.state.iter().any(|state| state.in_place) {
        // It gives a state's input and output two addresses, whatever the configuration says.
        Some("update a cache in place")
    } else if !manifest.weights.is_empty() {
        Some("hold swappable weights")
    } else {
        None
    }
}

/// With a `max_batch_size` of 0, nothing is batched.
pub(super) fn config(manifest: &Manifest, name: &str, max_batch_size: i64) -> Result<String> {
    let python = obstacle(manifest).is_some();
    let kind = if python { "backend: \"python\"" } else { "platform: \"tensorrt_plan\"" };
    let mut text = format!("name: {}\n{kind}\nmax_batch_size: {max_batch_size}\n", quoted(name));
    for (section, tensors) in [("input", &manifest.call_inputs()), ("output", &manifest.call_outputs())] {
        for tensor in tensors {
            let mut fields = block(tensor, max_batch_size > 0, python)?;
            // Only our own runner can draw what a client leaves out.
            if python && manifest.noise.iter().any(|noise| noise.input == tensor.name) {
                fields += "  optional: true\n";
            }
            let _ = writeln!(text, "{section} {{\n{fields}}}");
        }
    }
    if !python && manifest.profiles.len() > 1 {
        let all: Vec<_> = (0..manifest.profiles.len()).map(|index| format!("\"{index}\"")).collect();
        let _ = writeln!(text, "instance_group {{\n  kind: KIND_GPU\n  profile: [{}]\n}}", all.join(", "));
    }
    if !manifest.state.is_empty() {
        text += &sequence_batching(&manifest.state, python)?;
    }
    Ok(if max_batch_size > 0 { text + "dynamic_batching {}\n" } else { text })
}

/// The name of the file in `initial_state/` that holds a state's first value. It follows from the content, so the
/// configuration of another first value differs.
pub(super) fn first_value_file(state: &State) -> Result<String> {
    let value = state.first_value()?;
    Ok(format!("{}-{:08x}.bin", value.bytes().len(), crc32fast::hash(value.bytes())))
}

/// Triton keeps the state for its TensorRT back end. Its Python back end has no such service, so there our runner
/// keeps the state, and is told which sequence each request belongs to.
fn sequence_batching(states: &[State], python: bool) -> Result<String> {
    let mut text = format!(
        "sequence_batching {{\n  max_sequence_idle_microseconds: {IDLE_MICROSECONDS}\n  \
         oldest {{ max_candidate_sequences: {OPEN_SEQUENCES} }}\n"
    );
    if python {
        for (name, kind) in [("start", "START"), ("end", "END")] {
            let control = format!("kind: CONTROL_SEQUENCE_{kind} bool_false_true: [false, true]");
            let _ = writeln!(text, "  control_input {{ name: \"sequence.{name}\" control {{ {control} }} }}");
        }
        return Ok(text + "}\n");
    }
    for state in states {
        let sizes: Vec<_> = state.shape.iter().copied().map(Size::Fixed).collect();
        let tensor = TensorSpec { name: state.input.clone(), dtype: state.dtype, shape: sizes };
        let typed = type_and_dims(&tensor, false, python)?.replace('\n', " ");
        let first = if state.starts_at_zero() {
            "zero_data: true".into()
        } else {
            format!("data_file: {}", quoted(&first_value_file(state)?))
        };
        let _ = writeln!(
            text,
            "  state {{\n    input_name: {}\n    output_name: {}\n  {typed}\n    \
             use_same_buffer_for_input_output: false\n    initial_state {{ name: \"first\"{typed}{first} }}\n  }}",
            quoted(&state.input),
            quoted(&state.output),
        );
    }
    Ok(text + "}\n")
}

fn block(tensor: &TensorSpec, batched: bool, python: bool) -> Result<String> {
    Ok(format!("  name: {}\n{}", quoted(&tensor.name), type_and_dims(tensor, batched, python)?))
}

fn type_and_dims(tensor: &TensorSpec, batched: bool, python: bool) -> Result<String> {
    let refuse = |problem: &str| {
        Err(Error::Serving(format!("Triton cannot serve `{}`: {problem}", tensor.name.escape_debug())))
    };
    let data_type = match tensor.dtype {
        DType::F32 => "FP32",
        DType::F16 => "FP16",
        DType::BF16 if !python => "BF16",
        DType::I64 => "INT64",
        DType::I32 => "INT32",
        DType::I8 => "INT8",
        DType::U8 => "UINT8",
        DType::Bool => "BOOL",
        other => return refuse(&format!("this back end has no {other}")),
    };
    if tensor.name.contains(char::is_whitespace) {
        return refuse("its name holds a space; convert with --input-names or --output-names");
    } else if tensor.shape.contains(&Size::Fixed(0)) {
        return refuse("it is always empty");
    }
    let size = |size: &Size| if let Size::Fixed(size) = size { size.to_string() } else { "-1".into() };
    let dims = match &tensor.shape[usize::from(batched)..] {
        [] if batched => "[1]\n  reshape { shape: [] }".into(),
        // A tensor of rank 0 has this shape in the plan.
        [] => "[1]".into(),
        sizes => format!("[{}]", sizes.iter().map(size).collect::<Vec<_>>().join(", ")),
    };
    Ok(format!("  data_type: TYPE_{data_type}\n  dims: {dims}\n"))
}

/// A string in protobuf's text format.
fn quoted(text: &str) -> String {
    let byte = |byte: u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(byte).collect::<String>())
}
