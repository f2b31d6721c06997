//! Writing the network at a reduced precision, with casts wherever the precision changes.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tch2trt_network::converter::Context;
use tch2trt_network::{DType, Layer, Network, Node, Origin, Target, Tensor, TensorId};

use super::masks::{ShiftedMask, reduced_fill};
use super::pins::{Overflow, Pin, PinReason, is_pinned_by};
use super::policy::{Policy, is_table_lookup, policy, rearranges};
use super::reduction::Reduction;
use crate::Result;
use crate::passes::fuse::normalizations::RmsNorm;
use crate::passes::legalize::finish;
use crate::passes::rewrite::{Built, cast, converted, rewrite};
use crate::passes::simplify::pruned;

/// A network at a reduced precision, and what stayed in fp32.
pub(crate) struct Reduced {
    pub(crate) network: Network,
    pub(crate) overflows: Vec<Overflow>,
    pub(crate) pins: Vec<Pin>,
    /// The operators that round to the reduced type, in order.
    pub(crate) rounding: Vec<Arc<Origin>>,
}

impl Reduction<'_> {
    /// The network at the reduced precision as it is built, with its caches and any ports in that precision too.
    pub(crate) fn finished(&self, pinned: &[Arc<Origin>], target: &Target) -> Result<Reduced> {
        let mut reduced = self.apply(pinned)?;
        reduced.network = finish(self.host, self.with_half_caches(reduced.network)?, target)?;
        if self.half_inputs {
            reduced.network = self.with_half_ports(&reduced.network)?;
        }
        Ok(reduced)
    }

    /// The network at the reduced precision, not finished yet.
    pub(crate) fn apply(&self, pinned: &[Arc<Origin>]) -> Result<Reduced> {
        let mut caster = Caster {
            reduction: self,
            pinned: pinned.iter().map(Arc::as_ptr).collect(),
            overflows: Vec::new(),
            pins: Vec::new(),
            rounding: Vec::new(),
            weakly_typed: HashSet::new(),
            casts: HashMap::new(),
            masks: HashMap::new(),
        };
        let network = pruned(rewrite(self.network, |new, node, inputs| caster.node(new, node, inputs))?)?;
        let mut seen = HashSet::new();
        caster.rounding.retain(|origin| seen.insert(Arc::as_ptr(origin)));
        seen.clear();
        let pins = caster.pins.iter().filter(|(origin, _)| seen.insert(Arc::as_ptr(origin)));
        let pins =
            pins.map(|(origin, reason)| Pin { origin: Origin::clone(origin), reason: *reason }).collect();
        Ok(Reduced { network, overflows: caster.overflows, pins, rounding: caster.rounding })
    }
}

struct Caster<'a> {
    reduction: &'a Reduction<'a>,
    /// Two calls on one line have equal origins, and are still two operators.
    pinned: HashSet<*const Origin>,
    overflows: Vec<Overflow>,
    pins: Vec<(Arc<Origin>, PinReason)>,
    rounding: Vec<Arc<Origin>>,
    /// The old network's constants and rearrangements of them, which take the type of what they meet.
    weakly_typed: HashSet<TensorId>,
    casts: HashMap<(TensorId, DType), Tensor>,
    /// They are kept by the mask that they were made from, since the layers of a model share one.
    masks: HashMap<TensorId, ShiftedMask>,
}

