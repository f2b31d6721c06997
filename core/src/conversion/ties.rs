//! PyTorch's outputs, where they depend on the order of equal values in a sort, which it leaves open.

use tch2trt_network::{Layer, Network};

use super::Conversion;
use crate::host::{self, Mode, Tensor};
use crate::{Result, verify};

impl Conversion {
    /// What PyTorch computes from `values`. If ties decide that, and the network settles them otherwise, it is
    /// what PyTorch computes when it too orders equal values by their indices.
    pub(super) fn reference(&self, values: &[Tensor]) -> Result<Vec<Tensor>> {
        let run = || verify::reference(&self.model.0, &self.inputs, values, &self.result);
        if !self
            .exact_networks()
            .flat_map(Network::nodes)
            .any(|node| matches!(node.layer, Layer::TopK { .. }))
        {
            return run();
        }
        let (by_index, reordered) = host::within(self.host(), Mode::TiesByIndex, run)?;
        if !reordered {
            return by_index;
        }
        // A sort of constants was folded, and so has PyTorch's own order.
        let own = run()?;
        let (Ok(by_index), Ok(got)) = (by_index, self.run_exact(values)) else { return Ok(own) };
        let error = |expected| self.differences(&got, expected).map(|all| verify::worst(all).error);
        let own_error = error(&own)?;
        if own_error <= error(&by_index)? {
            return Ok(own);
        }
        if own_error > verify::default_tolerance(&self.exact) {
            self.warning_of_ties.call_once(|| {
                log::warn!(
                    "the outputs depend on the order of equal values in a sort, topk, kthvalue or mode, or on that of \
                     an unsorted topk, which PyTorch does not specify; the engine orders equal values by their indices, \
                     and verification made PyTorch do the same"
                );
            });
        }
        Ok(by_index)
    }
}
