//! Loops and conditionals.

use tch2trt_network::layer::Along;
use tch2trt_network::{Layer, Node, Step};

use super::{Machine, misplaced};
use crate::{Result, host, limits};

impl Machine<'_> {
    pub(super) fn run_conditional(
        &mut self,
        node: &Node,
        branches: &[Vec<Step>; 2],
    ) -> Result<Vec<host::Tensor>> {
        let side = usize::from(!self.get(&node.inputs[..1])?[0].is_nonzero()?);
        branches[side].iter().try_for_each(|step| self.run(step))?;
        self.get(node.halves()[side])
    }

    pub(super) fn run_while(&mut self, start: &Node, body: &[Step], end: &Node) -> Result<Vec<host::Tensor>> {
        let mut states = self.get(&start.inputs)?;
        for _ in 0..=limits::ITERATIONS {
            if !states[0].is_nonzero()? {
                return Ok(states);
            }
            start.outputs.iter().zip(states).try_for_each(|(tensor, value)| self.set(tensor, value))?;
            body.iter().try_for_each(|step| self.run(step))?;
            states = self.get(&end.inputs[1..])?;
        }
        Err(limits::exceeded(
            format!("{} is still going", start.origin),
            format!("{} iterations", limits::ITERATIONS),
        ))
    }

    /// The outputs of `end`.
    pub(super) fn run_loop(&mut self, start: &Node, body: &[Step], end: &Node) -> Result<Vec<host::Tensor>> {
        let (Layer::Loop { trips, scans }, Layer::LoopEnd { stacks }) = (&start.layer, &end.layer) else {
            return Err(misplaced(&start.layer).into());
        };
        let trips = self.sizes.of(trips);
        let mut scanned = self.get(&start.inputs)?;
        let mut states = scanned.split_off(scans.len());
        let mut stacked: Vec<_> = stacks.iter().map(|_| Vec::new()).collect();
        for trip in 0..trips {
            let slice = |(x, Along { axis, reverse }): (&host::Tensor, &Along)| {
                x.select(*axis as i64, if *reverse { trips - 1 - trip } else { trip })
            };
            let slices = scanned.iter().zip(scans).map(slice).collect::<Result<Vec<_>, _>>()?;
            start
                .outputs
                .iter()
                .zip(slices.into_iter().chain(states))
                .try_for_each(|(tensor, value)| self.set(tensor, value))?;
            body.iter().try_for_each(|step| self.run(step))?;
            states = self.get(&end.inputs[1..])?;
            let results = states.split_off(states.len() - stacks.len());
            stacked.iter_mut().zip(results).for_each(|(all, result)| all.push(result));
        }
        for (mut all, Along { axis, reverse }) in stacked.into_iter().zip(stacks) {
            if *reverse {
                all.reverse();
            }
            states.push(host::Tensor::stack(&all, *axis as i64)?);
        }
        Ok(states)
    }
}
