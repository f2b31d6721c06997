//! The nested tensors that `nn.TransformerEncoder` makes of a padded batch, kept as that batch and a mask.
//!
//! PyTorch nests a batch whose padding is all at the ends of its rows, and gives zeros for the padding. Any other
//! batch goes through the same layers with its mask. One network does for both, so the encoder is told that the
//! padding is at the ends, and the engine finds out whether to put zeros there.

use std::rc::Rc;

use super::value::Value;
use super::{Step, Stop, Walk};
use crate::frontend::Operator;

const REFUSAL: &str = "it uses a nested tensor, other than in the fused layers of `nn.TransformerEncoder`";

#[derive(Default)]
pub(super) struct Nesting {
    /// Whether the method being walked is an encoder's own.
    pub(super) in_encoder: bool,
    /// Whether that encoder has asked where its padding is.
    pub(super) has_asked: bool,
    /// What each placeholder stands for.
    batches: Vec<(Rc<str>, Batch)>,
}

#[derive(Clone)]
struct Batch {
    /// `[batch, length, features]`.
    padded: Value,
    /// `[batch, length]`: the positions that nothing attends to.
    hidden: Value,
    /// `[batch, length]`: the positions that are filled at the end.
    filled: Value,
}

impl Walk<'_> {
    /// The result of an operator that makes or reads a nested tensor, or `None` for any other.
    pub(super) fn on_nested(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Step<Option<Value>> {
        let name = &*operator.schema.name;
        let batch = match (name, inputs) {
            ("aten::_nested_tensor_from_mask_left_aligned", _) if self.nesting.in_encoder => {
                self.nesting.has_asked = true;
                return Ok(Some(Value::bool(true)));
            }
            ("aten::_nested_tensor_from_mask", [padded, kept, _]) => {
                let batch = self.batch(padded, kept)?;
                return Ok(Some(self.placeholder(batch)));
            }
            (_, [Value::Missing(placeholder), ..]) => {
                let found = self.nesting.batches.iter().find(|(own, _)| Rc::ptr_eq(own, placeholder));
                let Some((_, batch)) = found else { return Ok(None) };
                batch.clone()
            }
            _ => return Ok(None),
        };
        let padded = batch.padded.clone();
        Ok(Some(match (name, &inputs[1..]) {
            ("prim::is_nested", _) => Value::bool(true),
            ("aten::dim" | "prim::dtype" | "prim::device" | "prim::requires_grad" | "prim::is_cuda", _) => {
                self.only_result(operator, &[padded])?
            }
            ("aten::_transformer_encoder_layer_fwd", [weights @ .., Value::None, _]) => {
                // Type 1 is a mask of padding.
                let inputs = [&[padded], weights, &[batch.hidden.clone(), int(1)]].concat();
                let padded = self.only_result(operator, &inputs)?;
                self.placeholder(Batch { padded, ..batch })
            }
            ("aten::to_padded_tensor", [fill, Value::List(sizes)]) => {
                let shape = padded.tensors().pop().and_then(|x| x.content().ty()).map(|ty| ty.shape);
                for (size, wanted) in shape.iter().flatten().zip(sizes.items()) {
                    let Value::Int(wanted) = wanted else { return Err(Stop::unsupported(REFUSAL)) };
                    self.context().require_equal(size, wanted)?;
                }
                let filled = self.call_aten("unsqueeze", "", &[batch.filled, int(2)])?;
                self.call_aten("masked_fill", "Scalar", &[padded, filled, fill.clone()])?
            }
            _ => return Err(Stop::unsupported(REFUSAL)),
        }))
    }

    fn batch(&mut self, padded: &Value, kept: &Value) -> Step<Batch> {
        // A nested row is as long as the number of positions that its mask keeps, wherever they are.
        let axis = Value::list(vec![int(1)]);
        let lengths =
            self.call_aten("sum", "dim_IntList", &[kept.clone(), axis, Value::bool(true), Value::None])?;
        let ones = self.call_aten("eq", "Tensor", &[kept.clone(), kept.clone()])?;
        let ordinals = self.call_aten("cumsum", "", &[ones, int(1), Value::None])?;
        let beyond = self.call_aten("gt", "Tensor", &[ordinals, lengths])?;
        if !std::mem::take(&mut self.nesting.has_asked) {
            return Ok(Batch { padded: padded.clone(), hidden: beyond.clone(), filled: beyond });
        }
        let hidden = self.call_aten("logical_not", "", std::slice::from_ref(kept))?;
        let agree = self.call_aten("eq", "Tensor", &[hidden.clone(), beyond])?;
        let is_at_the_ends = self.call_aten("all", "", &[agree])?;
        let filled = self.call_aten("logical_and", "", &[hidden.clone(), is_at_the_ends])?;
        Ok(Batch { padded: padded.clone(), hidden, filled })
    }

    /// A value that any other operator refuses.
    fn placeholder(&mut self, batch: Batch) -> Value {
        let placeholder: Rc<str> = REFUSAL.into();
        self.nesting.batches.push((placeholder.clone(), batch));
        Value::Missing(placeholder)
    }
}

fn int(value: i64) -> Value {
    Value::Int(value.into())
}
