//! The elements that a mask picks, whose number depends on the data.

use tch2trt_network::converter::*;

use crate::helpers::axes::flat;
use crate::helpers::indices::{coordinates, true_positions};

#[tensorrt_converter("aten::masked_select")]
fn masked_select(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let mask = args.tensor("mask")?;
    let shape = ctx.broadcast_shape(&[x, mask])?;
    let x = ctx.expand(x, &shape)?;
    let mask = ctx.expand(mask, &shape)?;
    let x = flat(ctx, &x)?;
    let positions = true_positions(ctx, &mask)?;
    ctx.gather(&x, 0, &positions)
}

#[tensorrt_converter("aten::nonzero", "aten::argwhere")]
fn nonzero(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let columns = coordinates(ctx, x)?;
    if x.rank() == 0 {
        ctx.full(&[columns[0].count(), 0.into()], 0, DType::I64)
    } else {
        ctx.stack(&columns, 1)
    }
}

#[tensorrt_converter("aten::nonzero_numpy")]
fn nonzero_as_tuple(ctx: &mut Context, args: &Args) -> Result<Vec<Tensor>> {
    coordinates(ctx, args.tensor("self")?)
}
