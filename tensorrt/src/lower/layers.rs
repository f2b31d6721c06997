//! The TensorRT calls that make each layer.

use tch2trt_network::layer::{Coordinates, Pooling, Window};
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{DType, Dim, Layer, Node, Point};

use super::sizes::provisional;
use super::{Lowering, enums};
use crate::api::{self, Definition, data_type, dims};
use crate::shim::sys;

impl<'a> Lowering<'a> {
    /// Adds `node` and returns its outputs.
    pub(super) fn layer(&mut self, node: &Node) -> Result<Vec<api::Tensor<'a>>> {
        let trt = self.trt;
        // A convolution takes a constant kernel and bias as weights, so those must not become layers.
        let is_convolution = matches!(node.layer, Layer::Convolution { .. } | Layer::Deconvolution { .. });
        let read = if is_convolution { &node.inputs[..1] } else { &node.inputs };
        let inputs = read.iter().map(|tensor| self.tensor(tensor)).collect::<Result<Vec<_>>>()?;
        let layer = match &node.layer {
            Layer::Size(dim) => trt.identity(self.scalar_size(dim)?)?,
            Layer::Iota { length } => {
                self.shaped(0, std::slice::from_ref(length), |shape| trt.iota(shape))?
            }
            Layer::Cast(dtype) => trt.cast(inputs[0], data_type(*dtype)?)?,
            Layer::Quantize { to, axis } => {
                trt.quantize(inputs[0], inputs[1], data_type(*to)?, axis.map_or(-1, |axis| axis as i32))?
            }
            Layer::Dequantize { axis } => {
                let to = data_type(node.outputs[0].dtype())?;
                trt.dequantize(inputs[0], inputs[1], to, axis.map_or(-1, |axis| axis as i32))?
            }
            Layer::Activation(activation) => {
                let (kind, alpha, beta) = enums::activation(*activation);
                trt.activation(inputs[0], kind, alpha as f32, beta as f32)?
            }
            Layer::ParametricRelu => trt.parametric_relu(inputs[0], inputs[1])?,
            Layer::Unary(op) => trt.unary(inputs[0], enums::unary(*op))?,
            Layer::Binary(op) => trt.element_wise(inputs[0], inputs[1], enums::binary(*op))?,
            Layer::Select => trt.select(inputs[0], inputs[1], inputs[2])?,
            Layer::Reduce { op, axes } => {
                trt.reduce(inputs[0], enums::reduce(*op), mask(axes.iter().copied()))?
            }
            Layer::CumulativeSum { axis } => {
                trt.cumulative_sum(inputs[0], self.number(DType::I32, &[], *axis as i64)?)?
            }
            Layer::Softmax { axis } => trt.softmax(inputs[0], mask([*axis]))?,
            Layer::Normalization { first_axis, epsilon } => {
                let axes = mask(*first_axis..node.inputs[0].rank());
                trt.normalization(inputs[0], inputs[1], inputs[2], axes, *epsilon as f32)?
            }
            Layer::MatMul { transpose_b } => {
                let on_b =
                    if *transpose_b { sys::MatrixOperation::kTRANSPOSE } else { sys::MatrixOperation::kNONE };
                trt.matrix_multiply(inputs[0], inputs[1], on_b)?
            }
            Layer::Convolution { window, groups } | Layer::Deconvolution { window, groups } => {
                self.convolution(node, inputs[0], window, *groups)?
            }
            Layer::Pooling { op: Pooling::Max, size, window } => {
                trt.pooling(inputs[0], sys::PoolingType::kMAX, sliding(size, window), false)?
            }
            Layer::Pooling { op: Pooling::Average { count_padding }, size, window } => {
                trt.pooling(inputs[0], sys::PoolingType::kAVERAGE, sliding(size, window), *count_padding)?
            }
            Layer::Resize { shape, mode, coordinates } => {
                let asymmetric = *coordinates == Coordinates::Asymmetric;
                let rounding =
                    if asymmetric { sys::ResizeRoundMode::kFLOOR } else { sys::ResizeRoundMode::kHALF_UP };
                let mode = enums::interpolation(*mode);
                let coordinates = enums::coordinates(*coordinates);
                self.shaped(1, shape, |shape| trt.resize(inputs[0], shape, mode, coordinates, rounding))?
            }
            Layer::GridSample { mode, align_corners, outside } => {
                let mode = enums::interpolation(*mode);
                trt.grid_sample(inputs[0], inputs[1], mode, *align_corners, enums::outside(*outside))?
            }
            Layer::Reshape(shape) => self.shaped(1, shape, |shape| trt.reshape(inputs[0], shape))?,
            Layer::Transpose(order) => {
                let order = std::array::from_fn(|axis| *order.get(axis).unwrap_or(&axis) as i32);
                trt.transpose(inputs[0], sys::Permutation { order })?
            }
            Layer::Slice { start, size, stride, outside } => {
                let mode = outside.map_or(sys::SampleMode::kSTRICT_BOUNDS, enums::outside);
                let slice = |size| trt.slice(inputs[0], provisional(start), size, dims(stride), mode);
                let layer = self.shaped(2, size, slice)?;
                self.set_if_dynamic(layer, 1, start)?;
                inputs.get(1).map(|fill| trt.set_input(layer, 4, *fill)).transpose()?;
                layer
            }
            Layer::Concat { axis } => trt.concatenation(&inputs, *axis as i32)?,
            Layer::Gather { axis } => {
                trt.gather(inputs[0], inputs[1], sys::GatherMode::kDEFAULT, *axis as i32)?
            }
            Layer::GatherElements { axis } => {
                trt.gather(inputs[0], inputs[1], sys::GatherMode::kELEMENT, *axis as i32)?
            }
            Layer::ScatterElements { axis } => {
                trt.scatter_elements(inputs[0], inputs[1], inputs[2], *axis as i32)?
            }
            Layer::CacheUpdate => trt.cache_update(inputs[0], inputs[1], inputs[2])?,
            Layer::TopK { largest, k, axis } => return self.top_k(inputs[0], *largest, k, *axis),
            Layer::Attention { causal } => {
                let operands = [inputs[0], inputs[1], inputs[2]];
                return Ok(vec![trt.attention(
                    operands,
                    inputs.get(3).copied(),
                    *causal,
                    &self.next_name(),
                )?]);
            }
            Layer::Loop { trips, scans } => return self.open_loop(Some(trips), scans, &inputs),
            Layer::While => return self.open_loop(None, &[], &inputs),
            Layer::LoopEnd { stacks } => return self.close_loop(stacks, &inputs[1..]),
            Layer::Plugin(call) => {
                let sizes = if call.sizes.is_empty() { None } else { Some(self.shape_tensor(&call.sizes)?) };
                let layer = trt.plugin(call, &inputs, sizes)?;
                self.name(layer)?;
                return (0..call.outputs.len()).map(|index| trt.output(layer, index as i32)).collect();
            }
            // The first two are steps of their own, and padding has replaced the others.
            Layer::Constant(_) | Layer::Conditional | Layer::Count(_) | Layer::Check(_) => {
                return Err(Error::build(format!("{:?} has no lowering", node.layer)));
            }
        };
        Ok(vec![self.finish(layer)?])
    }

    /// A layer that takes `shape` as a parameter, or as input `index` if it is dynamic.
    fn shaped(
        &mut self,
        index: i32,
        shape: &[Dim],
        add: impl FnOnce(sys::Dims) -> Result<api::Layer<'a>>,
    ) -> Result<api::Layer<'a>> {
        let layer = add(provisional(shape))?;
        self.set_if_dynamic(layer, index, shape)?;
        Ok(layer)
    }

    fn convolution(
        &mut self,
        node: &Node,
        x: api::Tensor<'a>,
        window: &Window,
        groups: i64,
    ) -> Result<api::Layer<'a>> {
        let transposed = matches!(node.layer, Layer::Deconvolution { .. });
        let add = if transposed { Definition::deconvolution } else { Definition::convolution };
        let kernel = &node.inputs[1];
        let bias = node.inputs.get(2);
        let size: Vec<_> = kernel.shape()[2..].iter().map(|dim| dim.at(Point::Opt)).collect();
        let maps = node.outputs[0].size(1).at(Point::Opt);
        let window = sliding(&size, window);
        let layer =
            add(self.trt, x, maps, groups, window, kernel.weights(), bias.and_then(|bias| bias.weights()))?;
        for (index, input) in (1..).zip(&node.inputs[1..]).filter(|(_, input)| input.weights().is_none()) {
            self.trt.set_input(layer, index, self.tensor(input)?)?;
        }
        Ok(layer)
    }

    fn top_k(
        &mut self,
        x: api::Tensor<'a>,
        largest: bool,
        k: &Dim,
        axis: usize,
    ) -> Result<Vec<api::Tensor<'a>>> {
        let op = if largest { sys::TopKOperation::kMAX } else { sys::TopKOperation::kMIN };
        let layer = self.trt.top_k(x, op, k.at(Point::Max) as i32, mask([axis]))?;
        if k.constant().is_none() {
            self.trt.set_input(layer, 1, self.scalar_size(k)?)?;
        }
        let values = self.finish(layer)?;
        let indices = self.trt.cast(self.trt.output(layer, 1)?, sys::DataType::kINT64)?;
        Ok(vec![values, self.finish(indices)?])
    }
}

fn mask(axes: impl IntoIterator<Item = usize>) -> u32 {
    axes.into_iter().fold(0, |mask, axis| mask | 1 << axis)
}

fn sliding(size: &[i64], window: &Window) -> sys::t2t_window {
    let Window { stride, dilation, before, after } = window;
    let [size, stride, dilation, before, after] = [size, stride, dilation, before, after].map(dims);
    sys::t2t_window { size, stride, dilation, before, after }
}
