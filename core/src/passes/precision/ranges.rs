//! How far each tensor may go beyond what the samples show.
//!
//! The samples are trusted for the magnitude of floating-point data, and for nothing else. An axis may be as long as
//! its range or capacity allows, an integer input may hold anything, and a mask may hide any element. Intervals
//! would grow without bound through a deep model, so each tensor gets a factor on its amax (its largest
//! magnitude on the samples) instead, which stays 1 unless one of those causes is upstream.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use tch2trt_network::layer::{Activation, Binary, Reduce, Unary};
use tch2trt_network::{DType, Dim, Layer, Network, Node, Point, Tensor, TensorId};

use super::calibration::Calibration;
use crate::passes::pattern::{Pattern, constant, layer};

/// The growth of what nothing bounds. It is finite so that it cancels in `x / x.norm()`.
pub(super) const UNBOUNDED: f64 = 1e18;
/// A constant of this magnitude that a condition switches on is a mask's value.
const SMALLEST_FILL: f64 = 1e3;
/// A table with more elements than this holds weights, and not a mask's values.
const MASK_TABLE: usize = 16;

/// What a remainder subtracts from `x`, if the two constants are equal and the quotient is rounded.
static MULTIPLE: LazyLock<Pattern> = LazyLock::new(|| {
    let quotient = layer!(Layer::Binary(Binary::FloorDiv | Binary::Div), "x", constant("divisor"));
    quotient.named("quotient") * constant("factor")
});

/// A choice by `positions < count`, as padding makes it.
static PADDED: LazyLock<Pattern> = LazyLock::new(|| {
    let is_real = layer!(Layer::Binary(Binary::Less), "positions", "count").through(is_reshape);
    layer!(Layer::Select, is_real.named("is_real"), "values", "fill")
});

/// `where(abs(x) < small, series, formula)`.
static SERIES: LazyLock<Pattern> = LazyLock::new(|| {
    let magnitude = layer!(Layer::Unary(Unary::Abs), "x").through(is_reshape);
    let is_near = layer!(Layer::Binary(Binary::Less), magnitude, constant("small")).named("is_near");
    layer!(Layer::Select, is_near.through(is_reshape), "series", "formula")
});

/// A tensor that no data goes into.
static FIXED: LazyLock<Pattern> = LazyLock::new(|| layer!(_).through(is_reshape));

fn is_reshape(layer: &Layer) -> bool {
    matches!(layer, Layer::Reshape(_))
}

/// What a tensor may hold, relative to what it holds on the samples.
#[derive(Debug, Clone, Copy)]
pub(super) struct Range {
    /// How many times its amax on the samples the tensor may be. It is below 1 for what a length divides.
    pub(super) growth: f64,
    /// The magnitude of the mask value that it may hold, or 0.
    pub(super) fill: f64,
    /// Whether it is computed element by element from integers, so that its last digits may matter.
    pub(super) integers: bool,
    /// Whether it grows because of integers, and not only because of a sum.
    pub(super) from_integers: bool,
    /// Whether it grows only because of integer inputs whose samples are 0 or 1. Their use shows if they are masks.
    maybe_mask: bool,
    /// Whether it is computed element by element from a floating-point input, which may be an additive mask.
    pub(super) from_input: bool,
}

impl Range {
    /// The samples show all there is to know.
    const AS_SAMPLED: Self = Self {
        growth: 1.0,
        fill: 0.0,
        integers: false,
        from_integers: false,
        maybe_mask: false,
        from_input: false,
    };

    fn integers(growth: f64) -> Self {
        Self { growth, integers: true, from_integers: growth > 1.0, ..Self::AS_SAMPLED }
    }

    fn with_growth(self, growth: f64) -> Self {
        Self { growth, ..self }
    }
}

/// The range of each tensor of a network.
pub(super) struct RangeAnalysis<'a> {
    network: &'a Network,
    calibration: &'a Calibration,
    known: HashMap<TensorId, Range>,
}

