//! 8-bit integers, which TensorRT has only as inputs and outputs, to cast to and from floats, and as
//! quantized values.

use std::collections::HashSet;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{DType, Layer, Network, Tensor};

use crate::host::Host;
use crate::passes::rewrite::{Built, Outcome, cast, copy, rewrite};

/// Computes every `U8` and `I8` tensor as `I32`, wrapped around wherever PyTorch's would overflow.
pub(crate) fn widen(_: &dyn Host, network: &Network) -> Outcome {
    let mut tensors = network.nodes().iter().flat_map(|node| node.inputs.iter().chain(&node.outputs));
    if !tensors.any(|x| is_byte(x.dtype())) {
        return Ok(None);
    }
    // Sums and products may wrap around once, at their end. A long chain of wraps takes the builder minutes.
    let needing_wrapped = network
        .nodes()
        .iter()
        .filter(|node| !matches!(node.layer, Layer::Binary(Binary::Add | Binary::Sub | Binary::Mul)));
    let must_wrap: HashSet<_> = needing_wrapped
        .flat_map(|node| &node.inputs)
        .chain(network.outputs().iter().map(|port| &port.tensor))
        .map(Tensor::id)
        .collect();
    rewrite(network, |new, node, inputs| {
        if let (Layer::Cast(to), [x]) = (&node.layer, inputs)
            && is_byte(x.dtype())
            && to.is_float()
        {
            let float = as_float(new, x)?;
            return Ok(vec![cast(new, &float, *to)?]);
        }
        if let (Layer::Dequantize { .. }, [levels, scale]) = (&node.layer, inputs) {
            let levels =
                if levels.dtype() == DType::I32 { requantized(new, levels)? } else { levels.clone() };
            return copy(new, node, &[levels, scale.clone()]);
        }
        if let Layer::Plugin(_) = node.layer {
            let own = |(old, x): (&Tensor, &Tensor)| {
                if old.dtype() == x.dtype() { Ok(x.clone()) } else { narrowed(new, x, old.dtype()) }
            };
            let inputs = node.inputs.iter().zip(inputs).map(own).collect::<Built<Vec<_>>>()?;
            return copy(new, node, &inputs);
        }
        let inputs = inputs.iter().map(|x| widened(new, x)).collect::<Built<Vec<_>>>()?;
        let dtype = node.outputs[0].dtype();
        let mut outputs = match &node.layer {
            Layer::Cast(to) => vec![cast(new, &inputs[0], if is_byte(*to) { DType::I32 } else { *to })?],
            _ => copy(new, node, &inputs)?,
        };
        if is_byte(dtype) && may_overflow(&node.layer) && must_wrap.contains(&node.outputs[0].id()) {
            let mut ctx = Context::new(new);
            let lowest = if dtype == DType::I8 { -128 } else { 0 };
            let above_lowest = ctx.sub(&outputs[0], lowest)?;
            let turns = ctx.floor_div(above_lowest, 256)?;
            let excess = ctx.mul(turns, 256)?;
            outputs[0] = ctx.sub(&outputs[0], excess)?;
        }
        // `rewrite` casts outputs back to their own types, which has to be from a float.
        for (old, x) in node.outputs.iter().zip(&mut outputs) {
            if is_byte(old.dtype())
                && !is_quantized(new, x)
                && network.outputs().iter().any(|port| port.tensor == *old)
            {
                *x = narrowed(new, x, old.dtype())?;
            }
        }
        Ok(outputs)
    })
    .map(Some)
}

fn widened(new: &mut Network, x: &Tensor) -> Built<Tensor> {
    if !is_byte(x.dtype()) {
        return Ok(x.clone());
    }
    let float = as_float(new, x)?;
    cast(new, &float, DType::I32)
}

fn as_float(new: &mut Network, x: &Tensor) -> Built<Tensor> {
    if !is_quantized(new, x) {
        return cast(new, x, DType::F32);
    }
    let one = Context::new(new).cast(1, DType::F32)?;
    new.add_one(Layer::Dequantize { axis: None }, &[x, &one])
}

fn requantized(new: &mut Network, levels: &Tensor) -> Built<Tensor> {
    let float = new.add_one(Layer::Cast(DType::F32), &[levels])?;
    let one = Context::new(new).cast(1, DType::F32)?;
    new.add_one(Layer::Quantize { to: DType::I8, axis: None }, &[&float, &one])
}

fn is_quantized(network: &Network, x: &Tensor) -> bool {
    network.producer(x).is_some_and(|node| matches!(node.layer, Layer::Quantize { .. }))
}

fn narrowed(new: &mut Network, x: &Tensor, dtype: DType) -> Built<Tensor> {
    let float = as_float(new, x)?;
    cast(new, &float, dtype)
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

fn may_overflow(layer: &Layer) -> bool {
    match layer {
        Layer::Binary(op) => !matches!(op, Binary::Min | Binary::Max),
        Layer::Cast(_) | Layer::Unary(Unary::Abs) | Layer::Reduce { .. } | Layer::CumulativeSum { .. } => {
            true
        }
        _ => false,
    }
}
