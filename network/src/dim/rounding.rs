//! From a float that depends on sizes back to an integer, with the result that Python gives at every size.
//!
//! An engine computes sizes in integers, so a rounding becomes the division of a nearby fraction. Where no
//! floating-point operation can have rounded, that is right as it stands. Otherwise every size in the ranges is tried,
//! and an offset in the numerator corrects the segments where the two differ. Where that takes too many, the
//! floating-point operations themselves are done in integers.

use super::dyadic::{Dyadic, power_of_two};
use super::grid::{Grid, extremes};
use super::real::{Form, Program, Real};
use super::substitution::common_part;
use super::{Dim, Symbol};
use crate::elementwise::{Binary, Unary};

/// Up to this many combinations of sizes, a rounding is proved by trying them all.
const PROOF_LIMIT: i64 = 1 << 22;
/// Up to this many, the least and the greatest result of emulated arithmetic are found by trying them all.
const BOUNDS_LIMIT: i64 = 1 << 24;
/// Each correction costs the engine a few operations on its shapes.
const MAX_CORRECTIONS: usize = 256;
/// The denominator for a constant that is near no simple fraction, and the largest in an exact value.
const MAX_DENOMINATOR: i64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Floor,
    Ceil,
    Trunc,
    /// Halves go to the even neighbour.
    Nearest,
}

#[derive(Clone)]
struct Fraction {
    numerator: Dim,
    denominator: Dim,
}

impl Real {
    /// `floor(self)`, if integer arithmetic can give the same for every size in the ranges, rounding errors included.
    pub fn floor(&self) -> Option<Dim> {
        self.rounded(Rounding::Floor)
    }

    /// `ceil(self)`, on the terms of [`Real::floor`].
    pub fn ceil(&self) -> Option<Dim> {
        self.rounded(Rounding::Ceil)
    }

    /// `int(self)`, on the terms of [`Real::floor`].
    pub fn trunc(&self) -> Option<Dim> {
        self.rounded(Rounding::Trunc)
    }

    /// `round(self)`, on the terms of [`Real::floor`].
    pub fn round(&self) -> Option<Dim> {
        self.rounded(Rounding::Nearest)
    }

    /// 1 where `self < other` and 0 elsewhere, on the terms of [`Real::floor`].
    pub fn less_than(&self, other: &Real) -> Option<Dim> {
        if let Some((a, b)) = self.constant().zip(other.constant()) {
            return Some(i64::from(a < b).into());
        }
        if self.constant().or(other.constant()).is_some_and(|value| !value.is_finite()) {
            return Some(i64::from(self.constant().unwrap_or(0.0) < other.constant().unwrap_or(0.0)).into());
        }
        let whole = |fraction: &Fraction| (fraction.denominator == 1).then(|| fraction.numerator.clone());
        match (self.correctly_rounded(), other.correctly_rounded()) {
            // Fractions of such small integers are too far apart to round to the same float.
            (Some(a), Some(b))
                if let [left, right] = [&a.numerator * &b.denominator, &b.numerator * &a.denominator]
                    && has_bits(&left, 51)
                    && has_bits(&right, 51) =>
            {
                Some(left.less_than(right))
            }
            (_, Some(b)) if let Some(b) = whole(&b) => Some(self.floor()?.less_than(b)),
            (Some(a), _) if let Some(a) = whole(&a) => Some(a.less_than(other.ceil()?)),
            _ => {
                // Clamping leaves only the changes of sign to reproduce.
                let gap = self.apply(Binary::Sub, other.clone())?;
                Some(-gap.apply(Binary::Max, -1.0)?.apply(Binary::Min, 0.0)?.floor()?)
            }
        }
    }

    /// Whether no operation in it rounds at any size in the ranges.
    pub fn is_exact(&self) -> bool {
        self.exact().is_some()
    }

    fn rounded(&self, rounding: Rounding) -> Option<Dim> {
        if let Some(value) = self.constant() {
            return value.is_finite().then(|| (rounding.of_float(value) as i64).into());
        }
        if let Some(fraction) = self.correctly_rounded().filter(|fraction| has_bits(&fraction.numerator, 51))
        {
            return Some(rounding.of_fraction(&fraction));
        }
        let program = self.program();
        let first = program.sizes().next()?;
        let symbols = Grid::spanning(program.sizes().flat_map(Dim::atoms));
        let is_alone = program.sizes().all(|size| size == first);
        let part = if is_alone { Some(first.clone()) } else { common_part(program.sizes()) };
        let proved = match part.map(|part| (part.bounds(), part)) {
            // A function of one size, such as an area, need only be tried at that size's values.
            Some(((low, high), part)) if high.saturating_sub(low) < symbols.points() => {
                let stand_in = Dim::from(Symbol::new("", [low, low, high], low));
                prove(&program, rounding, &(&part - low), &|size| size.replacing(&part, &stand_in))
            }
            _ => prove(&program, rounding, &symbols.index(), &Dim::clone),
        };
        proved.or_else(|| emulate(&program, rounding, &symbols))
    }

