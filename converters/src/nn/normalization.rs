//! Batch, layer, group, instance and RMS normalisation.

use tch2trt_network::converter::*;

use crate::formula::formula;
use crate::helpers::arguments::{flag, name_among, refuse_training};

#[tensorrt_converter("aten::batch_norm")]
fn batch_norm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["momentum", "cudnn_enabled"]);
    let x = args.tensor("input")?;
    if !flag(args, "training")? {
        return with_running_statistics(ctx, args, x);
    } else if args.has("running_mean") {
        return refuse_training("training");
    }
    let by_channel = ctx.transpose(x, 0, 1)?;
    let normal = standardized(
        ctx,
        &by_channel,
        &[x.size(1), by_channel.shape()[1..].iter().product()],
        args.float("eps")?,
    )?;
    let normal = ctx.transpose(&normal, 0, 1)?;
    per_channel_affine(ctx, args, normal)
}

#[tensorrt_converter(
    "aten::native_batch_norm",
    "aten::_native_batch_norm_legit.no_stats",
    "aten::_native_batch_norm_legit_functional",
    "aten::_native_batch_norm_legit_no_training"
)]
fn native_batch_norm(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("input")?;
    let normal = batch_norm(ctx, args)?;
    if !flag(args, "training")? {
        let none = ctx.full(&[0.into()], 0, statistics_type(args)?)?;
        return Ok(vec![normal, none.clone(), none]);
    }
    let others: Vec<_> = (0..x.rank()).filter(|axis| *axis != 1).collect();
    with_statistics(ctx, args, normal, x, &others, &[x.size(1)])
}

#[tensorrt_converter("aten::instance_norm")]
fn instance_norm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["momentum", "cudnn_enabled"]);
    let x = args.tensor("input")?;
    if !args.bool("use_input_stats")? {
        return with_running_statistics(ctx, args, x);
    }
    args.ignore(&["running_mean", "running_var"]);
    by_groups(ctx, args, x, x.size(1))
}

#[tensorrt_converter("aten::group_norm")]
fn group_norm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["cudnn_enabled"]);
    by_groups(ctx, args, args.tensor("input")?, args.dim(name_among(args, &["num_groups", "group"]))?)
}

#[tensorrt_converter("aten::native_group_norm")]
fn native_group_norm(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    // These repeat the shape of `input`.
    args.ignore(&["N", "C", "HxW"]);
    let x = args.tensor("input")?;
    let groups = args.dim("group")?;
    let normal = group_norm(ctx, args)?;
    let rows = ctx.reshape(x, &grouped(x, groups))?;
    with_statistics(ctx, args, normal, &rows, &[2], &rows.shape()[..2])
}

#[tensorrt_converter("aten::layer_norm")]
fn layer_norm_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["cudnn_enable"]);
    let x = args.tensor("input")?;
    let weight = args.optional("weight", Args::tensor)?;
    let bias = args.optional("bias", Args::tensor)?;
    let first_axis = first_normalized_axis(ctx, args, x)?;
    layer_norm(ctx, x, first_axis, weight, bias, args.float("eps")?)
}

#[tensorrt_converter("aten::native_layer_norm")]
fn native_layer_norm(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let x = args.tensor("input")?;
    let normal = layer_norm_op(ctx, args)?;
    let first = first_normalized_axis(ctx, args, x)?;
    let shape = [&x.shape()[..first], &vec![1.into(); x.rank() - first]].concat();
    with_statistics(ctx, args, normal, x, &(first..x.rank()).collect::<Vec<_>>(), &shape)
}

/// `normal`, then the mean and the reciprocal of the deviation of `x` over `axes`, each in `shape`.
fn with_statistics(
    ctx: &mut Context,
    args: &Args,
    normal: Tensor,
    x: &Tensor,
    axes: &[usize],
    shape: &[Dim],
) -> Result<Vec<Tensor>> {
    let x = ctx.cast(x, DType::F32)?;
    let epsilon = args.float("eps")?;
    let mean = ctx.reduce(Reduce::Mean, &x, axes)?;
    let inverse =
        formula(ctx, [&x], |[x]| 1.0 / ((x - &mean).square().reduce(Reduce::Mean, axes) + epsilon).sqrt())?;
    let mut finished = |x| ctx.reshape(x, shape).and_then(|x| ctx.cast(x, statistics_type(args)?));
    Ok(vec![normal, finished(&mean)?, finished(&inverse)?])
}

/// The statistics have the type of the parameters, which may be wider than the input's.
fn statistics_type(args: &Args) -> Result<DType> {
    Ok(args.tensor(name_among(args, &["weight", "bias", "running_mean", "input"]))?.dtype())
}

