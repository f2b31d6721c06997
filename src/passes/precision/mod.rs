//! The precision pass: moves the work that can bear it from fp32 to fp16 or bf16.
//!
//! Convolutions, matrix products and lookups in large tables always move. Pointwise work follows its
//! inputs, so what is computed from fp32 inputs or from positions stays fp32 until it meets one of those.
//! Statistics, loops' states, what a `while` or an `if` decides by, what is pinned, and whatever does not fit on
//! the samples or may not on other inputs stay fp32.

mod masks;
mod reach;
mod survey;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{DType, Layer, Network, Node, Origin, Tensor, TensorId};

use self::masks::Levelled;
use self::reach::{Reaches, UNBOUNDED};
pub(crate) use self::survey::Survey;
use super::rewrite::{Built, cast, rewrite};
use super::simplify::prune;
use crate::Result;

const F16_MAX: f64 = 65504.0;
/// A little less than fp32's largest value, which masks use.
const BF16_MAX: f64 = 3.389e38;
/// bf16 holds the integers up to this exactly, and in fp16 a product with one is off by less than a tenth.
const SMALL_INTEGER: f64 = 256.0;
/// How much larger than on the samples an activation may get before it overflows.
const HEADROOM: f64 = 4.0;
/// Below this, fp16 loses digits.
const F16_SMALLEST_NORMAL: f64 = 6.1e-5;
/// A constant with this many elements is weights rather than coordinates.
const LARGE_TABLE: i64 = 1 << 14;

enum Policy {
    Reduced,
    /// Reduced if its inputs already are.
    Follow,
    /// In fp32, with the result reduced again if its input was.
    Island,
    Full,
}

/// An operator that stays in fp32 because, on the samples, a tensor of its own is too large for fp16 or near that.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Overflow {
    /// The operator.
    pub origin: Origin,
    /// The largest finite magnitude that it reads or makes.
    pub peak: f64,
}

/// An operator that stays in fp32 although the user did not ask for that, and it does not overflow on the samples.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pin {
    /// The operator.
    pub origin: Origin,
    /// Why.
    pub reason: PinReason,
}

/// Why an operator stays in fp32.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum PinReason {
    /// It brings the error on the samples within [`Options::max_error`](crate::Options::max_error).
    Error,
    /// It may meet a mask's large value, which would overflow or swallow what is added to it.
    Mask,
    /// It may leave fp16's range when an axis that is summed over is longer than on the samples.
    LongAxis,
    /// It computes with integers that may be far larger than on the samples.
    Integers,
}

pub(crate) struct Reduced {
    pub(crate) network: Network,
    pub(crate) overflows: Vec<Overflow>,
    pub(crate) pins: Vec<Pin>,
    /// The operators that round to the reduced type, in order.
    pub(crate) rounding: Vec<Arc<Origin>>,
}

/// What the pass knows about a network, whichever operators are then pinned.
pub(crate) struct Reduction<'a> {
    pub(crate) network: &'a Network,
    pub(crate) dtype: DType,
    pub(crate) survey: &'a Survey,
    reaches: Reaches<'a>,
    decisive: HashSet<TensorId>,
    /// The user's patterns for the modules and operators that must stay in fp32.
    patterns: &'a [String],
}

impl<'a> Reduction<'a> {
    pub(crate) fn new(
        network: &'a Network,
        dtype: DType,
        survey: &'a Survey,
        patterns: &'a [String],
    ) -> Self {
        let reaches = Reaches::new(network, survey);
        Self { network, dtype, survey, reaches, decisive: decisive(network, dtype), patterns }
    }

