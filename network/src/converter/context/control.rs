//! Loops.

use super::Context;
use crate::layer::Along;
use crate::{DType, Layer, Result, Tensor};

impl Context<'_> {
    /// A loop over the slices of `x`, with states that start as `initial`. Given a slice and the states, `body`
    /// returns the next states and one result. This returns the last states, and the results stacked as `x` was.
    pub fn scan(
        &mut self,
        x: &Tensor,
        along: Along,
        initial: &[Tensor],
        body: impl FnOnce(&mut Self, &Tensor, &[Tensor]) -> Result<(Vec<Tensor>, Tensor)>,
    ) -> Result<(Vec<Tensor>, Tensor)> {
        let start = Layer::Loop { trips: x.size(along.axis), scans: vec![along] };
        let current = self.network.add(start, &std::iter::once(x).chain(initial).collect::<Vec<_>>())?;
        let (next, result) = body(self, &current[0], &current[1..])?;
        let inputs: Vec<_> = current[..1].iter().chain(&next).chain([&result]).collect();
        let mut last = self.network.add(Layer::LoopEnd { stacks: vec![along] }, &inputs)?;
        let stacked = last.remove(initial.len());
        Ok((last, stacked))
    }

    /// A loop that runs while a condition of one element holds, with states that start as `initial`. Given the
    /// states, `body` returns the next condition and the next states. This returns the last states.
    pub fn repeat_while<const N: usize>(
        &mut self,
        condition: &Tensor,
        initial: [Tensor; N],
        body: impl FnOnce(&mut Self, &[Tensor; N]) -> Result<(Tensor, [Tensor; N])>,
    ) -> Result<[Tensor; N]> {
        let condition = self.truth(condition)?;
        let current =
            self.network.add(Layer::While, &[&condition].into_iter().chain(&initial).collect::<Vec<_>>())?;
        let (again, next) = body(self, &std::array::from_fn(|index| current[index + 1].clone()))?;
        let again = self.truth(&again)?;
        let inputs: Vec<_> = [&current[0], &again].into_iter().chain(&next).collect();
        let last = self.network.add(Layer::LoopEnd { stacks: Vec::new() }, &inputs)?;
        Ok(std::array::from_fn(|index| last[index + 1].clone()))
    }

    /// One element as a `Bool` of rank 0.
    pub(super) fn truth(&mut self, x: &Tensor) -> Result<Tensor> {
        let x = self.reshape(x, &[])?;
        self.cast(x, DType::Bool)
    }
}
