//! Recognising a GELU that a model spells out. TensorRT fuses its own into the product before it.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::sync::LazyLock;

use tch2trt_network::layer::{Activation, Binary, Unary};
use tch2trt_network::{DType, Layer, Network, Node, Tensor};

use crate::host::Host;
use crate::passes::graph::Graph;
use crate::passes::pattern::{Pattern, any, layer, one_of};
use crate::passes::rewrite::{Outcome, replace_matches};

/// The coefficients of a polynomial, from the constant up to the third power.
type Cubic = [f64; 4];

const TANH_SCALE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const ARGUMENT_OF_TANH: Cubic = [0.0, TANH_SCALE, 0.0, TANH_SCALE * 0.044715];
const ARGUMENT_OF_ERF: Cubic = [0.0, FRAC_1_SQRT_2, 0.0, 0.0];
/// How many layers deep a polynomial may be.
const DEPTH: usize = 6;

/// `0.5 * x * (1 + f(argument))`, with its factors in any order.
static GELU: LazyLock<Pattern> = LazyLock::new(|| {
    let function = layer!(Layer::Activation(Activation::Tanh) | Layer::Unary(Unary::Erf), "argument");
    let gate = function.named("function") + 1.0;
    let half = |x: Pattern| one_of([x.clone() * 0.5, x / 2.0]);
    one_of([half(any("x")) * gate.clone(), any("x") * half(gate.clone()), half(any("x") * gate)])
});

pub(in crate::passes) fn recognise_gelu(_: &dyn Host, network: &Network) -> Outcome {
    replace_matches(network, find, |new, (activation, x)| new.add(Layer::Activation(activation), &[&x]))
}

fn find(graph: Graph, node: &Node) -> Option<(Activation, Tensor)> {
    let result = &node.outputs[0];
    GELU.find_all(graph, result).into_iter().find_map(|found| {
        let x = &found["x"];
        let (activation, expected) = match graph.layer(&found["function"])? {
            Layer::Unary(_) => (Activation::GeluErf, ARGUMENT_OF_ERF),
            _ => (Activation::GeluTanh, ARGUMENT_OF_TANH),
        };
        // Models write the constants with six digits or more, and a half-precision one keeps three.
        let tolerance = if x.dtype() == DType::F32 { 1e-5 } else { 8e-3 };
        let actual = polynomial(graph, &found["argument"], x, DEPTH)?;
        let is_close = |(actual, expected): (&f64, f64)| (actual - expected).abs() <= tolerance * expected;
        if actual.iter().zip(expected).all(is_close) { Some((activation, x.clone())) } else { None }
    })
}

/// `y` as a polynomial in `x`.
fn polynomial(graph: Graph, y: &Tensor, x: &Tensor, depth: usize) -> Option<Cubic> {
    if y == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(weights) = y.weights().filter(|weights| weights.count() == 1) {
        return Some([weights.values().next()?.to_f64(), 0.0, 0.0, 0.0]);
    }
    let node = graph.producer(y)?;
    let (Layer::Binary(op), [a, b]) = (&node.layer, &node.inputs[..]) else { return None };
    let depth = depth.checked_sub(1)?;
    let a = polynomial(graph, a, x, depth)?;
    match (op, polynomial(graph, b, x, depth)?) {
        (Binary::Add, b) => Some(std::array::from_fn(|power| a[power] + b[power])),
        (Binary::Mul, b) => product(a, b),
        (Binary::Div, [divisor, 0.0, 0.0, 0.0]) => Some(a.map(|coefficient| coefficient / divisor)),
        _ => None,
    }
}

/// This is `None` if the product has a power above the third.
fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut result = [0.0; 7];
    for (i, left) in a.iter().enumerate() {
        for (j, right) in b.iter().enumerate() {
            result[i + j] += left * right;
        }
    }
    let (cubic, higher) = result.split_first_chunk()?;
    if higher == [0.0; 3] { Some(*cubic) } else { None }
}