    /// The network at the reduced precision, not finished yet.
    pub(crate) fn apply(&self, is_pinned: &dyn Fn(&Arc<Origin>) -> bool) -> Result<Reduced> {
        let mut pass = Pass {
            reduction: self,
            is_pinned,
            overflows: Vec::new(),
            pins: Vec::new(),
            rounding: Vec::new(),
            undecided: HashSet::new(),
            casts: HashMap::new(),
            masks: HashMap::new(),
        };
        let network = prune(&rewrite(self.network, |new, node, inputs| pass.node(new, node, inputs))?)?;
        let mut seen = HashSet::new();
        pass.rounding.retain(|origin| seen.insert(Arc::as_ptr(origin)));
        seen.clear();
        let pins = pass.pins.iter().filter(|(origin, _)| seen.insert(Arc::as_ptr(origin)));
        let pins =
            pins.map(|(origin, reason)| Pin { origin: Origin::clone(origin), reason: *reason }).collect();
        Ok(Reduced { network, overflows: pass.overflows, pins, rounding: pass.rounding })
    }

    /// The largest magnitude that `x` may have at the reduced precision.
    fn range(&self, x: &Tensor) -> f64 {
        match self.dtype {
            DType::BF16 => BF16_MAX,
            _ if x.weights().is_some() => F16_MAX,
            _ => F16_MAX / HEADROOM,
        }
    }

    /// Whether `node` is an attention layer whose additive mask may hold a large value.
    fn levels_mask(&self, node: &Node) -> bool {
        let (Layer::Attention { .. }, [_, _, _, mask]) = (&node.layer, &node.inputs[..]) else {
            return false;
        };
        let reach = self.reaches.of(mask);
        let is_large = reach.fill > 0.0 || self.reaches.magnitude(mask) > F16_MAX / HEADROOM;
        mask.dtype() == DType::F32 && (is_large || reach.from_input)
    }

    /// The tensors that would be rounded as they are, if `node` were reduced.
    fn rounded<'n>(&self, node: &'n Node) -> impl Iterator<Item = &'n Tensor> + Clone {
        let inputs = &node.inputs[..node.inputs.len() - usize::from(self.levels_mask(node))];
        inputs.iter().chain(&node.outputs).filter(|x| x.dtype() == DType::F32)
    }

    /// The largest magnitude on the samples among the node's tensors that do not fit.
    fn overflow(&self, node: &Node) -> Option<f64> {
        let too_large = self.rounded(node).filter(|x| self.survey.peak(x) > self.range(x));
        too_large.map(|x| self.survey.peak(x)).reduce(f64::max)
    }

    fn underflows(&self, node: &Node) -> bool {
        let is_bias = |x: &Tensor| {
            matches!(node.layer, Layer::Convolution { .. } | Layer::Deconvolution { .. })
                && node.inputs.get(2) == Some(x)
        };
        let is_tiny = |x: &Tensor| self.survey.peak(x) > 0.0 && self.survey.peak(x) < F16_SMALLEST_NORMAL;
        self.dtype == DType::F16 && self.rounded(node).any(|x| is_tiny(x) && !is_bias(x))
    }

    /// Why `node` may fail at the reduced precision on inputs unlike the samples.
    fn hazard(&self, node: &Node) -> Option<PinReason> {
        let adds = matches!(node.layer, Layer::Binary(Binary::Add | Binary::Sub));
        let only_reads = rearranges(&node.layer) || matches!(node.layer, Layer::Softmax { .. });
        let multiplies = matches!(policy(node, self.dtype), Policy::Reduced) && !is_table_lookup(node);
        self.rounded(node).find_map(|x| {
            let reach = self.reaches.of(x);
            let magnitude = self.reaches.magnitude(x);
            // A mask's value needs no headroom where it is only moved, or ends in a softmax.
            let fill_range = if only_reads { self.range(x).max(F16_MAX) } else { self.range(x) };
            if reach.fill > fill_range || (adds && reach.fill > 0.0) {
                return Some(PinReason::Mask);
            }
            if multiplies && reach.integers && reach.growth > 2.0 && magnitude > SMALL_INTEGER {
                return Some(PinReason::Integers);
            }
            // The weights of a mean shrink as the axis grows. What an unbounded integer divides is anyone's guess.
            let vanishes = multiplies
                && (UNBOUNDED.powf(-0.4)..1.0).contains(&reach.growth)
                && (f64::MIN_POSITIVE..F16_SMALLEST_NORMAL).contains(&magnitude);
            if self.dtype == DType::F16 && (vanishes || magnitude > self.range(x)) {
                return Some(if reach.from_integers { PinReason::Integers } else { PinReason::LongAxis });
            }
            None
        })
    }
}

