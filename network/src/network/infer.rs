//! TensorRT's rules for each layer's inputs, and the types of its outputs.

use super::control;
use crate::layer::{Binary, Interpolation, MAX_TOP_K, Outside, Pooling, Reduce, Unary, Window};
use crate::{
    DType, Dim, Error, Layer, MAX_RANK, Network, Relation, Result, Tensor, TensorType, ensure, unsupported,
};

pub(super) fn output_types(
    network: &mut Network,
    layer: &Layer,
    inputs: &[&Tensor],
) -> Result<Vec<TensorType>> {
    let single = |network: &mut Network| -> Result<_> {
        let dtype = output_dtype(layer, inputs)?;
        Ok(vec![TensorType { dtype, shape: output_shape(network, layer, inputs)? }])
    };
    let types = match layer {
        Layer::Plugin(call) => call.outputs.clone(),
        Layer::Loop { trips, scans } => control::open(network, trips, scans, inputs)?,
        Layer::While => control::open_while(inputs)?,
        Layer::LoopEnd { stacks } => control::close(network, stacks, inputs)?,
        Layer::Conditional => control::choose(network, inputs)?,
        Layer::Count(_) => vec![control::scalar(inputs, DType::I64)?],
        Layer::Check(_) => vec![control::scalar(inputs, DType::Bool)?],
        Layer::Constant(_) | Layer::Size(_) | Layer::Iota { .. } | Layer::Cast(_) => single(network)?,
        Layer::Quantize { .. } | Layer::Dequantize { .. } | Layer::Select => single(network)?,
        Layer::Activation(_) | Layer::ParametricRelu | Layer::Unary(_) | Layer::Binary(_) => single(network)?,
        Layer::Reduce { .. } | Layer::CumulativeSum { .. } | Layer::Softmax { .. } => single(network)?,
        Layer::Normalization { .. } | Layer::MatMul { .. } | Layer::Attention { .. } => single(network)?,
        Layer::Convolution { .. } | Layer::Deconvolution { .. } | Layer::Pooling { .. } => single(network)?,
        Layer::Resize { .. } | Layer::GridSample { .. } | Layer::CacheUpdate => single(network)?,
        Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice { .. } | Layer::Concat { .. } => {
            single(network)?
        }
        Layer::Gather { .. } | Layer::GatherElements { .. } | Layer::ScatterElements { .. } => {
            single(network)?
        }
        Layer::TopK { .. } => {
            let values = single(network)?.remove(0);
            vec![values.clone(), TensorType { dtype: DType::I64, ..values }]
        }
    };
    ensure!(!types.is_empty(), "a layer needs an output");
    for TensorType { dtype, shape } in &types {
        if *dtype == DType::F64 && !matches!(layer, Layer::Constant(_)) {
            unsupported!("it computes in f64, which TensorRT does not have");
        } else if shape.len() > MAX_RANK {
            unsupported!("it needs a tensor of rank {}, and TensorRT's limit is {MAX_RANK}", shape.len());
        }
    }
    Ok(types)
}

