//! Finding a linear layer in a network.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{Layer, Network, Tensor};

use super::rewrite::{Built, made_by};

/// A product with one constant matrix, plus any constant row. Each row of the result comes from that row of `x`.
pub(super) struct Linear {
    pub(super) x: Tensor,
    pub(super) weight: Tensor,
    pub(super) transpose_b: bool,
    pub(super) bias: Option<Tensor>,
}

impl Linear {
    pub(super) fn of(network: &Network, result: &Tensor) -> Option<Self> {
        let (product, bias) = match made_by(network, result)? {
            (Layer::Binary(Binary::Add), both) => (both[0].clone(), Some(both[1].clone())),
            _ => (result.clone(), None),
        };
        let (Layer::MatMul { transpose_b }, both) = made_by(network, &product)? else { return None };
        let (last, [x, weight]) = (product.rank() - 1, both.try_into().ok()?);
        let is_row = |bias: &Tensor| {
            bias.weights().is_some() && bias.count() == product.size(last) && bias.size(last) == bias.count()
        };
        let is_matrix = weight.weights().is_some() && weight.count() == product.size(last) * x.size(last);
        (is_matrix && bias.iter().all(is_row)).then_some(Self { x, weight, transpose_b, bias })
    }

    /// The same layer on other rows, of rank 2 or more.
    pub(super) fn apply(&self, ctx: &mut Context, x: &Tensor) -> Built<Tensor> {
        let matrix = ctx.reshape(&self.weight, &self.weight.shape()[self.weight.rank() - 2..])?;
        let matrix = ctx.with_rank(&matrix, x.rank())?;
        let product = ctx.layer(Layer::MatMul { transpose_b: self.transpose_b }, &[x, &matrix])?;
        let Some(bias) = &self.bias else { return Ok(product) };
        ctx.reshape(bias, &[bias.count()]).and_then(|bias| ctx.add(product, bias))
    }
}
