//! What TensorRT holds as several boundary layers: loops, conditionals and attention.

use tch2trt_network::layer::Along;
use tch2trt_network::{Layer, Result, Tensor, unsupported};

use crate::definition::RawLayer;
use crate::reader::Reader;

impl<'a> Reader<'a> {
    /// Reads the loop that `wanted` is an output of.
    pub(crate) fn whole_loop(&mut self, wanted: &RawLayer) -> Result<Vec<Tensor>> {
        let [limits, iterators, mut recurrences, outputs] =
            ["TripLimit", "Iterator", "Recurrence", "LoopOutput"].map(|kind| self.parts(wanted, kind));
        let (lasts, stacked): (Vec<_>, Vec<_>) =
            outputs.into_iter().partition(|layer| layer.text("mode") == "LAST_VALUE");
        let [limit] = limits[..] else { unsupported!("a loop with both a count and a condition") };
        let start = if limit.text("mode") == "COUNT" {
            let along = |layer: &&RawLayer| Along { axis: layer.axis(), reverse: layer.flag("reverse") };
            Layer::Loop {
                trips: self.dims(limit, 0)?.remove(0),
                scans: iterators.iter().map(along).collect(),
            }
        } else {
            recurrences.sort_by_key(|layer| layer.outputs[0] != limit.inputs[0]);
            let is_state = recurrences.first().is_some_and(|first| first.outputs[0] == limit.inputs[0]);
            if !is_state || !iterators.is_empty() || !stacked.is_empty() {
                unsupported!("a while loop that scans, stacks or computes its condition first");
            }
            Layer::While
        };
        let entries = [&iterators[..], &recurrences].concat();
        let initial = entries.iter().map(|layer| self.input(layer, 0)).collect::<Result<Vec<_>>>()?;
        let current = self.direct_all(start, &initial)?;
        self.tensors.extend(entries.iter().map(|layer| layer.outputs[0]).zip(current.iter().cloned()));

        let ends = recurrences.iter().map(|layer| (layer, 1)).chain(stacked.iter().map(|layer| (layer, 0)));
        let ends = ends.map(|(layer, index)| self.input(layer, index)).collect::<Result<Vec<_>>>()?;
        let stacks = stacked
            .iter()
            .map(|layer| Along { axis: layer.axis(), reverse: layer.text("mode") == "REVERSE" })
            .collect();
        let results = self.direct_all(Layer::LoopEnd { stacks }, &[&current[..1], &ends].concat())?;
        for (recurrence, result) in recurrences.iter().zip(&results) {
            let own = lasts.iter().filter(|last| last.inputs[0] == recurrence.outputs[0]);
            self.tensors.extend(own.map(|last| (last.outputs[0], result.clone())));
        }
        self.tensors.extend(
            stacked.iter().map(|layer| layer.outputs[0]).zip(results[recurrences.len()..].iter().cloned()),
        );
        Ok(Vec::new())
    }

    /// Reads the conditional that `wanted` is an output of. The parser also makes ones whose branches differ in
    /// shape, or of which only one is valid: of those, this reads the branch that the inputs take.
    pub(crate) fn conditional(&mut self, wanted: &RawLayer) -> Result<Vec<Tensor>> {
        let condition = self.parts(wanted, "Condition")[0];
        let outputs = self.parts(wanted, "IfConditionalOutput");
        let mut inputs = vec![self.input(condition, 0)?];
        let before = (self.network.clone(), self.tensors.clone());
        let mut both = || {
            for side in [0, 1] {
                inputs
                    .extend(outputs.iter().map(|layer| self.input(layer, side)).collect::<Result<Vec<_>>>()?);
            }
            self.direct_all(Layer::Conditional, &inputs)
        };
        if let Ok(results) = both() {
            self.tensors.extend(outputs.iter().map(|layer| layer.outputs[0]).zip(results));
            return Ok(Vec::new());
        }
        (self.network, self.tensors) = before;
        let holds = self.ints(condition, 0)?[0] != 0;
        Ok(vec![self.input(wanted, usize::from(!holds))?])
    }

    pub(crate) fn attention(&mut self, output: &RawLayer) -> Result<Tensor> {
        let layer = self.parts(output, "AttentionInput")[0];
        layer.choose("op", &[("SOFTMAX", ())])?;
        let mut inputs = (0..3).map(|index| self.input(layer, index)).collect::<Result<Vec<_>>>()?;
        if layer.flag("lengths") || inputs[1].size(3) != inputs[2].size(3) {
            unsupported!("Attention with lengths, or values of another width");
        }
        if layer.flag("mask") {
            let mask = self.tensor(layer.int("mask") as u64)?;
            inputs.push(
                self.ctx()
                    .expand(&mask, &[mask.size(0), mask.size(1), inputs[0].size(2), inputs[1].size(2)])?,
            );
        }
        self.direct(
            Layer::Attention { causal: layer.choose("causal", &[("NONE", false), ("UPPER_LEFT", true)])? },
            &inputs,
        )
    }

    fn parts(&self, of: &RawLayer, kind: &str) -> Vec<&'a RawLayer> {
        self.definition
            .layers
            .iter()
            .filter(|layer| layer.kind == kind && layer.group() == of.group())
            .collect()
    }
}