fn output_dtype(layer: &Layer, inputs: &[&Tensor]) -> Result<DType> {
    let any = |_| true;
    let number = |dtype| dtype != DType::Bool;
    let boolean = |dtype| dtype == DType::Bool;
    let index = |dtype| matches!(dtype, DType::I32 | DType::I64);
    let quantized = |dtype| matches!(dtype, DType::I8 | DType::F8 | DType::I4);
    let bool_from = |_| DType::Bool;
    match (layer, inputs) {
        (Layer::Constant(weights), []) => Ok(weights.dtype()),
        (Layer::Size(_) | Layer::Iota { .. }, []) => Ok(DType::I64),
        (Layer::Quantize { to, .. }, [_, _]) if quantized(*to) => {
            common(inputs, DType::is_float).map(|_| *to)
        }
        (Layer::Dequantize { .. }, [levels, scale]) if quantized(levels.dtype()) => {
            common(&[scale], DType::is_float)
        }
        (Layer::Cast(dtype), [x]) if !dtype.is_opaque() && !x.dtype().is_opaque() => Ok(*dtype),
        (Layer::Cast(_) | Layer::Quantize { .. } | Layer::Dequantize { .. }, _) => {
            Err(Error::Invalid(format!("{layer:?} cannot take {inputs:?}")))
        }
        (Layer::Unary(Unary::Not), [_]) => common(inputs, boolean),
        (Layer::Unary(Unary::Abs | Unary::Sign), [_]) => common(inputs, number),
        (Layer::Unary(Unary::IsInf | Unary::IsNan), [_]) => common(inputs, DType::is_float).map(bool_from),
        (Layer::Binary(op), [_, _]) if op.is_logical() => common(inputs, boolean),
        (Layer::Binary(op), [_, _]) if op.compares() => common(inputs, number).map(bool_from),
        (Layer::Binary(Binary::Pow) | Layer::Reduce { op: Reduce::Mean, .. }, _) => {
            common(inputs, DType::is_float)
        }
        (Layer::Binary(_) | Layer::Reduce { .. } | Layer::CumulativeSum { .. } | Layer::TopK { .. }, _) => {
            common(inputs, number)
        }
        (Layer::Attention { .. }, [.., mask]) if inputs.len() == 4 && boolean(mask.dtype()) => {
            common(&inputs[..3], DType::is_float)
        }
        (Layer::Select, [condition, a, b]) => common(&[condition], boolean).and(common(&[a, b], any)),
        (Layer::Gather { .. } | Layer::GatherElements { .. }, [data, indices]) => {
            common(&[indices], index).and(common(&[data], any))
        }
        (Layer::ScatterElements { .. }, [data, indices, updates]) => {
            common(&[indices], index).and(common(&[data, updates], number))
        }
        (Layer::CacheUpdate, [cache, update, start]) => {
            common(&[start], |dtype| dtype == DType::I32).and(common(&[cache, update], DType::is_float))
        }
        (Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice { .. } | Layer::Concat { .. }, _) => {
            common(inputs, any)
        }
        _ => common(inputs, DType::is_float),
    }
}

/// The one type that all of `tensors` have.
fn common(tensors: &[&Tensor], allowed: impl Fn(DType) -> bool) -> Result<DType> {
    ensure!(!tensors.is_empty(), "the layer has no inputs");
    let dtype = tensors[0].dtype();
    if let Some(other) = tensors.iter().find(|tensor| tensor.dtype() != dtype) {
        return Err(Error::Invalid(format!("types do not fit: {} and {}", tensors[0].ty(), other.ty())));
    }
    if dtype == DType::F64 || dtype.is_opaque() || !allowed(dtype) {
        unsupported!("TensorRT cannot do this with {dtype} tensors");
    }
    Ok(dtype)
}

