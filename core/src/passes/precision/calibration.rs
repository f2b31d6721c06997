//! What runs of the fp32 network show about its tensors.

use std::collections::HashMap;

use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

use crate::Result;
use crate::eval::{evaluate, largest_finite, largest_score};
use crate::host::{self, Host};

#[derive(Default)]
pub(crate) struct Calibration {
    /// The largest finite magnitude of each tensor. The scores inside an attention layer count as its result's.
    amax: HashMap<TensorId, f64>,
    /// The same on the probes, which stand for larger inputs than the samples.
    peaks: HashMap<TensorId, f64>,
    /// The size of all the fp32 activations together, which stands for the cost of a run.
    pub(crate) bytes: usize,
}

impl Calibration {
    /// Runs the samples and each of `probes`, and also returns the network's outputs on the samples.
    pub(crate) fn new(
        host: &dyn Host,
        network: &Network,
        samples: &[host::Tensor],
        probes: &[Vec<host::Tensor>],
    ) -> Result<(Self, Vec<host::Tensor>)> {
        let (mut calibration, outputs) = Self::of_one_run(host, network, samples)?;
        // A probe may be no valid input, as when it becomes an index.
        for (seen, _) in probes.iter().filter_map(|probe| Self::of_one_run(host, network, probe).ok()) {
            for (id, amax) in seen.amax {
                let peak = calibration.peaks.entry(id).or_default();
                *peak = peak.max(amax);
            }
        }
        Ok((calibration, outputs))
    }

    /// The largest finite magnitude of `x` on the samples or the probes.
    pub(super) fn peak(&self, x: &Tensor) -> f64 {
        self.amax(x).max(self.peaks.get(&x.id()).copied().unwrap_or(0.0))
    }

    fn of_one_run(
        host: &dyn Host,
        network: &Network,
        samples: &[host::Tensor],
    ) -> Result<(Self, Vec<host::Tensor>)> {
        let attentions = network.nodes().iter().filter(|node| matches!(node.layer, Layer::Attention { .. }));
        let operands: HashMap<_, _> = attentions
            .map(|node| (node.outputs[0].id(), [node.inputs[0].id(), node.inputs[1].id()]))
            .collect();
        let mut kept: HashMap<_, Option<host::Tensor>> =
            operands.values().flatten().map(|id| (*id, None)).collect();
        let mut uses = HashMap::<_, usize>::new();
        operands.values().flatten().for_each(|id| *uses.entry(*id).or_default() += 1);
        let mut amax = HashMap::<_, f64>::new();
        let mut bytes = 0;
        let outputs = evaluate(host, network, samples, &mut |tensor, value| {
            if tensor.dtype() == DType::Bool {
                return Ok(());
            }
            let largest = amax.entry(tensor.id()).or_default();
            *largest = largest.max(largest_finite(value)?);
            if tensor.dtype() != DType::F32 {
                return Ok(());
            }
            if let Some([Some(query), Some(key)]) =
                operands.get(&tensor.id()).map(|ids| ids.map(|id| kept[&id].as_ref()))
            {
                *largest = largest.max(largest_score(query, key)?);
                // Within a loop they are made again, and this then keeps them again.
                for id in operands[&tensor.id()].iter().filter(|id| uses[id] == 1) {
                    kept.insert(*id, None);
                }
            }
            kept.entry(tensor.id()).and_modify(|kept| *kept = Some(value.clone()));
            let is_view = |node: &Node| {
                matches!(node.layer, Layer::Constant(_) | Layer::Reshape(_) | Layer::Transpose(_))
            };
            if !network.producer(tensor).is_some_and(is_view) {
                bytes += value.numel() * DType::F32.size();
            }
            Ok(())
        })?;
        Ok((Self { amax, peaks: HashMap::new(), bytes }, outputs))
    }

    /// The largest finite magnitude of `x`, which is 0 if the samples never reach it.
    pub(super) fn amax(&self, x: &Tensor) -> f64 {
        self.amax.get(&x.id()).copied().unwrap_or(0.0)
    }
}
