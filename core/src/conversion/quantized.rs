//! A conversion's quantisation: the one that its model came with, and the one that its options ask for.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use tch2trt_network::{DType, Flavor, Layer, Network};
use tch2trt_tensorrt::manifest::{Quantization, Scheme};

use super::Conversion;
use super::reduced::{Reduced, reduced_type};
use crate::error::{Error, Result};
use crate::interface::Named;
use crate::passes::quantize::without_rounding;
use crate::quantization::{self, Job};
use crate::{tensor_files, verify};

/// An activation that moves to the next level changes by twice the most that rounding it does. Further ones follow it.
const FLIP_MARGIN: f64 = 3.0;

/// What is known of a quantised network.
pub(super) struct Quantized {
    pub(super) report: Quantization,
    scales: Named,
    /// The finished network without quantisation, if the builder says how many bytes an engine moves.
    pub(super) plain: Option<Network>,
}

impl Conversion {
    /// The quantisation that was asked for, and what it cost.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.quantized.as_ref().map(|quantized| &quantized.report)
    }

    /// Writes the scales of that quantisation, for [`Options::scales`](crate::Options::scales).
    pub fn save_scales(&self, path: &Path) -> Result<()> {
        let quantized =
            self.quantized.as_ref().ok_or_else(|| Error::Inputs("saving scales needs --quantize".into()))?;
        tensor_files::save(path, &quantized.scales)
    }

    /// Replaces the network that is built by a quantised one. `exact` is not finished.
    pub(super) fn quantize(&mut self, exact: &Network, scheme: Scheme) -> Result<()> {
        let reduce = |network: Network| {
            let chosen = self.reduced.as_ref().map_or(&[][..], |reduced| &reduced.chosen);
            Reduced::with_pins(self.host(), network, chosen, &self.inputs, &self.options)
        };
        let job = Job {
            host: self.host(),
            network: exact,
            padding: &self.padding,
            interface: &self.interface_of(exact)?,
            inputs: &self.inputs,
            options: &self.options,
            scheme,
            dtype: reduced_type(self.options.precision).unwrap_or(DType::F32),
            finish: &|network| Ok(reduce(network)?.network),
        };
        let quantization::Quantized { network, report, scales } = quantization::quantize(&job)?;
        let lists_traffic = self.options.build.effective_target().flavor() == Flavor::Rtx;
        let plain = lists_traffic.then(|| self.network().clone());
        self.reduced = Some(self.reduced.take().unwrap_or_default().with_network(network));
        self.quantized = Some(Quantized { report, scales, plain });
        Ok(())
    }

    /// How far two right programs can differ on a model that came quantised. Where an activation is almost halfway
    /// between two levels, the last digit of its arithmetic decides which it gets.
    pub(super) fn error_of_flips(&self) -> Result<f64> {
        let Some(unrounded) = without_rounding(&self.exact)? else { return Ok(0.0) };
        let samples = self.inputs.samples();
        let rounded = self.run(&self.exact, &samples)?;
        let noise =
            verify::worst(verify::differences(&self.exact, &self.run(&unrounded, &samples)?, &rounded)?)
                .error;
        Ok(if noise.is_finite() { FLIP_MARGIN * noise } else { 0.0 })
    }
}

/// Warns of the model's own quantisers that TensorRT's layers cannot stand for.
pub(super) fn warn_of_unheld(network: &Network) {
    let is_layer = |layer: &Layer| matches!(layer, Layer::Quantize { .. } | Layer::Dequantize { .. });
    let held = network.nodes().iter().filter(|node| is_layer(&node.layer));
    let mut seen: HashSet<_> = held.map(|node| Arc::as_ptr(&node.origin)).collect();
    let is_quantizer =
        |op: &str| ["fake_quant", "::dequantize_", "::quantize_op"].iter().any(|word| op.contains(word));
    let origins = network.nodes().iter().map(|node| &node.origin).filter(|origin| is_quantizer(&origin.op));
    let unheld: Vec<_> = origins.filter(|origin| seen.insert(Arc::as_ptr(origin))).collect();
    if let [first, more @ ..] = &unheld[..] {
        let others = if more.is_empty() { String::new() } else { format!(", like {} more,", more.len()) };
        log::warn!(
            "{first}{others} is computed by its values, in floating point, and gains no speed; TensorRT holds only constant \
             scales with no zero point, and has one for each channel only in weights"
        );
    }
}