impl<'a> RangeAnalysis<'a> {
    pub(super) fn new(network: &'a Network, calibration: &'a Calibration) -> Self {
        let mut ranges = Self { network, calibration, known: HashMap::new() };
        for x in network.inputs().iter().map(|port| &port.tensor) {
            let range = match x.dtype() {
                DType::I32 | DType::I64 => {
                    Range { maybe_mask: calibration.amax(x) <= 1.0, ..Range::integers(UNBOUNDED) }
                }
                // Both reduced types hold every byte exactly.
                other => Range { from_input: other.is_float(), ..Range::AS_SAMPLED },
            };
            ranges.known.insert(x.id(), range);
        }
        for node in network.nodes() {
            for (index, x) in node.outputs.iter().enumerate().filter(|(_, x)| x.dtype() != DType::Bool) {
                let range = ranges.output(node, index);
                let growth = range.growth.clamp(UNBOUNDED.powi(-4), UNBOUNDED.powi(4));
                let from_integers = range.from_integers && growth > 1.0;
                ranges.known.insert(x.id(), Range { growth, from_integers, ..range });
            }
        }
        ranges
    }

    pub(super) fn of(&self, x: &Tensor) -> Range {
        self.known.get(&x.id()).copied().unwrap_or(Range::AS_SAMPLED)
    }

    /// The magnitude that `x` may have, apart from any mask value.
    pub(super) fn magnitude(&self, x: &Tensor) -> f64 {
        self.baseline(x) * self.of(x).growth
    }

    /// The amax on the samples. Zeros say nothing about a tensor that can grow, so they count as ones.
    fn baseline(&self, x: &Tensor) -> f64 {
        let amax = self.calibration.amax(x);
        if amax == 0.0 && self.of(x).growth > 1.0 { 1.0 } else { amax }
    }

    fn output(&self, node: &Node, index: usize) -> Range {
        let result = &node.outputs[index];
        let up_to = |most: f64| Range::integers((most / self.calibration.amax(result).max(1.0)).max(1.0));
        let longest = |dim: &Dim| dim.bounds().1 as f64;
        match (&node.layer, &node.inputs[..]) {
            (Layer::Size(dim), _) => up_to(longest(dim)),
            (Layer::Iota { length }, _) => up_to(longest(length) - 1.0),
            (Layer::TopK { axis, .. }, [x]) if index == 1 => up_to(longest(&x.size(*axis)) - 1.0),
            (Layer::Cast(_), [x]) if x.dtype() == DType::Bool => up_to(1.0),
            (Layer::Cast(DType::U8 | DType::I8), _) => Range::AS_SAMPLED,
            (Layer::Activation(activation), [x]) => self.activation(*activation, x),
            (Layer::Unary(op), [x]) => self.unary(*op, x),
            (Layer::Binary(op), [a, b]) => self.binary(*op, a, b),
            (Layer::Select, [_, _, otherwise]) if self.is_series(node) => self.of(otherwise),
            (Layer::Select, [_, values @ ..]) => self.chosen(values),
            (Layer::Gather { .. } | Layer::GatherElements { .. }, [data, _]) => match data.weights() {
                Some(table) if table.count() <= MASK_TABLE => self.chosen([data]),
                _ => self.of(data),
            },
            (Layer::ScatterElements { .. }, [data, _, updates])
            | (Layer::CacheUpdate, [data, updates, _]) => self.chosen([data, updates]),
            (Layer::Reduce { op: Reduce::Sum, axes }, [x]) => self.sum(x, axes, result),
            (Layer::CumulativeSum { axis }, [x]) => self.sum(x, &[*axis], result),
            // Its results add up to 1 at any length.
            (Layer::Softmax { axis }, [x]) => {
                Range::AS_SAMPLED.with_growth(self.lengthening(x, *axis).recip())
            }
            (Layer::MatMul { transpose_b }, [a, b]) => {
                let inner = b.rank() - 1 - usize::from(!transpose_b);
                let terms = self.lengthening(a, a.rank() - 1).max(self.lengthening(b, inner));
                self.weighted(self.product(a, b), a, terms)
            }
            // A picture of zeros and ones is a mask.
            (Layer::Convolution { .. } | Layer::Deconvolution { .. }, [x, ..]) if self.of(x).maybe_mask => {
                Range::AS_SAMPLED
            }
            (Layer::Convolution { .. } | Layer::Deconvolution { .. }, [x, kernel, ..]) => {
                self.weighted(self.product(x, kernel), x, 1.0)
            }
            (Layer::Attention { .. }, [query, key, value, ..]) => {
                let scores = self.product(query, key);
                let larger = if scores.growth > self.of(value).growth { scores } else { self.of(value) };
                self.weighted(larger, value, 1.0)
            }
            (Layer::Normalization { .. }, [_, affine @ ..]) => self.either(affine),
            (Layer::Loop { .. } | Layer::While, inputs) => self.of(&inputs[index]),
            (Layer::LoopEnd { .. }, [first, results @ ..]) => self.after_loop(first, &results[index]),
            (Layer::Conditional, _) => self.chosen(node.halves().map(|half| &half[index])),
            (Layer::GridSample { .. }, [x, _]) => self.of(x),
            (_, inputs) => self.either(inputs),
        }
    }

