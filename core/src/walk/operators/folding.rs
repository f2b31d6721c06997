//! Running operators on constants, within limits.

use tch2trt_network::Origin;

use crate::frontend::Operator;
use crate::host::{self, Data};
use crate::limits::FOLDED_BYTES;
use crate::walk::state::budget::{Budget, too_much_folded};
use crate::walk::stop::{Result, Stop};
use crate::walk::values::containers;
use crate::walk::values::value::{Content, Value};

/// Any constant may be this large, whatever it is made from.
const SMALL_BYTES: usize = 16 << 20;

/// The results, unless one would be both large and much larger than the inputs.
pub(crate) fn fold_if_small(
    budget: &mut Budget,
    operator: &Operator,
    inputs: &[Data],
    origin: &Origin,
) -> Result<Option<Vec<Value>>> {
    fold_within(budget, SMALL_BYTES, operator, inputs, origin).map(Result::ok)
}

pub(crate) fn fold(
    budget: &mut Budget,
    operator: &Operator,
    inputs: &[Data],
    origin: &Origin,
) -> Result<Vec<Value>> {
    let folded = fold_within(budget, FOLDED_BYTES[0], operator, inputs, origin)?;
    folded.map_err(|bytes| {
        too_much_folded(format!("{origin} makes a constant of {bytes} bytes"), FOLDED_BYTES[0])
    })
}

/// Runs the operator. The inner error is the size of a tensor that was more than `growth` beyond what the inputs
/// account for.
fn fold_within(
    budget: &mut Budget,
    growth: usize,
    operator: &Operator,
    inputs: &[Data],
    origin: &Origin,
) -> Result<Result<Vec<Value>, usize>> {
    let schema = &operator.schema;
    // A cast from fp16 to f64 makes weights four times as large.
    let accounted = 4 * stored_bytes(inputs);
    let mut inputs = inputs.to_vec();
    for (_, input) in schema.arguments.iter().zip(&mut inputs).filter(|(parameter, _)| parameter.is_written) {
        if let Data::Tensor(tensor) = input {
            *tensor = tensor.copy()?;
        }
    }
    let results = match operator.call_within(accounted.saturating_add(growth), &inputs) {
        Ok(results) => results,
        Err(host::Error::TooLarge(bytes)) => return Ok(Err(bytes)),
        Err(host::Error::Other(message)) => return Err(Stop::Invalid(message)),
    };
    budget.count_folded(stored_bytes(&results).saturating_sub(accounted), origin)?;
    for result in &results {
        match result {
            Data::Str(text) => containers::check_length(text.len())?,
            // Whatever the memory held would make conversions differ from run to run.
            Data::Tensor(tensor) if schema.name.contains("empty") => drop(tensor.clone().zero_()?),
            _ => {}
        }
    }
    Ok(Ok(results
        .iter()
        .map(|data| Value::of(data, &mut |tensor| Value::of_content(Content::known(tensor))))
        .collect()))
}

/// The memory that the tensors take. A broadcast counts for what it stores.
fn stored_bytes(values: &[Data]) -> usize {
    let bytes = |x: &host::Tensor| Some(x.without_broadcast().ok()?.numel() * x.ty()?.dtype.size());
    values.iter().flat_map(Data::tensors).filter_map(bytes).sum()
}
