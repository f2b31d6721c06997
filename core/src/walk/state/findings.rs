//! What a walk has to report: obstacles, warnings and assumptions.

use std::collections::BTreeSet;
use std::sync::Arc;

use tch2trt_network::Origin;

use super::builder::Builder;
use super::traces::TracedConstants;
use crate::assumption::Assumption;
use crate::frontend::Schema;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::Value;
use crate::{Obstacle, Report};

#[derive(Default)]
pub(crate) struct Findings {
    /// Once there is one, the network is useless, and the walk goes on only to find the rest.
    obstacles: Vec<Obstacle>,
    warnings: BTreeSet<String>,
    traced_constants: TracedConstants,
    assumptions: Vec<Assumption>,
}

impl Findings {
    pub(crate) fn has_obstacles(&self) -> bool {
        !self.obstacles.is_empty()
    }

    /// Notes an obstacle at `origin`. Any other stop is passed on, unless it may only be the consequence of an
    /// earlier obstacle.
    pub(crate) fn absorb(&mut self, stop: Stop, origin: &Origin, inputs: &[Value]) -> Result<()> {
        match stop {
            Stop::Unsupported(refusal) => {
                let types = inputs.iter().flat_map(Value::tensors).map(|tensor| tensor.describe()).collect();
                self.obstacles.push(refusal.at(origin, types));
                Ok(())
            }
            Stop::Invalid(_) if self.has_obstacles() => Ok(()),
            Stop::Invalid(_) => Err(Stop::Failed(stop.into_error(origin).into())),
            Stop::NeedsSamples | Stop::Failed(_) => Err(stop),
        }
    }

    pub(crate) fn note_dropped_check(&mut self, origin: &Origin) {
        self.warnings.insert(format!(
            "the engine cannot make the check in {}, and goes on where the model would raise an error",
            origin.place()
        ));
    }

    /// Notes a capacity that was chosen from the samples.
    pub(crate) fn note_capacity(&mut self, origin: &Origin, max: i64) {
        let size = format!("the result of {origin}");
        let reason = "it depends on the data and has no bound, so this leaves room above the samples".into();
        let assumption = Assumption::Limited { size, min: 0, max, reason };
        self.warnings.insert(format!("{assumption}; a run that needs more fails, so choose with --capacity"));
        self.assumptions.push(assumption);
    }

    /// Notes what the engine checks of a recorded program's path.
    pub(crate) fn note_checked(&mut self, requirement: &str) {
        let assumption = Assumption::Checked { requirement: requirement.into() };
        if !self.assumptions.contains(&assumption) {
            self.assumptions.push(assumption);
        }
    }

    /// Notes the numbers that a traced operator reads, since they may have been sizes.
    pub(crate) fn note_traced(&mut self, origin: &Arc<Origin>, schema: &Schema, inputs: &[Value]) {
        self.traced_constants.note(origin, schema, inputs);
    }

    /// What the finished network takes for granted.
    pub(crate) fn assumptions(&self, builder: &Builder) -> Vec<Assumption> {
        let mut assumptions = self.assumptions.clone();
        if let Some(suspects) = self.traced_constants.suspects(builder.network()) {
            assumptions.push(Assumption::TracedSizes { suspects });
        }
        if let Some(origin) = builder.narrowed_tensor() {
            assumptions
                .push(Assumption::Narrowed { what: format!("arithmetic on tensors, as in {origin},") });
        }
        if let Some(origin) = builder.narrowed_float() {
            let what = format!("Python's arithmetic on floats, as for {origin},");
            assumptions.push(Assumption::Narrowed { what });
        }
        assumptions
    }

    pub(crate) fn into_report(self) -> Report {
        Report::new(self.obstacles)
    }

    pub(crate) fn into_warnings(self) -> BTreeSet<String> {
        self.warnings
    }
}
