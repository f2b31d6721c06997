//! Running sums for a TensorRT that has no layer for them.

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network};

use super::rewrite::{copy, rewrite};
use crate::Result;

/// Adds each tensor to itself shifted by 1, 2, 4 and so on, up to its largest length.
pub(super) fn compose(network: &Network) -> Result<Network> {
    rewrite(network, |new, node, inputs| {
        let (&Layer::CumulativeSum { axis }, [x]) = (&node.layer, inputs) else {
            return copy(new, node, inputs);
        };
        let (mut ctx, mut sums) = (Context::new(new), x.clone());
        for shift in (0..63).map(|power| 1_i64 << power).take_while(|shift| *shift < x.size(axis).bounds().1)
        {
            let mut amounts = vec![(Dim::from(0), Dim::from(0)); x.rank() - axis];
            amounts[0] = (shift.into(), (-shift).into());
            let shifted = ctx.pad(&sums, &amounts, 0)?;
            sums = ctx.add(sums, shifted)?;
        }
        Ok(vec![sums])
    })
}

#[cfg(test)]
mod tests {
    use tch::{Device, Kind, Tensor};
    use tch2trt_network::{DType, Symbol, TensorType};

    use super::*;

    #[test]
    fn shifts_give_the_running_sums_at_every_length() {
        let mut network = Network::default();
        let shape = vec![2.into(), Symbol::new("n", [1, 4, 9], 4).into(), 3.into()];
        let x = network.add_input("x", TensorType { dtype: DType::I64, shape }).unwrap();
        let sums = network.add_one(Layer::CumulativeSum { axis: 1 }, &[&x]).unwrap();
        network.add_output("y", &sums).unwrap();
        let composed = compose(&network).unwrap();

        assert!(composed.nodes().iter().all(|node| !matches!(node.layer, Layer::CumulativeSum { .. })));
        tch2trt_tensorrt::build(&composed, &Default::default()).unwrap();
        for length in 1..=9 {
            let x = Tensor::randint(100, [2, length, 3], (Kind::Int64, Device::Cpu));
            let got = crate::eval::evaluate(&composed, &[x.shallow_clone()], &mut |_, _| Ok(())).unwrap();
            assert_eq!(got[0], x.cumsum(1, None));
        }
    }
}
