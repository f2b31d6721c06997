//! New tensors whose size or value is known only at run time. The rest are constants, and never get here.

use tch2trt_network::converter::*;

use crate::helpers::arithmetic::evenly_spaced;
use crate::helpers::axes::diagonal_offsets;
use crate::helpers::indices::count_classes;

#[tensorrt_converter(
    "aten::zeros",
    "aten::zeros_like",
    "aten::new_zeros",
    "aten::empty",
    "aten::empty_like",
    "aten::new_empty",
    "aten::empty_strided",
    "aten::new_empty_strided",
    "aten::empty_permuted",
    "aten::ones",
    "aten::ones_like",
    "aten::new_ones",
    "aten::full",
    "aten::full_like",
    "aten::new_full"
)]
fn filled(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["stride", "physical_layout"]);
    let like = args.optional("self", Args::tensor)?;
    let given = args.optional("fill_value", Args::operand)?;
    let shape =
        args.optional("size", Args::dims)?.or(like.map(|like| like.shape().to_vec())).unwrap_or_default();
    let implied = like.map(Tensor::dtype).or(given.as_ref().map(Operand::dtype)).unwrap_or(DType::F32);
    let value = given.unwrap_or(args.op().contains("ones").into());
    ctx.full(&shape, value, args.optional("dtype", Args::dtype)?.unwrap_or(implied))
}

#[tensorrt_converter("aten::arange")]
fn arange(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let mut floating = false;
    let mut bound = |name: &str, default: i64| {
        let Some(value) = args.optional(name, Args::operand)? else { return Ok(Real::from(default as f64)) };
        floating |= value.dtype().is_float();
        match (value.scalar(), value) {
            (Some(value), _) => Ok(value.to_f64().into()),
            (_, Operand::Size(dim)) => Ok(dim.into()),
            _ => unsupported!("`{name}` must be a constant or a size"),
        }
    };
    let start = bound("start", 0)?;
    let end = bound("end", 0)?;
    let step = bound("step", 1)?;
    let dtype =
        args.optional("dtype", Args::dtype)?.unwrap_or(if floating { DType::F32 } else { DType::I64 });
    let (length, start, step): (_, Operand, Operand) = if floating {
        let length = end
            .apply(Binary::Sub, start.clone())
            .and_then(|span| span.apply(Binary::Div, step.clone())?.ceil());
        let Some(length) = length else { unsupported!("`step` makes its length depend on rounding errors") };
        (length, ctx.real(&start)?.into(), ctx.real(&step)?.into())
    } else {
        let whole = |name, default: i64| Ok(args.optional(name, Args::dim)?.unwrap_or(default.into()));
        let start: Dim = whole("start", 0)?;
        let end: Dim = whole("end", 0)?;
        let step: Dim = whole("step", 1)?;
        ctx.require_at_least(&step.abs(), 1)?;
        ((end - &start).ceil_div(&step), start.into(), step.into())
    };
    let mut values = ctx.iota(length)?;
    if !step.is(1.0) {
        values = ctx.mul(values, step)?;
    }
    if !start.is(0.0) {
        values = ctx.add(values, start)?;
    }
    ctx.cast(values, dtype)
}

#[tensorrt_converter("aten::linspace", "aten::logspace")]
fn linspace(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let steps = args.dim("steps")?;
    let dtype = args.optional("dtype", Args::dtype)?.unwrap_or(DType::F32);
    if !dtype.is_float() {
        unsupported!("`dtype` = {dtype} is not floating-point");
    }
    let start = ctx.cast(args.operand("start")?, DType::F32)?;
    let end = ctx.cast(args.operand("end")?, DType::F32)?;
    let mut values = evenly_spaced(ctx, &start, &end, &steps)?;
    if let Some(base) = args.optional("base", Args::float)? {
        values = ctx.binary(Binary::Pow, base, values)?;
    }
    ctx.cast(values, dtype)
}

#[tensorrt_converter("aten::eye")]
fn eye(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let rows = args.dim("n")?;
    let offsets = diagonal_offsets(ctx, &rows, &args.optional("m", Args::dim)?.unwrap_or(rows.clone()))?;
    let diagonal = ctx.equal(offsets, 0)?;
    ctx.cast(diagonal, args.optional("dtype", Args::dtype)?.unwrap_or(DType::F32))
}

#[tensorrt_converter("aten::tensor", "aten::as_tensor", "aten::scalar_tensor")]
fn tensor(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let name = ["data", "t", "s"].into_iter().find(|name| args.has(name)).unwrap_or("data");
    let values = nested(ctx, args.get(name)?)?;
    let implied = if name == "s" { DType::F32 } else { values.dtype() };
    ctx.cast(values, args.optional("dtype", Args::dtype)?.unwrap_or(implied))
}

fn nested(ctx: &mut Context, data: &Arg) -> Result<Tensor> {
    match data {
        Arg::Bool(value) => ctx.cast(*value, DType::Bool),
        Arg::Int(value) => ctx.cast(value, DType::I64),
        Arg::Float(value) => ctx.cast(*value, DType::F32),
        Arg::Number(value) | Arg::Tensor(value) => Ok(value.clone()),
        Arg::List(items) => {
            let items = items.iter().map(|item| nested(ctx, item)).collect::<Result<Vec<_>>>()?;
            ctx.stack(&items, 0)
        }
        other => unsupported!("`data` holds {other}"),
    }
}

#[tensorrt_converter("aten::_shape_as_tensor")]
fn shape_as_tensor(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let shape = args.tensor("self")?.shape();
    match Dim::constants(shape) {
        Some(sizes) => ctx.constant(DType::I64, &[sizes.len() as i64], sizes),
        None => nested(ctx, &Arg::List(shape.iter().cloned().map(Arg::Int).collect())),
    }
}

#[tensorrt_converter("aten::one_hot")]
fn one_hot(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let classes = match args.dim("num_classes")? {
        open if open == -1 => count_classes(ctx, x, &0.into())?,
        given => given,
    };
    let labels = ctx.unsqueeze(x, x.rank())?;
    let classes = ctx.iota(classes)?;
    let hot = ctx.equal(labels, classes)?;
    ctx.cast(hot, DType::I64)
}
