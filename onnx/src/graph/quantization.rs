//! Quantization and dequantization.

use tch2trt_network::{DType, Dim, Tensor, Weights};

use super::{Value, Writer};
use crate::proto::{self, AttributeProto as Attribute};

/// The opset that brought int4 and scales for blocks.
const OPSET_WITH_BLOCKS: i64 = 21;

impl Writer {
    pub(super) fn quantize(
        &mut self,
        x: &Tensor,
        scale: &Tensor,
        to: DType,
        axis: Option<usize>,
    ) -> Result<Value, String> {
        let mut inputs = vec![self.value(x), self.value(scale)];
        let mut attributes = layout(x, scale, axis);
        if self.needs_int4_extension(to, x, scale)? {
            return Ok(self.int4_quantize(&inputs, attributes));
        }
        if to == DType::I4 {
            attributes.push(Attribute::int("output_dtype", i32::from(proto::data_type(to))));
        } else {
            inputs.push(self.zero_point(to, scale));
        }
        Ok(self.op_with_outputs("QuantizeLinear", &inputs, attributes, 1).remove(0))
    }

    pub(super) fn dequantize(
        &mut self,
        levels: &Tensor,
        scale: &Tensor,
        axis: Option<usize>,
    ) -> Result<Value, String> {
        let attributes = layout(levels, scale, axis);
        let scales = self.value(scale);
        if self.needs_int4_extension(levels.dtype(), levels, scale)? {
            // This opset cannot store int4, so the builder makes the levels again from their values.
            let levels = match levels.weights().zip(scale.weights()).zip(axis) {
                Some(((levels, scale), axis)) => {
                    let weights = self.constant(&dequantized(levels, scale, axis), levels.shape());
                    self.int4_quantize(&[weights, scales.clone()], attributes.clone())
                }
                None => self.value(levels),
            };
            return Ok(self.int4_dequantize(&[levels, scales], attributes));
        }
        let mut inputs = vec![self.value(levels), scales];
        if levels.dtype() != DType::I4 {
            inputs.push(self.zero_point(levels.dtype(), scale));
        }
        Ok(self.op_with_outputs("DequantizeLinear", &inputs, attributes, 1).remove(0))
    }

    fn needs_int4_extension(&self, levels: DType, x: &Tensor, scale: &Tensor) -> Result<bool, String> {
        match (levels == DType::I4, has_blocks(x, scale)) {
            _ if self.opset >= OPSET_WITH_BLOCKS => Ok(false),
            (is_int4, has_blocks) if is_int4 == has_blocks => Ok(is_int4),
            _ => Err(format!("opset {} has no form for {levels} with such scales", self.opset)),
        }
    }

    /// It is what tells a quantization its type.
    fn zero_point(&mut self, levels: DType, scale: &Tensor) -> Value {
        let shape = Dim::constants(scale.shape()).unwrap_or_default();
        let zeros = Weights::vector(levels, (0..shape.iter().product()).map(|_: i64| 0));
        self.constant(&zeros, &shape)
    }
}

/// A vector's scales are for blocks only if there are fewer of them than of its elements.
fn has_blocks(x: &Tensor, scale: &Tensor) -> bool {
    scale.rank() == x.rank() && (x.rank() > 1 || scale.shape() != x.shape())
}

fn layout(x: &Tensor, scale: &Tensor, axis: Option<usize>) -> Vec<Attribute> {
    let Some(axis) = axis else { return Vec::new() };
    let block = x.size(axis).floor_div(scale.size(axis)).constant().filter(|_| has_blocks(x, scale));
    std::iter::once(Attribute::axis(axis))
        .chain(block.map(|size| Attribute::int("block_size", size)))
        .collect()
}

/// Each level times the scale of its block.
fn dequantized(levels: &Weights, scale: &Weights, axis: usize) -> Weights {
    let scales: Vec<_> = scale.values().map(|scale| scale.to_f64()).collect();
    let inner = levels.shape()[axis + 1..].iter().product::<i64>() as usize;
    let block = (levels.shape()[axis] / scale.shape()[axis]) as usize;
    let scale_at = |index: usize| scales[index / inner / block * inner + index % inner];
    Weights::vector(
        scale.dtype(),
        levels.values().enumerate().map(|(index, level)| level.to_f64() * scale_at(index)),
    )
}
