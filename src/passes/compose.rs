//! Layers composed from others, for the versions and types in which TensorRT lacks them.

use tch2trt_network::converter::Context;
use tch2trt_network::{DType, Dim, Layer, Network, Node, Tensor};

use super::rewrite::{Built, copy, rewrite};
use crate::Result;

/// TensorRT wants the sizes of an fp32 product to be multiples of this.
const ALIGNMENT: i64 = 4;

/// Replaces each layer that `is_missing` picks.
pub(super) fn compose(network: &Network, is_missing: fn(&Node) -> bool) -> Result<Network> {
    rewrite(network, |new, node, inputs| match (&node.layer, inputs) {
        _ if !is_missing(node) => copy(new, node, inputs),
        (Layer::CumulativeSum { axis }, [x]) => Ok(vec![running_sums(&mut Context::new(new), x, *axis)?]),
        (Layer::Attention { causal }, [query, key, value, mask @ ..]) => {
            Ok(vec![attention(&mut Context::new(new), [query, key, value], mask.first(), *causal)?])
        }
        _ => copy(new, node, inputs),
    })
}

/// Adds `x` to itself shifted by 1, 2, 4 and so on, up to its largest length.
fn running_sums(ctx: &mut Context, x: &Tensor, axis: usize) -> Built<Tensor> {
    let mut shifts = (0..63).map(|power| 1_i64 << power).take_while(|shift| *shift < x.size(axis).bounds().1);
    shifts.try_fold(x.clone(), |sums, shift| {
        let mut amounts = vec![(Dim::from(0), Dim::from(0)); x.rank() - axis];
        amounts[0] = (shift.into(), (-shift).into());
        let shifted = ctx.pad(&sums, &amounts, 0)?;
        ctx.add(sums, shifted)
    })
}

/// The heads that share a key are stacked, and multiplied as one longer query.
fn attention(
    ctx: &mut Context,
    [query, key, value]: [&Tensor; 3],
    mask: Option<&Tensor>,
    causal: bool,
) -> Built<Tensor> {
    // For its products, TensorRT would pad the keys and the values, and copy all the scores twice to crop and pad
    // them. Keys that come padded, and are masked, cost none of that.
    let spare = key.size(2).constant().map_or(0, |length| -length & (ALIGNMENT - 1));
    let (length, amounts) = (key.size(2), [(0.into(), spare.into()), (0.into(), 0.into())]);
    let (key, value) = (ctx.pad(key, &amounts, 0)?, ctx.pad(value, &amounts, 0)?);
    let rows = query.size(1).floor_div(key.size(1)) * query.size(2);
    let stacked = |ctx: &mut Context, x: &Tensor| ctx.reshape_axes(x, 1..3, &[key.size(1), rows.clone()]);
    let scores = stacked(ctx, query).and_then(|query| ctx.linear(&query, &key, None))?;
    let (mut scores, keys) = (ctx.reshape_axes(&scores, 1..3, &query.shape()[1..3])?, ctx.iota(key.size(2))?);
    if causal {
        let queries = ctx.iota(query.size(2)).and_then(|all| ctx.along(&all, 0, 2))?;
        scores =
            ctx.greater(&keys, queries).and_then(|later| ctx.select(&later, f64::NEG_INFINITY, scores))?;
    }
    match mask {
        Some(mask) if mask.dtype() == DType::Bool => {
            scores = ctx
                .pad(mask, &amounts[..1], false)
                .and_then(|mask| ctx.select(&mask, scores, f64::NEG_INFINITY))?
        }
        Some(mask) => {
            scores = ctx.pad(mask, &amounts[..1], f64::NEG_INFINITY).and_then(|mask| ctx.add(scores, mask))?
        }
        None if spare > 0 => {
            scores = ctx.less(keys, length).and_then(|real| ctx.select(&real, scores, f64::NEG_INFINITY))?
        }
        None => {}
    }
    let weights = ctx.softmax(&scores, 3).and_then(|weights| stacked(ctx, &weights))?;
    let mixed = ctx.matmul(&weights, &value)?;
    ctx.reshape(&mixed, query.shape())
}

#[cfg(test)]
mod tests {
    use tch::kind::FLOAT_CPU;
    use tch2trt_network::{Symbol, TensorType};

    use super::*;
    use crate::eval::evaluate;

    #[test]
    fn composed_layers_build_and_give_the_same_at_every_length() {
        let (mut network, length) = (Network::default(), Dim::from(Symbol::new("n", [1, 4, 9], 4)));
        let mut input = |name, heads: i64| {
            let shape = vec![2.into(), heads.into(), length.clone(), 8.into()];
            network.add_input(name, TensorType { dtype: DType::F32, shape }).unwrap()
        };
        let (query, key) = (input("query", 4), input("key", 2));
        let mut ctx = Context::new(&mut network);
        let added = ctx.linear(&query, &query, None).unwrap();
        let allowed = ctx.greater(&added, 0).unwrap();
        let attend = |causal, mask: &[&Tensor]| {
            (
                Layer::Attention { causal },
                [&[&query, &key, &key], mask].concat().into_iter().cloned().collect(),
            )
        };
        let layers: [(_, Vec<_>); 4] = [
            (Layer::CumulativeSum { axis: 2 }, vec![key.clone()]),
            attend(true, &[]),
            attend(false, &[&added]),
            attend(false, &[&allowed]),
        ];
        for (index, (layer, inputs)) in layers.into_iter().enumerate() {
            let output = network.add_one(layer, &inputs.iter().collect::<Vec<_>>()).unwrap();
            network.add_output(&index.to_string(), &output).unwrap();
        }
        let is_missing =
            |node: &Node| matches!(node.layer, Layer::CumulativeSum { .. } | Layer::Attention { .. });
        let composed = compose(&network, is_missing).unwrap();

        assert!(!composed.nodes().iter().any(is_missing));
        tch2trt_tensorrt::build(&composed, &Default::default()).unwrap();
        for length in 1..=9 {
            let inputs = [4, 2].map(|heads| tch::Tensor::randn([2, heads, length, 8], FLOAT_CPU));
            let [expected, got] =
                [&network, &composed].map(|network| evaluate(network, &inputs, &mut |_, _| Ok(())).unwrap());
            assert!(
                expected.iter().zip(&got).all(|(expected, got)| expected.allclose(got, 1e-4, 1e-4, false))
            );
        }
    }
}