impl Caster<'_> {
    fn node(&mut self, new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
        let reduced = self.reduction.dtype;
        // The statistic that divides an RMS normalisation is always fp32, and says nothing of how its input arrives.
        let rms_norm = RmsNorm::of(self.reduction.network.into(), &node.outputs[0]);
        let is_operand = |old: &Tensor| rms_norm.as_ref().is_none_or(|norm| norm.x == *old);
        let network = self.reduction.network;
        let is_half_input = |old| {
            self.reduction.half_inputs && network.producer(old).is_none() && network.state_of(old).is_none()
        };
        let arriving: Vec<_> = (node.inputs.iter().zip(inputs))
            .filter(|(old, _)| old.dtype() == DType::F32 && is_operand(old))
            .filter(|(old, _)| !self.weakly_typed.contains(&old.id()))
            .map(|(old, x)| if is_half_input(old) { reduced } else { x.dtype() })
            .collect();
        let arrives_reduced = !arriving.is_empty() && arriving.iter().all(|dtype| *dtype == reduced);
        if arriving.is_empty() && rearranges(&node.layer) && !is_table_lookup(node) {
            self.weakly_typed.extend(node.outputs.iter().map(Tensor::id));
        }
        let policy = if rms_norm.is_some() { Policy::Upcast } else { policy(node, reduced) };
        let (computes_reduced, result_reduced) = self.reduces(node, policy, arrives_reduced);
        let dtype = if computes_reduced { reduced } else { DType::F32 };
        let mut inputs = inputs.to_vec();
        let shifted_mask = if computes_reduced && self.reduction.shifts_mask(node) {
            let shifted_mask = self.shifted_mask(new, &inputs[3])?;
            inputs[3] = shifted_mask.mask.clone();
            Some(shifted_mask)
        } else {
            None
        };
        if let Some(at) = self.reduction.fills.position_in(node).filter(|_| computes_reduced) {
            inputs[at] = reduced_fill(new, &inputs[at], reduced)?;
        }
        for (old, x) in node.inputs.iter().zip(&mut inputs) {
            if old.dtype() == DType::F32 {
                *x = self.cast(new, x, dtype)?;
            }
        }
        if let Some(shifted_mask) = shifted_mask {
            inputs[0] = shifted_mask.query(&mut Context::new(new), &inputs[0])?;
        }
        let mut layer = node.layer.clone();
        if let Layer::Plugin(call) = &mut layer {
            call.outputs.iter_mut().filter(|ty| ty.dtype == DType::F32).for_each(|ty| ty.dtype = dtype);
        }
        let mut outputs = new.add(layer, &inputs.iter().collect::<Vec<_>>())?;
        if result_reduced && !computes_reduced {
            outputs[0] = self.cast(new, &outputs[0], reduced)?;
        }
        Ok(outputs)
    }

    /// Whether the node computes at the reduced precision, and whether its result has it. If not, this notes why.
    fn reduces(&mut self, node: &Node, policy: Policy, arrives_reduced: bool) -> (bool, bool) {
        const NEITHER: (bool, bool) = (false, false);
        let reduction = self.reduction;
        if reduction.patterns.iter().any(|pattern| is_pinned_by(pattern, &node.origin)) {
            return NEITHER;
        }
        if let Some(amax) = reduction.overflow(node) {
            match self.overflows.last_mut().filter(|last| last.origin == *node.origin) {
                Some(last) => last.peak = last.peak.max(amax),
                None => self.overflows.push(Overflow { origin: Origin::clone(&node.origin), peak: amax }),
            }
            return NEITHER;
        }
        if self.pinned.contains(&Arc::as_ptr(&node.origin)) {
            self.pins.push((node.origin.clone(), PinReason::Error));
            return NEITHER;
        }
        let (computes_reduced, result_reduced) = match policy {
            _ if reduction.underflows(node) => NEITHER,
            Policy::Reduced => (true, true),
            _ if reduction.decisive.contains(&node.outputs[0].id()) => NEITHER,
            Policy::Follow => (arrives_reduced, arrives_reduced),
            Policy::Upcast => (false, arrives_reduced),
            Policy::Full => NEITHER,
        };
        if !result_reduced || reduction.rounded(node).next().is_none() {
            return (computes_reduced, result_reduced);
        }
        if let Some(reason) = reduction.hazard(node) {
            self.pins.push((node.origin.clone(), reason));
            return NEITHER;
        }
        if !rearranges(&node.layer) || is_table_lookup(node) {
            self.rounding.push(node.origin.clone());
        }
        (computes_reduced, result_reduced)
    }

    fn shifted_mask(&mut self, new: &mut Network, mask: &Tensor) -> Built<ShiftedMask> {
        Ok(match self.masks.entry(mask.id()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(free) => free.insert(ShiftedMask::new(new, mask, self.reduction.dtype)?).clone(),
        })
    }

    fn cast(&mut self, new: &mut Network, x: &Tensor, dtype: DType) -> Built<Tensor> {
        Ok(match self.casts.entry((x.id(), dtype)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(free) if let Some(weights) = x.weights().filter(|_| x.dtype() != dtype) => {
                free.insert(converted(self.reduction.host, new, weights, dtype)?).clone()
            }
            Entry::Vacant(free) => free.insert(cast(new, x, dtype)?).clone(),
        })
    }
}
