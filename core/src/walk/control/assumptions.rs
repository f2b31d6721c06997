//! What a recorded program assumes: proved, checked by the engine, or given back for another run of the model.

use tch2trt_network::{DType, Dim, Relation};

use super::branches::cause;
use crate::Error;
use crate::frontend::Assumed;
use crate::walk::Walk;
use crate::walk::state::paths::Unproved;
use crate::walk::state::witnesses::Search;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::Value;

impl Walk<'_> {
    /// `truth` is whether `value` is what the model's Python was told.
    pub(crate) fn assume(&mut self, assumed: &Assumed, value: &Value, truth: &Value) -> Result<()> {
        let failure = match truth {
            Value::Bool(truth) => -truth + 1,
            Value::Number(..) => 1.into(),
            // The comparison is an obstacle, or follows from one.
            _ => return Ok(()),
        };
        let network = self.builder.network();
        match self.paths.search(&failure, self.paths.certain_requirements(network)) {
            Search::Impossible => Ok(()),
            Search::Found(_) if !assumed.is_settled => {
                let unproved = Unproved {
                    number: assumed.number,
                    subject: subject(value),
                    bounds: self.bounds_of(value),
                    is_on_data: !matches!(truth, Value::Bool(truth) if !truth.depends_on_data()),
                    witnesses: Vec::new(),
                };
                self.paths.note_unproved(unproved, failure, self.builder.network());
                Ok(())
            }
            _ => self.check_assumption(assumed, truth),
        }
    }

    fn check_assumption(&mut self, assumed: &Assumed, truth: &Value) -> Result<()> {
        let requirement = format!("the engine requires {}", assumed.requirement);
        match truth {
            Value::Bool(truth)
                if !truth.depends_on_data() && self.builder.network().skip_predicate().is_none() =>
            {
                let network = self.builder.network_mut();
                let required =
                    network.require_in_words(truth, Relation::Equal, &1.into(), Some(requirement.clone()));
                let unmet = format!("{requirement}, and the ends of the shape ranges do not meet that");
                required.map_err(|_| Stop::Failed(Error::Inputs(unmet).into()))?;
            }
            _ if !self.builder.context().is_in_loop() => {
                let holds = self.builder.number(truth)?;
                self.builder.context().check(&holds, &requirement)?;
            }
            _ if assumed.is_assertion => {
                self.findings.note_dropped_check(self.builder.origin());
                return Ok(());
            }
            _ => {
                return Err(Stop::unsupported(format!("{requirement}, which it cannot check inside a loop")));
            }
        }
        self.findings.note_checked(&assumed.requirement);
        Ok(())
    }

    fn bounds_of(&mut self, value: &Value) -> Option<(i64, i64)> {
        match value {
            Value::Int(dim) => Some(dim.bounds()),
            Value::Number(number, _) if number.dtype() == DType::I64 => {
                let [least, greatest] = self.builder.context().value_range(number);
                (least.is_finite() && greatest.is_finite()).then_some((least as i64, greatest as i64))
            }
            _ => None,
        }
    }
}

fn subject(value: &Value) -> String {
    match value {
        Value::Int(dim) if !Dim::depends_on_data(dim) => dim.to_string(),
        Value::Float(_) => "a float that it computes from sizes".into(),
        Value::Bool(_) => cause(value),
        _ => "a number that depends on the data".into(),
    }
}
