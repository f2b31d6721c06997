//! Reading and writing at positions that tensors give.

use tch2trt_network::converter::*;

use crate::copying::assigned;

#[tensorrt_converter("aten::embedding")]
fn embedding(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    // These only affect gradients.
    args.ignore(&["padding_idx", "scale_grad_by_freq", "sparse"]);
    ctx.gather(args.tensor("weight")?, 0, args.tensor("indices")?)
}

#[tensorrt_converter("aten::index_select")]
fn index_select(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (x, index) = (args.tensor("self")?, args.tensor("index")?);
    let (data, index) = (ctx.with_rank(x, 1)?, ctx.with_rank(index, 1)?);
    let picked = ctx.gather(&data, args.axis("dim", x)?, &index)?;
    ctx.reshape(&picked, &picked.shape()[..x.rank()])
}

#[tensorrt_converter("aten::gather")]
fn gather(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["sparse_grad"]);
    let (x, index) = (args.tensor("self")?, args.tensor("index")?);
    let (axis, data, indices) = (args.axis("dim", x)?, ctx.with_rank(x, 1)?, ctx.with_rank(index, 1)?);
    let data = cropped(ctx, &data, &indices, Some(axis))?;
    let picked = ctx.layer(Layer::GatherElements { axis }, &[&data, &indices])?;
    ctx.reshape(&picked, index.shape())
}

#[tensorrt_converter("aten::scatter")]
fn scatter(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (x, index) = (args.tensor("self")?, ctx.with_rank(args.tensor("index")?, 1)?);
    let updates = match args.optional("src", Args::tensor)? {
        Some(source) => ctx.with_rank(source, 1).and_then(|source| cropped(ctx, &source, &index, None))?,
        None => ctx.full(index.shape(), args.operand("value")?, x.dtype())?,
    };
    let data = ctx.with_rank(x, 1)?;
    let result = ctx.scatter(&data, args.axis("dim", x)?, &index, &updates)?;
    ctx.reshape(&result, x.shape())
}

/// The corner of `x` that has the sizes of `like`, on every axis but `except`.
fn cropped(ctx: &mut Context, x: &Tensor, like: &Tensor, except: Option<usize>) -> Result<Tensor> {
    (0..x.rank())
        .filter(|axis| Some(*axis) != except)
        .try_fold(x.clone(), |x, axis| ctx.narrow(&x, axis, 0, like.size(axis)))
}

#[tensorrt_converter("aten::index")]
fn index(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    advanced_index(ctx, args.tensor("self")?, &args.optional_tensors("indices")?)
}

#[tensorrt_converter("aten::index_put")]
fn index_put(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let (x, indices, values) =
        (args.tensor("self")?, args.optional_tensors("indices")?, args.tensor("values")?);
    let mut given = indices.iter().enumerate().filter_map(|(axis, index)| Some((axis, (*index)?)));
    // One value under one mask needs no list of positions, whose length would depend on the data.
    if let (Some((axis, mask)), None) = (given.next(), given.next())
        && is_mask(mask)
        && values.count() == 1
    {
        let trailing = vec![Dim::from(1); x.rank().saturating_sub(axis + mask.rank())];
        let (mask, value) =
            (ctx.reshape(mask, &[mask.shape(), &trailing].concat())?, ctx.reshape(values, &[])?);
        let value = ctx.cast(value, x.dtype())?;
        return ctx.select(&mask, value, x);
    }
    let everywhere = ctx.iota(x.count())?;
    let everywhere = ctx.reshape(&everywhere, x.shape())?;
    let positions = advanced_index(ctx, &everywhere, &indices)?;
    let old = ctx.cast(&positions, x.dtype())?;
    let updates = assigned(ctx, values.into(), &old)?;
    let [flat, positions, updates] = [x, &positions, &updates].map(|x| ctx.reshape(x, &[x.count()]));
    let result = ctx.scatter(&flat?, 0, &positions?, &updates?)?;
    ctx.reshape(&result, x.shape())
}

/// `x[indices]`, where `None` stands for `:`.
fn advanced_index(ctx: &mut Context, x: &Tensor, indices: &[Option<&Tensor>]) -> Result<Tensor> {
    let (mut axes, mut linear, mut next) = (Vec::new(), None::<Tensor>, 0);
    for index in indices {
        let covered = next..next + index.map_or(1, |index| if is_mask(index) { index.rank() } else { 1 });
        next = covered.end;
        let Some(index) = index else { continue };
        ensure!(next <= x.rank(), "there are too many indices for {}", x.ty());
        let size: Dim = x.shape()[covered.clone()].iter().product();
        let index =
            if is_mask(index) { true_positions(ctx, index, &size)? } else { wrapped(ctx, index, &size)? };
        let outer = linear.map(|outer| ctx.mul(outer, size)).transpose()?;
        linear = Some(outer.map_or(Ok(index.clone()), |outer| ctx.add(outer, &index))?);
        axes.extend(covered);
    }
    let (Some(linear), Some(&first)) = (linear, axes.first()) else {
        unsupported!("`indices` index no axis")
    };
    // The result's new axes replace the indexed ones if those are adjacent, and otherwise come first.
    let start = if axes.iter().copied().eq(first..first + axes.len()) { first } else { 0 };
    let others = (start..x.rank()).filter(|axis| !axes.contains(axis));
    let moved = ctx.permute(x, &(0..start).chain(axes.iter().copied()).chain(others).collect::<Vec<_>>())?;
    let merged = ctx.flatten(&moved, start..start + axes.len())?;
    ctx.gather(&merged, start, &linear)
}

fn is_mask(index: &Tensor) -> bool {
    matches!(index.dtype(), DType::Bool | DType::U8)
}

fn true_positions(ctx: &mut Context, mask: &Tensor, size: &Dim) -> Result<Tensor> {
    let Some(weights) = mask.weights() else {
        unsupported!(
            "`indices` holds a mask that is not constant, so the size of its result depends on the data"
        );
    };
    ctx.require_equal(size, mask.count())?;
    let positions: Vec<i64> =
        (0..).zip(weights.values()).filter(|(_, set)| set.to_i64() != 0).map(|(at, _)| at).collect();
    ctx.constant(DType::I64, &[positions.len() as i64], positions)
}

/// Indices in which a negative value counts from the end, as ones that are not negative.
pub(crate) fn wrapped(ctx: &mut Context, index: &Tensor, size: &Dim) -> Result<Tensor> {
    let values = index.weights().map(|weights| weights.values().map(Scalar::to_i64).collect::<Vec<_>>());
    let index = ctx.cast(index, DType::I64)?;
    if let Some(values) = values {
        let needed =
            values.iter().map(|&at| if at < 0 { at.saturating_neg() } else { at.saturating_add(1) }).max();
        ctx.require_at_least(size, needed.unwrap_or(0))?;
        if values.iter().all(|&at| at >= 0) {
            return Ok(index);
        }
    }
    let (negative, from_end) = (ctx.less(&index, 0)?, ctx.add(&index, size)?);
    ctx.select(&negative, from_end, index)
}
