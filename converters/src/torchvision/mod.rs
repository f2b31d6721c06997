//! torchvision's operators, and those of its detectors' helpers that are better converted whole.

mod boxes;
mod deformable;
mod regions;
mod suppression;

use tch2trt_network::converter::*;

/// The last axis of `x` taken apart. Each part keeps that axis, with size 1.
fn columns<const N: usize>(ctx: &mut Context, x: &Tensor) -> Result<[Tensor; N]> {
    let last = x.axis(-1)?;
    ctx.require_equal(&x.size(last), N as i64)?;
    let all = (0..N as i64).map(|index| ctx.narrow(x, last, index, 1)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| all[index].clone()))
}
