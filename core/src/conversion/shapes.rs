//! The sizes that verification tries beside the samples'. A size that was taken for a constant, or a rounding that
//! goes the wrong way, shows only at some.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;

use tch2trt_network::{Dim, Layer, Network, Node, Requirement, Step, Symbol};

/// How far from the size that is wanted to look for one that the network takes.
const FURTHEST: i64 = 256;
/// For how many of those sizes other sizes are moved too, as a sum must be.
const WITH_OTHERS: usize = 4;
/// How many sizes are each tried alone at their smallest.
const ALONE: usize = 6;
const RANDOM_POINTS: u64 = 6;

// Work is counted in multiplications, of which two cores do about 3e10 in a second.
const WORK_OF_AN_ELEMENT: f64 = 64.0;
const WORK_OF_A_LAYER: f64 = 5e5;
/// The largest shapes are tried if they take no more than this, or this many times the samples' work.
const LARGEST: (f64, f64) = (2e10, 4.0);
/// The work that further points may take together.
const FURTHER: f64 = 4e9;

/// The dynamic sizes at which a network was compared with PyTorch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TriedSizes {
    /// Such as `x.size(0)`.
    pub names: Vec<String>,
    /// For each comparison, a value for each name. The samples' come first.
    pub points: Vec<Vec<i64>>,
    /// Whether the ends of all ranges were left out, because they would take too long.
    pub lacks_largest: bool,
    /// Whether large batches were left out, because the rows of a batch are proved to be independent.
    pub spares_rows: bool,
}

/// As in `(x.size(0), x.size(1)) = (2, 9), (1, 4)`.
impl fmt::Display for TriedSizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn tuple(items: &[impl ToString]) -> String {
            let text = items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            if items.len() == 1 { text } else { format!("({text})") }
        }
        let points: Vec<_> = self.points.iter().map(|point| tuple(point)).collect();
        write!(f, "{} = {}", tuple(&self.names), points.join(", "))?;
        f.write_str(if self.spares_rows { "; the rows of a batch are proved independent" } else { "" })?;
        f.write_str(if self.lacks_largest { "; the largest shapes would take too long" } else { "" })
    }
}

/// Chooses the points, which are the same from run to run.
pub(super) fn choose(network: &Network, symbols: &[&Symbol]) -> TriedSizes {
    let steps = network.steps();
    let has_own_rows = network.batch().is_some_and(|batch| network.first_to_mix(batch).is_none());
    let leading = network.inputs().iter().filter_map(|port| port.tensor.shape().first()?.symbol());
    let batches: Vec<_> = leading.filter(|_| has_own_rows).map(|symbol| &*symbol.name).collect();
    choose_by(network, symbols, &batches, &|size| work(&steps, size))
}

/// The work of a run, given the value of each size.
type Work<'a> = &'a dyn Fn(&dyn Fn(&Dim) -> f64) -> f64;

