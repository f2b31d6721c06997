//! An operation that a polynomial cannot express. It keeps what is known of it, so nothing has to look inside.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::grid::{Grid, extremes};
use super::{Atom, Dim, Operator, Point};

pub(super) struct Application {
    pub(super) operator: Operator,
    pub(super) left: Dim,
    pub(super) right: Dim,
    /// A hash of its form, long enough to stand for it in comparisons.
    pub(super) fingerprint: u128,
    depth: usize,
    /// The number of atoms in it when it is written out with nothing shared.
    pub(super) written_atoms: usize,
    pub(super) grid: Grid,
    /// Its value at each point of the grid, if that is small.
    pub(super) table: Option<Box<[i64]>>,
    pub(super) interval: (i64, i64),
    /// Its values at [`Point::ALL`].
    pub(super) at_points: [i64; 4],
}

impl Application {
    /// `operator(left, right)`, with no simplification but to a constant.
    pub(super) fn dim(operator: Operator, left: &Dim, right: &Dim) -> Dim {
        let atoms = || left.atoms().chain(right.atoms());
        let grid = Grid::spanning(atoms());
        let table = grid.is_small().then(|| {
            let pairs = grid.tabulate(left).into_iter().zip(grid.tabulate(right));
            pairs.map(|(a, b)| operator.apply(a, b)).collect::<Box<[_]>>()
        });
        let interval = match &table {
            Some(values) => extremes(values.iter().copied()),
            None => operator.over(left.bounds(), right.bounds()),
        };
        if interval.0 == interval.1 {
            return interval.0.into();
        }
        let [high, low] = [0_u8, 1].map(|seed| {
            let mut hasher = DefaultHasher::new();
            (seed, operator, left, right).hash(&mut hasher);
            u128::from(hasher.finish())
        });
        let depths = atoms().filter_map(Atom::application).map(|inner| inner.depth);
        let application = Self {
            operator,
            left: left.clone(),
            right: right.clone(),
            fingerprint: high << 64 | low,
            depth: 1 + depths.max().unwrap_or(0),
            written_atoms: left.written_atoms().saturating_add(right.written_atoms()).saturating_add(1),
            grid,
            table,
            interval,
            at_points: Point::ALL.map(|point| operator.apply(left.at(point), right.at(point))),
        };
        Dim::atom(Atom::Apply(application.into()))
    }
}

impl Atom {
    pub(super) fn application(&self) -> Option<&Application> {
        match self {
            Self::Apply(application) => Some(application),
            Self::Symbol(_) => None,
        }
    }
}

impl Dim {
    pub(super) fn written_atoms(&self) -> usize {
        let each = self.atoms().map(|atom| atom.application().map_or(1, |inner| inner.written_atoms));
        each.fold(0, usize::saturating_add)
    }
}

impl PartialEq for Application {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Application {}

impl Hash for Application {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

/// Equal parts are passed over at once, so a comparison follows one path down.
impl Ord for Application {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other {
            return Ordering::Equal;
        }
        (self.depth, self.operator, &self.left, &self.right).cmp(&(
            other.depth,
            other.operator,
            &other.left,
            &other.right,
        ))
    }
}

impl PartialOrd for Application {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
