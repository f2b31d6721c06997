//! Running libtorch on the samples beside the walk.

use std::collections::HashMap;
use std::sync::Arc;

use tch2trt_network::{Dim, Origin, Tensor};

use crate::frontend::{Module, Operator};
use crate::host::{self, Data};
use crate::limits;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::{Content, Value};

/// A converter's result beside libtorch's.
pub(crate) struct Probe {
    pub(crate) origin: Arc<Origin>,
    pub(crate) tensor: Tensor,
    pub(crate) expected: host::Tensor,
}

/// How much of the model a walk runs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    /// Only constants are computed.
    Quick,
    /// libtorch runs every node on the samples.
    Sampling,
    /// libtorch runs every node on the samples, and the results are kept.
    Probing,
}

/// Computes values on the samples, as far as the mode asks for that.
pub(crate) struct Sampler {
    mode: Mode,
    /// The value of each count on the samples.
    counts: HashMap<String, i64>,
    probes: Vec<Probe>,
}

impl Sampler {
    pub(crate) fn new(mode: Mode) -> Self {
        Self { mode, counts: HashMap::new(), probes: Vec::new() }
    }

    /// Whether libtorch runs every node.
    pub(crate) fn is_running(&self) -> bool {
        self.mode > Mode::Quick
    }

    /// Has the walk start again with samples, unless it has them.
    pub(crate) fn require(&self) -> Result<()> {
        if self.is_running() { Ok(()) } else { Err(Stop::NeedsSamples) }
    }

    /// Keeps no more results, for when the samples no longer show what PyTorch would compute.
    pub(crate) fn stop_probing(&mut self) {
        self.mode = self.mode.min(Mode::Sampling);
    }

    pub(crate) fn into_probes(self) -> Vec<Probe> {
        self.probes
    }

    /// What `value` is on the samples, if that has been computed.
    pub(crate) fn value(&self, value: &Value) -> Option<Data> {
        value.sample(&self.counts)
    }

    /// The operator's results on the samples.
    pub(crate) fn run(&self, operator: &Operator, inputs: &[Value], origin: &Origin) -> Option<Vec<Data>> {
        if !self.is_running() || operator.has_side_effects() {
            return None;
        }
        let samples = inputs.iter().map(|input| self.value(input)).collect::<Option<Vec<_>>>()?;
        let results = operator.call_within(limits::SAMPLE_BYTES as usize, &samples);
        results.inspect_err(|failure| log::debug!("{origin} fails on the samples: {failure:?}")).ok()
    }

    /// The result of a whole call on the samples.
    pub(crate) fn call(
        &self,
        module: &Module,
        function: &str,
        arguments: &[Value],
        origin: &Origin,
    ) -> Option<Data> {
        if !self.is_running() {
            return None;
        }
        let samples = arguments.iter().map(|value| self.argument(value)).collect::<Option<Vec<_>>>()?;
        let result = module.call(function, &samples);
        result.inspect_err(|failure| log::debug!("{origin} fails on the samples: {failure}")).ok()
    }

    /// A part of the model is passed by its path, and any other object by its attributes.
    fn argument(&self, value: &Value) -> Option<Data> {
        let Value::Object(object) = value else { return self.value(value) };
        if let Some(path) = &object.path {
            return Some(Data::Part(path.to_string()));
        }
        let attribute = |(name, value): (&String, &Value)| Some((name.clone(), self.value(value)?));
        let attributes = object.attributes.borrow().iter().map(attribute).collect::<Option<_>>()?;
        Some(Data::Object(object.class.clone(), attributes))
    }

    /// Takes note of new results that have their samples.
    pub(crate) fn record(&mut self, results: &[Value], origin: &Arc<Origin>) -> Result<()> {
        self.learn_counts(results);
        if self.mode != Mode::Probing {
            return Ok(());
        }
        for result in results.iter().flat_map(Value::tensors) {
            if let (Content::Network(tensor), Some(sample)) = (result.content(), &result.slot().sample) {
                self.probes.push(Probe { origin: origin.clone(), tensor, expected: sample.copy()? });
            }
        }
        Ok(())
    }

    pub(crate) fn set_count(&mut self, name: String, value: i64) {
        self.counts.insert(name, value);
    }

    /// Reads counts off the shapes of samples.
    pub(crate) fn learn_counts(&mut self, results: &[Value]) {
        for result in results.iter().flat_map(Value::tensors) {
            let slot = result.slot();
            let Some(sample) = &slot.sample else { continue };
            let Some(ty) = slot.content().ty() else { continue };
            if !ty.shape.iter().any(Dim::depends_on_data) {
                continue;
            }
            for (dim, size) in ty.shape.iter().zip(sample.size()) {
                if let Some(symbol) = dim.symbol() {
                    self.counts.entry(symbol.name.clone()).or_insert(size);
                }
            }
        }
    }
}
