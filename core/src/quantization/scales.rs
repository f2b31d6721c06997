//! All the scales of a quantization: chosen from calibration, or read from a file and written to one.

use std::collections::HashMap;
use std::f64::consts::SQRT_2;
use std::path::Path;

use tch2trt_network::program::Scheme;
use tch2trt_network::{DType, TensorId};

use super::statistics::{Channel, Statistics};
use super::weights::{self, Scales};
use super::{activations, correction};
use crate::calls::Named;
use crate::host::{self, Host, Tensor};
use crate::passes::quantize::{InputScale, Plan, Quantizable, QuantizedLayer};
use crate::{Error, Result, tensor_files};

/// The version of the file, which it holds under the name of its scheme. The first had no fingerprints.
const FORMAT: i64 = 2;
/// Two fingerprints of the same weights differ by less than this share of their norm, whatever machine folded them.
const FINGERPRINT_TOLERANCE: f64 = 1e-4;

#[derive(Clone)]
pub(super) struct Choice {
    pub(super) levels: DType,
    pub(super) inputs: HashMap<TensorId, InputScale>,
    /// For each quantizable layer, its weights unless it keeps the engine's precision.
    pub(super) layers: Vec<Option<QuantizedLayer>>,
}

impl Choice {
    /// Scales for every layer.
    pub(super) fn new(
        host: &dyn Host,
        layers: &[Quantizable],
        statistics: &HashMap<TensorId, Statistics>,
        scheme: Scheme,
        scales: Scales,
    ) -> Result<Self> {
        let mut inputs = HashMap::new();
        let mut moments = HashMap::new();
        for (id, statistics) in statistics {
            let channels = statistics.channels();
            if scheme.has_activations() {
                let readers: Vec<_> = layers.iter().filter(|layer| layer.input().id() == *id).collect();
                let is_skip =
                    layers.iter().any(|layer| layer.skip.is_some_and(|(_, skipping)| skipping.id() == *id));
                inputs.insert(*id, activations::choose(host, &channels, &readers, is_skip, scales)?);
            }
            moments.insert(*id, Moments::of(&channels, inputs.get(id)));
        }
        let quantized = |layer: &Quantizable| {
            let id = layer.input().id();
            let Moments { means, powers } = &moments[&id];
            let rows = weights::smoothed(host, layer, inputs.get(&id))?;
            let scale = weights::choose(layer, &rows, powers, scales)?;
            let mut rounded = weights::rounded(&rows, &scale, scales.levels)?;
            if layer.takes_bias() {
                rounded.correction = Some(correction::of_rounding(layer, &rows, &rounded, means)?);
            }
            Ok(Some(rounded))
        };
        let layers = layers.iter().map(quantized).collect::<host::Result<_>>()?;
        Ok(Self { levels: scales.levels, inputs, layers })
    }

    pub(super) fn plan<'a>(&'a self, layers: &'a [Quantizable<'a>]) -> Plan<'a> {
        let chosen =
            layers.iter().zip(&self.layers).filter_map(|(layer, weights)| Some((layer, weights.as_ref()?)));
        Plan { layers: chosen.collect(), inputs: &self.inputs }
    }

    /// The tensors of a file of scales. A layer that is not quantized has only its mark.
    pub(super) fn to_tensors(
        &self,
        host: &dyn Host,
        layers: &[Quantizable],
        scheme: Scheme,
    ) -> Result<Named> {
        let vector = |values: &[f64]| {
            Tensor::from_values(host, DType::F64, &[values.len() as i64], values.iter().copied())
        };
        let mut named = vec![(scheme.to_string(), Tensor::integer(host, FORMAT)?)];
        for (layer, weights) in layers.iter().zip(&self.layers) {
            let mut add = |part: &str, tensor| named.push((format!("{}:{part}", layer.name), tensor));
            add("fingerprint", vector(&fingerprint(host, layer)?)?);
            let Some(weights) = weights else {
                add("kept", Tensor::integer(host, 1)?);
                continue;
            };
            add("weights", host.tensor(&weights.scales)?);
            if let Some(correction) = &weights.correction {
                add("correction", vector(correction)?);
            }
            for (part, x) in quantized_inputs(layer) {
                let Some(input) = self.inputs.get(&x) else { continue };
                add(part, vector(&[input.scale])?);
                if let Some(factors) = &input.smoothing {
                    add("smoothing", vector(factors)?);
                }
            }
        }
        Ok(named)
    }

    pub(super) fn read(
        host: &dyn Host,
        path: &Path,
        layers: &[Quantizable],
        scheme: Scheme,
        levels: DType,
    ) -> Result<Self> {
        let mut file = ScalesFile { path, tensors: tensor_files::load(host, path)?.into_iter().collect() };
        let format = file.tensors.remove(&scheme.to_string()).map(|format| format.to_i64s()).transpose()?;
        let has_fingerprints = match format.as_deref() {
            Some([format @ 1..=FORMAT]) => *format > 1,
            Some(_) => return Err(file.misfit("a later release wrote it")),
            None => return Err(file.misfit(&format!("it holds no scales for {scheme}"))),
        };
        let mut choice = Self { levels, inputs: HashMap::new(), layers: Vec::new() };
        for layer in layers {
            if has_fingerprints {
                let saved = file.required(layer, "fingerprint", &[2])?.to_f64s()?;
                let own = fingerprint(host, layer)?;
                if saved
                    .iter()
                    .zip(own)
                    .any(|(saved, value)| (saved - value).abs() > FINGERPRINT_TOLERANCE * own[0])
                {
                    return Err(file
                        .misfit(&format!("they are for other weights than those of {}", layer.node.origin)));
                }
            }
            if file.tensors.remove(&format!("{}:kept", layer.name)).is_some() {
                choice.layers.push(None);
                continue;
            }
            let [outputs, channels, _] = layer.rows(host)?.size()[..] else { continue };
            for (part, x) in quantized_inputs(layer).filter(|_| scheme.has_activations()) {
                let scale = file.required(layer, part, &[1])?.to_f64s()?[0];
                let smoothing =
                    file.optional(layer, "smoothing", &[channels])?.map(|factors| factors.to_f64s());
                choice.inputs.insert(x, InputScale { scale, smoothing: smoothing.transpose()? });
            }
            let shape = [Some(outputs), layer.block.map(|block| channels / block)];
            let scale = file.required(layer, "weights", &shape.into_iter().flatten().collect::<Vec<_>>())?;
            let correction = file.optional(layer, "correction", &[outputs])?.map(|values| values.to_f64s());
            let rows = weights::smoothed(host, layer, choice.inputs.get(&layer.input().id()))?;
            let rounded = weights::rounded(&rows, &scale.to_dtype(DType::F32)?, levels)?;
            choice.layers.push(Some(QuantizedLayer { correction: correction.transpose()?, ..rounded }));
        }
        match file.tensors.keys().min() {
            Some(extra) => Err(file.misfit(&format!("the network has no layer for `{extra}`"))),
            None => Ok(choice),
        }
    }
}

