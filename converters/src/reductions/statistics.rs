//! Variances and covariances.

use tch2trt_network::converter::*;

use super::reduction::accumulate;
use crate::formula::{float_formula, formula};
use crate::helpers::reduce::reduce_over_dims;

#[tensorrt_converter("aten::var", "aten::std")]
fn var_or_std(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let unbiased = args.optional("unbiased", Args::bool)?.map(f64::from);
    let correction = args.optional("correction", Args::float)?.or(unbiased).unwrap_or(1.0);
    reduce_over_dims(ctx, args, x, |ctx, axes| {
        let count: Dim = axes.iter().map(|&axis| x.size(axis)).product();
        float_formula(ctx, [x], |[x]| {
            let squares = (x - x.reduce(Reduce::Mean, axes)).square().sum(axes);
            let variance = squares / (x.term(count) - correction).max(0);
            if args.op().contains("std") { variance.sqrt() } else { variance }
        })
    })
}

#[tensorrt_converter("aten::var_mean", "aten::std_mean")]
fn var_or_std_and_mean(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    Ok((var_or_std(ctx, args)?, accumulate(ctx, args)?))
}

#[tensorrt_converter("aten::cov", "aten::corrcoef")]
fn covariance(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let correction = args.optional("correction", Args::int)?.unwrap_or(1);
    ctx.in_f32(args.tensor("self")?, |ctx, x| {
        let x = ctx.with_rank(x, 2)?;
        let mut per_observation = |name| {
            ctx.full(
                &[1.into(), x.size(1)],
                args.optional(name, Args::operand)?.unwrap_or(1.into()),
                DType::F32,
            )
        };
        let frequency = per_observation("fweights")?;
        let reliability = per_observation("aweights")?;
        let weights = ctx.mul(frequency, &reliability)?;
        let centred = formula(ctx, [&x, &weights], |[x, w]| x - (x * w).sum(&[1]) / w.sum(&[1]))?;
        let weighted = ctx.mul(&centred, &weights)?;
        let products = ctx.linear(&centred, &weighted, None)?;
        let matrix = if args.op() == "aten::cov" {
            formula(ctx, [products, weights], |[products, w]| {
                products / (w.sum(&[1]) - (w * reliability).sum(&[1]) / w.sum(&[1]) * correction).max(0)
            })?
        } else {
            let column = formula(ctx, [centred], |[x]| x.square().sum(&[1]).sqrt())?;
            let row = ctx.transpose(&column, 0, 1)?;
            formula(ctx, [products], |[products]| (products / column / row).clamp(-1, 1))?
        };
        match x.size(0).equal_to(1).constant() {
            Some(0) => Ok(matrix),
            Some(_) => ctx.reshape(&matrix, &[]),
            None => unsupported!("the rank of its result depends on whether {} is 1", x.size(0)),
        }
    })
}
