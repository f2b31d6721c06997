//! Which results are f64 in PyTorch. The engine computes them in f32, and constants are folded exactly.

use tch2trt_network::DType;

use crate::frontend::Schema;
use crate::host;
use crate::walk::values::schemas::argument;
use crate::walk::values::value::{Content, Value};

/// Whether the operator's floating-point results are f64, by PyTorch's rules of promotion.
pub(super) fn gives_doubles(schema: &Schema, inputs: &[Value]) -> bool {
    if let Some(code) = argument(schema, inputs, "dtype").and_then(Value::int) {
        return host::part_type(code).or(DType::from_torch(code)) == Some(DType::F64);
    }
    let operands = type_source(schema, inputs).map_or(inputs, std::slice::from_ref);
    let contents = operands.iter().flat_map(Value::tensors).map(|tensor| tensor.content());
    let floats: Vec<_> = contents
        .filter(|content| !content.is_number() && !matches!(content, Content::Size(..)))
        .filter_map(|content| content.ty().filter(|ty| ty.dtype.is_float()))
        .collect();
    let has_axes = floats.iter().any(|ty| !ty.shape.is_empty());
    floats.iter().any(|ty| ty.dtype == DType::F64 && ty.shape.is_empty() != has_axes)
}

/// The one operand whose type the result takes, for an operator that does not promote.
pub(super) fn type_source<'a>(schema: &Schema, inputs: &'a [Value]) -> Option<&'a Value> {
    let first = schema.arguments.first()?;
    match schema.name.trim_start_matches("aten::") {
        "to" | "type_as" => argument(schema, inputs, "other"),
        "copy" | "fill" | "slice_scatter" | "select_scatter" => inputs.first(),
        name if name.ends_with("_as") || first.is_written => inputs.first(),
        _ => argument(schema, inputs, "out"),
    }
}
