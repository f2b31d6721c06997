//! Activation functions.

use tch2trt_network::converter::*;

use crate::math::log1p;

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
    let (x, alpha) = (args.tensor("self")?, args.float("negative_slope")?);
    if ctx.prefers_plugins() {
        return crate::plugins::leaky_relu(ctx, x, alpha);
    }
    ctx.activation(x, Activation::LeakyRelu { alpha })
}

#[tensorrt_converter("aten::prelu")]
fn prelu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (x, weight) = (args.tensor("self")?, args.tensor("weight")?);
    let slope = if x.rank() > 1 {
        ctx.along(weight, 1, x.rank())?
    } else {
        ctx.reshape(weight, &vec![1.into(); x.rank()])?
    };
    ctx.layer(Layer::ParametricRelu, &[x, &slope])
}

#[tensorrt_converter("aten::elu")]
fn elu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.activation(args.tensor("self")?, Activation::Elu { alpha: args.float("alpha")? })
}

#[tensorrt_converter("aten::selu")]
fn selu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let elu = ctx.activation(args.tensor("self")?, Activation::Elu { alpha: 1.673_263_242_354_377_2 })?;
    ctx.mul(elu, 1.050_700_987_355_480_5)
}

#[tensorrt_converter("aten::celu")]
fn celu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let alpha = args.float("alpha")?;
    if alpha <= 0.0 {
        unsupported!("`alpha` = {alpha} is not positive");
    }
    let scaled = ctx.div(args.tensor("self")?, alpha)?;
    let elu = ctx.activation(&scaled, Activation::Elu { alpha: 1.0 })?;
    ctx.mul(elu, alpha)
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
fn softplus(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (beta, threshold) = (args.float("beta")?, args.float("threshold")?);
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let scaled = ctx.mul(x, beta)?;
        let soft = log_one_plus_exp(ctx, &scaled)?;
        let (soft, linear) = (ctx.div(soft, beta)?, ctx.greater(scaled, threshold)?);
        ctx.select(&linear, x, soft)
    })
}

#[tensorrt_converter("aten::mish")]
fn mish(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let soft = log_one_plus_exp(ctx, x)?;
        let gate = ctx.activation(&soft, Activation::Tanh)?;
        ctx.mul(x, gate)
    })
}

#[tensorrt_converter("aten::log_sigmoid")]
fn log_sigmoid(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let negated = ctx.unary(Unary::Neg, x)?;
        let soft = log_one_plus_exp(ctx, &negated)?;
        ctx.unary(Unary::Neg, &soft)
    })
}

/// As `max(x, 0) + log1p(exp(-|x|))`, which cannot overflow.
fn log_one_plus_exp(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    let tail =
        [Unary::Abs, Unary::Neg, Unary::Exp].into_iter().try_fold(x.clone(), |x, op| ctx.unary(op, &x))?;
    let (positive, tail) = (ctx.activation(x, Activation::Relu)?, log1p(ctx, &tail)?);
    ctx.add(positive, tail)
}

#[tensorrt_converter("aten::threshold")]
fn threshold(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let (above, value) =
        (ctx.greater(x, args.operand("threshold")?)?, ctx.cast(args.operand("value")?, x.dtype())?);
    ctx.select(&above, x, value)
}

#[tensorrt_converter("aten::hardshrink")]
fn hardshrink(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let size = ctx.unary(Unary::Abs, x)?;
    let kept = ctx.greater(size, args.operand("lambd")?)?;
    ctx.select(&kept, x, 0)
}

#[tensorrt_converter("aten::softshrink")]
fn softshrink(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (x, lambda) = (args.tensor("self")?, args.float("lambd")?);
    let inner = clip(ctx, x, -lambda, lambda)?;
    ctx.sub(x, inner)
}

#[tensorrt_converter("aten::glu")]
fn glu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let axis = args.axis("dim", x)?;
    let half = x.size(axis).floor_div(2);
    ctx.require_equal(&x.size(axis), &half * 2)?;
    let (value, gate) = (ctx.slice(x, axis, 0, &half, 1)?, ctx.slice(x, axis, &half, &half, 1)?);
    let gate = ctx.activation(&gate, Activation::Sigmoid)?;
    ctx.mul(value, gate)
}

#[tensorrt_converter("aten::softmax", "aten::_softmax")]
fn softmax(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = logits(ctx, args)?;
    ctx.softmax(&x, args.axis("dim", &x)?)
}

/// Not the log of a softmax, which is -inf wherever the softmax underflows.
#[tensorrt_converter("aten::log_softmax", "aten::_log_softmax")]
fn log_softmax(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = logits(ctx, args)?;
    let axes = [args.axis("dim", &x)?];
    ctx.in_f32(&x, |ctx, x| {
        let peak = ctx.reduce(Reduce::Max, x, &axes)?;
        let shifted = ctx.sub(x, peak)?;
        let exponentials = ctx.unary(Unary::Exp, &shifted)?;
        let total = ctx.reduce(Reduce::Sum, &exponentials, &axes)?;
        let log_total = ctx.unary(Unary::Log, &total)?;
        ctx.sub(shifted, log_total)
    })
}

fn logits(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let widened = (args.optional("half_to_float", Args::bool)? == Some(true)).then_some(DType::F32);
    ctx.cast(x, args.optional("dtype", Args::dtype)?.or(widened).unwrap_or(x.dtype()))
}
