//! Branches on sizes that are valid only where they are taken, such as `x + table if len(x) == len(table)`.
//!
//! TensorRT checks the shapes in both branches. So where such a branch is not taken, what it reads is cropped or
//! padded to sizes at which it would be.

use tch2trt_network::{Dim, Requirement};

use super::blocks::Frame;
use super::branches::{pad_to, select};
use crate::Error;
use crate::frontend::{Block, ValueId};
use crate::walk::Walk;
use crate::walk::state::witnesses::{Search, Witness};
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::{Content, Value};

impl Walk<'_> {
    /// Walks a branch that is `taken` by the sizes.
    pub(super) fn branch_on_sizes(
        &mut self,
        block: &Block,
        taken: &Dim,
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        let earlier = self.builder.network().requirements().len();
        let is_guarded = self.paths.is_guarded(block);
        let originals = if is_guarded { self.resize_captures(block, taken, frame)? } else { Vec::new() };
        self.paths.enter(taken.clone());
        let results = self.block(block, Vec::new(), frame);
        self.paths.leave();

        let mut is_written = false;
        for (id, original) in originals {
            let resized = frame.insert(id, original);
            is_written |= resized.iter().flat_map(Value::tensors).any(|x| x.slot().storage.version() > 0);
        }
        if is_written {
            return Err(Stop::unsupported(
                "it writes to a tensor in a branch that is valid only for some sizes",
            ));
        }
        if !is_guarded && !taken.depends_on_data() {
            let has_failed =
                matches!(&results, Err(Stop::Failed(error)) if matches!(**error, Error::Operator { .. }));
            let requirements = self.builder.network().requirements().to_vec();
            let (before, own) = requirements.split_at(earlier);
            if has_failed || own.iter().any(|each| self.holds_only_where(taken, each, before)) {
                self.paths.guard(block);
            }
        }
        results
    }

    fn holds_only_where(&mut self, taken: &Dim, requirement: &Requirement, before: &[Requirement]) -> bool {
        let fails = -requirement.holds() + 1;
        let mut fails_where =
            |condition: &Dim| matches!(self.paths.search(&(&fails * condition), before), Search::Found(_));
        fails_where(&(-taken + 1)) && !fails_where(taken)
    }

    /// Replaces what the branch reads in `frame`, and returns what was there.
    fn resize_captures(
        &mut self,
        block: &Block,
        taken: &Dim,
        frame: &mut Frame,
    ) -> Result<Vec<(ValueId, Value)>> {
        let Search::Found(witnesses) = self.paths.search(taken, self.builder.network().requirements()) else {
            return Ok(Vec::new());
        };
        let taken = &self.paths.and(taken);
        let mut originals = Vec::new();
        for id in block.captures() {
            let Some(value) = frame.get(&id).cloned() else { continue };
            if let Some(resized) = self.resized(&value, taken, &witnesses[0])? {
                frame.insert(id, resized);
                originals.push((id, value));
            }
        }
        Ok(originals)
    }

    fn resized(&mut self, value: &Value, taken: &Dim, witness: &Witness) -> Result<Option<Value>> {
        let valid = |size: &Dim| {
            let is_decided = size.symbols().iter().any(|symbol| taken.symbols().contains(symbol));
            if is_decided && !size.depends_on_data() {
                select(taken, size, &witness.value(size).into())
            } else {
                size.clone()
            }
        };
        Ok(match value {
            Value::Int(size) => Some(Value::Int(valid(size))),
            Value::Tensor(tensor) if let Content::Network(x) = tensor.content() => {
                let shape: Vec<_> = x.shape().iter().map(valid).collect();
                let Some(x) = self.carried_in(value)?.filter(|x| x.shape() != shape) else { return Ok(None) };
                Some(Value::of_content(Content::Network(pad_to(&mut self.builder.context(), &x, &shape)?)))
            }
            _ => None,
        })
    }
}
