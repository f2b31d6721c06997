//! Padding.

use tch2trt_network::converter::*;

#[tensorrt_converter("aten::pad", "aten::constant_pad_nd")]
fn pad(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let amounts = amounts(args, "pad")?;
    let value = args.optional("value", Args::operand)?;
    match args.optional("mode", Args::str)?.unwrap_or("constant") {
        "constant" => ctx.pad(x, &amounts, value.unwrap_or(0.into())),
        "reflect" => ctx.extend(x, &amounts, Outside::Reflect),
        "replicate" => ctx.extend(x, &amounts, Outside::Clamp),
        "circular" => {
            // PyTorch crops first, and wraps around what is left.
            let part = |limit: fn(&Dim) -> Dim| {
                amounts.iter().map(|(a, b)| (limit(a), limit(b))).collect::<Vec<_>>()
            };
            let cropped = ctx.pad(x, &part(|amount| amount.at_most(0)), 0)?;
            ctx.extend(&cropped, &part(|amount| amount.at_least(0)), Outside::Wrap)
        }
        other => unsupported!("`mode` = {other:?} is not handled"),
    }
}

#[tensorrt_converter("aten::reflection_pad1d", "aten::reflection_pad2d", "aten::reflection_pad3d")]
fn reflection_pad(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.extend(args.tensor("self")?, &amounts(args, "padding")?, Outside::Reflect)
}

#[tensorrt_converter("aten::replication_pad1d", "aten::replication_pad2d", "aten::replication_pad3d")]
fn replication_pad(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.extend(args.tensor("self")?, &amounts(args, "padding")?, Outside::Clamp)
}

/// PyTorch lists the last axis first.
fn amounts(args: &Args, name: &str) -> Result<Vec<(Dim, Dim)>> {
    let amounts = args.dims(name)?;
    ensure!(amounts.len() % 2 == 0, "`{name}` has an odd length");
    Ok(amounts.chunks(2).rev().map(|pair| (pair[0].clone(), pair[1].clone())).collect())
}