fn output_shape(network: &mut Network, layer: &Layer, inputs: &[&Tensor]) -> Result<Vec<Dim>> {
    Ok(match (layer, inputs) {
        (Layer::Constant(weights), []) => weights.shape().iter().map(|&size| size.into()).collect(),
        (Layer::Size(_), []) => Vec::new(),
        (Layer::Iota { length }, []) => sizes(network, std::slice::from_ref(length))?,
        (Layer::Cast(_) | Layer::Activation(_) | Layer::Unary(_), [x]) => x.shape().to_vec(),
        (Layer::Binary(Binary::Div | Binary::FloorDiv), [_, b]) if has_integer_zero(b) => {
            // TensorRT would fold this, and die of the signal.
            return Err(Error::Invalid("integer division by zero".into()));
        }
        (Layer::Binary(_), [_, _]) | (Layer::Select, [_, _, _]) => inputs[1..]
            .iter()
            .try_fold(inputs[0].shape().to_vec(), |a, b| broadcast(network, &a, b.shape()))?,
        (Layer::Quantize { axis, .. } | Layer::Dequantize { axis }, [x, scale]) => {
            ensure!(
                x.rank() > 0 && fits_as_scale(scale, x, *axis),
                "{} is no scale for {}",
                scale.ty(),
                x.ty()
            );
            x.shape().to_vec()
        }
        (Layer::ParametricRelu, [x, slope]) => broadcast(network, x.shape(), slope.shape())?,
        (Layer::Reduce { axes, .. }, [x]) => {
            ensure!(!axes.is_empty(), "a reduction needs an axis");
            axes.iter().try_fold(x.shape().to_vec(), |shape, &axis| with(&shape, axis, 1.into()))?
        }
        (Layer::CumulativeSum { axis }, [x]) => with(x.shape(), *axis, x.size(*axis))?,
        (Layer::Softmax { axis }, [x]) if x.rank() >= 2 => with(x.shape(), *axis, x.size(*axis))?,
        (Layer::Normalization { first_axis, .. }, [x, scale, bias]) if *first_axis < x.rank() => {
            let leading_ones = scale.shape().iter().take(*first_axis).all(|size| *size == 1);
            ensure!(leading_ones && scale.shape() == bias.shape(), "a normalization's scale is misshapen");
            broadcast(network, x.shape(), scale.shape())?
        }
        (Layer::MatMul { transpose_b }, [a, b]) if a.rank() >= 2 && a.rank() == b.rank() => {
            let batch = a.rank() - 2;
            let (inner, columns) = if *transpose_b { (batch + 1, batch) } else { (batch, batch + 1) };
            network.unify(&a.size(batch + 1), &b.size(inner))?;
            let leading = broadcast(network, &a.shape()[..batch], &b.shape()[..batch])?;
            [leading, vec![a.size(batch), b.size(columns)]].concat()
        }
        (
            Layer::Convolution { window, groups } | Layer::Deconvolution { window, groups },
            [x, kernel, bias @ ..],
        ) => {
            let transposed = matches!(layer, Layer::Deconvolution { .. });
            let shape = convolution(network, x, kernel, window, *groups, transposed)?;
            ensure!(
                bias.len() < 2 && bias.iter().all(|b| b.shape() == &shape[1..2]),
                "the bias is misshapen"
            );
            shape
        }
        (Layer::Pooling { op, size, window }, [x]) => {
            let symmetric = window.before == window.after || *op != Pooling::Average { count_padding: true };
            ensure!(symmetric && window.dilation.iter().all(|&step| step == 1), "TensorRT cannot pool so");
            [vec![x.size(0), x.size(1)], slide(network, x, size, window, false)?].concat()
        }
        (Layer::Resize { shape, mode, .. }, [x]) if shape.len() == x.rank() => {
            let resizable = if *mode == Interpolation::Cubic { 2 } else { 3 };
            let kept = x.rank().saturating_sub(resizable);
            ensure!(shape[..kept] == x.shape()[..kept], "only the last {resizable} axes can be resized");
            shape[kept..].iter().try_for_each(|size| network.require(size, Relation::AtLeast, &1.into()))?;
            shape.clone()
        }
        (Layer::GridSample { .. }, [x, grid]) if matches!(x.rank(), 4 | 5) && x.rank() == grid.rank() => {
            network.unify(&grid.size(x.rank() - 1), &(x.rank() as i64 - 2).into())?;
            [&[network.unify(&x.size(0), &grid.size(0))?, x.size(1)], &grid.shape()[1..x.rank() - 1]].concat()
        }
        (Layer::Attention { causal }, [query, key, value, mask @ ..])
            if inputs.iter().all(|x| x.rank() == 4) =>
        {
            ensure!(mask.len() <= usize::from(!causal), "causal attention takes no mask");
            ensure!(
                query.size(1).modulo(key.size(1)) == 0,
                "{} cannot share the heads of {}",
                query.ty(),
                key.ty()
            );
            network.unify_shapes(key.shape(), value.shape())?;
            let scores =
                [network.unify(&query.size(0), &key.size(0))?, query.size(1), query.size(2), key.size(2)];
            for mask in mask {
                network.unify_shapes(&scores[2..], &mask.shape()[2..])?;
                let stretched = broadcast(network, &scores[..2], &mask.shape()[..2])?;
                network.unify_shapes(&scores[..2], &stretched)?;
            }
            with(query.shape(), 3, network.unify(&query.size(3), &key.size(3))?)?
        }
        (Layer::Reshape(shape), [x]) => {
            network.unify(&x.count(), &shape.iter().product())?;
            sizes(network, shape)?
        }
        (Layer::Transpose(order), [x]) => {
            let complete = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
            ensure!(complete, "{order:?} is not an order of the axes of {}", x.ty());
            order.iter().map(|&axis| x.size(axis)).collect()
        }
        (Layer::Slice { start, size, stride, outside }, [x, fill @ ..]) if x.rank() > 0 => {
            let ranks = [start.len(), size.len(), stride.len()] == [x.rank(); 3];
            let fills = fill.len() == usize::from(*outside == Some(Outside::Fill));
            ensure!(ranks && fills && fill.iter().all(|value| value.rank() == 0), "the slice is malformed");
            sizes(network, size)?
        }
        (Layer::Concat { axis }, [first, rest @ ..]) => {
            let total: Dim = inputs.iter().map(|x| x.size(*axis)).sum();
            let shape = with(first.shape(), *axis, total.clone())?;
            rest.iter()
                .try_fold(shape, |a, b| network.unify_shapes(&a, &with(b.shape(), *axis, total.clone())?))?
        }
        (Layer::Gather { axis }, [data, indices]) if *axis < data.rank() => {
            check_indices(network, indices, &data.size(*axis))?;
            [&data.shape()[..*axis], indices.shape(), &data.shape()[axis + 1..]].concat()
        }
        (Layer::GatherElements { axis }, [data, indices]) => {
            check_indices(network, indices, &data.size(*axis))?;
            network.unify_shapes(indices.shape(), &with(data.shape(), *axis, indices.size(*axis))?)?
        }
        (Layer::ScatterElements { axis }, [data, indices, updates]) if *axis < data.rank() => {
            check_indices(network, indices, &data.size(*axis))?;
            ensure!(indices.rank() == data.rank(), "a scatter's indices need the rank of its data");
            network.unify_shapes(indices.shape(), updates.shape())?;
            data.shape().to_vec()
        }
        (Layer::CacheUpdate, [cache, update, start]) if cache.rank() == 4 => {
            network.unify_shapes(&with(update.shape(), 2, cache.size(2))?, cache.shape())?;
            network.unify_shapes(start.shape(), &cache.shape()[..1])?;
            network.require(&cache.size(2), Relation::AtLeast, &update.size(2))?;
            cache.shape().to_vec()
        }
        (Layer::TopK { k, axis, .. }, [x]) if x.rank() >= 2 => {
            if k.bounds().1 > MAX_TOP_K {
                unsupported!(
                    "it needs the top {} elements, and TensorRT's limit is {MAX_TOP_K}",
                    k.bounds().1
                );
            }
            network.require(&x.size(*axis), Relation::AtLeast, k)?;
            with(x.shape(), *axis, k.clone())?
        }
        _ => return Err(Error::Invalid(format!("{layer:?} cannot take {inputs:?}"))),
    })
}