    fn activation(&self, activation: Activation, x: &Tensor) -> Range {
        // Mask values are negative, and these leave little of that side.
        let positive = Range { fill: 0.0, ..self.of(x) };
        match activation {
            Activation::Sigmoid | Activation::Tanh | Activation::HardSigmoid { .. } => Range::AS_SAMPLED,
            Activation::LeakyRelu { .. } => self.of(x),
            Activation::Clip { min, max } => {
                let range = if min > -SMALLEST_FILL { positive } else { self.of(x) };
                self.capped(range, x, max.abs().max(if min.is_finite() { min.abs() } else { 0.0 }))
            }
            _ => positive,
        }
    }

    fn unary(&self, op: Unary, x: &Tensor) -> Range {
        let range = self.of(x);
        match op {
            Unary::Abs | Unary::Neg | Unary::Ceil | Unary::Floor | Unary::Round => range,
            Unary::Sqrt => self.power(x, 0.5),
            Unary::Recip => self.power(x, -1.0),
            // The logarithm of a mask of zeros and ones is an additive mask.
            Unary::Log => Range { from_input: range.from_input, ..Range::AS_SAMPLED },
            _ => Range::AS_SAMPLED,
        }
    }

    fn binary(&self, op: Binary, a: &Tensor, b: &Tensor) -> Range {
        match op {
            Binary::Mul => self.product(a, b),
            Binary::Div | Binary::FloorDiv => {
                let range = self.of(a);
                let fill =
                    if b.weights().is_some() { range.fill / self.calibration.amax(b) } else { range.fill };
                // A divisor that is an input can as well be smaller than its sample.
                let divisor = self.of(b).growth;
                let growth = if divisor >= UNBOUNDED && self.of(b).integers && !self.depends_on(b, a) {
                    if range.growth >= UNBOUNDED && !range.maybe_mask { range.growth } else { 1.0 }
                } else {
                    range.growth / divisor
                };
                Range { growth, fill: if fill >= SMALLEST_FILL { fill } else { 0.0 }, ..range }
            }
            Binary::Pow => {
                match b.weights().filter(|weights| weights.count() == 1).and_then(|w| w.values().next()) {
                    Some(exponent) => self.power(a, exponent.to_f64()),
                    None => Range::AS_SAMPLED,
                }
            }
            Binary::Min if b.weights().is_some() => self.capped(self.of(a), a, self.calibration.amax(b)),
            Binary::Min if a.weights().is_some() => self.capped(self.of(b), b, self.calibration.amax(a)),
            Binary::Sub if let Some(modulus) = self.modulus(a, b) => self.capped(self.of(a), a, modulus),
            _ => self.either([a, b]),
        }
    }

    fn power(&self, x: &Tensor, exponent: f64) -> Range {
        let range = self.of(x);
        Range { growth: range.growth.powf(exponent), fill: 0.0, ..range }
    }

