//! Finding the linear layer that a query, a key or a value comes from.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{Dim, Layer, Network, Tensor};

use crate::host::Host;
use crate::passes::fuse::linear::Linear;
use crate::passes::fuse::view::{Run, View};
use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, layer, scalar};
use crate::passes::rewrite::{Built, constant};

static SCALED: LazyLock<Pattern> =
    LazyLock::new(|| layer!(Layer::Binary(Binary::Mul | Binary::Div), "unscaled", scalar("scale")));

/// A `[batch, heads, length, features]` tensor that is some of the columns of a linear layer's result.
pub(super) struct Projection {
    pub(super) linear: Linear,
    pub(super) first: i64,
    pub(super) columns: i64,
    /// Whether the layer's rows go through the batch for each position, and not the other way.
    pub(super) is_time_major: bool,
    /// What scales it afterwards.
    scales: Vec<(Binary, Tensor)>,
}

impl Projection {
    pub(super) fn of(graph: Graph, heads: &Tensor) -> Option<Self> {
        let mut scales = Vec::new();
        let view = View::of(graph, &unscaled(graph, heads, &mut scales));
        let product = &unscaled(graph, &view.source, &mut scales);
        let linear = Linear::of(graph, product)?;
        let [batch, count, length, features] = [0, 1, 2, 3].map(|axis| heads.size(axis));
        let width = product.size(product.rank() - 1);
        let first = view.offset.constant()?;
        let columns = (&count * &features).constant()?;
        if product.count() != &batch * &length * &width || first + columns > width.constant()? {
            return None;
        }
        let has_strides = |per_sequence: Dim, per_position: Dim| {
            let strides = [per_sequence, features.clone(), per_position, 1.into()];
            heads
                .shape()
                .iter()
                .cloned()
                .zip(strides)
                .map(|(size, stride)| Run::axis(size, stride))
                .eq(view.axes.clone())
        };
        let is_time_major = !has_strides(&length * &width, width.clone());
        if is_time_major && !has_strides(width.clone(), &batch * &width) {
            return None;
        }
        Some(Self { linear, first, columns, is_time_major, scales })
    }

    /// The linear layer's matrix, with a row for each column of its result.
    pub(super) fn weight(&self, host: &dyn Host, new: &mut Network) -> Built<Tensor> {
        let matrix = self.linear.matrix(&mut Context::new(new))?;
        match matrix.weights() {
            Some(weights) if !self.linear.transpose_b => {
                constant(new, host.tensor(weights).and_then(|x| x.transpose(0, 1)))
            }
            _ => Ok(matrix),
        }
    }

    pub(super) fn bias(&self, new: &mut Network) -> Built<Option<Tensor>> {
        self.linear.row(&mut Context::new(new))
    }

    /// `heads` with the scales that followed the linear layer.
    pub(super) fn scaled(&self, ctx: &mut Context, heads: Tensor) -> Built<Tensor> {
        self.scales.iter().try_fold(heads, |x, (op, scale)| {
            let scale = ctx.reshape(scale, &[])?;
            ctx.binary(*op, x, scale)
        })
    }
}

/// What `x` was before it was multiplied or divided by numbers, which this puts at the front of `scales`.
fn unscaled(graph: Graph, x: &Tensor, scales: &mut Vec<(Binary, Tensor)>) -> Tensor {
    let mut x = x.clone();
    while let Some(found) = SCALED.find(graph, &x)
        && let Some(Layer::Binary(op)) = graph.layer(&x)
    {
        scales.insert(0, (*op, found["scale"].clone()));
        x = found["unscaled"].clone();
    }
    x
}
