//! An exported program's guards as the engine's requirements, and its dynamic integers as values.

use std::collections::HashMap;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Unary;
use tch2trt_network::{DType, Dim, Point, Relation};

use super::Walk;
use super::stop::{Result, Stop};
use super::values::arithmetic::on_sizes;
use super::values::value::Value;
use crate::Error;
use crate::frontend::guards::{Freedom, Function, Guard, Range, Term, TermId};

/// An integer with a maximum up to this can be a size without `--capacity`.
const LARGEST_COUNT: i64 = 1 << 16;

/// The values of a program's variables, and of the terms that have been computed from them.
pub(super) struct Bindings {
    variables: Vec<Value>,
    terms: HashMap<TermId, Value>,
}

impl Walk<'_> {
    /// Requires of `arguments` what the program does.
    pub(super) fn guard(&mut self, arguments: &[Value]) -> Result<Bindings> {
        let leaves: Vec<_> = arguments.iter().flat_map(Value::leaves).collect();
        let mut variables = Vec::new();
        for stored in &self.module.stored {
            let leaf = &leaves[stored.position];
            match leaf.tensor_type() {
                Some(ty) if ty.shape.len() == stored.sizes.len() => {
                    variables.extend(ty.shape.into_iter().map(Value::Int));
                }
                None if stored.is_integer => variables.push(leaf.clone()),
                _ => {
                    let wanted = format!("`{}` to have rank {}", stored.path, stored.sizes.len());
                    return Err(unmet(&wanted, "the samples do not meet that"));
                }
            }
        }
        let range =
            |value: &Value| if let Value::Int(dim) = value { dim.bounds() } else { (i64::MIN, i64::MAX) };
        let ranges: Vec<_> = variables.iter().map(range).collect();
        let mut bindings = Bindings { variables, terms: HashMap::new() };
        for guard in self.module.guards.needed(&ranges) {
            self.require_guard(guard, &mut bindings)
                .map_err(|stop| self.blame_ranges(stop, guard, &bindings))?;
        }
        Ok(bindings)
    }

    /// What the graph gets for the dynamic integer at `path`, once its guards are in place. That is a size wherever
    /// it can be, because a size can shape a tensor.
    pub(super) fn integer_argument(&mut self, path: &str, bindings: &mut Bindings) -> Result<Option<Value>> {
        let module = self.module;
        let mut variables = module.guards.variables.iter().enumerate();
        let Some((index, variable)) = variables.find(|(_, each)| each.axis.is_none() && each.name == path)
        else {
            return Ok(None);
        };
        Ok(match (&variable.freedom, bindings.variables[index].clone()) {
            (Freedom::Follows(term), _) => Some(self.term(*term, bindings)?),
            (
                Freedom::Free(Range { min: 0.., max: Some(max @ ..=LARGEST_COUNT), .. }),
                Value::Number(x, sample),
            ) => {
                let count = Context::new(self.builder.network_mut()).count(&x, Some(&(*max).into()))?;
                if let (Some(symbol), Some(sample)) = (count.symbol(), sample) {
                    self.sampler.set_count(symbol.name.clone(), sample.to_i64());
                }
                Some(Value::Int(count))
            }
            _ => None,
        })
    }

    /// Requires an assertion in the graph to hold.
    pub(super) fn require(&mut self, truth: &Value, what: &str) -> Result<()> {
        match truth {
            Value::Bool(truth) => self.require_sizes(truth, Relation::Equal, &1.into(), what),
            _ => self.check_data(truth, true, &format!("the exported program requires {what}")),
        }
    }

    /// Makes a run fail unless `condition`, which depends on the data, is `truth`.
    pub(super) fn check_data(&mut self, condition: &Value, truth: bool, failure: &str) -> Result<()> {
        // Only a check that raises can be in a loop, since an assertion for a branch needs the sample's one value.
        if !matches!(condition, Value::Number(..)) || self.builder.context().is_in_loop() {
            self.findings.note_dropped_check(self.builder.origin());
            return Ok(());
        }
        let condition = self.builder.number(condition)?;
        let mut ctx = self.builder.context();
        let condition = ctx.cast(condition, DType::Bool)?;
        let holds = if truth { condition } else { ctx.unary(Unary::Not, &condition)? };
        Ok(ctx.check(&holds, failure)?)
    }

    fn require_guard(&mut self, guard: &Guard, bindings: &mut Bindings) -> Result<()> {
        // TensorRT and the merging of equal sizes both do best with a comparison as it is.
        if let Term::Binary(function @ (Function::Eq | Function::Le), a, b) =
            self.module.guards.terms.get(guard.term)
            && let [Value::Int(a), Value::Int(b)] = [self.term(a, bindings)?, self.term(b, bindings)?]
        {
            return match function {
                Function::Eq => self.require_sizes(&a, Relation::Equal, &b, &guard.text),
                _ => self.require_sizes(&b, Relation::AtLeast, &a, &guard.text),
            };
        }
        match self.term(guard.term, bindings)? {
            Value::Bool(truth) => self.require_sizes(&truth, Relation::Equal, &1.into(), &guard.text),
            other => {
                let truth = self.builder.number(&other)?;
                Ok(self
                    .builder
                    .context()
                    .check(&truth, &format!("the exported program requires {}", guard.text))?)
            }
        }
    }

    fn require_sizes(&mut self, left: &Dim, relation: Relation, right: &Dim, what: &str) -> Result<()> {
        let wording = format!("the exported program requires {what}");
        self.builder.network_mut().require_in_words(left, relation, right, Some(wording)).map_err(|_| {
            let fails = |point: Point| match relation {
                Relation::Equal => left.at(point) != right.at(point),
                Relation::AtLeast => left.at(point) < right.at(point),
            };
            let ends = [(Point::Min, "minimum"), (Point::Max, "maximum"), (Point::Opt, "optimum")];
            let symbols = &left.symbols() | &right.symbols();
            let at = |point: Point| {
                let each = symbols
                    .iter()
                    .map(|&symbol| format!("{} is {}", symbol.name, Dim::from(symbol.clone()).at(point)));
                each.collect::<Vec<_>>().join(" and ")
            };
            match ends.into_iter().find(|(point, _)| fails(*point)).filter(|_| !symbols.is_empty()) {
                Some((point, end)) => unmet(
                    what,
                    &format!("the shape ranges do not meet that at their {end}, where {}", at(point)),
                ),
                None => unmet(what, "the samples do not meet that"),
            }
        })
    }

    /// A guard on sizes that integers cannot express is no fault of an operator: it holds for fixed sizes.
    fn blame_ranges(&self, stop: Stop, guard: &Guard, bindings: &Bindings) -> Stop {
        let mut names = Vec::new();
        for index in self.module.guards.variables_in(guard) {
            match &bindings.variables[index] {
                Value::Int(dim) if dim.constant().is_some() => {}
                Value::Int(_) => names.push(&*self.module.guards.variables[index].name),
                _ => return stop,
            }
        }
        match stop {
            Stop::Unsupported(_) => unmet(
                &guard.text,
                &format!(
                    "an engine cannot check that over these ranges; fix or narrow {}",
                    names.join(" or ")
                ),
            ),
            other => other,
        }
    }

    fn term(&mut self, root: TermId, bindings: &mut Bindings) -> Result<Value> {
        let terms = &self.module.guards.terms;
        for id in terms.parts([root]) {
            if bindings.terms.contains_key(&id) {
                continue;
            }
            let operand = |id: TermId| bindings.terms[&id].clone();
            let value = match terms.get(id) {
                Term::Int(value) => Value::Int(value.into()),
                Term::Float(bits) => Value::Float(f64::from_bits(bits).into()),
                Term::Variable(index) => bindings.variables[index].clone(),
                Term::Unary(function, a) => self.function(function, vec![operand(a)])?,
                Term::Binary(function, a, b) => self.function(function, vec![operand(a), operand(b)])?,
            };
            bindings.terms.insert(id, value);
        }
        Ok(bindings.terms[&root].clone())
    }

    fn function(&mut self, function: Function, mut operands: Vec<Value>) -> Result<Value> {
        // Another guard keeps a divisor from being zero, but the engine computes them all before it checks any.
        if let (Function::FloorDiv | Function::Mod, [_, Value::Int(divisor)]) = (function, &mut operands[..])
        {
            *divisor = &*divisor + divisor.equal_to(0);
        }
        let result = match self.arithmetic_on_data(function.name(), &operands)? {
            Some(number) => Some(Value::Number(number, None)),
            None => on_sizes(function.name(), &operands)?,
        };
        let result = match (function, &operands[..], result) {
            (Function::Pow, [Value::Int(_), Value::Int(exponent)], Some(power))
                if exponent.bounds().0 >= 0 =>
            {
                on_sizes("Int", &[power])?
            }
            (.., result) => result,
        };
        result.ok_or_else(|| Stop::unsupported(format!("a guard applies `{}` to it", function.name())))
    }
}

fn unmet(what: &str, problem: &str) -> Stop {
    Stop::Failed(Error::Inputs(format!("the exported program requires {what}, and {problem}")).into())
}
