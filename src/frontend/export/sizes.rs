//! The sizes that a program was exported for. Its graph may be wrong for any others, so they are required.

use std::collections::HashMap;

use super::builder::Builder;
use super::expression::{Expression, operator_name};
use super::schema::{Program, SymInt, TensorMeta};
use crate::Axis;
use crate::frontend::{Data, ValueId};

/// Export takes every dynamic size to be at least this, and its programs are run with less all the same.
const HABITUAL_MINIMUM: i64 = 2;

pub(super) struct Input<'a> {
    pub(super) path: String,
    pub(super) value: ValueId,
    pub(super) meta: &'a TensorMeta,
}

/// The range of each axis, or its sample's size where the range has no end.
pub(super) fn ranges(program: &Program, meta: &TensorMeta, from_one: bool) -> Vec<Axis> {
    let range = |size: &SymInt| {
        let SymInt::Expression { expr_str, .. } = size else { return None };
        let expression = Expression::parse(expr_str)?;
        let (range, [factor, offset]) =
            (program.range_constraints.get(expression.only_symbol()?)?, expression.linear()?);
        let min = range.min_val.filter(|min| *min > HABITUAL_MINIMUM).unwrap_or(if from_one {
            1
        } else {
            HABITUAL_MINIMUM
        });
        let at = |symbol: i64| {
            symbol
                .checked_mul(factor)?
                .checked_add(offset)
                .filter(|size| (0..=i32::MAX.into()).contains(size))
        };
        Some((at(min)?..=at(range.max_val?)?).into())
    };
    meta.sizes.iter().map(|size| range(size).unwrap_or(size.sample().unwrap_or(1).into())).collect()
}

pub(super) fn require_all(builder: &mut Builder, program: &Program, inputs: &[Input]) {
    let mut sizes = Sizes { builder, inputs, symbols: HashMap::new(), names: HashMap::new(), raised: false };
    for input in inputs {
        let (rank, wanted) =
            (sizes.builder.call("aten::dim", "", &[input.value]), sizes.int(input.meta.sizes.len() as i64));
        sizes
            .builder
            .require(&[rank, wanted], format!("`{}` to have rank {}", input.path, input.meta.sizes.len()));
        (0..).zip(&input.meta.sizes).for_each(|(axis, size)| sizes.require_axis(program, input, axis, size));
    }
    for guard in &program.guards_code {
        let text = guard.replace("L['", "").replace("'].", ".").replace("()[", "[");
        if sizes.require_guard(guard, text.clone()).is_none() {
            sizes.fix_those_in(guard, &text);
        }
    }
}

struct Sizes<'a> {
    builder: &'a mut Builder,
    inputs: &'a [Input<'a>],
    symbols: HashMap<String, ValueId>,
    /// The axis that each symbol was read from.
    names: HashMap<String, String>,
    /// Whether sizes are read as no less than the habitual minimum.
    raised: bool,
}

