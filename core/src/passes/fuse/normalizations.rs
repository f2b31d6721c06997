//! Recognising layer and RMS normalisations that a model spells out.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Reduce, Unary};
use tch2trt_network::{Dim, Layer, Network, Node, Tensor};

use crate::host::Host;
use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, any, layer, one_of, scalar};
use crate::passes::rewrite::{Outcome, replace_matches};

/// `x / sqrt(mean(x * x) + epsilon)`.
static RMS_NORM: LazyLock<Pattern> = LazyLock::new(|| {
    let square = || any("x") * "x";
    let mean = one_of([
        layer!(Layer::Reduce { op: Reduce::Mean, .. }, square()).named("reduced"),
        layer!(Layer::Reduce { op: Reduce::Sum, .. }, square()).named("reduced") / scalar("count"),
    ]);
    let root = layer!(Layer::Unary(Unary::Sqrt), mean + scalar("epsilon"));
    one_of([any("x") / root.clone(), any("x") * layer!(Layer::Unary(Unary::Recip), root)])
});

static CENTRED: LazyLock<Pattern> =
    LazyLock::new(|| any("x") - layer!(Layer::Reduce { op: Reduce::Mean, .. }, "x").named("mean"));

/// A tensor divided by its root mean square. A layer normalisation is one of a centred tensor.
pub(in crate::passes) struct RmsNorm {
    pub(in crate::passes) x: Tensor,
    pub(super) axes: Vec<usize>,
    epsilon: f64,
}

impl RmsNorm {
    pub(in crate::passes) fn of(graph: Graph, result: &Tensor) -> Option<Self> {
        let found = RMS_NORM.find(graph, result)?;
        let x = found["x"].clone();
        let Layer::Reduce { axes, .. } = graph.layer(&found["reduced"])? else { return None };
        let number = |x: &Tensor| Some(x.weights()?.values().next()?.to_f64());
        if let Some(count) = found.get("count") {
            let elements = axes.iter().map(|axis| x.size(*axis)).product::<Dim>().constant()?;
            if number(count)? != elements as f64 {
                return None;
            }
        }
        Some(Self { x, axes: axes.clone(), epsilon: number(&found["epsilon"])? })
    }
}

/// Replaces each normalisation of a centred tensor over its last axes by TensorRT's layer.
pub(in crate::passes) fn recognise_layer_norm(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, (x, first_axis, epsilon)| {
        let ctx = &mut Context::new(new);
        let mut shape = x.shape().to_vec();
        shape[..first_axis].fill(1.into());
        let scale = ctx.full(&shape, 1, x.dtype())?;
        let bias = ctx.full(&shape, 0, x.dtype())?;
        Ok(vec![ctx.layer(Layer::Normalization { first_axis, epsilon }, &[&x, &scale, &bias])?])
    })
}

fn find(graph: Graph, node: &Node) -> Option<(Tensor, usize, f64)> {
    let norm = RmsNorm::of(graph, &node.outputs[0])?;
    let found = CENTRED.find(graph, &norm.x)?;
    let x = &found["x"];
    let first_axis = x.rank() - norm.axes.len();
    let are_last = |axes: &[usize]| axes.iter().copied().eq(first_axis..x.rank());
    let is_centred = matches!(graph.layer(&found["mean"])?, Layer::Reduce { axes, .. } if are_last(axes));
    let has_rows = first_axis > 0 && Dim::constants(&x.shape()[first_axis..]).is_some();
    if is_centred && are_last(&norm.axes) && has_rows && norm.epsilon > 0.0 {
        Some((x.clone(), first_axis, norm.epsilon))
    } else {
        None
    }
}