    /// `range`, which is that of `x`, for a result that is at most `most`.
    fn capped(&self, range: Range, x: &Tensor, most: f64) -> Range {
        if self.magnitude(x) <= most {
            return range;
        }
        Range { growth: (most / self.baseline(x)).max(1.0).min(range.growth), maybe_mask: false, ..range }
    }

    /// `c`, if `multiple` is `c * (x // c)`.
    fn modulus(&self, x: &Tensor, multiple: &Tensor) -> Option<f64> {
        let found = MULTIPLE.find(self.network, multiple)?;
        let quotient = self.network.producer(&found["quotient"])?;
        let is_rounded = !x.dtype().is_float() || matches!(quotient.layer, Layer::Binary(Binary::FloorDiv));
        let modulus = self.calibration.amax(&found["factor"]);
        if is_rounded && found["x"] == *x && self.calibration.amax(&found["divisor"]) == modulus {
            Some(modulus)
        } else {
            None
        }
    }

    /// Whether `x` is a statistic of `source`, as its largest value or its norm is.
    fn depends_on(&self, x: &Tensor, source: &Tensor) -> bool {
        const DEPTH: usize = 8;
        let first_input = |x: &&'a Tensor| self.network.producer(x)?.inputs.first();
        let start = self.network.producer(x).and_then(|node| node.inputs.first());
        std::iter::successors(start, first_input).take(DEPTH).any(|x| x == source)
    }

    fn product(&self, a: &Tensor, b: &Tensor) -> Range {
        for (x, factor) in [(a, b), (b, a)] {
            let range = self.of(x);
            if factor.weights().is_some() {
                let is_switch = x.weights().is_none() && [0.0, 1.0].contains(&self.calibration.amax(x));
                let fill = range.fill.max(f64::from(is_switch)) * self.calibration.amax(factor);
                return Range { fill: if fill >= SMALLEST_FILL { fill } else { 0.0 }, ..range };
            }
        }
        let [first, second] = [a, b].map(|x| self.of(x));
        // Zeros and ones that multiply activations are a mask.
        match (first.maybe_mask, second.maybe_mask) {
            (true, false) if !second.integers => {
                return Range { fill: first.fill.max(second.fill), ..second };
            }
            (false, true) if !first.integers => return Range { fill: first.fill.max(second.fill), ..first },
            _ => {}
        }
        let grows = |range: Range| range.integers && range.growth > 1.0;
        Range {
            growth: first.growth * second.growth,
            integers: (first.integers && second.integers) || grows(first) || grows(second),
            ..self.either([a, b])
        }
    }

    /// The result of a layer that adds up products with the elements of `x`, `terms` times as many as on the samples.
    fn weighted(&self, product: Range, x: &Tensor, terms: f64) -> Range {
        let filled = self.of(x).fill / self.calibration.amax(x).max(1.0);
        let growth = (product.growth * terms).max(filled).max(1.0);
        Range { growth, from_integers: product.from_integers, ..Range::AS_SAMPLED }
    }

    fn sum(&self, x: &Tensor, axes: &[usize], result: &Tensor) -> Range {
        let range = self.of(x);
        let mut growth = range.growth * axes.iter().map(|axis| self.lengthening(x, *axis)).product::<f64>();
        if range.integers && self.calibration.amax(x) <= 1.0 {
            // It counts, and the samples may have had little to count.
            let most: f64 = axes.iter().map(|axis| x.size(*axis).bounds().1 as f64).product();
            growth = (most * range.growth / self.calibration.amax(result).max(1.0)).max(1.0);
        }
        Range { growth, from_input: false, ..range }
    }

    /// How many times as many real elements `x` may have along `axis` as it has on the samples.
    fn lengthening(&self, x: &Tensor, axis: usize) -> f64 {
        let length = x.size(axis);
        let on_samples = self.count_along(x, axis).unwrap_or(length.at(Point::Sample) as f64);
        match length.bounds().1 as f64 {
            longest if on_samples >= longest => 1.0,
            _ if on_samples == 0.0 => UNBOUNDED,
            longest => longest / on_samples,
        }
    }

