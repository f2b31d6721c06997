//! Which nodes would overflow, underflow or lose what matters at a reduced precision.

use std::collections::HashSet;

use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Layer, Network, Node, Scalar, Tensor, TensorId, Weights};

use super::calibration::Calibration;
use super::masks::Fills;
use super::pins::PinReason;
use super::policy::{Policy, decisive, is_table_lookup, policy, rearranges};
use super::ranges::{RangeAnalysis, UNBOUNDED};
use super::recurrence::recurrent;
use crate::host::Host;
use crate::options::Options;

const F16_MAX: f64 = 65504.0;
/// A little less than fp32's largest value, which masks use.
const BF16_MAX: f64 = 3.389e38;
/// bf16 holds the integers up to this exactly, and in fp16 a product with one is off by less than a tenth.
const SMALL_INTEGER: f64 = 256.0;
/// How much larger than on the samples an activation may get before it overflows.
const HEADROOM: f64 = 4.0;
/// Below this, fp16 loses digits.
const F16_SMALLEST_NORMAL: f64 = 6.1e-5;
/// Its smaller values are the multiples of this.
const F16_SMALLEST: f64 = 1.0 / (1 << 24) as f64;

/// What the pass knows about a network, whichever operators are then pinned.
pub(crate) struct Reduction<'a> {
    pub(crate) host: &'a dyn Host,
    pub(crate) network: &'a Network,
    pub(crate) dtype: DType,
    pub(crate) calibration: &'a Calibration,
    ranges: RangeAnalysis<'a>,
    pub(super) decisive: HashSet<TensorId>,
    recurrent: HashSet<TensorId>,
    pub(super) fills: Fills,
    /// Whether the fp32 inputs will come at the reduced precision.
    pub(super) half_inputs: bool,
    /// The user's patterns for the modules and operators that must stay in fp32.
    pub(super) patterns: &'a [String],
}

impl<'a> Reduction<'a> {
    pub(crate) fn new(
        host: &'a dyn Host,
        network: &'a Network,
        dtype: DType,
        calibration: &'a Calibration,
        options: &'a Options,
    ) -> Self {
        Self {
            host,
            network,
            dtype,
            calibration,
            ranges: RangeAnalysis::new(network, calibration),
            decisive: decisive(network, dtype),
            recurrent: recurrent(network),
            fills: Fills::new(network),
            half_inputs: options.half_io,
            patterns: &options.keep_fp32,
        }
    }

    pub(super) fn largest_finite(&self) -> f64 {
        if self.dtype == DType::BF16 { BF16_MAX } else { F16_MAX }
    }

    /// The largest magnitude that `x` may have at the reduced precision.
    fn limit(&self, x: &Tensor) -> f64 {
        match self.dtype {
            DType::BF16 => BF16_MAX,
            _ if x.weights().is_some() => F16_MAX,
            _ => F16_MAX / HEADROOM,
        }
    }

    /// Whether `node` is an attention layer whose additive mask may hold a large value.
    pub(super) fn shifts_mask(&self, node: &Node) -> bool {
        let (Layer::Attention { .. }, [_, _, _, mask]) = (&node.layer, &node.inputs[..]) else {
            return false;
        };
        let range = self.ranges.of(mask);
        let is_large = range.fill > 0.0 || self.ranges.magnitude(mask) > F16_MAX / HEADROOM;
        mask.dtype() == DType::F32 && (is_large || range.from_input)
    }

    /// The tensors that would be rounded as they are, if `node` were reduced.
    pub(super) fn rounded<'n>(&'n self, node: &'n Node) -> impl Iterator<Item = &'n Tensor> + Clone {
        let inputs = &node.inputs[..node.inputs.len() - usize::from(self.shifts_mask(node))];
        let is_rounded = move |x: &&Tensor| x.dtype() == DType::F32 && !self.fills.is_replaced(x, node);
        inputs.iter().chain(&node.outputs).filter(is_rounded)
    }

    /// The largest magnitude that was seen among the node's tensors that do not fit.
    pub(super) fn overflow(&self, node: &Node) -> Option<f64> {
        let too_large = self.rounded(node).filter(|x| self.calibration.peak(x) > self.limit(x));
        too_large.map(|x| self.calibration.peak(x)).reduce(f64::max)
    }

    pub(super) fn underflows(&self, node: &Node) -> bool {
        if let (Layer::Quantize { .. } | Layer::Dequantize { .. }, [_, scale]) =
            (&node.layer, &node.inputs[..])
        {
            let mut scales = scale.weights().into_iter().flat_map(Weights::values).map(Scalar::to_f64);
            let loses_digits =
                |scale: f64| scale < F16_SMALLEST_NORMAL && (scale / F16_SMALLEST).fract() != 0.0;
            return self.dtype == DType::F16 && scales.any(loses_digits);
        }
        // What a tiny bias loses is below the last digit of the sum, unless that is tiny too.
        let is_bias = |x: &Tensor| match node.layer {
            Layer::Convolution { .. } | Layer::Deconvolution { .. } => node.inputs.get(2) == Some(x),
            Layer::Binary(Binary::Add) => x.weights().is_some_and(|weights| weights.count() > 1),
            _ => false,
        };
        let is_tiny =
            |x: &Tensor| self.calibration.amax(x) > 0.0 && self.calibration.amax(x) < F16_SMALLEST_NORMAL;
        self.dtype == DType::F16 && self.rounded(node).any(|x| is_tiny(x) && !is_bias(x))
    }

    /// Why `node` may fail at the reduced precision on inputs unlike the samples.
    pub(super) fn hazard(&self, node: &Node) -> Option<PinReason> {
        if self.recurrent.contains(&node.outputs[0].id()) {
            return Some(PinReason::State);
        }
        let adds = matches!(node.layer, Layer::Binary(Binary::Add | Binary::Sub));
        let only_reads = rearranges(&node.layer) || matches!(node.layer, Layer::Softmax { .. });
        let multiplies = matches!(policy(node, self.dtype), Policy::Reduced) && !is_table_lookup(node);
        self.rounded(node).find_map(|x| {
            let range = self.ranges.of(x);
            let magnitude = self.ranges.magnitude(x);
            // A mask's value needs no headroom where it is only moved, or ends in a softmax.
            let fill_limit = if only_reads { self.limit(x).max(F16_MAX) } else { self.limit(x) };
            if range.fill > fill_limit || (adds && range.fill > 0.0) {
                return Some(PinReason::Mask);
            }
            if multiplies && range.integers && range.growth > 2.0 && magnitude > SMALL_INTEGER {
                return Some(PinReason::Integers);
            }
            // The weights of a mean shrink as the axis grows. What an unbounded integer divides is anyone's guess.
            let vanishes = multiplies
                && (UNBOUNDED.powf(-0.4)..1.0).contains(&range.growth)
                && (f64::MIN_POSITIVE..F16_SMALLEST_NORMAL).contains(&magnitude);
            if self.dtype == DType::F16 && (vanishes || magnitude > self.limit(x)) {
                return Some(if range.from_integers { PinReason::Integers } else { PinReason::LongAxis });
            }
            None
        })
    }
}