    fn exact(&self) -> Option<Fraction> {
        let mut fractions = Vec::<Fraction>::new();
        for form in &self.program().0 {
            let fraction = match form {
                Form::Binary(Binary::FloorDiv, ..) => return None,
                Form::Constant(value) => {
                    let scaled = value * MAX_DENOMINATOR as f64;
                    (scaled.fract() == 0.0 && scaled.abs() < 1e18)
                        .then(|| Fraction::new(scaled as i64, MAX_DENOMINATOR))?
                }
                other => Fraction::of(other, &fractions, &Dim::clone)?,
            };
            let denominator = fraction
                .denominator
                .constant()
                .filter(|denominator| (1..=MAX_DENOMINATOR).contains(denominator))?;
            let bits = if matches!(form, Form::Single(_)) { 24 } else { 53 };
            if denominator.count_ones() != 1 || !has_bits(&fraction.numerator, bits) {
                return None;
            }
            fractions.push(fraction);
        }
        fractions.pop()
    }

    /// The fraction that this is the nearest float to, with a positive denominator, if there is a plain one.
    fn correctly_rounded(&self) -> Option<Fraction> {
        let fraction = self.exact().or_else(|| match &*self.0 {
            Form::Constant(value) => Fraction::near(*value).filter(|near| near.to_f64() == Some(*value)),
            Form::Binary(Binary::Div, a, b) => a.exact()?.apply(Binary::Div, &b.exact()?),
            _ => None,
        })?;
        (fraction.denominator.bounds().0 > 0).then_some(fraction)
    }
}

/// Tries every point. `probe` gives what to try in place of each of the program's sizes, and `index` is the number
/// of a point, in terms of the program's own.
fn prove(program: &Program, rounding: Rounding, index: &Dim, probe: &dyn Fn(&Dim) -> Dim) -> Option<Dim> {
    let probes: Vec<_> = program.sizes().map(|size| (size, probe(size))).collect();
    let grid = Grid::spanning(probes.iter().flat_map(|(_, probe)| probe.atoms()));
    if grid.points() > PROOF_LIMIT {
        return None;
    }
    let at = |dim: &Dim, point: i64| dim.evaluate(&|symbol| grid.value(symbol, point));
    // Python raises an error where the float is not finite, so any result will do there.
    let expected = || {
        let mut values = Vec::new();
        let probes = &probes;
        (0..grid.points()).filter_map(move |point| {
            let size_of = |size: &Dim| {
                probes
                    .iter()
                    .find(|(own, _)| std::ptr::eq(*own, size))
                    .map_or(0, |(_, probe)| at(probe, point))
            };
            let value = program.run(&size_of, &mut values);
            value.is_finite().then(|| (point, rounding.of_float(value) as i64))
        })
    };

    let fractions = Fraction::of_program(program, probe).zip(Fraction::of_program(program, &Dim::clone));
    if let Some((tried, fraction)) = &fractions {
        let candidate = rounding.of_fraction(tried);
        if expected().all(|(point, value)| at(&candidate, point) == value) {
            return Some(rounding.of_fraction(fraction));
        }
    }

    let (tried, fraction) = fractions
        .filter(|(tried, _)| tried.denominator.bounds().0 > 0)
        .unwrap_or_else(|| (Fraction::new(0, 1), Fraction::new(0, 1)));
    let mut segments = Vec::<Segment>::new();
    for (point, value) in expected() {
        let denominator = at(&tried.denominator, point);
        let least = value.checked_mul(denominator)?.checked_sub(at(&tried.numerator, point))?;
        let most = least.checked_add(denominator - 1)?;
        match segments.last_mut() {
            Some(last) if least <= last.most && last.least <= most => {
                last.least = last.least.max(least);
                last.most = last.most.min(most);
            }
            _ => segments.push(Segment { start: point, least, most }),
        }
        if segments.len() > MAX_CORRECTIONS {
            return None;
        }
    }
    let corrections = segments.windows(2).map(|pair| {
        Dim::from(pair[1].start - 1).less_than(index) * pair[1].least.saturating_sub(pair[0].least)
    });
    Some(
        (fraction.numerator + segments.first()?.least + corrections.sum::<Dim>())
            .floor_div(fraction.denominator),
    )
}

