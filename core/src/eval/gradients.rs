//! One backward pass through a network.

use std::collections::HashSet;

use tch2trt_network::{DType, Network, TensorId};

use super::evaluate_whole;
use crate::Result;
use crate::host::{self, Host, Mode, Tensor};

/// A tensor's value in a run, and the gradient of a loss with respect to it.
pub(crate) struct Gradient {
    pub(crate) id: TensorId,
    pub(crate) value: Tensor,
    pub(crate) gradient: Tensor,
}

/// One for each value of `wanted` that the loss depends on. `terms` gives the loss's terms from the outputs. A tensor in a
/// loop has a value in each iteration.
pub(crate) fn gradients(
    host: &dyn Host,
    network: &Network,
    inputs: &[Tensor],
    wanted: &HashSet<TensorId>,
    terms: impl Fn(Vec<Tensor>) -> Result<Vec<Tensor>>,
) -> Result<Vec<Gradient>> {
    let (found, _) = host::within(host, Mode::Gradients, || {
        let mut ids = Vec::new();
        let mut values = Vec::new();
        let outputs = evaluate_whole(host, network, inputs, &|_| true, &mut |tensor, value| {
            if wanted.contains(&tensor.id()) {
                ids.push(tensor.id());
                values.push(if value.requires_grad()? { value.clone() } else { value.require_grad()? });
            }
            Ok(())
        })?;
        let terms = terms(outputs)?;
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let gradients = Tensor::stack(&terms, 0)?.sum_all(DType::F32)?.gradients(&values)?;
        let mut found = Vec::new();
        for ((id, value), gradient) in ids.into_iter().zip(values).zip(gradients) {
            if let Some(gradient) = gradient {
                found.push(Gradient { id, value: value.detach()?, gradient });
            }
        }
        Ok(found)
    })?;
    found
}
