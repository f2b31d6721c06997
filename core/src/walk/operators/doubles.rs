//! Which results are f64 in PyTorch. The engine computes them in f32, and constants are folded exactly.

use tch2trt_network::DType;
use tch2trt_network::layer::Reduce;

use crate::frontend::Schema;
use crate::host;
use crate::walk::Walk;
use crate::walk::stop::Result;
use crate::walk::values::schemas::argument;
use crate::walk::values::value::{Content, Value};

/// f32 holds every integer up to this.
const LARGEST_EXACT: i64 = 1 << 24;

impl Walk<'_> {
    /// Makes a run fail if an integer that this operator turns into f64 would lose digits in f32.
    pub(super) fn check_integers_fit(&mut self, schema: &Schema, inputs: &[Value]) -> Result<()> {
        let operands = ["self", "other", "src"].into_iter().filter_map(|name| argument(schema, inputs, name));
        let only_shape = schema.name.ends_with("_like") || schema.name.starts_with("aten::new_");
        for operand in operands.flat_map(Value::tensors).filter(|_| !only_shape) {
            let Content::Network(x) = operand.content() else { continue };
            let mut ctx = self.builder.context();
            let always_fits = || ctx.value_range(&x).iter().all(|end| end.abs() <= LARGEST_EXACT as f64);
            if !x.dtype().is_integer() || always_fits() || ctx.is_in_loop() {
                continue;
            }
            let above = ctx.greater(&x, LARGEST_EXACT)?;
            let below = ctx.less(&x, -LARGEST_EXACT)?;
            let outside = ctx.or(above, below)?;
            let outside = ctx.cast(outside, DType::I32)?;
            let count = ctx.reduce(Reduce::Sum, &outside, &(0..x.rank()).collect::<Vec<_>>())?;
            let fits = ctx.equal(count, 0)?;
            ctx.check(
                &fits,
                "an integer is beyond 2^24, and the engine computes the model's float64 in float32",
            )?;
        }
        Ok(())
    }
}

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
