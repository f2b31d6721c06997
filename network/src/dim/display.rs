//! A size as a Python expression.

use std::collections::HashMap;
use std::fmt;

use super::application::Application;
use super::{Atom, Dim, Expr, Operator};

/// With more atoms than this, an expression names the parts that it repeats.
const LONG: usize = 64;

/// A size is written as a Python expression. A long one writes a repeated part once, as in `(t1 := n // 2) * t1`.
impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut writer = Writer { out: f, uses: HashMap::new(), names: HashMap::new() };
        if self.written_atoms() > LONG {
            writer.count_uses(self);
        }
        writer.sum(self)
    }
}

/// Its maps are keyed by fingerprint.
struct Writer<'a> {
    out: &'a mut dyn fmt::Write,
    uses: HashMap<u128, usize>,
    names: HashMap<u128, usize>,
}

impl Writer<'_> {
    fn count_uses(&mut self, dim: &Dim) {
        for application in dim.atoms().filter_map(Atom::application) {
            let uses = self.uses.entry(application.fingerprint).or_default();
            *uses += 1;
            if *uses == 1 {
                self.count_uses(&application.left);
                self.count_uses(&application.right);
            }
        }
    }

    fn sum(&mut self, dim: &Dim) -> fmt::Result {
        if dim.terms.is_empty() {
            return self.out.write_str("0");
        }
        for (index, (monomial, coefficient)) in dim.terms.iter().rev().enumerate() {
            self.out.write_str(match (index, *coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let mut separator = "";
            if coefficient.unsigned_abs() != 1 || monomial.0.is_empty() {
                write!(self.out, "{}", coefficient.unsigned_abs())?;
                separator = " * ";
            }
            for atom in &monomial.0 {
                self.out.write_str(separator)?;
                self.atom(atom)?;
                separator = " * ";
            }
        }
        Ok(())
    }

    fn atom(&mut self, atom: &Atom) -> fmt::Result {
        let application = match atom {
            Atom::Symbol(symbol) => return self.out.write_str(&symbol.name),
            Atom::Apply(application) => application,
        };
        if let Some(name) = self.names.get(&application.fingerprint) {
            return write!(self.out, "t{name}");
        }
        if self.uses.get(&application.fingerprint).is_none_or(|uses| *uses == 1) {
            return self.application(application);
        }
        let name = self.names.len() + 1;
        self.names.insert(application.fingerprint, name);
        write!(self.out, "(t{name} := ")?;
        self.application(application)?;
        self.out.write_str(")")
    }

    fn application(&mut self, application: &Application) -> fmt::Result {
        let (start, middle) = match application.operator {
            Operator::Min => ("min(", ", "),
            Operator::Max => ("max(", ", "),
            Operator::Add => ("(", " + "),
            Operator::Mul => ("(", " * "),
            Operator::FloorDiv => ("(", " // "),
        };
        let binds_tightly = matches!(application.operator, Operator::Mul | Operator::FloorDiv);
        for (before, operand) in [(start, &application.left), (middle, &application.right)] {
            let is_grouped =
                binds_tightly && matches!(operand.expr(), Expr::Apply(Operator::Add | Operator::Mul, ..));
            self.out.write_str(before)?;
            self.out.write_str(if is_grouped { "(" } else { "" })?;
            self.sum(operand)?;
            self.out.write_str(if is_grouped { ")" } else { "" })?;
        }
        self.out.write_str(")")
    }
}