impl Sizes<'_> {
    fn require_axis(&mut self, program: &Program, input: &Input, axis: i64, declared: &SymInt) {
        let (name, at) = (format!("{}.size({axis})", input.path), self.int(axis));
        let size = self.builder.call("aten::size", "int", &[input.value, at]);
        let expression = match declared {
            SymInt::Expression { expr_str, .. } => Expression::parse(expr_str),
            SymInt::Int(_) => None,
        };
        let linear = expression
            .as_ref()
            .and_then(|all| Some((all.only_symbol()?, all.linear().filter(|[factor, _]| *factor > 0)?)));
        if let Some((symbol, [factor, offset])) =
            linear.filter(|(symbol, _)| !self.symbols.contains_key(*symbol))
        {
            let value = self.apply("sub", size, offset);
            let value = self.apply("floordiv", value, factor);
            self.symbols.insert(symbol.into(), value);
            self.names.insert(symbol.into(), name.clone());
            let range = program.range_constraints.get(symbol);
            let min = range.and_then(|range| range.min_val).filter(|min| *min > HABITUAL_MINIMUM);
            for (function, words, limit) in
                [("ge", "at least", min), ("le", "at most", range.and_then(|range| range.max_val))]
            {
                let Some(limit) = limit else { continue };
                let holds = self.apply(function, value, limit);
                self.builder.require(
                    &[holds],
                    format!("{name} to be {words} {}", limit.saturating_mul(factor).saturating_add(offset)),
                );
            }
        }
        let (wanted, words) = match (expression.as_ref().and_then(|all| self.emit(all)), linear) {
            (Some(wanted), Some((symbol, [1, 0]))) => (wanted, format!("equal {}", self.names[symbol])),
            (Some(wanted), Some((symbol, [factor, offset]))) => {
                (wanted, format!("be {factor} * n + {offset}, with n as in {}", self.names[symbol]))
            }
            (Some(wanted), None) => (wanted, "follow from the other sizes".into()),
            (None, _) => {
                let fixed = declared.sample().unwrap_or(-1);
                (self.int(fixed), format!("be {fixed} (export it with `dynamic_shapes` to change that)"))
            }
        };
        self.builder.require(&[size, wanted], format!("{name} to {words}"));
    }

    fn require_guard(&mut self, guard: &str, text: String) -> Option<()> {
        let guard = Expression::parse(guard)?;
        // Any guard but an equation may only restate the habitual minimum.
        self.raised = !matches!(guard, Expression::Apply("eq", _));
        let values = match &guard {
            Expression::Apply("eq", sides) => {
                sides.iter().map(|side| self.emit(side)).collect::<Option<_>>()?
            }
            _ => vec![self.emit(&guard)?],
        };
        self.builder.require(&values, text);
        Some(())
    }

    /// A guard that cannot be read is known to hold only for the sizes that the program was exported with.
    fn fix_those_in(&mut self, guard: &str, text: &str) {
        self.raised = false;
        for rest in guard.split("L[").skip(1) {
            let Some((path, axis)) =
                rest.split_once(".size()[").and_then(|(path, rest)| Some((path, rest.split_once(']')?.0)))
            else {
                continue;
            };
            let Some(size @ Expression::Size(path, axis)) =
                &Expression::parse(&format!("L[{path}.size()[{axis}]"))
            else {
                continue;
            };
            let exported = self.input(path).and_then(|input| input.meta.sizes.get(*axis as usize)?.sample());
            if let Some((size, exported)) = self.emit(size).zip(exported) {
                let wanted = self.int(exported);
                self.builder.require(
                    &[size, wanted],
                    format!("{path}.size({axis}) to be {exported}, for tch2trt cannot check `{text}`"),
                );
            }
        }
    }

    /// Export names the elements of `*args` in two ways.
    fn input(&self, path: &str) -> Option<&Input<'_>> {
        self.inputs.iter().find(|input| input.path == path || input.path == path.replacen('.', "_", 1))
    }

    fn emit(&mut self, expression: &Expression) -> Option<ValueId> {
        Some(match expression {
            Expression::Int(value) => self.int(*value),
            Expression::Symbol(name) => *self.symbols.get(name)?,
            Expression::Size(path, axis) => {
                let input = self.input(path)?.value;
                let at = self.int(*axis);
                let size = self.builder.call("aten::size", "int", &[input, at]);
                if self.raised { self.apply("sym_max", size, HABITUAL_MINIMUM) } else { size }
            }
            Expression::Apply(function, operands) => {
                let operands =
                    operands.iter().map(|operand| self.emit(operand)).collect::<Option<Vec<_>>>()?;
                match *function {
                    "sym_not" => self.builder.call("aten::__not__", "", &operands),
                    "and_" | "or_" => self.builder.call(&operator_name(function), "bool", &operands),
                    _ => self.builder.call(&operator_name(function), "int", &operands),
                }
            }
        })
    }

    fn apply(&mut self, function: &str, left: ValueId, right: i64) -> ValueId {
        let right = self.int(right);
        self.builder.call(&operator_name(function), "int", &[left, right])
    }

    fn int(&mut self, value: i64) -> ValueId {
        self.builder.constant(Data::Int(value))
    }
}
