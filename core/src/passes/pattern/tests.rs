use std::f64::consts::SQRT_2;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Activation, Reduce, Unary};
use tch2trt_network::{DType, Network, TensorType};

use super::*;

/// A network with two inputs.
fn start(dtype: DType) -> (Network, Tensor, Tensor) {
    let mut network = Network::default();
    let ty = TensorType { dtype, shape: vec![2.into(), 3.into()] };
    let x = network.add_input("x", ty.clone()).unwrap();
    let y = network.add_input("y", ty).unwrap();
    (network, x, y)
}

fn silu() -> Pattern {
    any("x") * layer!(Layer::Activation(Activation::Sigmoid), "x").single_use()
}

#[test]
fn a_name_that_occurs_twice_is_one_tensor_in_either_order() {
    let (mut network, x, y) = start(DType::F32);
    let ctx = &mut Context::new(&mut network);
    let gates = [(); 3].map(|()| ctx.layer(Layer::Activation(Activation::Sigmoid), &[&x]).unwrap());
    let straight = ctx.mul(&x, &gates[0]).unwrap();
    let reversed = ctx.mul(&gates[1], &x).unwrap();
    let gated = ctx.mul(&y, &gates[2]).unwrap();

    assert_eq!(silu().find(&network, &straight).unwrap()["x"], x);
    assert_eq!(silu().find(&network, &reversed).unwrap()["x"], x);
    assert!(silu().find(&network, &gated).is_none());
    assert!(silu().find(&network, &x).is_none());
}

#[test]
fn a_tensor_that_is_also_an_output_is_not_single_use() {
    let (mut network, x, _) = start(DType::F32);
    let gate = network.add_one(Layer::Activation(Activation::Sigmoid), &[&x]).unwrap();
    let result = Context::new(&mut network).mul(&x, &gate).unwrap();
    assert!(silu().find(&network, &result).is_some());
    network.add_output("gate", &gate).unwrap();
    assert!(silu().find(&network, &result).is_none());
}

#[test]
fn only_sums_and_products_commute() {
    let (mut network, x, y) = start(DType::F32);
    let ctx = &mut Context::new(&mut network);
    let sum = ctx.add(&x, &y).unwrap();
    let difference = ctx.sub(1.0, &x).unwrap();

    let orders = (any("a") + "b").find_all(&network, &sum);
    assert_eq!(orders.iter().map(|found| &found["a"]).collect::<Vec<_>>(), [&x, &y]);
    assert_eq!(layer!(Layer::Binary(Binary::Add), "a", "b").find_all(&network, &sum).len(), 1);
    assert!((scalar("one") - "x").find(&network, &difference).is_some());
    assert!((any("x") - 1.0).find(&network, &difference).is_none());
}

#[test]
fn a_later_operand_can_undo_an_earlier_choice() {
    let (mut network, x, y) = start(DType::F32);
    let ctx = &mut Context::new(&mut network);
    let result = ctx.add(&x, &y).and_then(|sum| ctx.div(sum, &y)).unwrap();
    let found = ((any("a") + "b") / "a").find(&network, &result).unwrap();
    assert_eq!([&found["a"], &found["b"]], [&y, &x]);
}

#[test]
fn a_number_matches_as_its_type_rounds_it() {
    let gelu = any("x") * 0.5 * (layer!(Layer::Unary(Unary::Erf), any("x") / SQRT_2) + 1.0);
    for (dtype, divisor, is_gelu) in
        [(DType::F32, SQRT_2, true), (DType::F16, SQRT_2, true), (DType::F32, 1.41, false)]
    {
        let (mut network, x, _) = start(dtype);
        let ctx = &mut Context::new(&mut network);
        let scaled = ctx.div(&x, divisor).unwrap();
        let erf = ctx.layer(Layer::Unary(Unary::Erf), &[&scaled]).unwrap();
        let gate = ctx.add(1.0, erf).unwrap();
        let result = ctx.mul(0.5, &x).and_then(|half| ctx.mul(half, gate)).unwrap();
        assert_eq!(gelu.find(&network, &result).is_some(), is_gelu, "{dtype} {divisor}");
    }
    let (mut network, x, _) = start(DType::I64);
    let result = Context::new(&mut network).add(&x, 1).unwrap();
    assert!((any("x") + 1.0).find(&network, &result).is_some());
    assert!((any("x") + 1.5).find(&network, &result).is_none());
}

#[test]
fn an_optional_part_is_bound_only_where_it_is_present() {
    let mean = layer!(Layer::Reduce { op: Reduce::Mean, .. }, any("x") * "x");
    let root = layer!(Layer::Unary(Unary::Sqrt), mean + scalar("epsilon"));
    let rms_norm = (any("x") / root).optionally(|normed| normed * constant("weight"));

    let (mut network, x, y) = start(DType::F32);
    let ctx = &mut Context::new(&mut network);
    let mean = ctx.mul(&x, &x).and_then(|square| ctx.reduce(Reduce::Mean, &square, &[1])).unwrap();
    let root = ctx.add(mean, 1e-6).and_then(|sum| ctx.layer(Layer::Unary(Unary::Sqrt), &[&sum])).unwrap();
    let normed = ctx.div(&x, root).unwrap();
    let weighted = ctx.mul(2.0, &normed).unwrap();
    let gated = ctx.mul(&y, &normed).unwrap();

    assert!(rms_norm.find(&network, &normed).unwrap().get("weight").is_none());
    assert!(rms_norm.find(&network, &weighted).unwrap().get("weight").is_some());
    assert!(rms_norm.find(&network, &gated).is_none());
}

#[test]
fn a_chain_of_any_length_is_looked_through() {
    let pattern = layer!(Layer::Unary(Unary::Abs), "x").through(|layer| matches!(layer, Layer::Cast(_)));
    let (mut network, x, _) = start(DType::F32);
    let mut result = network.add_one(Layer::Unary(Unary::Abs), &[&x]).unwrap();
    for dtype in [DType::F16, DType::F32, DType::BF16] {
        assert_eq!(pattern.find(&network, &result).unwrap()["x"], x);
        result = network.add_one(Layer::Cast(dtype), &[&result]).unwrap();
    }
    let negated = network.add_one(Layer::Unary(Unary::Neg), &[&result]).unwrap();
    assert!(pattern.find(&network, &negated).is_none());
}
