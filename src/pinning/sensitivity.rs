//! How much the rounding of each tensor adds to the outputs' error, from one backward pass.
//!
//! The operator after which an error shows is seldom the one to pin: it only magnifies rounding that came before.
//! The gradient says by how much each tensor's rounding is magnified on its way to the outputs.

use std::collections::{HashMap, HashSet};

use tch::{Kind, Tensor};
use tch2trt_network::{DType, Network, TensorId};
use tch2trt_tensorrt::manifest::Padding;

use crate::eval::evaluate;
use crate::verify::scales;
use crate::{Result, tensors};

/// The squared effect of rounding each activation of `network` to `reduced`. `got` are the trimmed outputs of the
/// reduced network, whose errors say which elements matter.
pub(super) fn sensitivities(
    network: &Network,
    padding: &Padding,
    samples: &[Tensor],
    reduced: DType,
    got: &[Tensor],
) -> Result<HashMap<TensorId, f64>> {
    tch::with_grad(|| {
        let wanted = differentiable(network);
        let mut ids = Vec::new();
        let mut values = Vec::new();
        let outputs = evaluate(network, samples, &mut |tensor, value| {
            if wanted.contains(&tensor.id()) {
                ids.push(tensor.id());
                values.push(if value.requires_grad() {
                    value.shallow_clone()
                } else {
                    value.f_set_requires_grad(true)?
                });
            }
            Ok(())
        })?;
        let mut terms = Vec::new();
        for (output, got) in super::trimmed(network, padding, outputs)?.iter().zip(got) {
            if output.requires_grad() && output.size() == got.size() {
                let exact = output.f_detach()?;
                let scales = scales(&exact)?;
                let errors =
                    got.f_sub(&exact)?.f_div(&scales)?.f_nan_to_num(1.0, 1.0, -1.0)?.f_clamp(-1.0, 1.0)?;
                // The cube lets the worst elements lead, as they do in the measure.
                let weights = errors.f_pow_tensor_scalar(3)?.f_div(&scales)?;
                terms.push(
                    output
                        .f_mul(&weights.f_masked_fill(&exact.f_isfinite()?.f_logical_not()?, 0.0)?)?
                        .f_sum(Kind::Float)?,
                );
            }
        }
        if terms.is_empty() {
            return Ok(HashMap::new());
        }
        // libtorch refuses to differentiate by a tensor that takes no part, such as a loop's last state.
        for value in &values {
            terms.push(value.f_sum(Kind::Float)?.f_mul_scalar(0.0)?);
        }
        let loss = Tensor::f_stack(&terms, 0)?.f_sum(Kind::Float)?;
        let gradients = Tensor::f_run_backward(&[loss], &values, false, false)?;

        let mut effects = HashMap::new();
        for ((id, value), gradient) in ids.into_iter().zip(values).zip(gradients) {
            let value = value.f_detach()?;
            let rounding = value.f_sub(&value.f_to_kind(tensors::kind(reduced))?)?;
            let effect =
                rounding.f_mul(&gradient)?.f_nan_to_num(0.0, 0.0, 0.0)?.f_norm()?.f_double_value(&[])?;
            *effects.entry(id).or_default() += effect * effect;
        }
        Ok(effects)
    })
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
