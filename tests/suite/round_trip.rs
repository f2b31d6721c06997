//! Lowering a network and reading it back from TensorRT must give the same network. Every table row does this.

use readback::Definition;
use tch2trt::Precision;
use tch2trt::network::{DType, Dim, Error, Layer, Network, Symbol, Tensor, TensorType};
use tch2trt::tensorrt::__private::with_definition;

use crate::support::{Case, agree, check_all, randn};

/// Rows whose layers come from the walk and the passes, and so are in no converter's table.
pub const DATA_DEPENDENT: [(&str, &str); 4] = [
    ("1..4x3", "x, y = (a.exp(), a + 1) if bool(a.sum() > 0) else (-a, a)\nreturn x, y"),
    (
        "1..4x3",
        "x = a.abs() + 1\nwhile bool(x.sum() < 99):\n  x = x * 2 if bool(x.max() < 9) else x + 5\nreturn x",
    ),
    ("1..4x3", "for i in range(len(a)):\n  a = a.sin() + i\nreturn a"),
    ("2..9", "a[a > 0].sum(), (a > 0).nonzero()"),
];

/// What TensorRT holds once `network` is lowered, or once NVIDIA's parser has read `onnx`, if it can.
#[allow(unsafe_code)]
pub fn definition(network: Option<&Network>, onnx: Option<&[u8]>) -> Option<Definition> {
    // SAFETY: both pointers are alive during the call.
    with_definition(network, |network, logger| unsafe { Definition::copy(network, logger, onnx) }).unwrap()
}

pub fn round_trip(network: &Network) -> Result<(), String> {
    // NVIDIA's headers allow only the last four axes, but TensorRT-RTX builds any, so a build proves nothing.
    for node in network.nodes() {
        if matches!(node.layer, Layer::TopK { axis, .. } if axis + 4 < node.inputs[0].rank()) {
            return Err(format!("{:?} is not along one of the last four axes", node.layer));
        }
    }
    same(network, &read_back(network)?)
}

fn read_back(network: &Network) -> Result<Network, String> {
    let sizes = network.inputs().iter().flat_map(|port| port.tensor.shape());
    let symbols: Vec<Symbol> = sizes.filter_map(|dim| dim.symbol().cloned()).collect();
    let no_oracle = |_: &Network, x: &Tensor| Err(Error::Invalid(format!("{x:?} is no size")));
    readback::read(&definition(Some(network), None).unwrap(), &symbols, &no_oracle)
        .map_err(|error| format!("reading back: {error}"))
}

fn same(ours: &Network, theirs: &Network) -> Result<(), String> {
    let [ours, theirs] = [ours, theirs].map(readback::canonical);
    let only = |one: &[String], other: &[String]| {
        one.iter().filter(|line| !other.contains(line)).take(12).cloned().collect::<Vec<_>>()
    };
    if ours == theirs {
        Ok(())
    } else {
        Err(format!("{:?} came back as {:?}", only(&ours, &theirs), only(&theirs, &ours)))
    }
}

#[test]
fn loops_and_branches_come_back_the_same() {
    check_all(&DATA_DEPENDENT);
}

#[test]
fn top_k_reaches_every_axis_through_the_last_four() {
    check_all(&[
        ("3..6x2x3x1x2x2", "a.topk(2, 0), a.topk(1, 1, False), a.topk(2, 2)"),
        ("3..6x2x3x1x2", "a.sort(0, True), a.argmax(0), a.median(0)"),
        ("4..6x2x1x1x2", "a[a[:, 0, 0, 0, 0] > -9].topk(2, 0)"),
    ]);

    // A converter may add the layer itself.
    let mut network = Network::default();
    let ty = TensorType { dtype: DType::F32, shape: [5, 2, 3, 1, 4].map(Dim::from).into() };
    let x = network.add_input("x", ty).unwrap();
    let outputs = network.add(Layer::TopK { largest: true, k: 2.into(), axis: 0 }, &[&x]).unwrap();
    network.add_output("values", &outputs[0]).unwrap();
    network.add_output("indices", &outputs[1]).unwrap();
    round_trip(&network).unwrap();
    let x = randn(&[5, 2, 3, 1, 4]);
    let (values, indices) = x.topk(2, 0, true, true);
    agree(&tch2trt::__private::evaluate(&network, &[x]).unwrap(), &[values, indices]).unwrap();
}

#[test]
fn networks_that_differ_in_one_parameter_are_told_apart() {
    for (one, other) in [
        ("torch.leaky_relu(a, .1)", "torch.leaky_relu(a, .2)"),
        ("a - a.exp()", "a.exp() - a"),
        ("a * 2", "a * 3"),
        ("a.softmax(2)", "a.softmax(3)"),
        ("a[:, :, 1:]", "a[:, :, :-1]"),
        ("a.transpose(2, 3)", "a.transpose(1, 2)"),
        (
            "torch.avg_pool2d(a, [3], [1], [1], False, True)",
            "torch.avg_pool2d(a, [3], [1], [1], False, False)",
        ),
        (
            "torch.upsample_bilinear2d(a, [7, 7], True, None)",
            "torch.upsample_bilinear2d(a, [7, 7], False, None)",
        ),
    ] {
        let [one, other] =
            [one, other].map(|body| Case::new("1..3x4x4x4", body).prepare(Precision::Fp32).unwrap());
        round_trip(one.network()).unwrap();
        assert!(same(one.network(), &read_back(other.network()).unwrap()).is_err(), "{}", one.network());
    }
}
