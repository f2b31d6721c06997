//! Loops and conditionals, as TensorRT's boundary layers.

use std::collections::HashSet;

use tch2trt_network::layer::Along;
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{Dim, Node, Step};

use super::Lowering;
use crate::api;
use crate::shim::sys;

/// A loop that has not been closed yet.
pub(super) struct OpenLoop<'a> {
    within: api::Loop<'a>,
    trips: Option<api::Tensor<'a>>,
    recurrences: Vec<api::Layer<'a>>,
}

impl<'a> Lowering<'a> {
    /// Without `trips`, the loop runs while its first state is true.
    pub(super) fn open_loop(
        &mut self,
        trips: Option<&Dim>,
        scans: &[Along],
        inputs: &[api::Tensor<'a>],
    ) -> Result<Vec<api::Tensor<'a>>> {
        let trt = self.trt;
        let (scanned, initial) = inputs.split_at(scans.len());
        let within = self.trt.open_loop()?;
        let count = |trips| {
            self.scalar_size(trips).and_then(|trips| self.finish(trt.cast(trips, sys::DataType::kINT32)?))
        };
        let trips = trips.map(count).transpose()?;
        let iterators = scanned
            .iter()
            .zip(scans)
            .map(|(x, along)| trt.iterator(within, *x, *along))
            .collect::<Result<Vec<_>>>()?;
        let recurrences = initial.iter().map(|x| trt.recurrence(within, *x)).collect::<Result<Vec<_>>>()?;
        let outputs = iterators
            .iter()
            .chain(&recurrences)
            .map(|layer| self.finish(*layer))
            .collect::<Result<Vec<_>>>()?;
        let (limit, kind) =
            trips.map_or((outputs[0], sys::TripLimit::kWHILE), |trips| (trips, sys::TripLimit::kCOUNT));
        self.name(trt.limit(within, limit, kind)?)?;
        self.loops.push(OpenLoop { within, trips, recurrences });
        Ok(outputs)
    }

    /// TensorRT runs a layer lazily only if it reads the outside through the conditional's own inputs.
    pub(super) fn conditional(
        &mut self,
        node: &Node,
        branches: &[Vec<Step>; 2],
    ) -> Result<Vec<api::Tensor<'a>>> {
        let trt = self.trt;
        let mut outside = Vec::new();
        let mut seen = HashSet::new();
        let within = trt.conditional(self.tensor(&node.inputs[0])?)?;
        for x in branches.iter().flatten().flat_map(Step::reads).chain(&node.inputs[1..]) {
            if let Some(outer) =
                self.tensors.get(&x.id()).copied().filter(|_| x.weights().is_none() && seen.insert(x.id()))
            {
                let inner = self.finish(trt.branch_input(within, outer)?)?;
                self.tensors.insert(x.id(), inner);
                outside.push((x.id(), outer));
            }
        }
        branches.iter().try_for_each(|steps| self.steps(steps))?;
        self.enter(&node.origin);
        let [then, otherwise] = node.halves();
        let mut outputs = Vec::new();
        for (then, otherwise) in then.iter().zip(otherwise) {
            let then = self.tensor(then)?;
            let otherwise = self.tensor(otherwise)?;
            // Each branch needs a layer of its own to end in.
            let then = self.finish(trt.identity(then)?)?;
            let otherwise = self.finish(trt.identity(otherwise)?)?;
            outputs.push(self.finish(trt.branch_output(within, then, otherwise)?)?);
        }
        self.tensors.extend(outside);
        Ok(outputs)
    }

    /// `inputs` are the next states, and then the tensors to stack.
    pub(super) fn close_loop(
        &mut self,
        stacks: &[Along],
        inputs: &[api::Tensor<'a>],
    ) -> Result<Vec<api::Tensor<'a>>> {
        let OpenLoop { within, trips, recurrences } =
            self.loops.pop().ok_or_else(|| Error::build("there is no loop to close"))?;
        let trt = self.trt;
        let mut outputs = Vec::new();
        for (recurrence, next) in recurrences.iter().zip(inputs) {
            trt.set_input(*recurrence, 1, *next)?;
            outputs.push(self.finish(trt.loop_output(within, trt.output(*recurrence, 0)?, None)?)?);
        }
        for (x, along) in inputs[recurrences.len()..].iter().zip(stacks) {
            let layer = trt.loop_output(within, *x, Some(*along))?;
            trips.into_iter().try_for_each(|trips| trt.set_input(layer, 1, trips))?;
            outputs.push(self.finish(layer)?);
        }
        Ok(outputs)
    }
}
