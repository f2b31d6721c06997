//! Sums, extremes, statistics and norms.

use tch2trt_network::converter::*;

#[tensorrt_converter("aten::sum", "aten::prod", "aten::mean")]
fn accumulate(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let op = match args.op() {
        "aten::sum" => Reduce::Sum,
        "aten::prod" => Reduce::Prod,
        _ => Reduce::Mean,
    };
    let x = accumulated(ctx, args)?;
    reducing(ctx, args, &x, |ctx, axes| ctx.reduce(op, &x, axes))
}

#[tensorrt_converter("aten::cumsum")]
fn cumsum(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = accumulated(ctx, args)?;
    let axis = args.axis("dim", &x)?;
    let sums = |ctx: &mut Context, x: &Tensor| ctx.layer(Layer::CumulativeSum { axis }, &[x]);
    match x.dtype() {
        _ if x.rank() == 0 => Ok(x),
        float if float.is_float() => ctx.in_f32(&x, sums),
        _ => sums(ctx, &x),
    }
}

/// `self` in the type asked for. Otherwise PyTorch accumulates integers and bools in `I64`.
fn accumulated(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    ctx.cast(x, args.optional("dtype", Args::dtype)?.unwrap_or(x.dtype().promote(DType::I64)))
}

#[tensorrt_converter("aten::amax", "aten::amin")]
fn extreme(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    reducing(ctx, args, x, |ctx, axes| ctx.reduce(direction(args), x, axes))
}

#[tensorrt_converter("aten::max", "aten::min")]
fn extreme_with_index(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    let value = extreme(ctx, args)?;
    Ok(if args.has("dim") { vec![value, index_of_extreme(ctx, args)?] } else { vec![value] })
}

/// Not a top-k, which need not pick the first of equal values as PyTorch does.
#[tensorrt_converter("aten::argmax", "aten::argmin")]
fn index_of_extreme(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    reducing(ctx, args, x, |ctx, axes| {
        let shape: Vec<_> =
            (0..x.rank()).map(|axis| if axes.contains(&axis) { x.size(axis) } else { 1.into() }).collect();
        let count: Dim = shape.iter().product();
        let (positions, best) = (ctx.iota(&count)?, ctx.reduce(direction(args), x, axes)?);
        let (positions, mut found) = (ctx.reshape(&positions, &shape)?, ctx.equal(x, best)?);
        if x.dtype().is_float() {
            let nan = ctx.unary(Unary::IsNan, x)?;
            found = ctx.or(found, nan)?;
        }
        let candidates = ctx.select(&found, positions, count - 1)?;
        ctx.reduce(Reduce::Min, &candidates, axes)
    })
}

fn direction(args: &Args) -> Reduce {
    if args.op().ends_with("max") { Reduce::Max } else { Reduce::Min }
}

#[tensorrt_converter("aten::any", "aten::all")]
fn quantifier(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let mut result = ctx.cast(x, DType::Bool)?;
    // For these two, an empty list of axes means none.
    if args.optional("dim", Args::ints)?.is_some_and(|dims| dims.is_empty()) {
        args.ignore(&["keepdim"]);
    } else {
        let (op, truth) = (if args.op() == "aten::any" { Reduce::Max } else { Reduce::Min }, result);
        result = reducing(ctx, args, x, |ctx, axes| ctx.reduce(op, &truth, axes))?;
    }
    ctx.cast(result, if x.dtype() == DType::U8 { DType::U8 } else { DType::Bool })
}

#[tensorrt_converter("aten::var", "aten::std")]
fn spread(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let unbiased = args.optional("unbiased", Args::bool)?.map(f64::from);
    let correction = args.optional("correction", Args::float)?.or(unbiased).unwrap_or(1.0);
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        reducing(ctx, args, x, |ctx, axes| {
            let mean = ctx.reduce(Reduce::Mean, x, axes)?;
            let deviations = ctx.sub(x, mean)?;
            let squares = ctx.mul(&deviations, &deviations)?;
            let freedom = ctx.sub(axes.iter().map(|&axis| x.size(axis)).product::<Dim>(), correction)?;
            let (total, freedom) = (ctx.reduce(Reduce::Sum, &squares, axes)?, ctx.max(freedom, 0)?);
            let variance = ctx.div(total, freedom)?;
            if args.op().contains("std") { ctx.unary(Unary::Sqrt, &variance) } else { Ok(variance) }
        })
    })
}

