//! The precision pass: moves the work that can bear it from fp32 to fp16 or bf16.
//!
//! Convolutions, matrix products and lookups in large tables always move. Pointwise work follows its
//! inputs, so what is computed from fp32 inputs or from positions stays fp32 until it meets one of those.
//! Statistics, loops' states, what a `while` or an `if` decides by, what the user pins and whatever the samples
//! show not to fit stay fp32.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{DType, Layer, Network, Node, Origin, Tensor, TensorId};

use super::rewrite::{Built, cast, rewrite};
use super::simplify::prune;
use crate::Result;
use crate::eval::{evaluate, scores};
use crate::verify::largest_finite;

const F16_MAX: f64 = 65504.0;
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

pub(crate) struct Reduced {
    pub(crate) network: Network,
    pub(crate) overflows: Vec<Overflow>,
}

/// `pinned` are patterns for the modules and operators that must stay in fp32.
pub(crate) fn reduce_precision(
    network: &Network,
    reduced: DType,
    samples: &[tch::Tensor],
    pinned: &[String],
) -> Result<Reduced> {
    let peaks = if reduced == DType::F16 { peaks(network, samples)? } else { HashMap::new() };
    let (undecided, casts, overflows) = Default::default();
    let mut pass =
        Pass { reduced, peaks, decisive: decisive(network, reduced), pinned, undecided, casts, overflows };
    let network = prune(&rewrite(network, |new, node, inputs| pass.node(new, node, inputs))?)?;
    Ok(Reduced { network: super::finish(network)?, overflows: pass.overflows })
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

/// The scores inside an attention layer count as its result's.
fn peaks(network: &Network, samples: &[tch::Tensor]) -> Result<HashMap<TensorId, f64>> {
    let attentions = network.nodes().iter().filter(|node| matches!(node.layer, Layer::Attention { .. }));
    let operands: HashMap<_, _> =
        attentions.map(|node| (node.outputs[0].id(), [node.inputs[0].id(), node.inputs[1].id()])).collect();
    let mut kept: HashMap<_, Option<tch::Tensor>> =
        operands.values().flatten().map(|id| (*id, None)).collect();
    let mut peaks = HashMap::<_, f64>::new();
    evaluate(network, samples, &mut |tensor, value| {
        if tensor.dtype() != DType::F32 {
            return Ok(());
        }
        let peak = peaks.entry(tensor.id()).or_default();
        *peak = peak.max(largest_finite(value)?);
        if let Some([Some(query), Some(key)]) =
            operands.get(&tensor.id()).map(|ids| ids.map(|id| kept[&id].as_ref()))
        {
            *peak = peak.max(largest_finite(&scores(query, key)?)?);
        }
        kept.entry(tensor.id()).and_modify(|kept| *kept = Some(value.shallow_clone()));
        Ok(())
    })?;
    Ok(peaks)
}

struct Pass<'a> {
    reduced: DType,
    /// The largest finite magnitude of each of the old network's tensors, if the range is a concern.
    peaks: HashMap<TensorId, f64>,
    decisive: HashSet<TensorId>,
    pinned: &'a [String],
    overflows: Vec<Overflow>,
    /// The old network's constants and rearrangements of them, which take the type of what they meet.
    undecided: HashSet<TensorId>,
    casts: HashMap<(TensorId, DType), Tensor>,
}

impl Pass<'_> {
    fn node(&mut self, new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
        let floats = || node.inputs.iter().zip(inputs).filter(|(old, _)| old.dtype() == DType::F32);
        let decided: Vec<_> =
            floats().filter(|(old, _)| !self.undecided.contains(&old.id())).map(|(_, x)| x.dtype()).collect();
        let arrives_reduced = !decided.is_empty() && decided.iter().all(|dtype| *dtype == self.reduced);
        if decided.is_empty() && rearranges(&node.layer) && !is_table_lookup(node) {
            self.undecided.extend(node.outputs.iter().map(Tensor::id));
        }
        let (inside, after) = match policy(node, self.reduced) {
            _ if self.pinned.iter().any(|pattern| is_pinned_by(pattern, &node.origin)) => (false, false),
            _ if !self.fits(node) => (false, false),
            Policy::Reduced => (true, true),
            _ if self.decisive.contains(&node.outputs[0].id()) => (false, false),
            Policy::Follow => (arrives_reduced, arrives_reduced),
            Policy::Island => (false, arrives_reduced),
            Policy::Full => (false, false),
        };
        let dtype = if inside { self.reduced } else { DType::F32 };
        let inputs = node.inputs.iter().zip(inputs).map(|(old, x)| match old.dtype() {
            DType::F32 => self.cast(new, x, dtype),
            _ => Ok(x.clone()),
        });
        let inputs = inputs.collect::<Built<Vec<_>>>()?;
        let mut layer = node.layer.clone();
        if let Layer::Plugin(call) = &mut layer {
            call.outputs.iter_mut().filter(|ty| ty.dtype == DType::F32).for_each(|ty| ty.dtype = dtype);
        }
        let mut outputs = new.add(layer, &inputs.iter().collect::<Vec<_>>())?;
        if after && !inside {
            outputs[0] = self.cast(new, &outputs[0], self.reduced)?;
        }
        Ok(outputs)
    }

    fn cast(&mut self, new: &mut Network, x: &Tensor, dtype: DType) -> Built<Tensor> {
        Ok(match self.casts.entry((x.id(), dtype)) {
            Entry::Occupied(made) => made.get().clone(),
            Entry::Vacant(free) => free.insert(cast(new, x, dtype)?).clone(),
        })
    }

    /// Notes an overflow, too.
    fn fits(&mut self, node: &Node) -> bool {
        let peaks = || {
            node.inputs
                .iter()
                .chain(&node.outputs)
                .map(|x| (x, self.peaks.get(&x.id()).copied().unwrap_or(0.0)))
        };
        let is_bias = |x: &Tensor| {
            matches!(node.layer, Layer::Convolution { .. } | Layer::Deconvolution { .. })
                && node.inputs.get(2) == Some(x)
        };
        let too_large = peaks()
            .filter(|(x, peak)| *peak > if x.weights().is_some() { F16_MAX } else { F16_MAX / HEADROOM });
        let Some(peak) = too_large.map(|(_, peak)| peak).reduce(f64::max) else {
            return peaks().all(|(x, peak)| peak == 0.0 || peak >= F16_SMALLEST_NORMAL || is_bias(x));
        };
        match self.overflows.last_mut().filter(|last| last.origin == *node.origin) {
            Some(last) => last.peak = last.peak.max(peak),
            None => self.overflows.push(Overflow { origin: Origin::clone(&node.origin), peak }),
        }
        false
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
