//! TensorRT's TopK works only along one of the last four axes, so any other is moved there.

use crate::{Dim, Layer, Network, Result, Tensor};

/// Whether TensorRT can take the top elements along `axis` of a tensor of this rank.
pub(super) fn supports_axis(rank: usize, axis: usize) -> bool {
    rank.saturating_sub(axis) <= 4
}

/// A TopK along the last axis, between transposes that swap `axis` with that one.
pub(super) fn transposed(
    network: &mut Network,
    x: &Tensor,
    largest: bool,
    k: &Dim,
    axis: usize,
) -> Result<Vec<Tensor>> {
    let last = x.rank() - 1;
    let mut order: Vec<_> = (0..x.rank()).collect();
    order.swap(axis, last);
    let swapped = network.add_one(Layer::Transpose(order.clone()), &[x])?;
    let outputs = network.add(Layer::TopK { largest, k: k.clone(), axis: last }, &[&swapped])?;
    outputs.iter().map(|y| network.add_one(Layer::Transpose(order.clone()), &[y])).collect()
}
