//! The constants in a trace that may have been sizes.
//!
//! The tracer records `x.size(0)`, but `len(x)` and `int(x.size(0))` leave only their values. The file cannot tell
//! those from any other number, so this finds the ones that fit a size of the samples.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tch2trt_network::{Dim, Layer, Network, Origin, Point};

use crate::assumption::Suspect;
use crate::frontend::Schema;
use crate::host::Data;
use crate::walk::values::value::Value;

/// Parameters that name an axis or a type, or that set a layer up.
#[rustfmt::skip]
const NEVER_SIZES: [&str; 19] = [
    "dim", "dims", "dim0", "dim1", "start_dim", "end_dim", "source", "destination", "dtype", "layout", "memory_format",
    "alpha", "stride", "padding", "output_padding", "dilation", "groups", "eps", "momentum",
];
/// The operators in which a 1 is odd enough to point at, if a size of the sample is 1.
const SELDOM_ONE: [&str; 7] =
    ["aten::div", "aten::mul", "aten::view", "aten::reshape", "aten::expand", "aten::arange", "aten::slice"];
/// A constant tensor with up to this many elements may be a shape.
const LONGEST_SHAPE: usize = 8;

type Formula = (&'static str, fn(f64) -> f64);

/// What models commonly make of a size `n`, the likeliest first.
const FORMULAS: [Formula; 11] = [
    ("n", |n| n),
    ("1 / n", f64::recip),
    ("sqrt(n)", f64::sqrt),
    ("1 / sqrt(n)", |n| n.sqrt().recip()),
    ("-n", |n| -n),
    ("n - 1", |n| n - 1.0),
    ("n + 1", |n| n + 1.0),
    ("1 / (n - 1)", |n| (n - 1.0).recip()),
    ("n // 2", |n| (n / 2.0).floor()),
    ("n ** 2", |n| n * n),
    ("log(n)", f64::ln),
];

/// The numbers that traced operators read.
#[derive(Default)]
pub(crate) struct TracedConstants {
    is_trace: bool,
    all: Vec<(Arc<Origin>, f64)>,
    /// One line of Python is reported once, however many modules run it.
    seen: HashSet<(String, Option<String>, u64)>,
}

impl TracedConstants {
    pub(crate) fn note(&mut self, origin: &Arc<Origin>, schema: &Schema, inputs: &[Value]) {
        self.is_trace = true;
        let takes_one = |name: &str| {
            SELDOM_ONE.contains(&&*schema.functional_name()) && !matches!(name, "start" | "step")
        };
        for (parameter, input) in schema.arguments.iter().zip(inputs) {
            if NEVER_SIZES.contains(&&*parameter.name) {
                continue;
            }
            for value in input.leaves().iter().flat_map(numbers) {
                let is_common =
                    value == 0.0 || value == -1.0 || (value == 1.0 && !takes_one(&parameter.name));
                if !is_common && self.seen.insert((origin.op.clone(), origin.source.clone(), value.to_bits()))
                {
                    self.all.push((origin.clone(), value));
                }
            }
        }
    }

    /// The constants that may have been sizes, the likeliest first. It gives `None` unless this is a trace with a
    /// dynamic size.
    pub(crate) fn suspects(&self, network: &Network) -> Option<Vec<Suspect>> {
        let sizes = dynamic_sizes(network);
        if !self.is_trace || sizes.is_empty() {
            return None;
        }
        let mut ranked = BTreeMap::new();
        for (order, (origin, value)) in self.all.iter().enumerate() {
            let explanations = sizes.iter().filter_map(|size| {
                let (rank, formula) = explain(*value, size)?;
                Some((rank + usize::from(size.symbol().is_none()) * 2, formula))
            });
            if let Some((rank, formula)) = explanations.min_by_key(|(rank, _)| *rank) {
                ranked
                    .insert((rank, order), Suspect { origin: Origin::clone(origin), value: *value, formula });
            }
        }
        Some(ranked.into_values().collect())
    }
}

fn numbers(leaf: &Value) -> Vec<f64> {
    let is_weight = leaf.tensors().iter().any(|tensor| tensor.slot().base().path.is_some());
    match leaf.known() {
        Some(Data::Int(value)) => vec![value as f64],
        Some(Data::Float(value)) => vec![value],
        Some(Data::Tensor(x)) if x.numel() <= LONGEST_SHAPE && !is_weight => {
            x.to_weights().map_or(Vec::new(), |all| all.values().map(|value| value.to_f64()).collect())
        }
        _ => Vec::new(),
    }
}

/// The inputs' dynamic sizes and numbers of elements, and then the other sizes that follow from those.
fn dynamic_sizes(network: &Network) -> Vec<Dim> {
    let inputs = || network.inputs().iter().map(|port| &port.tensor);
    let computed = network.nodes().iter().filter(|node| !matches!(node.layer, Layer::Constant(_)));
    let axes =
        inputs().chain(computed.flat_map(|node| &node.outputs)).flat_map(|x| x.shape().iter().cloned());
    let areas = inputs().flat_map(|x| (0..x.rank()).map(|first| x.shape()[first..].iter().product::<Dim>()));
    let mut values = HashSet::new();
    let mut sizes: Vec<_> =
        axes.chain(areas).filter(|size| size.constant().is_none() && !size.depends_on_data()).collect();
    sizes.sort_by_key(|size| size.symbol().is_none());
    sizes.retain(|size| values.insert(size.at(Point::Sample)));
    sizes
}

/// A formula in `size` that gives `value` on the samples, and how far-fetched that is.
fn explain(value: f64, size: &Dim) -> Option<(usize, String)> {
    let n = size.at(Point::Sample) as f64;
    let is_input = size.symbol().is_some();
    let with_size = |formula: &str| {
        let name = if is_input { size.to_string() } else { format!("({size})") };
        if formula == "n" { size.to_string() } else { formula.replace('n', &name) }
    };
    let formulas = &FORMULAS[..if is_input && value != 1.0 { FORMULAS.len() } else { 4 }];
    if let Some(rank) = formulas.iter().position(|(_, formula)| is_near(formula(n), value)) {
        return Some((rank + usize::from(value == 1.0), with_size(formulas[rank].0)));
    }
    // Python folds a size into the numbers beside it, as in `0.5 / len(x)`.
    let is_plain = |number: f64| is_near(format!("{number:.1e}").parse().unwrap_or(0.0), number);
    let is_small_multiple = n > 2.0 && (2.0..=4.0).contains(&(value / n)) && (value / n).fract() == 0.0;
    let formula = if !is_input || n <= 1.0 {
        return None;
    } else if is_small_multiple || (is_plain(value / n) && !is_plain(value)) {
        format!("{} * n", (value / n) as f32)
    } else if is_plain(value * n) && !is_plain(value) {
        format!("{} / n", (value * n) as f32)
    } else {
        return None;
    };
    Some((FORMULAS.len(), with_size(&formula)))
}

/// A trace may keep a number in f32.
fn is_near(a: f64, b: f64) -> bool {
    b.is_finite() && (a - b).abs() <= b.abs() * 2e-7
}