/// Whether `pattern` names the operator, with or without its namespace, or its module or one around that.
pub(crate) fn is_pinned_by(pattern: &str, origin: &Origin) -> bool {
    let modules =
        origin.module.match_indices('.').map(|(end, _)| &origin.module[..end]).chain([&*origin.module]);
    let pattern = wildmatch::WildMatch::new(pattern);
    modules.chain([&*origin.op]).chain(origin.op.rsplit(':').next()).any(|name| pattern.matches(name))
}

/// The tensors between the last convolutions or products and a decision. Rounding a box's corner or a score
/// there would change which boxes are kept.
fn decisive(network: &Network, reduced: DType) -> HashSet<TensorId> {
    let mut decisive = HashSet::new();
    for node in network.nodes().iter().rev() {
        let ends_while =
            || network.maker(&node.inputs[0]).is_some_and(|start| matches!(start.layer, Layer::While));
        let inputs = match node.layer {
            Layer::While | Layer::Conditional => &node.inputs[..1],
            Layer::LoopEnd { .. } if ends_while() => &node.inputs[..2],
            _ => &[],
        };
        decisive.extend(inputs.iter().map(Tensor::id));
        if node.outputs.iter().any(|x| decisive.contains(&x.id()))
            && !matches!(policy(node, reduced), Policy::Reduced)
        {
            decisive.extend(node.inputs.iter().map(Tensor::id));
        }
    }
    decisive
}

struct Pass<'a> {
    reduction: &'a Reduction<'a>,
    is_pinned: &'a dyn Fn(&Arc<Origin>) -> bool,
    overflows: Vec<Overflow>,
    pins: Vec<(Arc<Origin>, PinReason)>,
    rounding: Vec<Arc<Origin>>,
    /// The old network's constants and rearrangements of them, which take the type of what they meet.
    undecided: HashSet<TensorId>,
    casts: HashMap<(TensorId, DType), Tensor>,
    /// By the mask that they were made from, which the layers of a model share.
    masks: HashMap<TensorId, Levelled>,
}

