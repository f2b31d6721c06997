//! The text of `config.pbtxt`.

use std::fmt::Write;

use tch2trt_network::DType;

use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::manifest::{Flavor, Size, TensorSpec};

/// With a `max_batch_size` of 0, nothing is batched.
pub(super) fn config(manifest: &Manifest, name: &str, max_batch_size: i64) -> Result<String> {
    let python = manifest.tensorrt.flavor == Flavor::Rtx;
    let kind = if python { "backend: \"python\"" } else { "platform: \"tensorrt_plan\"" };
    let mut text = format!("name: {}\n{kind}\nmax_batch_size: {max_batch_size}\n", quoted(name));
    for (section, tensors) in [("input", &manifest.inputs), ("output", &manifest.outputs)] {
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
    Ok(if max_batch_size > 0 { text + "dynamic_batching {}\n" } else { text })
}

fn block(tensor: &TensorSpec, batched: bool, python: bool) -> Result<String> {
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
    Ok(format!("  name: {}\n  data_type: TYPE_{data_type}\n  dims: {dims}\n", quoted(&tensor.name)))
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
