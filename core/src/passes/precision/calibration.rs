//! What one run of the fp32 network on the samples shows about its tensors.

use std::collections::HashMap;

use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

use crate::error::Result;
use crate::eval::{evaluate, largest_finite, scores};
use crate::host::{self, Host};

#[derive(Default)]
pub(crate) struct Calibration {
    /// The largest finite magnitude of each tensor. The scores inside an attention layer count as its result's.
    amax: HashMap<TensorId, f64>,
    /// The size of all the fp32 activations together, which stands for the cost of a run.
    pub(crate) bytes: usize,
}

impl Calibration {
    /// Runs the samples, and also returns the network's outputs.
    pub(crate) fn new(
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
                *largest = largest.max(largest_finite(&scores(query, key)?)?);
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
        Ok((Self { amax, bytes }, outputs))
    }

    /// The largest finite magnitude of `x`, which is 0 if the samples never reach it.
    pub(super) fn amax(&self, x: &Tensor) -> f64 {
        self.amax.get(&x.id()).copied().unwrap_or(0.0)
    }
}
