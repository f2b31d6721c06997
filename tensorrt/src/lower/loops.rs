//! Loops, as TensorRT's boundary layers.

use tch2trt_network::Dim;
use tch2trt_network::layer::Along;

use super::Lowering;
use crate::api::{self, sys};
use crate::{Error, Result};

/// A loop that has not been closed yet.
pub(super) struct OpenLoop<'a> {
    within: api::Loop<'a>,
    trips: api::Tensor<'a>,
    recurrences: Vec<api::Layer<'a>>,
}

impl<'a> Lowering<'a> {
    pub(super) fn open_loop(
        &mut self,
        trips: &Dim,
        scans: &[Along],
        inputs: &[api::Tensor<'a>],
    ) -> Result<Vec<api::Tensor<'a>>> {
        let (trt, (scanned, initial), trips) =
            (self.trt, inputs.split_at(scans.len()), self.scalar_size(trips)?);
        let trips = self.finish(trt.cast(trips, sys::DataType::kINT32)?)?;
        let within = trt.open_loop(trips)?;
        let iterators = scanned
            .iter()
            .zip(scans)
            .map(|(x, along)| trt.iterator(within, *x, *along))
            .collect::<Result<Vec<_>>>()?;
        let recurrences = initial.iter().map(|x| trt.recurrence(within, *x)).collect::<Result<Vec<_>>>()?;
        let outputs = iterators.iter().chain(&recurrences).map(|layer| self.finish(*layer)).collect();
        self.loops.push(OpenLoop { within, trips, recurrences });
        outputs
    }

    /// `inputs` are the next states, and then the tensors to stack.
    pub(super) fn close_loop(
        &mut self,
        stacks: &[Along],
        inputs: &[api::Tensor<'a>],
    ) -> Result<Vec<api::Tensor<'a>>> {
        let OpenLoop { within, trips, recurrences } =
            self.loops.pop().ok_or_else(|| Error::build("there is no loop to close"))?;
        let (trt, mut outputs) = (self.trt, Vec::new());
        for (recurrence, next) in recurrences.iter().zip(inputs) {
            trt.set_input(*recurrence, 1, *next)?;
            outputs.push(self.finish(trt.loop_output(within, trt.output(*recurrence, 0)?, None)?)?);
        }
        for (x, along) in inputs[recurrences.len()..].iter().zip(stacks) {
            let layer = trt.loop_output(within, *x, Some(*along))?;
            trt.set_input(layer, 1, trips)?;
            outputs.push(self.finish(layer)?);
        }
        Ok(outputs)
    }
}
