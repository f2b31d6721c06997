//! Runs on tensors in the CPU's memory.
#![allow(unsafe_code)]

use tch2trt_network::program::{Error, Padding, Result};

use super::{Context, Description, Weights, check_inputs, missing_noise};

impl Context {
    /// Runs on tensors in the CPU's memory, and waits. The results are in the order of
    /// [`Runtime::outputs`](super::Runtime::outputs). Padded ones are trimmed, and their counts and the status, which come
    /// last, are left off. Any [noise](crate::manifest::Noise) that is not among `inputs` is drawn afresh.
    pub fn run(&mut self, inputs: &[(&str, Weights)]) -> Result<Vec<Weights>> {
        let outputs = self.run_padded(inputs)?;
        let crop = |x: &Weights, axis, length| {
            x.cropped(axis, length).map_err(|error| Error::Runtime(error.to_string()))
        };
        self.trim(outputs, crop)
    }

    /// As [`Context::run`], but it gives every output as the plan does, with its padding. A status that is not 0 is still an error.
    pub fn run_padded(&mut self, inputs: &[(&str, Weights)]) -> Result<Vec<Weights>> {
        let _visit = self.runtime.visit()?;
        let inputs = self.with_noise(inputs)?;
        let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (&**name, tensor)).collect();
        let described: Vec<_> = inputs.iter().map(|&(name, tensor)| (name, tensor.into())).collect();
        let order = check_inputs(self.runtime.inputs(), &described)?;
        let shapes = self.set_shapes(&described)?;
        let uploads = self
            .input_buffers
            .iter_mut()
            .zip(order)
            .map(|(buffer, at)| buffer.upload(&self.stream, inputs[at].1));
        let sources = uploads.collect::<Result<Vec<_>>>()?;
        let targets = self.reserve_outputs(&shapes)?;
        // SAFETY: the buffers are large enough, and are only freed in the stream's order.
        unsafe { self.enqueue(&sources, &targets)? };
        let downloads = self
            .output_buffers
            .iter()
            .zip(&shapes)
            .map(|(buffer, output)| buffer.download(&self.stream, output));
        let outputs = downloads.collect::<Result<Vec<_>>>()?;
        self.trim(outputs.clone(), |x, _, _| Ok(x.clone())).inspect_err(|_| self.undo_run())?;
        Ok(outputs)
    }

    fn with_noise(&self, given: &[(&str, Weights)]) -> Result<Vec<(String, Weights)>> {
        let noise = self.runtime.manifest().map_or(&[][..], |manifest| &manifest.noise);
        let described: Vec<_> = given.iter().map(|(name, tensor)| (*name, tensor.into())).collect();
        let mut inputs: Vec<_> =
            given.iter().map(|(name, tensor)| (name.to_string(), tensor.clone())).collect();
        for (noise, Description { dtype, shape }) in missing_noise(noise, self.runtime.inputs(), &described) {
            let values = noise.distribution.sample(dtype, &shape, fastrand::u64(..));
            inputs.push((noise.input.clone(), values.map_err(|error| Error::Runtime(error.to_string()))?));
        }
        Ok(inputs)
    }

    fn trim(
        &self,
        outputs: Vec<Weights>,
        crop: impl Fn(&Weights, usize, i64) -> Result<Weights>,
    ) -> Result<Vec<Weights>> {
        let none = Padding::default();
        let padding = self.runtime.manifest().map_or(&none, |manifest| &manifest.padding);
        let named = self.runtime.outputs().iter().map(|spec| spec.name.clone()).zip(outputs).collect();
        let read = |x: &Weights| Ok(x.values().next().map_or(-1, |value| value.to_i64()));
        Ok(padding.trim(named, read, crop)?.into_iter().map(|(_, x)| x).collect())
    }
}