/// As [`choose`], where a run is not just the network's work. `batches` count rows that are proved independent.
pub(super) fn choose_by(network: &Network, symbols: &[&Symbol], batches: &[&str], work: Work) -> TriedSizes {
    let space = Space::new(network, symbols);
    let each = |size: &dyn Fn(usize, &Symbol) -> i64| -> Vec<_> {
        symbols.iter().enumerate().map(|(index, symbol)| size(index, symbol)).collect()
    };
    let sample = each(&|_, symbol| symbol.sample);
    let work = |point: &[i64]| work(&|dim| space.value(dim, point) as f64);
    // One row and two show all that a batch of independent rows can, so a costly model gets no more.
    let is_costly = work(&sample) > FURTHER;
    let is_spared = |symbol: &Symbol| is_costly && batches.contains(&&*symbol.name);
    let with_rows = |point: Vec<i64>, rows: i64| {
        each(&|index, symbol| if is_spared(symbol) { rows } else { point[index] })
    };
    let largest = with_rows(each(&|_, symbol| symbol.max), 1);

    // Each size moves by another distance, so that one cannot pass for another.
    let with_parity = |parity: &dyn Fn(usize) -> i64| {
        let near = each(&|index, symbol| {
            let distance = 1 + 2 * (index % 4) as i64;
            let is_roomy = symbol.sample - distance > symbol.min + 1;
            symbol.sample + if is_roomy { -distance } else { distance }
        });
        space.approach(&sample, &near, &|index, size| size % 2 == parity(index))
    };
    let mut points = vec![sample.clone()];
    let mut add = |point: Vec<i64>| {
        let is_new = !points.contains(&point) && space.takes(&point);
        if is_new {
            points.push(point);
        }
        is_new
    };
    let has_one_row = symbols.iter().any(|symbol| is_spared(symbol) && symbol.sample < 2);
    add(with_rows(each(&|_, symbol| symbol.min), if has_one_row { 2 } else { 1 }));
    add(with_rows(with_parity(&|_| 0), 1));
    add(with_rows(with_parity(&|_| 1), 1));
    let lacks_largest = work(&largest) > LARGEST.0.max(LARGEST.1 * work(&sample));
    if !lacks_largest {
        add(largest);
    }

    let mixed = [0, 1].into_iter().map(|first| with_parity(&|index| (first + index as i64) % 2));
    let alone = (0..symbols.len().min(ALONE))
        .map(|least| each(&|index, symbol| if index == least { symbol.min } else { symbol.sample }));
    let random = (0..RANDOM_POINTS).map(|seed| {
        each(&|index, symbol| {
            // Small sizes are as likely as large ones, by their number of digits.
            let share = fastrand::Rng::with_seed(seed << 32 | index as u64).f64();
            symbol.min + ((symbol.max - symbol.min + 1) as f64).powf(share) as i64
        })
    });
    let mut budget = FURTHER;
    if work(&sample) <= budget {
        for point in
            mixed.chain(alone.chain(random).map(|target| space.approach(&sample, &target, &|_, _| true)))
        {
            let work = work(&point);
            if work <= budget && add(point) {
                budget -= work;
            }
        }
    }
    let names = symbols.iter().map(|symbol| symbol.name.clone()).collect();
    TriedSizes { names, points, lacks_largest, spares_rows: symbols.iter().any(|symbol| is_spared(symbol)) }
}

/// The points that a network takes. A point has a size for each symbol.
struct Space<'a> {
    symbols: &'a [&'a Symbol],
    positions: HashMap<&'a str, usize>,
    /// What must be 1, with the positions of its symbols.
    conditions: Vec<(Dim, Vec<usize>)>,
}