#[tensorrt_converter("aten::var_mean", "aten::std_mean")]
fn spread_and_mean(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    Ok((spread(ctx, args)?, accumulate(ctx, args)?))
}

#[tensorrt_converter("aten::logsumexp")]
fn logsumexp(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        reducing(ctx, args, x, |ctx, axes| {
            let peak = ctx.reduce(Reduce::Max, x, axes)?;
            let infinite = ctx.unary(Unary::IsInf, &peak)?;
            let peak = ctx.select(&infinite, 0, peak)?;
            let shifted = ctx.sub(x, &peak)?;
            let exponentials = ctx.unary(Unary::Exp, &shifted)?;
            let total = ctx.reduce(Reduce::Sum, &exponentials, axes)?;
            let log = ctx.unary(Unary::Log, &total)?;
            ctx.add(log, peak)
        })
    })
}

#[tensorrt_converter("aten::linalg_vector_norm", "aten::linalg_norm", "aten::norm", "aten::frobenius_norm")]
fn norm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let order = args.optional("ord", Args::float)?.or(args.optional("p", Args::float)?);
    let x = accumulated(ctx, args)?;
    if args.op() == "aten::linalg_norm" && order.is_some() && args.axes("dim", &x)?.len() > 1 {
        unsupported!("`ord` over two axes asks for a matrix norm");
    }
    ctx.in_f32(&x, |ctx, x| {
        reducing(ctx, args, x, |ctx, axes| vector_norm(ctx, x, order.unwrap_or(2.0), axes))
    })
}

#[tensorrt_converter("aten::cosine_similarity")]
fn cosine_similarity(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (a, b, epsilon) = (args.tensor("x1")?, args.tensor("x2")?, args.float("eps")?);
    let shape = ctx.broadcast_shape(&[a, b])?;
    let mut unit = |x: &Tensor| {
        let x = ctx.full(&shape, x, DType::F32)?;
        let length = vector_norm(ctx, &x, 2.0, &args.axes("dim", &x)?)?;
        let length = ctx.max(length, epsilon)?;
        ctx.div(x, length)
    };
    let (left, right) = (unit(a)?, unit(b)?);
    let products = ctx.mul(left, right)?;
    let cosine = reducing(ctx, args, &products, |ctx, axes| ctx.reduce(Reduce::Sum, &products, axes))?;
    ctx.cast(cosine, a.dtype().promote(b.dtype()).or_float())
}

fn vector_norm(ctx: &mut Context, x: &Tensor, order: f64, axes: &[usize]) -> Result<Tensor> {
    let size = ctx.unary(Unary::Abs, x)?;
    let terms = match order {
        f64::INFINITY => return ctx.reduce(Reduce::Max, &size, axes),
        f64::NEG_INFINITY => return ctx.reduce(Reduce::Min, &size, axes),
        0.0 => ctx.unary(Unary::Sign, &size)?,
        1.0 => size,
        2.0 => ctx.mul(x, x)?,
        _ => ctx.binary(Binary::Pow, size, order)?,
    };
    let total = ctx.reduce(Reduce::Sum, &terms, axes)?;
    match order {
        0.0 | 1.0 => Ok(total),
        2.0 => ctx.unary(Unary::Sqrt, &total),
        _ => ctx.binary(Binary::Pow, total, 1.0 / order),
    }
}

/// Reads `dim` and `keepdim` around `reduce`, which keeps the axes that it reduces.
fn reducing(
    ctx: &mut Context,
    args: &Args,
    x: &Tensor,
    reduce: impl FnOnce(&mut Context, &[usize]) -> Result<Tensor>,
) -> Result<Tensor> {
    let axes = args.axes("dim", x)?;
    let kept = reduce(ctx, &axes)?;
    if args.optional("keepdim", Args::bool)? == Some(true) { Ok(kept) } else { ctx.squeeze(&kept, &axes) }
}
