//! Making complex tensors and taking them apart.

use tch2trt_network::converter::*;

use crate::formula::float_formula;
use crate::helpers::formulas::{atan2, hypot};

#[tensorrt_converter("aten::complex")]
fn from_parts(ctx: &mut Context, args: &Args) -> Result<Complex> {
    broadcast(ctx, args.tensor("real")?, args.tensor("imag")?)
}

#[tensorrt_converter("aten::polar")]
fn polar(ctx: &mut Context, args: &Args) -> Result<Complex> {
    let length = args.tensor("abs")?;
    let angle = args.tensor("angle")?;
    let mut part = |op| ctx.unary(op, angle).and_then(|unit| ctx.mul(length, unit));
    Ok(Complex { real: part(Unary::Cos)?, imaginary: part(Unary::Sin)? })
}

#[tensorrt_converter("aten::view_as_complex", "aten::view_as_complex_copy")]
fn view_as_complex(ctx: &mut Context, args: &Args) -> Result<Complex> {
    let pairs = args.tensor("self")?;
    let last = pairs.axis(-1)?;
    ctx.require_equal(&pairs.size(last), 2)?;
    Ok(Complex { real: ctx.pick(pairs, last, 0)?, imaginary: ctx.pick(pairs, last, 1)? })
}

#[tensorrt_converter("aten::view_as_real", "aten::view_as_real_copy")]
fn view_as_real(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    as_pairs(ctx, args.complex("self")?)
}

#[tensorrt_converter("complex::real")]
fn real(_: &mut Context, args: &Args) -> Result<Tensor> {
    Ok(args.complex("self")?.real.clone())
}

#[tensorrt_converter("aten::imag")]
fn imaginary(_: &mut Context, args: &Args) -> Result<Tensor> {
    Ok(args.complex("self")?.imaginary.clone())
}

#[tensorrt_converter("complex::abs", "complex::absolute")]
fn magnitude(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let z = args.complex("self")?;
    float_formula(ctx, [&z.real, &z.imaginary], |[x, y]| hypot(x, y))
}

#[tensorrt_converter("complex::angle")]
fn angle(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let z = args.complex("self")?;
    float_formula(ctx, [&z.real, &z.imaginary], |[x, y]| atan2(y, x))
}

#[tensorrt_converter("complex::conj", "complex::_conj", "complex::conj_physical", "complex::_conj_physical")]
fn conjugate(ctx: &mut Context, args: &Args) -> Result<Complex> {
    let z = args.complex("self")?;
    Ok(Complex { real: z.real.clone(), imaginary: ctx.unary(Unary::Neg, &z.imaginary)? })
}

#[tensorrt_converter("complex::mH", "complex::adjoint", "complex::matrix_H")]
fn adjoint(ctx: &mut Context, args: &Args) -> Result<Complex> {
    conjugate(ctx, args)?.map(|x| ctx.transpose(x, x.rank().saturating_sub(2), x.rank().saturating_sub(1)))
}

pub(super) fn as_pairs(ctx: &mut Context, z: &Complex) -> Result<Tensor> {
    ctx.stack(&[&z.real, &z.imaginary], z.real.rank())
}

pub(super) fn broadcast(ctx: &mut Context, real: &Tensor, imaginary: &Tensor) -> Result<Complex> {
    let shape = ctx.broadcast_shape(&[real, imaginary])?;
    Ok(Complex { real: ctx.expand(real, &shape)?, imaginary: ctx.expand(imaginary, &shape)? })
}
