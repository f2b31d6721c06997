//! A random program's inputs, and the feeds that it is tried on.

use std::fmt;

use fastrand::Rng;
use tch::{Kind, Tensor};

/// The number of feeds. The first is the samples.
pub const FEEDS: usize = 7;

/// The smallest and the largest size of an axis. Axes with the same range have the same size in every feed.
pub type Range = [i64; 2];

const FIXED: [Range; 6] = [[1, 1], [2, 2], [3, 3], [4, 4], [4, 4], [6, 6]];
const DYNAMIC: [Range; 7] = [[1, 4], [2, 6], [3, 5], [1, 7], [0, 3], [0, 5], [2, 19]];

/// The inputs that a program has only if a step names them.
pub const OPTIONAL: [(&str, &[Range], Values); 4] = [
    ("n", &[[1, 8]], Values::Number),
    ("ids", &[[2, 2]], Values::Ids),
    ("keep", &[[4, 4]], Values::Mask),
    ("long", &[[1, 6000], [4, 4]], Values::Floats),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    /// In -2..2.
    Floats,
    /// `i64` in 0..3.
    Indices,
    /// `i32` in -9..9.
    Signed,
    Truths,
    /// `i64` that are small in the samples, and elsewhere past what fp16 can hold and fp32 can count.
    Ids,
    /// `i64` that are all 1 in the samples, all 0 in the next feed, and then either.
    Mask,
    /// An `int` argument of an exported program. TorchScript would fix one, so there it is a tensor's length.
    Number,
}

#[derive(Clone)]
pub struct Input {
    pub name: &'static str,
    pub axes: Vec<Range>,
    pub values: Values,
}

impl Input {
    /// `a`, and a `b` that mostly broadcasts with it.
    pub fn random_pair(random: &mut Rng) -> [Self; 2] {
        let is_static = random.u8(..4) == 0;
        let axis = |random: &mut Rng| {
            let ranges = if is_static || random.bool() { &FIXED[..] } else { &DYNAMIC };
            ranges[random.usize(..ranges.len())]
        };
        let axes: Vec<_> = (0..random.usize(1..=4)).map(|_| axis(random)).collect();
        let mut tail = axes[random.usize(..axes.len())..].to_vec();
        if random.u8(..4) == 0 {
            tail[0] = axis(random);
        }
        let kinds = [Values::Floats, Values::Floats, Values::Signed, Values::Indices, Values::Truths];
        [
            Self { name: "a", axes, values: Values::Floats },
            Self { name: "b", axes: tail, values: kinds[random.usize(..kinds.len())] },
        ]
    }

    pub fn sizes(&self, seed: u64, feed: usize) -> Vec<i64> {
        self.axes.iter().map(|range| size(*range, seed, feed)).collect()
    }

    pub fn tensor(&self, seed: u64, feed: usize) -> Tensor {
        let sizes = self.sizes(seed, feed);
        let mut random = Rng::with_seed(seed << 16 | (feed as u64) << 8 | u64::from(self.name.as_bytes()[0]));
        let unit: Vec<_> = (0..sizes.iter().product()).map(|_: i64| random.f64()).collect();
        let unit = Tensor::from_slice(&unit).reshape(sizes);
        match (self.values, feed) {
            (Values::Floats | Values::Number, _) => (unit * 4_i64 - 2_i64).to_kind(Kind::Float),
            (Values::Indices, _) | (Values::Ids, 0) => (unit * 3_i64).to_kind(Kind::Int64),
            (Values::Signed, _) => (unit * 19_i64).to_kind(Kind::Int) - 9,
            (Values::Truths, _) => unit.gt(0.5),
            (Values::Ids, _) => (unit * 2e8).to_kind(Kind::Int64),
            (Values::Mask, 0) => unit.ones_like().to_kind(Kind::Int64),
            (Values::Mask, 1) => unit.zeros_like().to_kind(Kind::Int64),
            (Values::Mask, _) => unit.gt(0.5).to_kind(Kind::Int64),
        }
    }
}

fn size([min, max]: Range, seed: u64, feed: usize) -> i64 {
    let mut random = Rng::with_seed(seed << 24 | (min << 16 | max) as u64);
    // Export would fix a size of 0 or 1.
    let sample = (min + (max - min) * 2 / 5).clamp(2, 8);
    let any = random.i64(min..=max);
    let size = match feed {
        0 => sample,
        1 => min,
        2 => max,
        3 => any,
        // This gives each size the other parity.
        4 if any < max => any + 1,
        4 => any - 1,
        // Some sizes are 1 while the rest are not.
        5 if random.bool() => 1,
        5 => sample,
        // This meets many of the guards that the samples do.
        _ => sample + 2,
    };
    size.clamp(min, max)
}

/// The shape in the syntax of `--shape`.
impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |[min, max]: &Range| if min == max { min.to_string() } else { format!("{min}..{max}") };
        let dtype = match self.values {
            Values::Floats | Values::Number => "",
            Values::Indices | Values::Ids | Values::Mask => ":i64",
            Values::Signed => ":i32",
            Values::Truths => ":bool",
        };
        write!(f, "{}={}{dtype}", self.name, self.axes.iter().map(axis).collect::<Vec<_>>().join("x"))
    }
}
