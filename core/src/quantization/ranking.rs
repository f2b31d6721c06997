//! What quantizing each layer costs the outputs, from one backward pass.
//!
//! The outputs are summed with random signs. The square of a value's gradient then estimates how much of a small,
//! independent error in that value reaches them.

use std::collections::{BTreeMap, HashMap, HashSet};

use tch2trt_network::program::Distribution;
use tch2trt_network::{DType, Network, TensorId};

use super::scales::Choice;
use super::weights;
use crate::Result;
use crate::eval::quantization::{dequantize, quantize};
use crate::eval::{self, Gradient};
use crate::host::{self, Host, Tensor};
use crate::passes::quantize::{InputScale, Quantizable};

/// The squared error that each layer's rounding gives the outputs, each of which counts as having a norm of 1.
pub(super) fn costs(
    host: &dyn Host,
    network: &Network,
    layers: &[Quantizable],
    choice: &Choice,
    batch: &[Tensor],
) -> Result<Vec<f64>> {
    let mut sharers = BTreeMap::<TensorId, Vec<usize>>::new();
    for (index, layer) in layers.iter().enumerate() {
        let inputs = [Some(layer.input()), layer.skip.map(|(_, skipping)| skipping)];
        for id in inputs.into_iter().flatten().map(|x| x.id()).filter(|id| choice.inputs.contains_key(id)) {
            sharers.entry(id).or_default().push(index);
        }
    }
    let wanted =
        layers.iter().map(|layer| layer.node.inputs[1].id()).chain(sharers.keys().copied()).collect();
    let gradients = gradients(host, network, batch, &wanted)?;
    let effect = |error: &Tensor, gradient: &Tensor| -> host::Result<f64> {
        Ok(error.mul(gradient)?.nan_to_num(0.0, 0.0, 0.0)?.norm()?.item()?.to_f64().powi(2))
    };
    let mut costs = vec![0.0; layers.len()];
    for (index, layer) in layers.iter().enumerate() {
        let Some((_, gradient)) = gradients.get(&layer.node.inputs[1].id()) else { continue };
        let Some(quantized) = &choice.layers[index] else { continue };
        let input = choice.inputs.get(&layer.input().id());
        let rows = weights::smoothed(host, layer, input)?;
        let error = weights::values(host, quantized)?.sub(&rows)?.mul(&smoothing(host, input)?)?;
        costs[index] = effect(&error, &layer.by_channel(gradient)?.reshape(&rows.size())?)?;
    }
    for (id, sharers) in sharers {
        let Some((x, gradient)) = gradients.get(&id) else { continue };
        let share =
            effect(&rounding_error(x, &choice.inputs[&id], choice.levels)?, gradient)? / sharers.len() as f64;
        sharers.into_iter().for_each(|sharer| costs[sharer] += share);
    }
    Ok(costs)
}

/// The value and the gradient of each of `wanted` that has one.
fn gradients(
    host: &dyn Host,
    network: &Network,
    batch: &[Tensor],
    wanted: &HashSet<TensorId>,
) -> Result<HashMap<TensorId, (Tensor, Tensor)>> {
    let terms = |outputs: Vec<Tensor>| {
        let is_state = |name: &String| network.states().iter().any(|state| state.output == *name);
        let mut terms = Vec::new();
        for (port, output) in network.outputs().iter().zip(outputs) {
            if output.requires_grad()? && !is_state(&port.name) {
                let draws = Distribution::Normal.sample(DType::F32, &output.size(), terms.len() as u64);
                let signs = host.tensor(&draws.map_err(host::Error::from)?)?.sign()?;
                let finite = output.to_dtype(DType::F32)?.nan_to_num(0.0, 0.0, 0.0)?;
                let norm = finite.detach()?.norm()?.clamp_min(f32::MIN_POSITIVE.into())?;
                terms.push(finite.mul(&signs)?.sum_all(DType::F32)?.div(&norm)?);
            }
        }
        Ok(terms)
    };
    let entry = |Gradient { id, value, gradient }| Ok((id, (value.to_dtype(DType::F32)?, gradient)));
    eval::gradients(host, network, batch, wanted, terms)?.into_iter().map(entry).collect()
}

fn rounding_error(x: &Tensor, input: &InputScale, levels: DType) -> host::Result<Tensor> {
    let factors = smoothing(x.host(), Some(input))?;
    let scale = Tensor::from_values(x.host(), DType::F32, &[], [input.scale])?;
    let quantized = quantize(&x.mul(&factors)?, &scale, levels, None)?;
    dequantize(&quantized, &scale, None)?.div(&factors)?.sub(x)
}

fn smoothing(host: &dyn Host, input: Option<&InputScale>) -> host::Result<Tensor> {
    let factors = input.and_then(|input| input.smoothing.as_deref()).unwrap_or(&[1.0]);
    Tensor::from_values(host, DType::F32, &[factors.len() as i64], factors.iter().copied())
}
