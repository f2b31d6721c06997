//! Activation functions.

use tch2trt_network::converter::*;

use crate::formula::{float_formula, formula};
use crate::helpers::arguments::refuse_training;
use crate::helpers::arithmetic::scaled;
use crate::helpers::formulas::{log_softmax, softplus};
use crate::helpers::plugins;

#[tensorrt_converter("aten::relu")]
fn relu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    if x.dtype().is_float() { ctx.activation(x, Activation::Relu) } else { ctx.max(x, 0) }
}

#[tensorrt_converter("aten::relu6")]
fn relu6(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    clip(ctx, args.tensor("self")?, 0.0, 6.0)
}

#[tensorrt_converter("aten::hardtanh")]
fn hardtanh(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    clip(ctx, args.tensor("self")?, args.float("min_val")?, args.float("max_val")?)
}

fn clip(ctx: &mut Context, x: &Tensor, min: f64, max: f64) -> Result<Tensor> {
    if x.dtype().is_float() {
        return ctx.activation(x, Activation::Clip { min, max });
    }
    let raised = ctx.max(x, min as i64)?;
    ctx.min(raised, max as i64)
}

#[tensorrt_converter("aten::sigmoid", "aten::special_expit")]
fn sigmoid(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.activation(args.tensor("self")?, Activation::Sigmoid)
}

#[tensorrt_converter("aten::tanh")]
fn tanh(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.activation(args.tensor("self")?, Activation::Tanh)
}

#[tensorrt_converter("aten::leaky_relu")]
fn leaky_relu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let alpha = args.float("negative_slope")?;
    if ctx.prefers_plugins() {
        return plugins::leaky_relu(ctx, x, alpha);
    }
    ctx.activation(x, Activation::LeakyRelu { alpha })
}

#[tensorrt_converter("aten::rrelu")]
fn rrelu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    if args.bool("training")? {
        return refuse_training("training");
    }
    let alpha = args.float("lower")?.midpoint(args.float("upper")?);
    ctx.activation(args.tensor("self")?, Activation::LeakyRelu { alpha })
}

#[tensorrt_converter("aten::prelu")]
fn prelu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let weight = args.tensor("weight")?;
    let slope = if x.rank() > 1 {
        ctx.along(weight, 1, x.rank())?
    } else {
        ctx.reshape(weight, &vec![1.into(); x.rank()])?
    };
    ctx.layer(Layer::ParametricRelu, &[x, &slope])
}

#[tensorrt_converter("aten::elu")]
fn elu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    exponential_unit(
        ctx,
        args.tensor("self")?,
        args.float("alpha")?,
        args.float("scale")?,
        args.float("input_scale")?,
    )
}

#[tensorrt_converter("aten::selu")]
fn selu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    exponential_unit(ctx, args.tensor("self")?, 1.673_263_242_354_377_2, 1.050_700_987_355_480_5, 1.0)
}

#[tensorrt_converter("aten::celu")]
fn celu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let alpha = args.float("alpha")?;
    exponential_unit(ctx, args.tensor("self")?, alpha, 1.0, 1.0 / alpha)
}

/// `scale * x` where positive, and `scale * alpha * expm1(rate * x)` elsewhere.
fn exponential_unit(ctx: &mut Context, x: &Tensor, alpha: f64, scale: f64, rate: f64) -> Result<Tensor> {
    if rate <= 0.0 {
        return float_formula(ctx, [x], |[x]| x.gt(0).select(x, ((x * rate).exp() - 1) * alpha) * scale);
    }
    let x = scaled(ctx, x, rate.into())?;
    let elu = ctx.activation(&x, Activation::Elu { alpha: alpha * rate })?;
    scaled(ctx, &elu, (scale / rate).into())
}

