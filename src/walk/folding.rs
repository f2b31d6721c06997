//! Running operators on constants, within limits.

use super::value::{Content, Value};
use super::{Step, Stop, Walk, containers};
use crate::frontend::{Data, Failure, Operator};
use crate::limits::{self, FOLDED_BYTES};
use crate::tensors;

/// Any constant may be this large, whatever it is made from.
const SMALL_BYTES: usize = 16 << 20;

impl Walk<'_> {
    /// The results, unless one would be both large and much larger than the inputs.
    pub(super) fn fold_if_small(&mut self, operator: &Operator, inputs: &[Data]) -> Step<Option<Vec<Value>>> {
        self.fold_within(SMALL_BYTES, operator, inputs).map(Result::ok)
    }

    pub(super) fn fold(&mut self, operator: &Operator, inputs: &[Data]) -> Step<Vec<Value>> {
        let folded = self.fold_within(FOLDED_BYTES[0], operator, inputs)?;
        folded.map_err(|bytes| {
            over_limit(format!("{} makes a constant of {bytes} bytes", self.origin), FOLDED_BYTES[0])
        })
    }

    /// The inner error is the size of a tensor that was more than `growth` beyond what the inputs account for.
    fn fold_within(
        &mut self,
        growth: usize,
        operator: &Operator,
        inputs: &[Data],
    ) -> Step<Result<Vec<Value>, usize>> {
        // A cast from fp16 to f64 makes weights four times as large.
        let (schema, accounted) = (&operator.schema, 4 * stored_bytes(inputs));
        let mut inputs = inputs.to_vec();
        for (_, input) in
            schema.arguments.iter().zip(&mut inputs).filter(|(parameter, _)| parameter.is_written)
        {
            if let Data::Tensor(tensor) = input {
                *tensor = tensor.copy();
            }
        }
        let results = match operator.call_within(accounted.saturating_add(growth), &inputs) {
            Ok(results) => results,
            Err(Failure::TooLarge(bytes)) => return Ok(Err(bytes)),
            Err(Failure::Other(message)) => return Err(Stop::Invalid(message)),
        };
        self.folded_bytes += stored_bytes(&results).saturating_sub(accounted);
        if self.folded_bytes > FOLDED_BYTES[1] {
            return Err(over_limit(
                format!("up to {}, the model makes {} bytes of constants", self.origin, self.folded_bytes),
                FOLDED_BYTES[1],
            ));
        }
        for result in &results {
            match result {
                Data::Str(text) => containers::check_length(text.len())?,
                // Whatever the memory held would make conversions differ from run to run.
                Data::Tensor(tensor) if schema.name.contains("empty") => {
                    drop(tensor.shallow_clone().f_zero_()?)
                }
                _ => {}
            }
        }
        Ok(Ok(results
            .iter()
            .map(|data| Value::of(data, &mut |tensor| Value::of_content(Content::known(tensor))))
            .collect()))
    }
}

fn over_limit(what: String, bytes: usize) -> Stop {
    Stop::Failed(limits::exceeded(what, format!("{} GiB of folded constants", bytes >> 30)).into())
}

/// A broadcast counts for what it stores.
fn stored_bytes(values: &[Data]) -> usize {
    let bytes = |x: &tch::Tensor| {
        Some(tensors::without_broadcast(x).ok()?.numel() * tensors::type_of(x)?.dtype.size())
    };
    values.iter().flat_map(Data::tensors).filter_map(bytes).sum()
}
