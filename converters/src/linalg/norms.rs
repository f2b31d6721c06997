//! Norms and distances.

use tch2trt_network::converter::*;

use crate::formula::{float_formula, formula};
use crate::helpers::arguments::{flag, name_among};
use crate::helpers::axes::limit_pairs;
use crate::helpers::formulas::norm_of;
use crate::helpers::reduce::{accumulator_input, reduce_over_dims};
use crate::helpers::scatter::index_mask;
use crate::helpers::search::binary_search;

#[tensorrt_converter("aten::linalg_vector_norm", "aten::norm", "aten::frobenius_norm")]
fn vector_norm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let p = args.optional(name_among(args, &["ord", "p"]), Args::float)?.unwrap_or(2.0);
    let x = accumulator_input(ctx, args)?;
    reduce_over_dims(ctx, args, &x, |ctx, axes| float_formula(ctx, [&x], |[x]| norm_of(x, p, axes)))
}

#[tensorrt_converter("aten::linalg_norm", "aten::linalg_matrix_norm")]
fn matrix_norm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = accumulator_input(ctx, args)?;
    let [rows, columns] = args.axes("dim", &x)?[..] else { return vector_norm(ctx, args) };
    if !args.has("ord") {
        return vector_norm(ctx, args);
    }
    let (summed, compared, order) = match args.get("ord")? {
        Arg::Str(name) if name == "fro" => {
            return reduce_over_dims(ctx, args, &x, |ctx, axes| {
                float_formula(ctx, [&x], |[x]| norm_of(x, 2.0, axes))
            });
        }
        Arg::Str(name) => unsupported!("`ord` = {name:?} needs singular values"),
        _ => match args.float("ord")? {
            order if order.abs() == 1.0 => (rows, columns, order),
            order if order.is_infinite() => (columns, rows, order),
            order => unsupported!("`ord` = {order} needs singular values"),
        },
    };
    let op = if order > 0.0 { Reduce::Max } else { Reduce::Min };
    reduce_over_dims(ctx, args, &x, |ctx, _| {
        float_formula(ctx, [&x], |[x]| x.abs().sum(&[summed]).reduce(op, &[compared]))
    })
}

#[tensorrt_converter("aten::renorm")]
fn renorm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    clip_norms(ctx, x, args.axis("dim", x)?, args.float("p")?, args.float("maxnorm")?)
}

#[tensorrt_converter("aten::embedding_renorm")]
fn embedding_renorm(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let table = args.tensor("self")?;
    let clipped = clip_norms(ctx, table, 0, args.float("norm_type")?, args.float("max_norm")?)?;
    let used = index_mask(ctx, args.tensor("indices")?, &table.size(0))?;
    let used = ctx.along(&used, 0, table.rank())?;
    ctx.select(&used, clipped, table)
}

/// `x` with each slice along `axis` scaled down to a norm of at most `limit`.
fn clip_norms(ctx: &mut Context, x: &Tensor, axis: usize, p: f64, limit: f64) -> Result<Tensor> {
    let others: Vec<_> = (0..x.rank()).filter(|other| *other != axis).collect();
    float_formula(ctx, [x], |[x]| {
        let norm = norm_of(x, p, &others);
        x * norm.gt(limit).select(limit / (norm + 1e-7), 1)
    })
}

#[tensorrt_converter("aten::cosine_similarity")]
fn cosine_similarity(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("x1")?;
    let b = args.tensor("x2")?;
    let epsilon = args.float("eps")?;
    let shape = ctx.broadcast_shape(&[a, b])?;
    let a = ctx.expand(a, &shape)?;
    let b = ctx.expand(b, &shape)?;
    reduce_over_dims(ctx, args, &a, |ctx, axes| {
        float_formula(ctx, [&a, &b], |pair| {
            let [a, b] = pair.map(|x| x / norm_of(x, 2.0, axes).max(epsilon));
            (a * b).sum(axes)
        })
    })
}

#[tensorrt_converter("aten::dist")]
fn dist(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let gap = ctx.sub(args.tensor("self")?, args.tensor("other")?)?;
    let p = args.float("p")?;
    reduce_over_dims(ctx, args, &gap, |ctx, axes| float_formula(ctx, [&gap], |[gap]| norm_of(gap, p, axes)))
}

#[tensorrt_converter("aten::pairwise_distance")]
fn pairwise_distance(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("x1")?;
    let b = args.tensor("x2")?;
    let eps = args.float("eps")?;
    let gap = formula(ctx, [a, b], |[a, b]| a - b + eps)?;
    let lengths = row_norms(ctx, &gap, args.float("p")?)?;
    if flag(args, "keepdim")? && gap.rank() > 0 {
        ctx.unsqueeze(&lengths, lengths.rank())
    } else {
        Ok(lengths)
    }
}

#[tensorrt_converter("aten::cdist", "aten::_cdist_forward")]
fn cdist(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("x1")?;
    let b = args.tensor("x2")?;
    let p = args.float("p")?;
    let a_rows = a.axis(-2)?;
    let b_rows = b.axis(-2)?;
    // PyTorch's own rule for when Euclidean distances come from a matrix product, which loses digits.
    let by_product = match args.optional("compute_mode", Args::int)?.unwrap_or(0) {
        0 => a.size(a_rows).at_least(b.size(b_rows)).bounds().1 > 25,
        mode => mode == 1,
    };
    if p == 2.0 && by_product {
        let left = ctx.cast(a, DType::F32)?;
        let right = ctx.cast(b, DType::F32)?;
        let products = ctx.linear(&left, &right, None)?;
        let right = ctx.transpose(&right, b_rows, b_rows + 1)?;
        return formula(ctx, [left, right, products], |[left, right, products]| {
            let squares = left.square().sum(&[a_rows + 1]) + right.square().sum(&[b_rows]);
            (squares - products * 2).max(0).sqrt().cast(a.dtype())
        });
    }
    let a = ctx.unsqueeze(a, a_rows + 1)?;
    let b = ctx.unsqueeze(b, b_rows)?;
    let gaps = ctx.sub(a, b)?;
    limit_pairs(&gaps.count())?;
    row_norms(ctx, &gaps, p)
}

#[tensorrt_converter("aten::pdist", "aten::_pdist_forward")]
fn pdist(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    limit_pairs(&(x.count() * x.size(0)))?;
    // Row `i` is paired with the `n - 1 - i` rows after it.
    let n = x.size(0);
    let rows = ctx.iota(x.size(0))?;
    let ends = formula(ctx, [rows], |[i]| ((i + 1) * (-i + (&n * 2 - 2))).floor_div(2))?;
    let pairs = ctx.iota((&n * (&n - 1)).floor_div(2))?;
    let first = binary_search(ctx, &ends, &pairs, true)?;
    let end = ctx.gather(&ends, 0, &first)?;
    let second = formula(ctx, [pairs, end], |[pair, end]| pair - end + n)?;
    let a = ctx.gather(x, 0, &first)?;
    let b = ctx.gather(x, 0, &second)?;
    let gaps = ctx.sub(a, b)?;
    row_norms(ctx, &gaps, args.float("p")?)
}

/// The norms along the last axis, without that axis.
fn row_norms(ctx: &mut Context, x: &Tensor, p: f64) -> Result<Tensor> {
    let last = [x.axis(-1)?];
    let norms = float_formula(ctx, [x], |[x]| norm_of(x, p, &last))?;
    ctx.squeeze(&norms, &last)
}
