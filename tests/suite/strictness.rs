//! The evaluator forgives nothing that TensorRT would not, and converters rely on nothing that it leaves undefined.

use std::collections::HashMap;

use tch2trt::__private::evaluate;
use tch2trt::Precision;
use tch2trt::network::converter::Context;
use tch2trt::network::layer::{Binary, Outside};
use tch2trt::network::{DType, Layer, Network, Node, Result, Tensor, TensorType};

use crate::support::{Case, agree};

/// Why one layer cannot be computed on `inputs`, which are the network's own so that nothing is known of them.
fn objection(layer: Layer, inputs: &[tch::Tensor]) -> Option<String> {
    let mut network = Network::default();
    let mut input = |(index, x): (usize, &tch::Tensor)| {
        let dtype = if x.is_floating_point() { DType::F32 } else { DType::I64 };
        let shape = x.size().into_iter().map(Into::into).collect();
        network.add_input(&index.to_string(), TensorType { dtype, shape }).unwrap()
    };
    let tensors: Vec<_> = inputs.iter().enumerate().map(&mut input).collect();
    match network.add_one(layer, &tensors.iter().collect::<Vec<_>>()) {
        Ok(output) => network.add_output("y", &output).unwrap(),
        Err(error) => return Some(error.to_string()),
    }
    evaluate(&network, inputs).err().map(|error| error.to_string())
}

fn floats(count: usize) -> tch::Tensor {
    tch::Tensor::from_slice(&vec![1_f32; count])
}

fn integer(value: i64) -> tch::Tensor {
    tch::Tensor::from_slice(&[value])
}

#[test]
fn reading_or_writing_outside_a_tensor_is_an_error() {
    for (index, fits) in [(-1, false), (0, true), (2, true), (3, false)] {
        let slice =
            Layer::Slice { start: vec![index.into()], size: vec![1.into()], stride: vec![1], outside: None };
        for (layer, inputs) in [
            (slice, vec![floats(3)]),
            (Layer::Gather { axis: 0 }, vec![floats(3), integer(index)]),
            (Layer::GatherElements { axis: 0 }, vec![floats(3), integer(index)]),
            (Layer::ScatterElements { axis: 0 }, vec![floats(3), integer(index), floats(1)]),
        ] {
            assert_eq!(objection(layer.clone(), &inputs).is_none(), fits, "{layer:?} at {index}");
        }
    }
    let slice = |size: i64, stride, outside| Layer::Slice {
        start: vec![0.into()],
        size: vec![size.into()],
        stride: vec![stride],
        outside,
    };
    assert!(objection(slice(3, 2, None), &[floats(4)]).unwrap().contains("reads element 4 of 4"));
    assert!(objection(slice(2, -1, None), &[floats(4)]).unwrap().contains("reads element -1 of 4"));
    for outside in [Outside::Clamp, Outside::Wrap, Outside::Reflect] {
        assert!(objection(slice(1, 1, Some(outside)), &[floats(0)]).is_some(), "{outside:?}");
    }
    // libtorch looks at no index when there is nothing to copy.
    let empty = floats(0).reshape([3, 0]);
    assert!(objection(Layer::Gather { axis: 0 }, &[empty, integer(3)]).is_some());
}

#[test]
fn nothing_is_promoted_or_given_more_axes() {
    for (layer, inputs, expected) in [
        (Layer::Binary(Binary::Add), [floats(1), integer(1)], "types do not fit"),
        (Layer::Concat { axis: 0 }, [floats(1), integer(1)], "types do not fit"),
        (Layer::Binary(Binary::Add), [floats(2), floats(2).unsqueeze(0)], "ranks do not fit"),
        (Layer::Binary(Binary::And), [integer(1), integer(1)], "cannot do this with i64"),
        (Layer::Gather { axis: 0 }, [floats(2), floats(1)], "cannot do this with f32"),
        (Layer::Binary(Binary::Div), [integer(1), integer(0)], "Division"),
    ] {
        let objection = objection(layer, &inputs).unwrap();
        assert!(objection.contains(expected), "{objection}");
    }
}

/// Operators whose own results PyTorch leaves open where values are equal.
const AS_OPEN_IN_PYTORCH: [&str; 1] = ["topk"];

/// The layer on mirrored operands. Of equal values the last then comes first, and of two writes the first wins.
fn mirrored(network: &mut Network, node: &Node, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut flip =
        |x: &Tensor, axis| Context::new(network).slice(x, axis, x.size(axis) - 1, x.size(axis), -1);
    match (&node.layer, inputs) {
        (Layer::TopK { axis, .. }, [x]) => {
            let flipped = flip(x, *axis)?;
            let top = network.add(node.layer.clone(), &[&flipped])?;
            Ok(vec![top[0].clone(), Context::new(network).sub(x.size(*axis) - 1, &top[1])?])
        }
        (Layer::ScatterElements { axis }, [data, at, updates]) => {
            let at = flip(at, *axis)?;
            let updates = flip(updates, *axis)?;
            network.add(node.layer.clone(), &[data, &at, &updates])
        }
        _ => network.add(node.layer.clone(), &inputs.iter().collect::<Vec<_>>()),
    }
}

/// A variant of the network that TensorRT is free to compute instead.
fn other_reading(network: &Network) -> Result<Network> {
    let mut other = Network::default();
    let mut tensors = HashMap::new();
    for port in network.inputs() {
        tensors.insert(port.tensor.id(), other.add_input(&port.name, port.tensor.ty().clone())?);
    }
    for node in network.nodes() {
        let inputs: Vec<Tensor> = node.inputs.iter().map(|x| tensors[&x.id()].clone()).collect();
        let outputs = if AS_OPEN_IN_PYTORCH.contains(&node.origin.op.trim_start_matches("aten::")) {
            other.add(node.layer.clone(), &inputs.iter().collect::<Vec<_>>())?
        } else {
            mirrored(&mut other, node, &inputs)?
        };
        tensors.extend(node.outputs.iter().map(Tensor::id).zip(outputs));
    }
    network
        .outputs()
        .iter()
        .try_for_each(|port| other.add_output(&port.name, &tensors[&port.tensor.id()]))?;
    Ok(other)
}

#[test]
fn no_converter_relies_on_the_order_of_ties_or_of_writes() {
    let mut tried = 0;
    let mut reliant = Vec::new();
    for (shapes, body) in crate::converters::rows() {
        let case = Case::new(shapes, body);
        let conversion = case.prepare(Precision::Fp32).unwrap();
        let network = conversion.network();
        if network
            .nodes()
            .iter()
            .any(|node| matches!(node.layer, Layer::TopK { .. } | Layer::ScatterElements { .. }))
        {
            // Whole numbers make ties.
            let whole = |x: tch::Tensor| if x.is_floating_point() { x.round() } else { x };
            let inputs: Vec<_> = case.inputs(1.0).into_iter().map(whole).collect();
            let [one, other] =
                [network, &other_reading(network).unwrap()].map(|each| evaluate(each, &inputs).unwrap());
            reliant.extend(
                agree(&other, &one).err().map(|why| format!("{body}: {}", why.lines().next().unwrap())),
            );
            tried += 1;
        }
    }
    assert!(tried > 10 && reliant.is_empty(), "{}", reliant.join("\n"));
}