    /// The count on the samples, if `x` is `where(arange(length) < count, values, fill)`, as padding makes it.
    fn count_along(&self, x: &Tensor, axis: usize) -> Option<f64> {
        let found = PADDED.find(self.network, x)?;
        let count = &found["count"];
        let is_fixed = |x| FIXED.find(self.network, x).is_some();
        if !count.dtype().is_float()
            && is_fixed(&found["positions"])
            && !is_fixed(count)
            && found["is_real"].size(axis) == x.size(axis)
        {
            return Some(self.calibration.amax(count));
        }
        self.count_along(&found["values"], axis)
    }

    /// Whether `select` is one converter's choice between a formula and a series, which is never used far out.
    fn is_series(&self, select: &Node) -> bool {
        let Some(found) = SERIES.find(self.network, &select.outputs[0]) else { return false };
        self.network.producer(&found["is_near"]).is_some_and(|less| Arc::ptr_eq(&less.origin, &select.origin))
    }

    /// A state that is added to in each iteration is a sum over the iterations.
    fn after_loop(&self, first: &Tensor, result: &Tensor) -> Range {
        let range = self.of(result);
        let Some(start) = self.network.producer(first) else { return range };
        let Some(last) = self.network.producer(result) else { return range };
        let Layer::Loop { trips, scans } = &start.layer else { return range };
        let accumulates = matches!(last.layer, Layer::Binary(Binary::Add | Binary::Sub))
            && last.inputs.iter().any(|x| start.outputs[scans.len()..].contains(x));
        if !accumulates {
            return range;
        }
        range.with_growth(
            range.growth * trips.bounds().1.max(1) as f64 / trips.at(Point::Sample).max(1) as f64,
        )
    }

    /// As [`Self::either`], where the data decides whether a constant among `values` is used.
    fn chosen<'x>(&self, values: impl IntoIterator<Item = &'x Tensor> + Clone) -> Range {
        let mut range = self.either(values.clone());
        for x in values {
            let Some(weights) = self.constant_behind(x) else { continue };
            let amax = self.calibration.amax(x);
            // Converters use large integers as neutral elements, which never reach a result.
            let is_mask_value = x.dtype().is_float()
                || (amax < f64::from(i32::MAX) && weights.values().all(|value| value.to_f64() <= 0.0));
            if amax >= SMALLEST_FILL && is_mask_value {
                range.fill = range.fill.max(amax);
            }
        }
        range
    }

    /// The constant that `x` is, or is a broadcast or a slice of.
    fn constant_behind(&self, x: &Tensor) -> Option<&'a tch2trt_network::Weights> {
        let node = self.network.producer(x)?;
        match &node.layer {
            Layer::Constant(weights) => Some(weights),
            Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice { .. } => {
                self.constant_behind(&node.inputs[0])
            }
            _ => None,
        }
    }

    /// The range of what is about as large as the largest of `values`.
    fn either<'x>(&self, values: impl IntoIterator<Item = &'x Tensor>) -> Range {
        let values: Vec<_> = values.into_iter().collect();
        let ranges: Vec<_> = values.iter().map(|x| self.of(x)).collect();
        let baseline = values.iter().map(|x| self.baseline(x)).fold(0.0, f64::max);
        let magnitude = values.iter().map(|x| self.magnitude(x)).fold(0.0, f64::max);
        let mut growing = ranges.iter().filter(|range| range.growth > 1.0).peekable();
        Range {
            growth: if baseline > 0.0 { magnitude / baseline } else { 1.0 },
            fill: ranges.iter().map(|range| range.fill).fold(0.0, f64::max),
            integers: ranges.iter().any(|range| range.integers),
            from_integers: ranges.iter().any(|range| range.from_integers),
            maybe_mask: growing.peek().is_some() && growing.all(|range| range.maybe_mask),
            from_input: ranges.iter().any(|range| range.from_input),
        }
    }
}
