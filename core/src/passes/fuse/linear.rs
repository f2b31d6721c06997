//! Finding a linear layer in a network.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::{Layer, Tensor};

use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, linear};
use crate::passes::rewrite::Built;

static LINEAR: LazyLock<Pattern> = LazyLock::new(linear);

/// A product with one constant matrix, plus any constant row. Each row of the result comes from that row of `x`.
pub(super) struct Linear {
    pub(super) x: Tensor,
    pub(super) weight: Tensor,
    pub(super) transpose_b: bool,
    pub(super) bias: Option<Tensor>,
}

impl Linear {
    pub(super) fn of(graph: Graph, result: &Tensor) -> Option<Self> {
        let found = LINEAR.find(graph, result)?;
        let product = &found["product"];
        let linear = Self {
            x: found["x"].clone(),
            weight: found["weight"].clone(),
            transpose_b: matches!(graph.layer(product)?, Layer::MatMul { transpose_b: true }),
            bias: found.get("bias").cloned(),
        };
        let last = product.rank() - 1;
        let width = product.size(last);
        let is_matrix = linear.weight.count() == &width * linear.x.size(last);
        let is_row = |bias: &Tensor| bias.count() == width && bias.size(last) == width;
        if is_matrix && linear.bias.iter().all(is_row) { Some(linear) } else { None }
    }

    /// The weight without its leading axes, which have size 1.
    pub(super) fn matrix(&self, ctx: &mut Context) -> Built<Tensor> {
        ctx.reshape(&self.weight, &self.weight.shape()[self.weight.rank() - 2..])
    }

    /// The bias with rank 1.
    pub(super) fn row(&self, ctx: &mut Context) -> Built<Option<Tensor>> {
        self.bias.as_ref().map(|bias| ctx.reshape(bias, &[bias.count()])).transpose()
    }

    /// The same layer on other rows, of rank 2 or more.
    pub(super) fn apply(&self, ctx: &mut Context, x: &Tensor) -> Built<Tensor> {
        let matrix = self.matrix(ctx)?;
        let matrix = ctx.with_rank(&matrix, x.rank())?;
        let product = ctx.layer(Layer::MatMul { transpose_b: self.transpose_b }, &[x, &matrix])?;
        match self.row(ctx)? {
            Some(bias) => ctx.add(product, bias),
            None => Ok(product),
        }
    }
}
