//! The inputs that stand for a model's random numbers. An engine has no generator of its own.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use crate::{DType, Weights};

/// One input that a runtime fills in each run, unless the caller gives it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Noise {
    /// The input's name.
    pub input: String,
    /// What its elements are drawn from.
    pub distribution: Distribution,
}

impl Noise {
    /// The input `name`.
    pub fn new(name: &str, distribution: Distribution) -> Self {
        Self { input: name.to_owned(), distribution }
    }
}

/// A standard distribution. The engine does any scaling and shifting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Distribution {
    /// From 0 up to 1.
    Uniform,
    /// With a mean of 0 and a deviation of 1.
    Normal,
}

impl Distribution {
    /// A tensor of independent draws, which depend on `seed` alone.
    pub fn sample(self, dtype: DType, shape: &[i64], seed: u64) -> crate::Result<Weights> {
        let mut random = fastrand::Rng::with_seed(seed);
        let draw = |_| match self {
            Self::Uniform => random.f32().into(),
            // This is the Box-Muller transform.
            Self::Normal => (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos(),
        };
        Weights::from_values(dtype, shape, (0..shape.iter().product::<i64>()).map(draw))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_have_their_distribution_s_moments() {
        for (distribution, expected) in
            [(Distribution::Uniform, [0.5, 1.0 / 3.0, 0.2]), (Distribution::Normal, [0.0, 1.0, 3.0])]
        {
            let sample = distribution.sample(DType::F32, &[400, 500], 7).unwrap();
            for (power, expected) in [1, 2, 4].into_iter().zip(expected) {
                let moment = sample.values().map(|x| x.to_f64().powi(power)).sum::<f64>() / 200_000.0;
                assert!((moment - expected).abs() < 0.01 + 0.02 * expected, "{distribution:?}: {moment}");
            }
        }
    }
}
