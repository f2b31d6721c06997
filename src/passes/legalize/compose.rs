//! Layers composed from others, for the versions and types in which TensorRT lacks them.

use std::collections::HashMap;

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network, Node, Tensor, unsupported};

use crate::Result;
use crate::passes::products::{self, Attention};
use crate::passes::rewrite::{Built, copy, rewrite};

/// Replaces each layer that `is_missing` picks, or refuses it by name if others cannot make it.
pub(super) fn compose(network: &Network, is_missing: fn(&Node) -> bool) -> Result<Network> {
    // The operands of each attention layer, by its result.
    let mut operands = HashMap::<_, Vec<Tensor>>::new();
    rewrite(network, |new, node, inputs| match (&node.layer, inputs) {
        (Layer::Select, _)
            if let Some(all) = operands.get(&node.inputs[2].id())
                && let Some(allowed) = products::guarded_mask(new, inputs, all) =>
        {
            let attention =
                Attention { operands: &all[..3], mask: Some(allowed), causal: false, zeroes_masked: true };
            Ok(vec![attention.by_products(&mut Context::new(new))?])
        }
        _ if !is_missing(node) => copy(new, node, inputs),
        (Layer::CumulativeSum { axis }, [x]) => Ok(vec![running_sums(&mut Context::new(new), x, *axis)?]),
        (Layer::GridSample { .. }, _) => {
            unsupported!("sampling a volume (rank 5) needs standard TensorRT 11.4, or TensorRT-RTX")
        }
        (Layer::Attention { causal }, _) => {
            operands.insert(node.outputs[0].id(), inputs.to_vec());
            let attention = Attention {
                operands: &inputs[..3],
                mask: inputs.get(3).cloned(),
                causal: *causal,
                zeroes_masked: false,
            };
            Ok(vec![attention.by_products(&mut Context::new(new))?])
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

#[cfg(test)]
mod tests {
    use tch::kind::FLOAT_CPU;
    use tch2trt_network::{DType, Symbol, TensorType};

    use super::*;
    use crate::eval::evaluate;

    #[test]
    fn a_volume_that_tensorrt_cannot_sample_is_refused_by_name() {
        use tch2trt_network::Origin;
        use tch2trt_network::layer::{Interpolation, Outside};

        let mut network = Network::default();
        let ty = TensorType { dtype: DType::F32, shape: [1, 2, 3, 3, 3].map(Dim::from).into() };
        let x = network.add_input("x", ty).unwrap();
        network.set_origin(Origin::new("aten::grid_sampler", "warp", None).into());
        let layer =
            Layer::GridSample { mode: Interpolation::Linear, align_corners: false, outside: Outside::Fill };
        network.add(layer, &[&x, &x]).unwrap();

        let Err(crate::Error::Unsupported(report)) = compose(&network, |_| true) else {
            panic!("it was not refused")
        };
        let message = report.to_string();
        assert!(
            ["aten::grid_sampler", "warp", "11.4"].iter().all(|part| message.contains(part)),
            "{message}"
        );
    }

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
