//! The convolutions and products that can be quantized.

use std::collections::HashMap;

use tch2trt_network::layer::Binary;
use tch2trt_network::program::Scheme;
use tch2trt_network::{Layer, Network, Node, Step, Target, Tensor, TensorId, Weights};

use crate::host::{self, Host};
use crate::passes::graph::readers;
use crate::passes::precision::is_pinned_by;

/// TensorRT's fp8 convolutions need this many channels in and out,
const FEWEST_FP8_CHANNELS: i64 = 16;
/// and a kernel of at most this many taps. NVIDIA's Model Optimizer leaves out the others too.
const MOST_FP8_TAPS: i64 = 32;

/// A layer with constant weights.
pub(crate) struct Quantizable<'a> {
    pub(crate) node: &'a Node,
    /// It is the same in every conversion of the model with the same options.
    pub(crate) name: String,
    pub(crate) weights: &'a Weights,
    /// How many of a row's weights share a scale, if not all do.
    pub(crate) block: Option<i64>,
    /// The addition of a constant row that follows a product.
    pub(crate) bias: Option<&'a Node>,
    /// The addition that follows a convolution, and its other operand, which skips the convolution.
    pub(crate) skip: Option<(&'a Node, &'a Tensor)>,
}

impl<'a> Quantizable<'a> {
    pub(crate) fn input(&self) -> &'a Tensor {
        &self.node.inputs[0]
    }

    pub(crate) fn output(&self) -> &'a Tensor {
        &self.node.outputs[0]
    }

    pub(crate) fn is_product(&self) -> bool {
        matches!(self.node.layer, Layer::MatMul { .. })
    }

    /// The axis of the channels, in the input and in the output.
    pub(crate) fn channel_axis(&self) -> usize {
        if self.is_product() { self.input().rank() - 1 } else { 1 }
    }

    pub(crate) fn groups(&self) -> i64 {
        if let Layer::Convolution { groups, .. } = self.node.layer { groups } else { 1 }
    }

    /// Whether a correction of its output can join a constant that is there anyway, or that costs nothing.
    pub(crate) fn takes_bias(&self) -> bool {
        let is_convolution = matches!(self.node.layer, Layer::Convolution { .. });
        self.bias.is_some() || (is_convolution && self.node.inputs[1..].iter().all(|x| x.weights().is_some()))
    }

    /// A tensor in the layout of the weights, as `[output channels, input channels of a group, taps]`.
    pub(crate) fn by_channel(&self, like_weights: &host::Tensor) -> host::Result<host::Tensor> {
        let sizes = like_weights.size();
        let matrix = || like_weights.reshape(&sizes[sizes.len() - 2..]);
        let rows = match self.node.layer {
            Layer::MatMul { transpose_b: true } => matrix()?,
            Layer::MatMul { transpose_b: false } => matrix()?.transpose(0, 1)?,
            Layer::Deconvolution { .. } => like_weights.transpose(0, 1)?,
            _ => like_weights.clone(),
        };
        rows.reshape(&[rows.size()[0], rows.size()[1], -1])
    }

    /// The weights in fp32, laid out by [`Quantizable::by_channel`].
    pub(crate) fn rows(&self, host: &dyn Host) -> host::Result<host::Tensor> {
        self.by_channel(&host.tensor(self.weights)?.to_dtype(tch2trt_network::DType::F32)?)
    }
}

/// The layers that `scheme` can quantize on `target`, in order, but for those that `pinned` keeps in fp32. A layer in a
/// loop or a branch is left alone, because the samples may seldom reach it.
pub(crate) fn quantizable<'a>(
    network: &'a Network,
    scheme: Scheme,
    target: &Target,
    pinned: &[String],
) -> Vec<Quantizable<'a>> {
    let unconditional = |step: &Step<'a>| if let Step::Node(node) = step { Some(*node) } else { None };
    let nodes: Vec<&Node> = network.steps().iter().filter_map(unconditional).collect();
    let readers = readers(network);
    let additions = nodes.iter().filter(|node| matches!(node.layer, Layer::Binary(Binary::Add)));
    let additions: HashMap<TensorId, &Node> =
        additions.flat_map(|node| node.inputs.iter().map(move |x| (x.id(), *node))).collect();
    let mut counts = HashMap::<String, usize>::new();
    let mut layers: Vec<Quantizable> = Vec::new();
    for node in nodes {
        let Some((weights, block)) = weights_to_quantize(node, scheme, target) else { continue };
        let place = format!("{}/{}", node.origin.module, node.origin.op);
        let count = counts.entry(place.clone()).and_modify(|count| *count += 1).or_default();
        let name = format!("{place}#{count}");
        if pinned.iter().any(|pattern| is_pinned_by(pattern, &node.origin)) {
            continue;
        }
        let mut layer = Quantizable { node, name, weights, block, bias: None, skip: None };
        let output = layer.output();
        if let Some(addition) = additions.get(&output.id()).filter(|_| readers[&output.id()] == 1) {
            let other = &addition.inputs[usize::from(addition.inputs[0] == *output)];
            let width = output.size(layer.channel_axis());
            let is_row =
                other.weights().is_some() && other.count() == width && other.shape().last() == Some(&width);
            let is_taken =
                |earlier: &Quantizable| earlier.skip.is_some_and(|(own, _)| own.outputs == addition.outputs);
            if layer.is_product() && is_row {
                layer.bias = Some(addition);
            } else if !layer.is_product() && other.weights().is_none() && other.shape() == output.shape() {
                layer.skip = Some((*addition, other))
                    .filter(|_| scheme.has_activations() && !layers.iter().any(is_taken));
            }
        }
        layers.push(layer);
    }
    layers
}

fn weights_to_quantize<'a>(
    node: &'a Node,
    scheme: Scheme,
    target: &Target,
) -> Option<(&'a Weights, Option<i64>)> {
    let weights = node.inputs.get(1)?.weights().filter(|weights| weights.count() > 0)?;
    let is_wanted = match node.layer {
        Layer::MatMul { transpose_b } => {
            let (leading, &[rows, columns]) = weights.shape().split_last_chunk()?;
            if leading.iter().any(|size| *size != 1) {
                return None;
            }
            if scheme == Scheme::Int4Weights {
                return Some((weights, Some(target.int4_block(if transpose_b { columns } else { rows })?)));
            }
            true
        }
        Layer::Convolution { groups, .. } if scheme == Scheme::Fp8 => {
            let (channels, taps) = weights.shape().split_at(2);
            let has_kernel = channels.iter().all(|count| *count >= FEWEST_FP8_CHANNELS)
                && taps.iter().product::<i64>() <= MOST_FP8_TAPS;
            groups == 1 && has_kernel && target.has_fp8_convolution()
        }
        Layer::Convolution { .. } | Layer::Deconvolution { groups: 1, .. } => {
            matches!(scheme, Scheme::Int8 | Scheme::Int8Weights)
        }
        _ => false,
    };
    if is_wanted { Some((weights, None)) } else { None }
}
