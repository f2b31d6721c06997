//! Bounds for sizes whose ranges are too large to try.
//!
//! Intervals forget that `n // 2` rises with `n`, so those of `n - n // 2` grow with each halving. Here a quotient is
//! its numerator over its divisor, less a bounded remainder, and like terms cancel before any interval is taken.

use std::collections::BTreeMap;

use super::{Atom, Dim, Operator};

/// The share of all the magnitudes in a sum that covers its rounding errors.
const MARGIN: f64 = 1e-13;

#[derive(Default)]
struct Relaxation<'a> {
    /// The deepest operation comes last, and is only ever replaced by shallower ones.
    linear: BTreeMap<&'a Atom, f64>,
    low: f64,
    high: f64,
    magnitude: f64,
}

impl Dim {
    pub(super) fn relaxed_bounds(&self) -> (i64, i64) {
        let mut relaxation = Relaxation::default();
        relaxation.add(self, 1.0);
        while let Some((atom, weight)) = relaxation.linear.pop_last() {
            relaxation.replace(atom, weight);
        }
        let margin = relaxation.magnitude * MARGIN;
        ((relaxation.low - margin).ceil() as i64, (relaxation.high + margin).floor() as i64)
    }
}

impl<'a> Relaxation<'a> {
    fn add(&mut self, dim: &'a Dim, weight: f64) {
        for (monomial, coefficient) in &dim.terms {
            let weight = weight * *coefficient as f64;
            let (low, high) = monomial.interval();
            self.magnitude += weight.abs() * (low as f64).abs().max((high as f64).abs());
            match &monomial.0[..] {
                [atom] => *self.linear.entry(atom).or_default() += weight,
                _ => self.settle(weight, (low, high)),
            }
        }
    }

    fn replace(&mut self, atom: &'a Atom, weight: f64) {
        let Some(inner) = atom.application() else { return self.settle(weight, atom.interval()) };
        match (inner.operator, inner.right.constant()) {
            (Operator::Add, _) => {
                self.add(&inner.left, weight);
                self.add(&inner.right, weight);
            }
            (Operator::Mul, Some(factor)) => self.add(&inner.left, weight * factor as f64),
            (Operator::FloorDiv, Some(divisor @ 1..)) => {
                self.add(&inner.left, weight / divisor as f64);
                self.settle(-weight / divisor as f64, (0, divisor - 1));
            }
            _ => self.settle(weight, atom.interval()),
        }
    }

    fn settle(&mut self, weight: f64, (low, high): (i64, i64)) {
        let ends = [low, high].map(|end| weight * end as f64);
        self.low += ends[0].min(ends[1]);
        self.high += ends[0].max(ends[1]);
        self.magnitude += ends[0].abs().max(ends[1].abs());
    }
}