impl Pass<'_> {
    fn node(&mut self, new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
        let reduced = self.reduction.dtype;
        let floats = || node.inputs.iter().zip(inputs).filter(|(old, _)| old.dtype() == DType::F32);
        let decided: Vec<_> =
            floats().filter(|(old, _)| !self.undecided.contains(&old.id())).map(|(_, x)| x.dtype()).collect();
        let arrives_reduced = !decided.is_empty() && decided.iter().all(|dtype| *dtype == reduced);
        if decided.is_empty() && rearranges(&node.layer) && !is_table_lookup(node) {
            self.undecided.extend(node.outputs.iter().map(Tensor::id));
        }
        let (inside, after) = self.reduces(node, arrives_reduced);
        let dtype = if inside { reduced } else { DType::F32 };
        let mut inputs = inputs.to_vec();
        let levelled = if inside && self.reduction.levels_mask(node) {
            let levelled = self.levelled(new, &inputs[3])?;
            inputs[3] = levelled.mask.clone();
            Some(levelled)
        } else {
            None
        };
        for (old, x) in node.inputs.iter().zip(&mut inputs) {
            if old.dtype() == DType::F32 {
                *x = self.cast(new, x, dtype)?;
            }
        }
        if let Some(levelled) = levelled {
            inputs[0] = levelled.query(&mut Context::new(new), &inputs[0])?;
        }
        let mut layer = node.layer.clone();
        if let Layer::Plugin(call) = &mut layer {
            call.outputs.iter_mut().filter(|ty| ty.dtype == DType::F32).for_each(|ty| ty.dtype = dtype);
        }
        let mut outputs = new.add(layer, &inputs.iter().collect::<Vec<_>>())?;
        if after && !inside {
            outputs[0] = self.cast(new, &outputs[0], reduced)?;
        }
        Ok(outputs)
    }

    /// Whether the node computes at the reduced precision, and whether its result has it. Notes why not.
    fn reduces(&mut self, node: &Node, arrives_reduced: bool) -> (bool, bool) {
        const NEITHER: (bool, bool) = (false, false);
        let reduction = self.reduction;
        if reduction.patterns.iter().any(|pattern| is_pinned_by(pattern, &node.origin)) {
            return NEITHER;
        }
        if let Some(peak) = reduction.overflow(node) {
            match self.overflows.last_mut().filter(|last| last.origin == *node.origin) {
                Some(last) => last.peak = last.peak.max(peak),
                None => self.overflows.push(Overflow { origin: Origin::clone(&node.origin), peak }),
            }
            return NEITHER;
        }
        if (self.is_pinned)(&node.origin) {
            self.pins.push((node.origin.clone(), PinReason::Error));
            return NEITHER;
        }
        let (inside, after) = match policy(node, reduction.dtype) {
            _ if reduction.underflows(node) => NEITHER,
            Policy::Reduced => (true, true),
            _ if reduction.decisive.contains(&node.outputs[0].id()) => NEITHER,
            Policy::Follow => (arrives_reduced, arrives_reduced),
            Policy::Island => (false, arrives_reduced),
            Policy::Full => NEITHER,
        };
        if !after || reduction.rounded(node).next().is_none() {
            return (inside, after);
        }
        if let Some(reason) = reduction.hazard(node) {
            self.pins.push((node.origin.clone(), reason));
            return NEITHER;
        }
        if !rearranges(&node.layer) || is_table_lookup(node) {
            self.rounding.push(node.origin.clone());
        }
        (inside, after)
    }

    fn levelled(&mut self, new: &mut Network, mask: &Tensor) -> Built<Levelled> {
        Ok(match self.masks.entry(mask.id()) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(free) => {
                free.insert(Levelled::new(&mut Context::new(new), mask, self.reduction.dtype)?).clone()
            }
        })
    }

    fn cast(&mut self, new: &mut Network, x: &Tensor, dtype: DType) -> Built<Tensor> {
        Ok(match self.casts.entry((x.id(), dtype)) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(free) => free.insert(cast(new, x, dtype)?).clone(),
        })
    }
}

fn policy(node: &Node, reduced: DType) -> Policy {
    match &node.layer {
        Layer::Plugin(call) if call.takes_f16 && reduced == DType::F16 => Policy::Follow,
        Layer::Convolution { .. }
        | Layer::Deconvolution { .. }
        | Layer::MatMul { .. }
        | Layer::Attention { .. } => Policy::Reduced,
        _ if is_table_lookup(node) => Policy::Reduced,
        Layer::Normalization { .. } => Policy::Island,
        // A square is the start of a variance or a norm.
        Layer::Binary(Binary::Mul) if node.inputs[0] == node.inputs[1] => Policy::Full,
        Layer::Binary(Binary::Pow | Binary::FloorDiv) => Policy::Full,
        Layer::Unary(Unary::Abs | Unary::Neg | Unary::Erf | Unary::Sign) => Policy::Follow,
        Layer::Activation(_) | Layer::ParametricRelu | Layer::Binary(_) | Layer::Softmax { .. } => {
            Policy::Follow
        }
        Layer::Pooling { .. } | Layer::Resize { .. } => Policy::Follow,
        other if rearranges(other) => Policy::Follow,
        _ => Policy::Full,
    }
}

fn rearranges(layer: &Layer) -> bool {
    matches!(
        layer,
        Layer::Constant(_)
            | Layer::Reshape(_)
            | Layer::Transpose(_)
            | Layer::Slice { .. }
            | Layer::Concat { .. }
            | Layer::Select
            | Layer::Gather { .. }
            | Layer::GatherElements { .. }
            | Layer::ScatterElements { .. }
    )
}

fn is_table_lookup(node: &Node) -> bool {
    let large = |table: &Tensor| table.weights().is_some_and(|weights| weights.count() as i64 >= LARGE_TABLE);
    matches!(node.layer, Layer::Gather { .. }) && large(&node.inputs[0])
}