#[tensorrt_converter("aten::rms_norm")]
fn rms_norm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("input")?;
    let axes: Vec<_> = (first_normalized_axis(ctx, args, x)?..x.rank()).collect();
    ctx.in_f32(x, |ctx, x| {
        let squares = ctx.mul(x, x)?;
        let mean = ctx.reduce(Reduce::Mean, &squares, &axes)?;
        let root = root(ctx, &mean, args.optional("eps", Args::float)?.unwrap_or(f32::EPSILON.into()))?;
        let normal = ctx.div(x, root)?;
        args.optional("weight", Args::tensor)?.map_or(Ok(normal.clone()), |weight| ctx.mul(&normal, weight))
    })
}

pub(super) fn layer_norm(
    ctx: &mut Context,
    x: &Tensor,
    first_axis: usize,
    weight: Option<&Tensor>,
    bias: Option<&Tensor>,
    epsilon: f64,
) -> Result<Tensor> {
    ctx.in_f32(x, |ctx, x| {
        let shape: Vec<_> =
            (0..x.rank()).map(|axis| if axis < first_axis { 1.into() } else { x.size(axis) }).collect();
        let scale = ctx.full(&shape, weight.map_or(1.into(), Operand::from), DType::F32)?;
        let shift = ctx.full(&shape, bias.map_or(0.into(), Operand::from), DType::F32)?;
        ctx.layer(Layer::Normalization { first_axis, epsilon }, &[x, &scale, &shift])
    })
}

fn first_normalized_axis(ctx: &mut Context, args: &Args, x: &Tensor) -> Result<usize> {
    let sizes = args.dims("normalized_shape")?;
    let first = x.axis(-(sizes.len() as i64))?;
    x.shape()[first..]
        .iter()
        .zip(sizes)
        .try_for_each(|(own, size)| ctx.require_equal(own, size).map(drop))?;
    Ok(first)
}

fn by_groups(ctx: &mut Context, args: &Args, x: &Tensor, groups: Dim) -> Result<Tensor> {
    let normal = standardized(ctx, x, &grouped(x, groups), args.float("eps")?)?;
    per_channel_affine(ctx, args, normal)
}

/// The shape that has one row for each group of each sample.
fn grouped(x: &Tensor, groups: Dim) -> [Dim; 3] {
    let each = x.shape().iter().skip(1).product::<Dim>().floor_div(&groups);
    [x.size(0), groups, each]
}

/// `x` with mean 0 and variance 1 along the last axis of `rows`, which is another shape for it.
fn standardized(ctx: &mut Context, x: &Tensor, rows: &[Dim], epsilon: f64) -> Result<Tensor> {
    let rows = ctx.reshape(x, rows)?;
    let rows = ctx.cast(rows, DType::F32)?;
    let one = ctx.full(&vec![1.into(); rows.rank()], 1, DType::F32)?;
    let zero = ctx.full(&vec![1.into(); rows.rank()], 0, DType::F32)?;
    let normal =
        ctx.layer(Layer::Normalization { first_axis: rows.rank() - 1, epsilon }, &[&rows, &one, &zero])?;
    ctx.reshape(&normal, x.shape())
}

/// Scales and shifts `normal`, and rounds it to the type of the input.
fn per_channel_affine(ctx: &mut Context, args: &Args, mut normal: Tensor) -> Result<Tensor> {
    for (name, op) in [("weight", Binary::Mul), ("bias", Binary::Add)] {
        if let Some(values) = args.optional(name, Args::tensor)? {
            let values = ctx.along(values, 1, normal.rank())?;
            normal = ctx.binary(op, normal, values)?;
        }
    }
    ctx.cast(normal, args.tensor("input")?.dtype())
}

/// This is one multiplication and one addition, which fold into a convolution before them.
fn with_running_statistics(ctx: &mut Context, args: &Args, x: &Tensor) -> Result<Tensor> {
    let mut wide = |name, default: i64| {
        ctx.cast(args.optional(name, Args::tensor)?.map_or(default.into(), Operand::from), DType::F32)
    };
    let mean = wide("running_mean", 0)?;
    let variance = wide("running_var", 1)?;
    let weight = wide("weight", 1)?;
    let bias = wide("bias", 0)?;
    let deviation = root(ctx, &variance, args.float("eps")?)?;
    let scale = ctx.div(weight, deviation)?;
    let offset = ctx.mul(mean, &scale)?;
    let shift = ctx.sub(bias, offset)?;
    [(Binary::Mul, scale), (Binary::Add, shift)].into_iter().try_fold(x.clone(), |x, (op, values)| {
        let values = ctx.along(&values, 1, x.rank())?;
        let values = ctx.cast(values, x.dtype())?;
        ctx.binary(op, x, values)
    })
}

fn root(ctx: &mut Context, x: &Tensor, epsilon: f64) -> Result<Tensor> {
    let padded = ctx.add(x, epsilon)?;
    ctx.unary(Unary::Sqrt, &padded)
}