#[tensorrt_converter("aten::gelu")]
fn gelu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    match args.str("approximate")? {
        "none" => ctx.activation(args.tensor("self")?, Activation::GeluErf),
        "tanh" => ctx.activation(args.tensor("self")?, Activation::GeluTanh),
        other => unsupported!("`approximate` = {other:?} is not handled"),
    }
}

#[tensorrt_converter("aten::silu")]
fn silu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let gate = ctx.activation(x, Activation::Sigmoid)?;
    ctx.mul(x, gate)
}

const HARD_SIGMOID: Activation = Activation::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 };

#[tensorrt_converter("aten::hardsigmoid")]
fn hardsigmoid(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.activation(args.tensor("self")?, HARD_SIGMOID)
}

#[tensorrt_converter("aten::hardswish")]
fn hardswish(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let gate = ctx.activation(x, HARD_SIGMOID)?;
    ctx.mul(x, gate)
}

#[tensorrt_converter("aten::softplus")]
fn softplus_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let beta = args.float("beta")?;
    let threshold = args.float("threshold")?;
    float_formula(ctx, [args.tensor("self")?], |[x]| {
        let scaled = x * beta;
        scaled.gt(threshold).select(x, softplus(scaled) / beta)
    })
}

#[tensorrt_converter("aten::mish")]
fn mish(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let soft = formula(ctx, [x], |[x]| softplus(x))?;
        let gate = ctx.activation(&soft, Activation::Tanh)?;
        ctx.mul(x, gate)
    })
}

#[tensorrt_converter("aten::log_sigmoid", "aten::log_sigmoid_forward")]
fn log_sigmoid(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    float_formula(ctx, [args.tensor("self")?], |[x]| -softplus(-x))
}

#[tensorrt_converter("aten::threshold")]
fn threshold(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let limit = args.operand("threshold")?;
    let value = ctx.cast(args.operand("value")?, x.dtype())?;
    formula(ctx, [x], |[x]| x.le(limit).select(value, x))
}

#[tensorrt_converter("aten::hardshrink")]
fn hardshrink(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    formula(ctx, [args.operand("self")?, args.operand("lambd")?], |[x, lambda]| {
        x.abs().le(lambda).select(0, x)
    })
}

#[tensorrt_converter("aten::softshrink")]
fn softshrink(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let lambda = args.float("lambd")?;
    let inner = clip(ctx, x, -lambda, lambda)?;
    ctx.sub(x, inner)
}

#[tensorrt_converter("aten::glu")]
fn glu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    let half = x.size(axis).floor_div(2);
    ctx.require_equal(&x.size(axis), &half * 2)?;
    let value = ctx.slice(x, axis, 0, &half, 1)?;
    let gate = ctx.slice(x, axis, &half, &half, 1)?;
    let gate = ctx.activation(&gate, Activation::Sigmoid)?;
    ctx.mul(value, gate)
}

#[tensorrt_converter("aten::softmax", "aten::special_softmax", "aten::_softmax")]
fn softmax(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = logits(ctx, args)?;
    ctx.softmax(&x, args.axis("dim", &x)?)
}

/// A softmax in which a row that is all -inf gives zeros.
#[tensorrt_converter("aten::_safe_softmax")]
fn safe_softmax(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let probabilities = softmax(ctx, args)?;
    let axes = [args.axis("dim", x)?];
    formula(ctx, [x], |[x]| x.eq(f64::NEG_INFINITY).reduce(Reduce::Min, &axes).select(0, probabilities))
}

#[tensorrt_converter("aten::log_softmax", "aten::_log_softmax", "aten::special_log_softmax")]
fn log_softmax_op(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = logits(ctx, args)?;
    let axis = args.axis("dim", &x)?;
    float_formula(ctx, [x], |[x]| log_softmax(x, axis))
}

fn logits(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let widened = (args.optional("half_to_float", Args::bool)? == Some(true)).then_some(DType::F32);
    ctx.cast(x, args.optional("dtype", Args::dtype)?.or(widened).unwrap_or(x.dtype()))
}
