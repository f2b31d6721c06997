//! Recognising attention that a model spells out, so that it gets TensorRT's fused kernel in half precision.

use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{Dim, Layer, Network, Node, Tensor};

use crate::host::Host;
use crate::passes::graph::Graph;
use crate::passes::pattern::{Match, Pattern, any, layer, scalar};
use crate::passes::rewrite::{Built, Outcome, replace_matches};

/// How many layers may lie between the first product and the softmax.
const MOST_ADJUSTMENTS: usize = 7;

static ATTENTION: LazyLock<Pattern> = LazyLock::new(|| {
    let weights = layer!(Layer::Softmax { .. }, "scores").named("weights").single_use();
    layer!(Layer::MatMul { transpose_b: false }, weights, "value")
});

static ADJUSTMENTS: LazyLock<[(Adjustment, Pattern); 6]> = LazyLock::new(|| {
    let hidden = || Pattern::from(f64::NEG_INFINITY).named("hidden");
    [
        (Adjustment::Reshape, layer!(Layer::Reshape(_), "scores")),
        (Adjustment::Scale(Binary::Mul), any("scores") * scalar("scale")),
        (Adjustment::Scale(Binary::Div), any("scores") / scalar("scale")),
        (Adjustment::AddMask, any("scores") + "mask"),
        (Adjustment::KeepWhere, layer!(Layer::Select, "mask", "scores", hidden())),
        (Adjustment::HideWhere, layer!(Layer::Select, "mask", hidden(), "scores")),
    ]
    .map(|(adjustment, pattern)| (adjustment, pattern.named("adjusted")))
});

/// What a model may do to the scores before their softmax.
#[derive(Clone, Copy)]
enum Adjustment {
    Reshape,
    Scale(Binary),
    AddMask,
    KeepWhere,
    HideWhere,
}

/// Replaces `softmax(query @ key.mT * scale + masks) @ value`, unless the model also reads the weights.
pub(in crate::passes) fn recognise(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, (scores, value)| {
        Ok(vec![scores.attend(&mut Context::new(new), &value)?])
    })
}

/// The scores and the value, if `node` is the second product of an attention that TensorRT's layer can take.
fn find(graph: Graph, node: &Node) -> Option<(Scores, Tensor)> {
    let found = ATTENTION.find(graph, &node.outputs[0])?;
    let weights = &found["weights"];
    if !matches!(graph.layer(weights)?, Layer::Softmax { axis } if axis + 1 == weights.rank()) {
        return None;
    }
    let scores = Scores::of(graph, &found["scores"], MOST_ADJUSTMENTS)?;
    if scores.shape != weights.shape() || !scores.fits_layer(&found["value"]) {
        return None;
    }
    Some((scores, found["value"].clone()))
}

/// A product of queries and keys, and what is then done to it.
struct Scores {
    query: Tensor,
    key: Tensor,
    /// The axis of `key` that holds its features. The attention layer wants that last.
    feature_axis: usize,
    /// The shape of the product itself.
    shape: Vec<Dim>,
    /// They are in the order in which the model applies them.
    adjustments: Vec<(Adjustment, Match)>,
}

impl Scores {
    /// Follows `x` back to a product, through at most `depth` adjustments.
    fn of(graph: Graph, x: &Tensor, depth: usize) -> Option<Self> {
        let node = graph.producer(x)?;
        if let (Layer::MatMul { transpose_b }, [query, key]) = (&node.layer, &node.inputs[..]) {
            return Some(Self {
                query: query.clone(),
                key: key.clone(),
                feature_axis: key.rank() - if *transpose_b { 1 } else { 2 },
                shape: x.shape().to_vec(),
                adjustments: Vec::new(),
            });
        }
        let depth = depth.checked_sub(1)?;
        for (adjustment, pattern) in ADJUSTMENTS.iter() {
            for found in pattern.find_all(graph, x) {
                if has_same_matrices(&found["scores"], x)
                    && let Some(mut scores) = Self::of(graph, &found["scores"], depth)
                    // A scale is moved to the query, so it must not apply to a mask.
                    && !(matches!(adjustment, Adjustment::Scale(_)) && scores.is_masked())
                {
                    scores.adjustments.push((*adjustment, found));
                    return Some(scores);
                }
            }
        }
        None
    }

    fn is_masked(&self) -> bool {
        self.adjustments.iter().any(|(_, found)| found.get("mask").is_some())
    }

    /// Whether the attention layer can take these shapes. Rank 3 has one head.
    fn fits_layer(&self, value: &Tensor) -> bool {
        let rank = value.rank();
        let mut key_shape = self.key.shape().to_vec();
        key_shape.swap(self.feature_axis, self.key.rank() - 1);
        matches!(rank, 3 | 4)
            && key_shape == value.shape()
            && self.query.shape()[..rank - 2] == key_shape[..rank - 2]
            && key_shape[rank - 1].constant().is_some()
            && (rank == 3 || key_shape[1].constant().is_some())
    }

    /// `softmax(self) @ value`, as one layer.
    fn attend(&self, ctx: &mut Context, value: &Tensor) -> Built<Tensor> {
        let rank = value.rank();
        let key = ctx.transpose(&self.key, self.feature_axis, rank - 1)?;
        let (query, mask) = self.query_and_mask(ctx)?;
        let mut inputs = vec![query, key, value.clone()];
        if let Some(mask) = mask {
            inputs.push(ctx.expand(&mask, &[&mask.shape()[..rank - 2], &self.shape[rank - 2..]].concat())?);
        }
        if rank == 3 {
            inputs = inputs.iter().map(|x| ctx.unsqueeze(x, 1)).collect::<Built<_>>()?;
        }
        let result = ctx.layer(Layer::Attention { causal: false }, &inputs.iter().collect::<Vec<_>>())?;
        ctx.reshape(&result, self.query.shape())
    }

    /// The query with all the scales, and all the masks as one that is added and broadcasts to the product.
    fn query_and_mask(&self, ctx: &mut Context) -> Built<(Tensor, Option<Tensor>)> {
        let mut query = self.query.clone();
        let mut total = None;
        for (adjustment, found) in &self.adjustments {
            let mut mask = match adjustment {
                Adjustment::Reshape => continue,
                Adjustment::Scale(op) => {
                    let scale = ctx.reshape(&found["scale"], &[])?;
                    query = ctx.binary(*op, query, scale)?;
                    continue;
                }
                Adjustment::AddMask => found["mask"].clone(),
                Adjustment::KeepWhere => ctx.select(&found["mask"], 0, &found["hidden"])?,
                Adjustment::HideWhere => ctx.select(&found["mask"], &found["hidden"], 0)?,
            };
            let shape = found["adjusted"].shape();
            if shape != self.shape {
                // Masks that are the same for the whole batch are added while they are small.
                let same_heads = shape.ends_with(&self.shape[1..]);
                if let Some(earlier) =
                    total.take_if(|earlier: &mut Tensor| same_heads && earlier.size(0) == 1)
                {
                    mask = ctx.add(earlier, mask)?;
                }
                mask = ctx.expand(&mask, shape)?;
                mask = ctx.reshape(&mask, &self.shape)?;
            }
            total = Some(match total {
                Some(earlier) => ctx.add(earlier, mask)?,
                None => mask,
            });
        }
        Ok((query, total))
    }
}

/// Whether the two hold as many matrices of the same shape, however their leading axes are split.
fn has_same_matrices(a: &Tensor, b: &Tensor) -> bool {
    a.count() == b.count()
        && a.shape()[a.rank().saturating_sub(2)..] == b.shape()[b.rank().saturating_sub(2)..]
}
