//! From a conversion to the account that summaries and reports are made of.

use tch2trt_core::{Assumption, Conversion, Deviation, Error, PinReason, Result};
use tch2trt_network::program::Verification;
use tch2trt_network::{DType, Layer, Node};
use tch2trt_report::{Account, Difference, Kept, Note, Work};
use tch2trt_tensorrt::Engine;

/// What a conversion adds to an account, step by step.
pub trait Accounting {
    /// Adds what is known once there is a network, and whatever verification has found so far.
    fn add_conversion(&mut self, conversion: &Conversion, verification: Option<Verification>);

    /// Compares with PyTorch after every module, which holds all of the model's activations at once.
    fn add_module_errors(&mut self, conversion: &Conversion) -> Result<()>;

    /// Adds the builder's figures, if it was asked for them.
    fn add_engine(&mut self, engine: &Engine);

    /// Says why the conversion failed.
    fn add_failure(&mut self, error: &Error);
}

impl Accounting for Account {
    fn add_conversion(&mut self, conversion: &Conversion, verification: Option<Verification>) {
        let network = conversion.network();
        self.interface = Some(conversion.interface());
        self.verification = verification;
        self.requirements = network.requirements().iter().map(ToString::to_string).collect();
        self.notes = conversion.assumptions().iter().map(note).collect();
        self.notes
            .extend(conversion.tried_sizes().map(|tried| Note { topic: "tried", text: tried.to_string() }));
        self.output_errors = differences(&conversion.verified_errors());
        self.quantization = conversion.quantization().cloned();
        self.kept = kept(conversion);
        self.parameters = conversion.model().parameters();
        self.layers = network.nodes().iter().filter_map(work).collect();
    }

    fn add_module_errors(&mut self, conversion: &Conversion) -> Result<()> {
        self.module_errors = Some(differences(&conversion.diagnose()?.modules));
        Ok(())
    }

    fn add_engine(&mut self, engine: &Engine) {
        self.traffic = engine.traffic_by_module().to_vec();
    }

    fn add_failure(&mut self, error: &Error) {
        self.failure = Some(error.to_string());
        if let Error::Unsupported(report) = error {
            self.obstacles = report.calls().to_vec();
        }
    }
}

/// The same figures, as an account holds them.
pub fn differences(deviations: &[Deviation]) -> Vec<Difference> {
    let difference = |each: &Deviation| Difference {
        name: each.name.clone(),
        error: each.error,
        reduced_error: each.reduced_error,
    };
    deviations.iter().map(difference).collect()
}

fn note(assumption: &Assumption) -> Note {
    let topic = match assumption {
        Assumption::Frozen { .. } | Assumption::Limited { .. } => "sizes",
        Assumption::GeneratedSamples { .. } | Assumption::ResizedSamples { .. } => "samples",
        Assumption::Narrowed { .. } => "types",
        Assumption::Checked { .. } => "checks",
        _ => "assumed",
    };
    Note { topic, text: assumption.to_string() }
}

/// Those with the same reason are together.
fn kept(conversion: &Conversion) -> Vec<Kept> {
    let precision = conversion.precision();
    let overflows = conversion.overflows().iter().map(|overflow| Kept {
        origin: overflow.origin.clone(),
        reason: format!("as they would overflow {precision}"),
        peak: Some(overflow.peak),
    });
    let mut kept: Vec<_> = overflows.collect();
    for (wanted, reason) in [
        (PinReason::Mask, format!("as a mask's value is too large for {precision}")),
        (PinReason::LongAxis, format!("as a longer axis may take it out of {precision}'s range")),
        (PinReason::Integers, format!("as its integers may be too large for {precision}")),
        (PinReason::State, "as its rounding would add up in the state".into()),
        (PinReason::Error, "to limit the error".into()),
    ] {
        let pins = conversion.pins().iter().filter(|pin| pin.reason == wanted);
        kept.extend(pins.map(|pin| Kept { origin: pin.origin.clone(), reason: reason.clone(), peak: None }));
    }
    kept
}

fn work(node: &Node) -> Option<Work> {
    let dtype = match node.layer {
        Layer::Constant(_)
        | Layer::Cast(_)
        | Layer::Reshape(_)
        | Layer::Transpose(_)
        | Layer::Slice { .. } => return None,
        Layer::Dequantize { .. } => node.inputs[0].dtype(),
        _ => Some(node.outputs[0].dtype()).filter(|dtype| dtype.is_float())?,
    };
    let precision = match dtype {
        DType::F16 => "fp16",
        DType::BF16 => "bf16",
        DType::F8 => "fp8",
        DType::I8 => "int8",
        DType::I4 => "int4",
        _ => "fp32",
    };
    Some(Work { origin: (*node.origin).clone(), precision })
}