/// Repeats the program's own roundings in integers. Intervals through those are too wide to size buffers by.
fn emulate(program: &Program, rounding: Rounding, grid: &Grid) -> Option<Dim> {
    let value = Dyadic::of(program).filter(|_| grid.points() <= BOUNDS_LIMIT)?;
    let fraction = Fraction { numerator: value.numerator, denominator: power_of_two(value.shift)?.into() };
    let mut values = Vec::new();
    let (low, high) = extremes((0..grid.points()).map(|point| {
        let size_of = |size: &Dim| size.evaluate(&|symbol| grid.value(symbol, point));
        rounding.of_float(program.run(&size_of, &mut values)) as i64
    }));
    Some(rounding.of_fraction(&fraction).at_least(low).at_most(high))
}

/// From the point `start` to the next stretch, any offset from `least` to `most` makes the floor of a fraction right.
struct Segment {
    start: i64,
    least: i64,
    most: i64,
}

fn has_bits(dim: &Dim, bits: u32) -> bool {
    let (low, high) = dim.bounds();
    low.unsigned_abs().max(high.unsigned_abs()) <= 1 << bits
}

impl Rounding {
    fn of_float(self, value: f64) -> f64 {
        match self {
            Self::Floor => value.floor(),
            Self::Ceil => value.ceil(),
            Self::Trunc => value.trunc(),
            Self::Nearest => value.round_ties_even(),
        }
    }

    fn of_fraction(self, Fraction { numerator, denominator }: &Fraction) -> Dim {
        match self {
            Self::Floor => numerator.floor_div(denominator),
            Self::Ceil => numerator.ceil_div(denominator),
            Self::Trunc => {
                numerator.floor_div(denominator).at_least(0) + numerator.ceil_div(denominator).at_most(0)
            }
            Self::Nearest => {
                let raised = numerator * 2 + denominator;
                let is_tie_above_even = raised.modulo(denominator * 4).equal_to(denominator * 2);
                raised.floor_div(denominator * 2) - is_tie_above_even
            }
        }
    }
}

impl Fraction {
    /// Two constants are put in lowest terms, and a constant denominator is made positive.
    fn new(numerator: impl Into<Dim>, denominator: impl Into<Dim>) -> Self {
        let numerator = numerator.into();
        let denominator = denominator.into();
        let Some(constant) = denominator.constant().filter(|constant| *constant != 0) else {
            return Self { numerator, denominator };
        };
        let common = numerator.common_factor(constant) * constant.signum();
        Self { numerator: numerator.floor_div(common), denominator: denominator.floor_div(common) }
    }

    /// The simplest fraction that is as near to `value` as an `F32` would be, or else a fine one.
    fn near(value: f64) -> Option<Self> {
        let is_whole = |scaled: f64| (scaled - scaled.round()).abs() <= scaled.abs() * 2e-7;
        let denominator =
            (1..=10_000).find(|&denominator| is_whole(value * denominator as f64)).unwrap_or(MAX_DENOMINATOR);
        let numerator = (value * denominator as f64).round();
        (numerator.abs() < 1e15).then(|| Self::new(numerator as i64, denominator))
    }

    fn of_program(program: &Program, size: &dyn Fn(&Dim) -> Dim) -> Option<Self> {
        let mut fractions = Vec::new();
        for form in &program.0 {
            fractions.push(Self::of(form, &fractions, size)?);
        }
        fractions.pop()
    }

    /// What an operation would give if nothing were rounded. `earlier` has that for the operations before it.
    fn of(form: &Form<usize>, earlier: &[Self], size: &dyn Fn(&Dim) -> Dim) -> Option<Self> {
        match form {
            Form::Constant(value) => Self::near(*value),
            Form::Size(dim) => Some(Self::new(size(dim), 1)),
            Form::Binary(op, a, b) => earlier[*a].apply(*op, &earlier[*b]),
            Form::Unary(Unary::Abs, a) => {
                Some(Self::new(earlier[*a].numerator.abs(), earlier[*a].denominator.abs()))
            }
            Form::Single(a) => Some(earlier[*a].clone()),
            Form::Unary(..) | Form::Log2(_) => None,
        }
    }

    fn apply(&self, op: Binary, other: &Self) -> Option<Self> {
        let left = &self.numerator * &other.denominator;
        let right = &other.numerator * &self.denominator;
        let denominator = &self.denominator * &other.denominator;
        Some(match op {
            Binary::Add => Self::new(left + right, denominator),
            Binary::Sub => Self::new(left - right, denominator),
            Binary::Mul => Self::new(&self.numerator * &other.numerator, denominator),
            Binary::Div | Binary::FloorDiv => Self::new(left, right),
            Binary::Min => Self::new(left.at_most(right), denominator),
            Binary::Max => Self::new(left.at_least(right), denominator),
            _ => return None,
        })
    }

    fn to_f64(&self) -> Option<f64> {
        Some(self.numerator.constant()? as f64 / self.denominator.constant()? as f64)
    }
}