/// The mean and the mean square of each channel of an input, after any smoothing.
struct Moments {
    means: Vec<f64>,
    powers: Vec<f64>,
}

impl Moments {
    fn of(channels: &[Channel], input: Option<&InputScale>) -> Self {
        let factors = input.and_then(|input| input.smoothing.as_deref()).unwrap_or(&[1.0]);
        let each = channels.iter().zip(factors.iter().cycle());
        let (means, powers) = each
            .map(|(channel, factor)| (channel.mean * factor, channel.mean_square * factor * factor))
            .unzip();
        Self { means, powers }
    }
}

/// The norm of a layer's weights, and their sum with fixed factors that are all different. Unlike a hash, these hardly
/// change with the last digit of a batch norm that was folded in.
fn fingerprint(host: &dyn Host, layer: &Quantizable) -> host::Result<[f64; 2]> {
    let weights = layer.rows(host)?.reshape(&[-1])?.to_dtype(DType::F64)?;
    let factors =
        Tensor::arange(host, weights.numel() as i64)?.to_dtype(DType::F64)?.mul(SQRT_2)?.frac()?.sub(0.5)?;
    let sum = weights.mul(&factors)?.sum_all(DType::F64)?;
    Ok([weights.norm()?.item()?.to_f64(), sum.item()?.to_f64()])
}

fn quantized_inputs(layer: &Quantizable) -> impl Iterator<Item = (&'static str, TensorId)> {
    [("input", layer.input().id())].into_iter().chain(layer.skip.map(|(_, skipping)| ("skip", skipping.id())))
}

/// The tensors of a file that have not been taken yet.
struct ScalesFile<'a> {
    path: &'a Path,
    tensors: HashMap<String, Tensor>,
}

impl ScalesFile<'_> {
    fn required(&mut self, layer: &Quantizable, part: &str, shape: &[i64]) -> Result<Tensor> {
        self.optional(layer, part, shape)?
            .ok_or_else(|| self.misfit(&format!("it lacks `{}:{part}`", layer.name)))
    }

    fn optional(&mut self, layer: &Quantizable, part: &str, shape: &[i64]) -> Result<Option<Tensor>> {
        let name = format!("{}:{part}", layer.name);
        let Some(tensor) = self.tensors.remove(&name) else { return Ok(None) };
        let is_sound = |value: &f64| {
            value.is_finite() && (*value > 0.0 || ["correction", "fingerprint"].contains(&part))
        };
        if tensor.size() != shape || !tensor.to_f64s()?.iter().all(is_sound) {
            return Err(
                self.misfit(&format!("`{name}` is {tensor}, and must be {shape:?} with sound values"))
            );
        }
        Ok(Some(tensor))
    }

    fn misfit(&self, why: &str) -> Error {
        let advice = "scales suit only the weights, the scheme, the precision and the target that they were saved with";
        Error::Inputs(format!("cannot use the scales in {}: {why}; {advice}", self.path.display()))
    }
}
