//! The interface of the passes. What each one rewrites is tested on models, in the test suite.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Unary;
use tch2trt_network::{DType, Tensor, TensorType};

use super::*;
use crate::host::Absent;

/// A network whose output is what `body` makes of its input.
fn network_of(body: impl Fn(&mut Context, &Tensor) -> tch2trt_network::Result<Tensor>) -> Network {
    let mut network = Network::default();
    let x =
        network.add_input("x", TensorType { dtype: DType::F32, shape: vec![4.into(), 4.into()] }).unwrap();
    let y = body(&mut Context::new(&mut network), &x).unwrap();
    network.add_output("y", &y).unwrap();
    network
}

fn exp(ctx: &mut Context, x: &Tensor) -> tch2trt_network::Result<Tensor> {
    ctx.layer(Layer::Unary(Unary::Exp), &[x])
}

#[test]
fn a_pass_that_changes_nothing_builds_nothing() {
    // This is nearly attention, but its softmax is along the wrong axis.
    let network = network_of(|ctx, x| {
        let key = ctx.transpose(x, 0, 1)?;
        let scores = ctx.matmul(x, &key).and_then(|scores| ctx.mul(scores, 0.5))?;
        let weights = ctx.softmax(&scores, 0)?;
        ctx.matmul(&weights, x)
    });
    let network = simplify::pruned(network).unwrap();
    for (index, pass) in CLEANING.iter().chain(FUSIONS.iter().chain(LAYOUT).copied().flatten()).enumerate() {
        assert!(pass(&Absent, &network).unwrap().is_none(), "pass {index}");
    }
    // Tensors are equal only if they are the very same, which those of a rebuilt network are not.
    let (prepared, _) = prepare(&Absent, &network, &Default::default()).unwrap();
    assert_eq!(prepared.outputs()[0].tensor, network.outputs()[0].tensor);
}

#[test]
fn only_a_change_is_followed_by_pruning() {
    let with_dead_node = |repeats: bool| {
        network_of(|ctx, x| {
            ctx.softmax(x, 0)?;
            let first = exp(ctx, x)?;
            let second = exp(ctx, if repeats { x } else { &first })?;
            ctx.add(first, second)
        })
    };
    let passes: &[Pass] = &[simplify::eliminate_common_subexpressions, simplify::fold_constants];
    assert!(run(&Absent, &with_dead_node(false), passes).unwrap().is_none());
    assert_eq!(run(&Absent, &with_dead_node(true), passes).unwrap().unwrap().nodes().len(), 2);
}
