//! Putting quantization into a network where TensorRT looks for it.
//!
//! Each quantized layer has its weights and its input dequantized right before it, and never its output: that is
//! quantized only as the next layer's input, so that a bias and an activation fuse first. The other operand of an
//! addition after a convolution is quantized too, which lets the two become one kernel.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use tch2trt_network::converter::Context;
use tch2trt_network::{DType, Dim, Layer, Network, Tensor, TensorId, Weights};

use super::layers::Quantizable;
use crate::Result;
use crate::passes::rewrite::{Built, cast, copy, rewrite};

/// How a tensor is quantized for the layers that read it.
#[derive(Clone)]
pub(crate) struct InputScale {
    pub(crate) scale: f64,
    /// What each channel is first multiplied by. The weights that read it have been divided by the same.
    pub(crate) smoothing: Option<Vec<f64>>,
}

/// The weights of one layer.
#[derive(Clone)]
pub(crate) struct QuantizedLayer {
    /// `[output channels, the rest]`, in the quantized type.
    pub(crate) levels: Weights,
    /// One for each output channel, or for each block of each.
    pub(crate) scales: Weights,
    /// What to add to each output channel, to take out the mean of its error.
    pub(crate) correction: Option<Vec<f64>>,
}

/// What to make of a network.
pub(crate) struct Plan<'a> {
    pub(crate) layers: Vec<(&'a Quantizable<'a>, &'a QuantizedLayer)>,
    /// It is empty if only weights are quantized.
    pub(crate) inputs: &'a HashMap<TensorId, InputScale>,
}

pub(crate) fn apply(network: &Network, plan: &Plan) -> Result<Network> {
    let mut by_node = HashMap::new();
    for (index, (layer, _)) in plan.layers.iter().enumerate() {
        let nodes = [Some(layer.node), layer.bias, layer.skip.map(|(addition, _)| addition)];
        by_node.extend(nodes.into_iter().flatten().map(|node| (node.outputs[0].id(), index)));
    }
    let mut rounded = HashMap::<TensorId, Tensor>::new();
    rewrite(network, |new, node, inputs| {
        let Some(&index) = by_node.get(&node.outputs[0].id()) else { return copy(new, node, inputs) };
        let (layer, weights) = plan.layers[index];
        let mut inputs = inputs.to_vec();
        let is_layer = node.outputs[0] == *layer.output();
        let at = usize::from(!is_layer && node.inputs[0] == *layer.output());
        let old = node.inputs[at].id();
        if !is_layer && layer.is_product() {
            inputs[at] = corrected(new, &inputs[at], weights)?;
        } else if let Some(scale) = plan.inputs.get(&old) {
            inputs[at] = match rounded.entry(old) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(free) => {
                    free.insert(round(new, &inputs[at], scale, weights.levels.dtype())?).clone()
                }
            };
        }
        if !is_layer {
            return copy(new, node, &inputs);
        }
        inputs[1] = dequantized(new, layer, weights)?;
        if layer.is_product() {
            return new.add(Layer::MatMul { transpose_b: true }, &[&inputs[0], &inputs[1]]);
        }
        if weights.correction.is_some() {
            let channels = weights.levels.shape()[0];
            let zeros =
                Context::new(new).constant(inputs[0].dtype(), &[channels], (0..channels).map(|_| 0))?;
            let bias = corrected(new, inputs.get(2).unwrap_or(&zeros), weights)?;
            inputs = vec![inputs[0].clone(), inputs[1].clone(), bias];
        }
        copy(new, node, &inputs)
    })
}

fn round(new: &mut Network, x: &Tensor, input: &InputScale, to: DType) -> Built<Tensor> {
    let ctx = &mut Context::new(new);
    let mut x = x.clone();
    if let Some(factors) = &input.smoothing {
        let factors = ctx.constant(x.dtype(), &[factors.len() as i64], factors.iter().copied())?;
        x = ctx.mul(x, factors)?;
    }
    let scale = ctx.cast(input.scale, x.dtype())?;
    let levels = ctx.layer(Layer::Quantize { to, axis: None }, &[&x, &scale])?;
    ctx.layer(Layer::Dequantize { axis: None }, &[&levels, &scale])
}

/// The weights as the layer takes them. Those of a product are always for its transposed form.
fn dequantized(new: &mut Network, layer: &Quantizable, weights: &QuantizedLayer) -> Built<Tensor> {
    let scales = new.add_one(Layer::Constant(weights.scales.clone()), &[])?;
    let scales = cast(new, &scales, layer.weights.dtype())?;
    let ctx = &mut Context::new(new);
    let (levels, axis) = match layer.node.layer {
        Layer::MatMul { .. } => (weights.levels.clone(), usize::from(layer.block.is_some())),
        Layer::Deconvolution { .. } => (inputs_first(&weights.levels, layer.weights.shape())?, 1),
        _ => (weights.levels.reshaped(layer.weights.shape())?, 0),
    };
    let levels = ctx.layer(Layer::Constant(levels), &[])?;
    let values = ctx.layer(Layer::Dequantize { axis: Some(axis) }, &[&levels, &scales])?;
    let leading = vec![Dim::from(1); layer.input().rank() - values.rank()];
    ctx.reshape(&values, &[&leading, values.shape()].concat())
}

/// The levels of a deconvolution, whose kernel has the `shape` `[inputs, outputs, taps...]`.
fn inputs_first(levels: &Weights, shape: &[i64]) -> Built<Weights> {
    let taps = shape[2..].iter().product::<i64>() as usize;
    let rows = || levels.bytes().chunks_exact(shape[0] as usize * taps);
    let of_input = |input: usize| rows().flat_map(move |row| &row[input * taps..][..taps]);
    Weights::new(
        levels.dtype(),
        shape,
        (0..shape[0] as usize).flat_map(of_input).copied().collect::<Vec<_>>(),
    )
}

fn corrected(new: &mut Network, bias: &Tensor, weights: &QuantizedLayer) -> Built<Tensor> {
    let (Some(values), Some(correction)) = (bias.weights(), &weights.correction) else {
        return Ok(bias.clone());
    };
    let sums = values.values().zip(correction).map(|(value, correction)| value.to_f64() + correction);
    Context::new(new).constant(values.dtype(), values.shape(), sums)
}
