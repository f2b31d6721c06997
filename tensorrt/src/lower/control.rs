//! Loops and conditionals, as TensorRT's boundary layers.

use std::collections::HashSet;

use tch2trt_network::layer::Along;
use tch2trt_network::{Dim, Node, Step, Tensor};

use super::{Branching, Lowering};
use crate::api::{self, sys};
use crate::{Error, FLAVOR, Flavor, Result};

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
        let (trt, (scanned, initial), within) =
            (self.trt, inputs.split_at(scans.len()), self.trt.open_loop()?);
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
        if self.branching == Branching::Select {
            return self.both_branches(node, branches);
        }
        let (trt, mut outside, mut seen) = (self.trt, Vec::new(), HashSet::new());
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
        // With dynamic shapes, TensorRT-RTX cannot build one conditional inside another, so the inner one selects.
        let can_nest = self.axes.is_empty() || FLAVOR != Flavor::Rtx;
        let nested = if can_nest { Branching::Conditional } else { Branching::Select };
        let outer = std::mem::replace(&mut self.branching, nested);
        branches.iter().try_for_each(|steps| self.steps(steps))?;
        self.branching = outer;
        self.enter(&node.origin);
        let ([then, otherwise], mut outputs) = (node.halves(), Vec::new());
        for (then, otherwise) in then.iter().zip(otherwise) {
            let (then, otherwise) = (self.tensor(then)?, self.tensor(otherwise)?);
            // Each branch needs a layer of its own to end in.
            let (then, otherwise) =
                (self.finish(trt.identity(then)?)?, self.finish(trt.identity(otherwise)?)?);
            outputs.push(self.finish(trt.branch_output(within, then, otherwise)?)?);
        }
        self.tensors.extend(outside);
        Ok(outputs)
    }

    fn both_branches(&mut self, node: &Node, branches: &[Vec<Step>; 2]) -> Result<Vec<api::Tensor<'a>>> {
        branches.iter().try_for_each(|steps| self.steps(steps))?;
        self.enter(&node.origin);
        let (trt, [then, otherwise], condition) = (self.trt, node.halves(), self.tensor(&node.inputs[0])?);
        let select = |(a, b): (&Tensor, _)| {
            let aligned = self.finish(trt.reshape(condition, api::dims(&vec![1; a.rank()]))?)?;
            let (a, b) = (self.tensor(a)?, self.tensor(b)?);
            self.finish(trt.select(aligned, a, b)?)
        };
        then.iter().zip(otherwise).map(select).collect()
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
            trips.into_iter().try_for_each(|trips| trt.set_input(layer, 1, trips))?;
            outputs.push(self.finish(layer)?);
        }
        Ok(outputs)
    }
}