fn convolution(
    network: &mut Network,
    x: &Tensor,
    kernel: &Tensor,
    window: &Window,
    groups: i64,
    transposed: bool,
) -> Result<Vec<Dim>> {
    let Some(sizes) = Dim::constants(kernel.shape()) else {
        unsupported!("the shape of `weight` is known only at run time");
    };
    ensure!(
        sizes.len() == x.rank() && x.rank() > 2 && groups > 0,
        "{} is no kernel for {}",
        kernel.ty(),
        x.ty()
    );
    let (from, to) = if transposed { (sizes[0], sizes[1] * groups) } else { (sizes[1] * groups, sizes[0]) };
    network.unify(&x.size(1), &from.into())?;
    Ok([vec![x.size(0), to.into()], slide(network, x, &sizes[2..], window, transposed)?].concat())
}

/// The spatial sizes after a kernel has slid over `x`.
fn slide(
    network: &mut Network,
    x: &Tensor,
    kernel: &[i64],
    window: &Window,
    transposed: bool,
) -> Result<Vec<Dim>> {
    let Window { stride, dilation, before, after } = window;
    let axes = kernel.len();
    let complete = [stride, dilation, before, after].iter().all(|values| values.len() == axes);
    ensure!(complete && matches!(axes, 2 | 3) && x.rank() == axes + 2, "{window:?} does not fit {}", x.ty());
    ensure!(kernel.iter().chain(stride).chain(dilation).all(|&value| value > 0), "{window:?} has a zero");
    let one = |axis: usize| {
        let size = x.size(axis + 2);
        let padding = before[axis] + after[axis];
        let span = dilation[axis] * (kernel[axis] - 1) + 1;
        if transposed {
            let result = (size - 1) * stride[axis] + span - padding;
            network.require(&result, Relation::AtLeast, &1.into()).map(|()| result)
        } else {
            network.require(&size, Relation::AtLeast, &(span - padding).into())?;
            Ok((size + padding - span).floor_div(stride[axis]) + 1)
        }
    };
    (0..axes).map(one).collect()
}

