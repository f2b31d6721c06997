//! Reading at positions that tensors give.

use tch2trt_network::converter::*;

use crate::helpers::axes::{align_to_axis, flat, take_along, unpermute};
use crate::helpers::indices::{true_positions, wrap_negative};

#[tensorrt_converter("aten::index_select")]
fn index_select(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let index = args.tensor("index")?;
    let data = ctx.with_rank(x, 1)?;
    let index = ctx.with_rank(index, 1)?;
    let picked = ctx.gather(&data, args.axis("dim", x)?, &index)?;
    ctx.reshape(&picked, &picked.shape()[..x.rank()])
}

#[tensorrt_converter("aten::gather")]
fn gather(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    args.ignore(&["sparse_grad"]);
    let x = args.tensor("self")?;
    let index = args.tensor("index")?;
    let axis = args.axis("dim", x)?;
    let data = ctx.with_rank(x, 1)?;
    let indices = ctx.with_rank(index, 1)?;
    if index.count() == 0 {
        return ctx.full(index.shape(), 0, x.dtype());
    }
    let data = cropped(ctx, &data, &indices, Some(axis))?;
    let picked = ctx.layer(Layer::GatherElements { axis }, &[&data, &indices])?;
    ctx.reshape(&picked, index.shape())
}

/// The corner of `x` that has the sizes of `like`, on every axis but `except`.
pub(super) fn cropped(ctx: &mut Context, x: &Tensor, like: &Tensor, except: Option<usize>) -> Result<Tensor> {
    (0..x.rank())
        .filter(|axis| Some(*axis) != except)
        .try_fold(x.clone(), |x, axis| ctx.narrow(&x, axis, 0, like.size(axis)))
}

#[tensorrt_converter("aten::take")]
fn take(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = flat(ctx, args.tensor("self")?)?;
    let index = wrap_negative(ctx, args.tensor("index")?, &x.count())?;
    ctx.gather(&x, 0, &index)
}

#[tensorrt_converter("aten::take_along_dim")]
fn take_along_dim(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let index = args.tensor("indices")?;
    let (x, index, axis) = match args.optional("dim", Args::int)? {
        Some(dim) if x.rank() > 0 => (x.clone(), index.clone(), x.axis(dim)?),
        Some(_) => return Ok(x.clone()),
        None => (flat(ctx, x)?, flat(ctx, index)?, 0),
    };
    let index = wrap_negative(ctx, &index, &x.size(axis))?;
    take_along(ctx, &x, axis, &index)
}

#[tensorrt_converter("aten::index", "aten::_unsafe_index")]
fn index(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let indices = args.optional_tensors("indices")?;
    if let [Some(rows), Some(columns)] = indices[..]
        && counts_rows(ctx, rows)
        && !is_mask(columns)
        && columns.rank() == rows.rank()
        && x.rank() >= 2
    {
        return within_rows(ctx, x, rows, columns);
    }
    Selection::new(ctx, x, &indices)?.read(ctx)
}

/// Whether `index` is `arange(n)` along its first axis, for a dynamic `n`.
fn counts_rows(ctx: &Context, index: &Tensor) -> bool {
    let mut source = ctx.producer(index);
    while let Some(reshape) = source.filter(|node| matches!(node.layer, Layer::Reshape(_))) {
        source = ctx.producer(&reshape.inputs[0]);
    }
    let length = index.count();
    let is_along_first =
        index.shape().first() == Some(&length) && length.symbol().is_some_and(|size| !size.is_count);
    is_along_first && source.is_some_and(|node| matches!(node.layer, Layer::Iota { .. }))
}

/// `x[arange(n), columns]`, as transformers reads a mask or pools a token. No row reads another, which lets a server batch.
fn within_rows(ctx: &mut Context, x: &Tensor, rows: &Tensor, columns: &Tensor) -> Result<Tensor> {
    let shape = ctx.broadcast_shape(&[rows, columns])?;
    let x = ctx.narrow(x, 0, 0, &shape[0])?;
    let columns = wrap_negative(ctx, columns, &x.size(1))?;
    if columns.size(0) == 1 {
        let shared = ctx.squeeze(&columns, &[0])?;
        return ctx.gather(&x, 1, &shared);
    }
    let columns = ctx.flatten(&columns, 1..columns.rank())?;
    let columns = align_to_axis(ctx, &columns, 0, x.rank())?;
    let picked = take_along(ctx, &x, 1, &columns)?;
    ctx.reshape(&picked, &[&shape, &x.shape()[2..]].concat())
}

/// `x[indices]`, as one index into one axis.
pub(super) struct Selection {
    /// `x` with the indexed axes brought together and merged into `axis`.
    pub(super) merged: Tensor,
    pub(super) axis: usize,
    pub(super) index: Tensor,
    /// The order and the sizes of the axes before they were merged.
    order: Vec<usize>,
    shape: Vec<Dim>,
}

impl Selection {
    /// `None` stands for `:`.
    pub(super) fn new(ctx: &mut Context, x: &Tensor, indices: &[Option<&Tensor>]) -> Result<Self> {
        let mut axes = Vec::new();
        let mut linear = None::<Tensor>;
        let mut next = 0;
        for index in indices {
            let covered = next..next + index.map_or(1, |index| if is_mask(index) { index.rank() } else { 1 });
            next = covered.end;
            let Some(index) = index else { continue };
            ensure!(next <= x.rank(), "there are too many indices for {}", x.ty());
            let size: Dim = x.shape()[covered.clone()].iter().product();
            let index = if is_mask(index) {
                ctx.require_equal(&size, index.count())?;
                true_positions(ctx, index)?
            } else {
                wrap_negative(ctx, index, &size)?
            };
            let outer = linear.map(|outer| ctx.mul(outer, size)).transpose()?;
            linear = Some(outer.map_or(Ok(index.clone()), |outer| ctx.add(outer, &index))?);
            axes.extend(covered);
        }
        let Some((linear, &first)) = linear.zip(axes.first()) else {
            unsupported!("`indices` index no axis")
        };
        // The result's new axes replace the indexed ones if those are adjacent, and otherwise come first.
        let start = if axes.iter().copied().eq(first..first + axes.len()) { first } else { 0 };
        let others = (start..x.rank()).filter(|axis| !axes.contains(axis));
        let order: Vec<_> = (0..start).chain(axes.iter().copied()).chain(others).collect();
        let moved = ctx.permute(x, &order)?;
        let merged = ctx.flatten(&moved, start..start + axes.len())?;
        Ok(Self { merged, axis: start, index: linear, order, shape: moved.shape().to_vec() })
    }

    pub(super) fn read(&self, ctx: &mut Context) -> Result<Tensor> {
        ctx.gather(&self.merged, self.axis, &self.index)
    }

    /// New values for `merged`, laid out as `x` was.
    pub(super) fn restored(&self, ctx: &mut Context, merged: &Tensor) -> Result<Tensor> {
        let split = ctx.reshape(merged, &self.shape)?;
        unpermute(ctx, &split, &self.order)
    }
}

pub(super) fn is_mask(index: &Tensor) -> bool {
    matches!(index.dtype(), DType::Bool | DType::U8)
}
