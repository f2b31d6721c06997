//! How much the rounding of each tensor adds to the outputs' error, from one backward pass.
//!
//! The operator after which an error shows is seldom the one to pin: it only magnifies rounding that came before.
//! The gradient says by how much each tensor's rounding is magnified on its way to the outputs.

use std::collections::{HashMap, HashSet};

use tch2trt_network::program::Padding;
use tch2trt_network::{DType, Network, TensorId};

use crate::Result;
use crate::eval::{Gradient, gradients, trimmed};
use crate::host::{Host, Tensor};
use crate::verify::scales;

/// The squared effect of rounding each activation of `network` to `reduced`. `got` are the trimmed outputs of the
/// reduced network, whose errors say which elements matter.
pub(super) fn sensitivities(
    host: &dyn Host,
    network: &Network,
    padding: &Padding,
    samples: &[Tensor],
    reduced: DType,
    got: &[Tensor],
) -> Result<HashMap<TensorId, f64>> {
    let terms = |outputs| {
        let mut terms = Vec::new();
        for (output, got) in trimmed(network, padding, outputs)?.iter().zip(got) {
            if output.requires_grad()? && output.size() == got.size() {
                let exact = output.detach()?;
                let scales = scales(&exact)?;
                let errors = got.sub(&exact)?.div(&scales)?.nan_to_num(1.0, 1.0, -1.0)?.clamp(-1.0, 1.0)?;
                // The cube lets the worst elements lead, as they do in the measure.
                let weights = errors.powi(3)?.div(&scales)?;
                terms.push(
                    output
                        .mul(&weights.masked_fill(&exact.isfinite()?.logical_not()?, 0.0)?)?
                        .sum_all(DType::F32)?,
                );
            }
        }
        Ok(terms)
    };
    let mut effects = HashMap::new();
    for Gradient { id, value, gradient } in
        gradients(host, network, samples, &differentiable(network), terms)?
    {
        let rounding = value.sub(&value.to_dtype(reduced)?)?;
        let effect = rounding.mul(&gradient)?.nan_to_num(0.0, 0.0, 0.0)?.norm()?.item()?.to_f64();
        *effects.entry(id).or_default() += effect * effect;
    }
    Ok(effects)
}

/// The fp32 activations from which floats lead to an output.
fn differentiable(network: &Network) -> HashSet<TensorId> {
    let is_activation = |x: &&tch2trt_network::Tensor| x.dtype() == DType::F32 && x.weights().is_none();
    let mut found: HashSet<_> =
        network.outputs().iter().map(|port| &port.tensor).filter(is_activation).map(|x| x.id()).collect();
    for node in network.nodes().iter().rev() {
        if node.outputs.iter().any(|x| found.contains(&x.id())) {
            found.extend(node.inputs.iter().filter(is_activation).map(|x| x.id()));
        }
    }
    found
}
