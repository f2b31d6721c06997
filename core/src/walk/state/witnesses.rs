//! Searching the shape ranges for sizes at which some conditions hold.

use std::collections::{BTreeMap, BTreeSet};

use tch2trt_network::{Dim, Relation, Requirement, Symbol};

/// Up to this many combinations of sizes are all tried, which proves that there is no witness if none is found.
const EXHAUSTIVE: i64 = 1 << 16;
/// Of more, each size is tried alone at this many values, and as many combinations are drawn.
const SPREAD: i64 = 1 << 12;
/// The witnesses that are kept, by their ranks in nearness to the samples.
const RANKS: [usize; 3] = [0, 1, 8];

/// The symbols that have other values than in the samples.
#[derive(Clone, Default)]
pub(crate) struct Witness(BTreeMap<String, i64>);

impl Witness {
    pub(crate) fn value(&self, dim: &Dim) -> i64 {
        dim.evaluate(&|symbol| self.0.get(&symbol.name).copied().unwrap_or(symbol.sample))
    }
}

#[derive(Clone)]
pub(crate) enum Search {
    /// The nearest to the samples is first.
    Found(Vec<Witness>),
    Impossible,
    NotFound,
}

/// Looks for sizes at which each of `conditions` is 1, and which meet the `requirements`. The witnesses differ in
/// the symbols of the last condition.
pub(crate) fn search(conditions: &[Dim], requirements: &[Requirement]) -> Search {
    let mut witnesses = vec![Witness::default()];
    let mut is_unknown = false;
    let mut rest: Vec<_> = conditions.iter().collect();
    let mut is_last = true;
    while let Some(first) = rest.pop() {
        let space = Space::around(first, &mut rest, requirements);
        match space.search(requirements) {
            Search::Impossible => return Search::Impossible,
            Search::NotFound => is_unknown = true,
            Search::Found(own) if is_last => witnesses = own,
            Search::Found(own) => witnesses.iter_mut().for_each(|each| each.0.extend(own[0].0.clone())),
        }
        is_last = false;
    }
    if is_unknown { Search::NotFound } else { Search::Found(witnesses) }
}

/// Conditions that share symbols, and those symbols. The symbols of one axis must be equal.
struct Space<'a> {
    conditions: Vec<&'a Dim>,
    axes: Vec<BTreeSet<Symbol>>,
}

impl<'a> Space<'a> {
    /// Takes from `rest` the conditions that cannot be met apart from `first`.
    fn around(first: &'a Dim, rest: &mut Vec<&'a Dim>, requirements: &[Requirement]) -> Self {
        let equations = requirements.iter().filter(|each| each.relation == Relation::Equal);
        let pairs: Vec<_> = equations.filter_map(|each| each.left.equated_symbols(&each.right)).collect();
        let mut space = Self { conditions: Vec::new(), axes: Vec::new() };
        let mut pending = vec![first];
        while let Some(condition) = pending.pop() {
            space.conditions.push(condition);
            for symbol in condition.symbols() {
                if space.axis_of(symbol).is_none() {
                    space.axes.push(equal_to(symbol, &pairs));
                }
            }
            let is_related =
                |other: &mut &Dim| other.symbols().iter().any(|each| space.axis_of(each).is_some());
            pending.extend(rest.extract_if(.., is_related));
        }
        space
    }

    fn axis_of(&self, symbol: &Symbol) -> Option<usize> {
        self.axes.iter().position(|axis| axis.iter().any(|own| own.name == symbol.name))
    }

    fn search(&self, requirements: &[Requirement]) -> Search {
        let ranges: Vec<_> = self.axes.iter().map(shared_range).collect();
        let sample: Vec<_> = self.axes.iter().flat_map(BTreeSet::first).map(|symbol| symbol.sample).collect();
        let count =
            ranges.iter().map(|(min, max)| (max - min).saturating_add(1)).fold(1, i64::saturating_mul);
        let mut points =
            if count <= EXHAUSTIVE { all_points(&ranges) } else { some_points(&ranges, &sample) };

        let holds = |dim: &Dim, point: &[i64]| {
            dim.evaluate(&|symbol| self.axis_of(symbol).map_or(symbol.sample, |axis| point[axis])) == 1
        };
        let is_own = |symbol: &&Symbol| self.axis_of(symbol).is_some();
        let required =
            requirements.iter().map(Requirement::holds).filter(|dim| dim.symbols().iter().any(is_own));
        let (within, beyond): (Vec<_>, Vec<_>) = required.partition(|dim| dim.symbols().iter().all(is_own));
        points.retain(|point| self.conditions.iter().copied().chain(&within).all(|dim| holds(dim, point)));
        if points.is_empty() && count <= EXHAUSTIVE {
            return Search::Impossible;
        }
        // Other sizes would have to move too.
        points.retain(|point| beyond.iter().all(|dim| holds(dim, point)));
        if points.is_empty() {
            return Search::NotFound;
        }
        let distance = |point: &Vec<i64>| point.iter().zip(&sample).map(|(a, b)| a.abs_diff(*b)).sum::<u64>();
        points.sort_by_cached_key(|point| (distance(point), point.clone()));
        points.dedup();
        let ranks: BTreeSet<_> = RANKS.iter().map(|rank| (points.len() - 1).min(*rank)).collect();
        let witness = |rank: usize| {
            let values = self.axes.iter().zip(&points[rank]);
            Witness(
                values.flat_map(|(axis, size)| axis.iter().map(|own| (own.name.clone(), *size))).collect(),
            )
        };
        Search::Found(ranks.into_iter().map(witness).collect())
    }
}

/// A symbol, and all that `pairs` equate with it.
fn equal_to(symbol: &Symbol, pairs: &[(Symbol, Symbol)]) -> BTreeSet<Symbol> {
    let mut equal = BTreeSet::from([symbol.clone()]);
    while let Some((a, b)) = pairs.iter().find(|(a, b)| equal.contains(a) != equal.contains(b)) {
        equal.extend([a.clone(), b.clone()]);
    }
    equal
}

fn shared_range(symbols: &BTreeSet<Symbol>) -> (i64, i64) {
    symbols.iter().fold((i64::MIN, i64::MAX), |(min, max), own| (min.max(own.min), max.min(own.max)))
}

fn all_points(ranges: &[(i64, i64)]) -> Vec<Vec<i64>> {
    ranges.iter().fold(vec![Vec::new()], |points, &(min, max)| {
        points.iter().flat_map(|point| (min..=max).map(move |size| [point, &[size][..]].concat())).collect()
    })
}

/// Each axis alone, all of them at one size, and random combinations in which small sizes are as likely as large.
fn some_points(ranges: &[(i64, i64)], sample: &[i64]) -> Vec<Vec<i64>> {
    let mut points = Vec::new();
    for (axis, &(min, max)) in ranges.iter().enumerate() {
        let spread = (min..=max).step_by(((max - min) / SPREAD + 1) as usize);
        let near = (sample[axis] - 64).max(min)..=sample[axis].saturating_add(64).min(max);
        for size in spread.chain(near).chain([max]) {
            let mut alone = sample.to_vec();
            alone[axis] = size;
            points.push(alone);
            points.push(ranges.iter().map(|&(min, max)| size.min(max).max(min)).collect());
        }
    }
    let mut random = fastrand::Rng::with_seed(0);
    let mut draw = |&(min, max): &(i64, i64)| min - 1 + ((max - min) as f64 + 2.0).powf(random.f64()) as i64;
    points.extend((0..SPREAD).map(|_| ranges.iter().map(&mut draw).collect()));
    points
}
