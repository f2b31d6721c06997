//! The nested tensors that `nn.TransformerEncoder` makes of a padded batch, kept as that batch and a mask.
//!
//! PyTorch nests a batch whose padding is all at the ends of its rows, and gives zeros for the padding. Any other
//! batch goes through the same layers with its mask. One network does for both, so the encoder is told that the
//! padding is at the ends, and the engine finds out whether to put zeros there.

use std::rc::Rc;

use crate::frontend::Operator;
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::{NestedTensor, Placeholder, Value};

impl Walk<'_> {
    /// The result of an operator that makes or reads a nested tensor, or `None` for any other.
    pub(crate) fn on_nested(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Result<Option<Value>> {
        let name = &*operator.schema.name;
        let batch = match (name, inputs) {
            ("aten::_nested_tensor_from_mask_left_aligned", _) if self.calls.in_encoder() => {
                self.calls.note_asked_for_padding();
                return Ok(Some(Value::bool(true)));
            }
            ("aten::_nested_tensor_from_mask", [padded, kept, _]) => {
                let batch = self.nest(padded, kept)?;
                return Ok(Some(Placeholder::Nested(batch).into()));
            }
            (_, [Value::Placeholder(placeholder), ..]) if let Placeholder::Nested(batch) = &**placeholder => {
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
                let inputs = [&[padded], weights, &[batch.hidden.clone(), Value::of_int(1)]].concat();
                let padded = self.only_result(operator, &inputs)?;
                Placeholder::Nested(NestedTensor { padded, ..batch }).into()
            }
            ("aten::to_padded_tensor", [fill, Value::List(sizes)]) => {
                let shape = padded.tensor_type().map(|ty| ty.shape);
                for (size, wanted) in shape.iter().flatten().zip(sizes.items()) {
                    let Value::Int(wanted) = wanted else {
                        return Err(Stop::unsupported(Placeholder::NESTED_REFUSAL));
                    };
                    self.builder.context().require_equal(size, wanted)?;
                }
                let filled = self.call_aten("unsqueeze", "", &[batch.filled, Value::of_int(2)])?;
                self.call_aten("masked_fill", "Scalar", &[padded, filled, fill.clone()])?
            }
            _ => return Err(Stop::unsupported(Placeholder::NESTED_REFUSAL)),
        }))
    }

    fn nest(&mut self, padded: &Value, kept: &Value) -> Result<NestedTensor> {
        // A nested row is as long as the number of positions that its mask keeps, wherever they are.
        let axis = Value::list(vec![Value::of_int(1)]);
        let lengths =
            self.call_aten("sum", "dim_IntList", &[kept.clone(), axis, Value::bool(true), Value::None])?;
        let ones = self.call_aten("eq", "Tensor", &[kept.clone(), kept.clone()])?;
        let ordinals = self.call_aten("cumsum", "", &[ones, Value::of_int(1), Value::None])?;
        let beyond = self.call_aten("gt", "Tensor", &[ordinals, lengths])?;
        if !self.calls.take_asked_for_padding() {
            return Ok(NestedTensor { padded: padded.clone(), hidden: beyond.clone(), filled: beyond });
        }
        let hidden = self.call_aten("logical_not", "", std::slice::from_ref(kept))?;
        let agree = self.call_aten("eq", "Tensor", &[hidden.clone(), beyond])?;
        let is_at_the_ends = self.call_aten("all", "", &[agree])?;
        let filled = self.call_aten("logical_and", "", &[hidden.clone(), is_at_the_ends])?;
        Ok(NestedTensor { padded: padded.clone(), hidden, filled })
    }
}
