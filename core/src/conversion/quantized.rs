//! A conversion's quantization: the one that its model came with, and the one that its options ask for.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use tch2trt_network::files::check_replaceable;
use tch2trt_network::program::{Quantization, Scheme};
use tch2trt_network::{DType, Flavor, Layer, Network, Node};

use super::Conversion;
use super::reduced::{Reduced, reduced_type};
use crate::calls::Named;
use crate::frontend::attributes::{self, StateValues};
use crate::host::{Data, Tensor};
use crate::inputs::nudged;
use crate::passes::quantize::without_rounding;
use crate::quantization::{self, Job};
use crate::trials::Trials;
use crate::{Error, Result, tensor_files, verify};

/// PyTorch's inputs are moved by this share of themselves, which takes a few activations to their next level.
const NUDGE: f64 = 1e-3;
/// How many times that is done.
const NUDGES: u64 = 2;
/// The tolerance is this many times what it changes,
const FLIP_MARGIN: f64 = 3.0;
/// and never more than this.
const MOST_FOR_FLIPS: f64 = 0.1;

/// What is known of a quantized network.
pub(super) struct Quantized {
    pub(super) report: Quantization,
    scales: Named,
}

impl Conversion {
    /// The quantization that was asked for, and what it cost.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.quantized.as_ref().map(|quantized| &quantized.report)
    }

    /// Writes the scales of that quantization, for [`Options::scales`](crate::Options::scales).
    pub fn save_scales(&self, path: &Path) -> Result<()> {
        let quantized =
            self.quantized.as_ref().ok_or_else(|| Error::Inputs("saving scales needs --quantize".into()))?;
        Self::check_scales_destination(path)?;
        tensor_files::save(path, &quantized.scales)
    }

    /// Fails now if [`Conversion::save_scales`] would refuse `path`, as it does any file but one of scales.
    pub fn check_scales_destination(path: &Path) -> Result<()> {
        let names_scheme = || tensor_files::names_in(path).iter().any(|name| name.parse::<Scheme>().is_ok());
        check_replaceable(path, "a file of scales", names_scheme)
    }

    /// Replaces the network that is built by a quantized one. `exact` is not finished.
    pub(super) fn quantize(&mut self, exact: &Network, trials: &Trials, scheme: Scheme) -> Result<()> {
        let reduce = |network: Network| {
            let chosen = self.reduced.as_ref().map_or(&[][..], |reduced| &reduced.chosen);
            Reduced::with_pins(self.host(), network, chosen, trials, &self.options)
        };
        let job = Job {
            host: self.host(),
            network: exact,
            padding: &self.padding,
            interface: &self.interface_of(exact)?,
            inputs: &self.inputs,
            trials,
            options: &self.options,
            scheme,
            dtype: reduced_type(self.options.precision).unwrap_or(DType::F32),
            finish: &|network| Ok(reduce(network)?.network),
        };
        let quantization::Quantized { network, report, scales } = quantization::quantize(&job)?;
        if self.options.target.flavor() == Flavor::Rtx
            && network.nodes().iter().any(|node| is_unfused(&network, node))
        {
            log::warn!(
                "TensorRT-RTX does not fuse the quantization of activations or of convolutions, so in {scheme} the engine \
                 is smaller but may be slower; time both on a GPU"
            );
        }
        self.reduced.get_or_insert_default().replace_network(network);
        self.quantized = Some(Quantized { report, scales });
        Ok(())
    }

    /// How far two right programs can differ on a model that came quantized. Where an activation is almost halfway
    /// between two levels, the last digit of its arithmetic decides which it gets. So this is how far PyTorch's own
    /// result moves when its inputs move a little, and the network takes no part.
    pub(super) fn error_of_flips(&self) -> Result<f64> {
        let unrounded = self.exact_networks().map(without_rounding).collect::<Result<Vec<_>>>()?;
        if unrounded.iter().all(Option::is_none) {
            return Ok(0.0);
        }
        let module = &self.model.0;
        let inputs = self.telling_inputs();
        let samples = inputs.samples();
        let expected = verify::reference(module, inputs, &samples, &self.result)?;
        let mut moved_most = 0_f64;
        for seed in 0..NUDGES {
            let moved = samples.iter().map(|x| nudged(x, NUDGE, seed)).collect::<Result<Vec<_>, _>>()?;
            // Token ids and pixels cannot be moved, so the gains and the biases are.
            let is_unmoved = samples.iter().zip(&moved).all(|(before, after)| before.is_same_view(after));
            let weights = if is_unmoved { self.nudged_vectors(seed)? } else { Vec::new() };
            let (result, _) = inputs.run_with_weights(module, &moved, weights)?;
            let got = verify::outputs_of(module.host, &self.result, &result)?;
            let error = verify::worst(self.differences_as_sets(&got, &expected)?).error;
            moved_most = moved_most.max(error);
        }
        Ok((FLIP_MARGIN * moved_most).min(MOST_FOR_FLIPS))
    }

    /// The model's weights of rank 1 that are not state, each moved a little.
    fn nudged_vectors(&self, seed: u64) -> Result<StateValues> {
        let is_vector = |path: &str, x: &Tensor| {
            let is_weight = ["weight", "bias"].contains(&path.rsplit('.').next().unwrap_or_default());
            is_weight && x.dim() == 1 && self.state.iter().all(|state| state.name != path)
        };
        let leaves = attributes::leaves(&self.model.0.root, "").into_iter();
        let vectors =
            leaves.filter_map(|(path, leaf)| Some((leaf.as_tensor().filter(|x| is_vector(&path, x))?, path)));
        vectors.map(|(x, path)| Ok((path, Data::Tensor(nudged(x, NUDGE, seed)?)))).collect()
    }
}

/// Whether TensorRT-RTX writes a whole tensor to memory for the sake of this node's quantization.
fn is_unfused(network: &Network, node: &Node) -> bool {
    let is_dequantized =
        |x| network.producer(x).is_some_and(|node| matches!(node.layer, Layer::Dequantize { .. }));
    match node.layer {
        Layer::Quantize { .. } => true,
        Layer::Convolution { .. } | Layer::Deconvolution { .. } => is_dequantized(&node.inputs[1]),
        _ => false,
    }
}

/// Warns of the model's own quantizers that TensorRT's layers cannot stand for.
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
            "{first}{others} is simulated in floating point, and gains no speed; TensorRT's quantize layers need constant \
             scales and no zero point, and take a scale for each channel only in weights"
        );
    }
}
