//! The TensorRT calls that make each layer.

use tch2trt_network::layer::{Coordinates, Pooling, Window};
use tch2trt_network::{DType, Dim, Layer, Node, Point};

use super::sizes::provisional;
use super::{Lowering, enums};
use crate::api::{self, Definition, data_type, dims};
use crate::error::Result;
use crate::shim::sys;

impl<'a> Lowering<'a> {
    /// Adds `node` and returns its outputs.
    pub(super) fn layer(&mut self, node: &Node) -> Result<Vec<api::Tensor<'a>>> {
        let trt = self.trt;
        if let Layer::Convolution { window, groups } | Layer::Deconvolution { window, groups } = &node.layer {
            return Ok(vec![self.convolution(node, window, *groups)?]);
        }
        let inputs = node.inputs.iter().map(|tensor| self.tensor(tensor)).collect::<Result<Vec<_>>>()?;
        let layer = match (&node.layer, &inputs[..]) {
            (Layer::Size(dim), []) => trt.identity(self.scalar_size(dim)?)?,
            (Layer::Iota { length }, []) => {
                self.shaped(0, std::slice::from_ref(length), |shape| trt.iota(shape))?
            }
            (Layer::Cast(dtype), &[x]) => trt.cast(x, data_type(*dtype)?)?,
            (Layer::Quantize { to, axis }, &[x, scale]) => {
                trt.quantize(x, scale, data_type(*to)?, axis.map_or(-1, |axis| axis as i32))?
            }
            (Layer::Dequantize { axis }, &[levels, scale]) => {
                let to = data_type(node.outputs[0].dtype())?;
                trt.dequantize(levels, scale, to, axis.map_or(-1, |axis| axis as i32))?
            }
            (Layer::Activation(activation), &[x]) => {
                let (kind, alpha, beta) = enums::activation(*activation)?;
                trt.activation(x, kind, alpha as f32, beta as f32)?
            }
            (Layer::ParametricRelu, &[x, slope]) => trt.parametric_relu(x, slope)?,
            (Layer::Unary(op), &[x]) => trt.unary(x, enums::unary(*op)?)?,
            (Layer::Binary(op), &[a, b]) => trt.element_wise(a, b, enums::binary(*op)?)?,
            (Layer::Select, &[condition, a, b]) => trt.select(condition, a, b)?,
            (Layer::Reduce { op, axes }, &[x]) => {
                trt.reduce(x, enums::reduce(*op)?, mask(axes.iter().copied()))?
            }
            (Layer::CumulativeSum { axis }, &[x]) => {
                trt.cumulative_sum(x, self.number(DType::I32, &[], *axis as i64)?)?
            }
            (Layer::Softmax { axis }, &[x]) => trt.softmax(x, mask([*axis]))?,
            (Layer::Normalization { first_axis, epsilon }, &[x, scale, bias]) => {
                trt.normalization(x, scale, bias, mask(*first_axis..node.inputs[0].rank()), *epsilon as f32)?
            }
            (Layer::MatMul { transpose_b }, &[a, b]) => {
                let on_b =
                    if *transpose_b { sys::MatrixOperation::kTRANSPOSE } else { sys::MatrixOperation::kNONE };
                trt.matrix_multiply(a, b, on_b)?
            }
            (Layer::Pooling { op, size, window }, &[x]) => match op {
                Pooling::Max => trt.pooling(x, sys::PoolingType::kMAX, sliding(size, window), false)?,
                Pooling::Average { count_padding } => {
                    trt.pooling(x, sys::PoolingType::kAVERAGE, sliding(size, window), *count_padding)?
                }
                other => return Err(enums::unknown(other)),
            },
            (Layer::Resize { shape, mode, coordinates }, &[x]) => {
                let asymmetric = *coordinates == Coordinates::Asymmetric;
                let rounding =
                    if asymmetric { sys::ResizeRoundMode::kFLOOR } else { sys::ResizeRoundMode::kHALF_UP };
                let mode = enums::interpolation(*mode)?;
                let coordinates = enums::coordinates(*coordinates)?;
                self.shaped(1, shape, |shape| trt.resize(x, shape, mode, coordinates, rounding))?
            }
            (Layer::GridSample { mode, align_corners, outside }, &[x, grid]) => trt.grid_sample(
                x,
                grid,
                enums::interpolation(*mode)?,
                *align_corners,
                enums::outside(*outside)?,
            )?,
            (Layer::Reshape(shape), &[x]) => self.shaped(1, shape, |shape| trt.reshape(x, shape))?,
            (Layer::Transpose(order), &[x]) => {
                let order = std::array::from_fn(|axis| *order.get(axis).unwrap_or(&axis) as i32);
                trt.transpose(x, sys::Permutation { order })?
            }
            (Layer::Slice { start, size, stride, outside }, &[x, ref fill @ ..]) => {
                let mode = outside.map_or(Ok(sys::SampleMode::kSTRICT_BOUNDS), enums::outside)?;
                let layer =
                    self.shaped(2, size, |size| trt.slice(x, provisional(start), size, dims(stride), mode))?;
                self.set_if_dynamic(layer, 1, start)?;
                fill.iter().try_for_each(|value| trt.set_input(layer, 4, *value))?;
                layer
            }
            (Layer::Concat { axis }, _) => trt.concatenation(&inputs, *axis as i32)?,
            (Layer::Gather { axis }, &[data, at]) => {
                trt.gather(data, at, sys::GatherMode::kDEFAULT, *axis as i32)?
            }
            (Layer::GatherElements { axis }, &[data, at]) => {
                trt.gather(data, at, sys::GatherMode::kELEMENT, *axis as i32)?
            }
            (Layer::ScatterElements { axis }, &[data, at, updates]) => {
                trt.scatter_elements(data, at, updates, *axis as i32)?
            }
            (Layer::CacheUpdate, &[cache, update, start]) => trt.cache_update(cache, update, start)?,
            (Layer::TopK { largest, k, axis }, &[x]) => return self.top_k(x, *largest, k, *axis),
            (Layer::Attention { causal }, &[query, key, value, ref mask @ ..]) => {
                return Ok(vec![trt.attention(
                    [query, key, value],
                    mask.first().copied(),
                    *causal,
                    &self.next_name(),
                )?]);
            }
            (Layer::Loop { trips, scans }, _) => return self.open_loop(Some(trips), scans, &inputs),
            (Layer::While, _) => return self.open_loop(None, &[], &inputs),
            (Layer::LoopEnd { stacks }, [_, rest @ ..]) => return self.close_loop(stacks, rest),
            (Layer::Plugin(call), _) => {
                let sizes = if call.sizes.is_empty() { None } else { Some(self.shape_tensor(&call.sizes)?) };
                let layer = trt.plugin(call, &inputs, sizes)?;
                self.name(layer)?;
                return (0..call.outputs.len()).map(|index| trt.output(layer, index as i32)).collect();
            }
            (other, _) => return Err(enums::unknown(other)),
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

    fn convolution(&mut self, node: &Node, window: &Window, groups: i64) -> Result<api::Tensor<'a>> {
        let transposed = matches!(node.layer, Layer::Deconvolution { .. });
        let add = if transposed { Definition::deconvolution } else { Definition::convolution };
        let x = self.tensor(&node.inputs[0])?;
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
        self.finish(layer)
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