impl<'a> Space<'a> {
    fn new(network: &Network, symbols: &'a [&'a Symbol]) -> Self {
        let positions: HashMap<_, _> = symbols.iter().map(|symbol| &*symbol.name).zip(0..).collect();
        let condition = |holds: Dim| {
            let used =
                holds.symbols().iter().filter_map(|symbol| positions.get(&*symbol.name).copied()).collect();
            (holds, used)
        };
        let conditions = network.requirements().iter().map(Requirement::holds).map(condition).collect();
        Self { symbols, positions, conditions }
    }

    fn value(&self, dim: &Dim, point: &[i64]) -> i64 {
        dim.evaluate(&|symbol| self.positions.get(&*symbol.name).map_or(symbol.sample, |index| point[*index]))
    }

    fn first_unmet(&self, point: &[i64]) -> Option<&(Dim, Vec<usize>)> {
        self.conditions.iter().find(|(holds, _)| self.value(holds, point) != 1)
    }

    fn takes(&self, point: &[i64]) -> bool {
        self.first_unmet(point).is_none()
    }

    /// Moves each size of `start` as near to `target` as the network allows, to one that `prefers` likes if it can.
    fn approach(&self, start: &[i64], target: &[i64], prefers: &dyn Fn(usize, i64) -> bool) -> Vec<i64> {
        let mut point = start.to_vec();
        let mut settled = Vec::new();
        for index in 0..point.len() {
            // A size that had to move with another has no freedom of its own.
            if target[index] == start[index] || point[index] != start[index] {
                continue;
            }
            settled.push(index);
            let others = || self.around(index, target[index]).filter(|size| *size != start[index]);
            let preferred = || others().filter(|size| prefers(index, *size));
            let with = |size: i64| replaced(&point, index, size);
            let takes = |moved: &Vec<i64>| self.takes(moved);
            let moved = (preferred().map(with).find(takes))
                .or_else(|| others().map(with).find(takes))
                .or_else(|| preferred().take(WITH_OTHERS).find_map(|size| self.mended(with(size), &settled)));
            point = moved.unwrap_or(point);
        }
        point
    }

    /// `point` with sizes other than the `settled` ones moved, each at most once, until the network takes it.
    fn mended(&self, mut point: Vec<i64>, settled: &[usize]) -> Option<Vec<i64>> {
        let mut settled = settled.to_vec();
        while let Some((holds, used)) = self.first_unmet(&point) {
            let mut free: Vec<_> = used.iter().copied().filter(|index| !settled.contains(index)).collect();
            // The size that most conditions share, such as a mask's length, mends most by moving.
            let uses =
                |index: &usize| self.conditions.iter().filter(|(_, used)| used.contains(index)).count();
            free.sort_by_key(|index| Reverse((uses(index), self.symbols[*index].max)));
            let mut moves =
                free.into_iter().flat_map(|at| self.around(at, point[at]).map(move |size| (at, size)));
            let (index, size) =
                moves.find(|(at, size)| self.value(holds, &replaced(&point, *at, *size)) == 1)?;
            point[index] = size;
            settled.push(index);
        }
        Some(point)
    }

    /// The sizes within a symbol's range, from `centre` outwards.
    fn around(&self, index: usize, centre: i64) -> impl Iterator<Item = i64> + use<> {
        let range = self.symbols[index].min..=self.symbols[index].max;
        let outwards = (1..=FURTHEST).flat_map(move |distance| [centre - distance, centre + distance]);
        std::iter::once(centre).chain(outwards).filter(move |size| range.contains(size))
    }
}

fn replaced(point: &[i64], index: usize, size: i64) -> Vec<i64> {
    let mut point = point.to_vec();
    point[index] = size;
    point
}

/// A rough count of what the evaluator does.
pub(super) fn work(steps: &[Step], size: &dyn Fn(&Dim) -> f64) -> f64 {
    let of_step = |step: &Step| match step {
        Step::Loop(Node { layer: Layer::Loop { trips, .. }, .. }, body, _) => size(trips) * work(body, size),
        Step::Loop(_, body, _) => work(body, size),
        Step::Conditional(_, [then, otherwise]) => work(then, size).max(work(otherwise, size)),
        other => work_of_node(other.last(), size),
    };
    steps.iter().map(of_step).sum()
}

fn work_of_node(node: &Node, size: &dyn Fn(&Dim) -> f64) -> f64 {
    let count = |shape: &[Dim]| shape.iter().map(size).product::<f64>();
    let output = node.outputs[0].shape();
    let per_element = match (&node.layer, &node.inputs[..]) {
        (Layer::Constant(_), _) => return 0.0,
        (Layer::Convolution { .. } | Layer::Deconvolution { .. }, [_, kernel, ..]) => {
            count(&kernel.shape()[1..])
        }
        // The larger of the last two sizes is at least the one that is summed over.
        (Layer::MatMul { .. }, [a, b]) => {
            let inner = |x: &[Dim]| x.iter().rev().take(2).map(size).fold(1.0, f64::max);
            inner(a.shape()).min(inner(b.shape()))
        }
        (Layer::Attention { .. }, [_, key, ..]) => 4.0 * size(&key.size(key.rank() - 2)),
        _ => 0.0,
    };
    WORK_OF_A_LAYER + count(output) * (WORK_OF_AN_ELEMENT + per_element)
}