fn fits_as_scale(scale: &Tensor, x: &Tensor, axis: Option<usize>) -> bool {
    let Some(axis) = axis else { return scale.rank() == 0 };
    let is_blocked = |other: usize| match other == axis {
        true => axis + 2 >= x.rank() && scale.size(axis) != 0 && x.size(axis).modulo(scale.size(axis)) == 0,
        false => scale.size(other) == x.size(other),
    };
    let is_per_channel = scale.shape() == [x.size(axis)];
    axis < x.rank() && (is_per_channel || (scale.rank() == x.rank() && (0..x.rank()).all(is_blocked)))
}

/// TensorRT reads an index that is out of range as zero, with no error.
fn check_indices(network: &mut Network, indices: &Tensor, size: &Dim) -> Result<()> {
    let Some(weights) = indices.weights() else { return Ok(()) };
    ensure!(weights.values().all(|index| index.to_i64() >= 0), "an index is out of range for size {size}");
    let needed = weights.values().map(|index| index.to_i64().saturating_add(1)).max().unwrap_or(0);
    network.require(size, Relation::AtLeast, &needed.into())
}

fn has_integer_zero(x: &Tensor) -> bool {
    x.dtype().is_integer() && x.weights().is_some_and(|weights| weights.values().any(|v| v.to_i64() == 0))
}

fn sizes(network: &mut Network, shape: &[Dim]) -> Result<Vec<Dim>> {
    shape.iter().try_for_each(|size| network.require(size, Relation::AtLeast, &0.into()))?;
    Ok(shape.to_vec())
}

fn with(shape: &[Dim], axis: usize, size: Dim) -> Result<Vec<Dim>> {
    ensure!(axis < shape.len(), "{shape:?} has no axis {axis}");
    let mut shape = shape.to_vec();
    shape[axis] = size;
    Ok(shape)
}

fn broadcast(network: &mut Network, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    ensure!(a.len() == b.len(), "ranks do not fit: {a:?} and {b:?}");
    a.iter().zip(b).map(|(a, b)| network.broadcast(a, b)).collect()
}
