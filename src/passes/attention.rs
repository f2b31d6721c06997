//! Recognising attention that a model spells out, so that it gets TensorRT's fused kernel in half precision.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Binary;
use tch2trt_network::{Dim, Layer, Network, Tensor};

use super::rewrite::{Built, copy, made_by, readers, rewrite};
use crate::Result;

/// How many layers may lie between the first product and the softmax.
const MOST_STEPS: usize = 8;

/// `query @ key.mT + mask`, where `mask` broadcasts to `shape`.
struct Scores {
    query: Tensor,
    key: Tensor,
    mask: Option<Tensor>,
    shape: Vec<Dim>,
}

/// Replaces `softmax(query @ key.mT * scale + masks) @ value`, unless the model also reads the weights.
pub(super) fn recognise(network: &Network) -> Result<Network> {
    let readers = readers(network);
    rewrite(network, |new, node, inputs| {
        if let (Layer::MatMul { transpose_b: false }, [weights, value]) = (&node.layer, inputs)
            && readers[&node.inputs[0].id()] == 1
            && let Some((Layer::Softmax { axis }, scores)) = made_by(new, weights)
            && axis + 1 == weights.rank()
            && let Some(scores) = scores_in(new, &scores[0], MOST_STEPS)?
            && scores.shape == weights.shape()
            && let Some(result) = scores.attend(&mut Context::new(new), value)?
        {
            return Ok(vec![result]);
        }
        copy(new, node, inputs)
    })
}

/// What this adds to the network on the way to finding nothing is left for pruning.
fn scores_in(new: &mut Network, x: &Tensor, steps: usize) -> Built<Option<Scores>> {
    let Some((layer, inputs)) = made_by(new, x).filter(|_| steps > 0) else { return Ok(None) };
    let only = |x: &Tensor| {
        x.weights().filter(|weights| weights.count() == 1)?.values().next().map(|value| value.to_f64())
    };
    if let (Layer::MatMul { transpose_b }, [query, key]) = (&layer, &inputs[..]) {
        let last = key.rank() - 1;
        let key = Context::new(new).transpose(key, last - usize::from(!transpose_b), last)?;
        return Ok(Some(Scores { query: query.clone(), key, mask: None, shape: x.shape().to_vec() }));
    }
    let matrix = |x: &Tensor| x.shape()[x.rank().saturating_sub(2)..].to_vec();
    for (at, inner) in inputs
        .iter()
        .enumerate()
        .filter(|(_, inner)| inner.count() == x.count() && matrix(inner) == matrix(x))
    {
        // The other of the last two inputs.
        let other = &inputs[if at + 1 == inputs.len() { at.saturating_sub(1) } else { inputs.len() - 1 }];
        let passes = match layer {
            Layer::Reshape(_) | Layer::Binary(Binary::Add) => true,
            Layer::Binary(Binary::Mul) => only(other).is_some(),
            Layer::Binary(Binary::Div) => at == 0 && only(other).is_some(),
            Layer::Select => at > 0 && only(other) == Some(f64::NEG_INFINITY),
            _ => false,
        };
        let Some(mut scores) = passes.then(|| scores_in(new, inner, steps - 1)).transpose()?.flatten() else {
            continue;
        };
        let ctx = &mut Context::new(new);
        match layer {
            Layer::Binary(Binary::Add) => scores.add(ctx, other, x.shape())?,
            Layer::Binary(op) if scores.mask.is_none() => {
                scores.query =
                    ctx.reshape(other, &[]).and_then(|scale| ctx.binary(op, &scores.query, scale))?
            }
            Layer::Select => {
                let mask = if at == 1 {
                    ctx.select(&inputs[0], 0, other)?
                } else {
                    ctx.select(&inputs[0], other, 0)?
                };
                scores.add(ctx, &mask, x.shape())?
            }
            Layer::Reshape(_) => {}
            _ => return Ok(None),
        }
        return Ok(Some(scores));
    }
    Ok(None)
}

impl Scores {
    /// Adds a mask that broadcasts to `shape`, which is these scores' own or a reshape of it.
    fn add(&mut self, ctx: &mut Context, mask: &Tensor, shape: &[Dim]) -> Built<()> {
        let mask = if shape == self.shape {
            mask.clone()
        } else {
            ctx.expand(mask, shape).and_then(|mask| ctx.reshape(&mask, &self.shape))?
        };
        self.mask = Some(self.mask.take().map_or(Ok(mask.clone()), |earlier| ctx.add(earlier, &mask))?);
        Ok(())
    }

    /// `None` if the attention layer cannot take these shapes. Rank 3 has one head.
    fn attend(&self, ctx: &mut Context, value: &Tensor) -> Built<Option<Tensor>> {
        let (Self { query, key, .. }, rank) = (self, value.rank());
        let alike = matches!(rank, 3 | 4)
            && key.shape() == value.shape()
            && query.shape()[..rank - 2] == key.shape()[..rank - 2];
        if !alike
            || key.size(rank - 1).constant().is_none()
            || (rank == 4 && key.size(1).constant().is_none())
        {
            return Ok(None);
        }
        let mut inputs = vec![query.clone(), key.clone(), value.clone()];
        if let Some(mask) = &self.mask {
            inputs.push(ctx.expand(mask, &[&mask.shape()[..rank - 2], &self.shape[rank - 2..]].concat())?);
        }
        let with_heads = |x: &Tensor| if rank == 3 { ctx.unsqueeze(x, 1) } else { Ok(x.clone()) };
        let inputs = inputs.iter().map(with_heads).collect::<Built<Vec<_>>>()?;
        let result = ctx.layer(Layer::Attention { causal: false }, &inputs.iter().collect::<Vec<_>>())?;
        ctx.reshape(&result, query.shape()).map(Some)
    }
}
