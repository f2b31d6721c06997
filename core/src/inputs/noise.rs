//! The inputs that stand for random numbers. PyTorch gets the same numbers, so that the two can be compared.

use tch2trt_network::program::{Distribution, Noise};
use tch2trt_network::{Point, TensorType};

use super::{Input, Inputs, Source};
use crate::host::{self, Host, Mode, Tensor};
use crate::{Result, limits};

impl Input {
    fn distribution(&self) -> Option<Distribution> {
        if let Source::Noise(distribution) = self.source { Some(distribution) } else { None }
    }
}

impl Inputs {
    pub(crate) fn noise(&self) -> Vec<Noise> {
        self.tensors.iter().filter_map(|input| Some(Noise::new(&input.name, input.distribution()?))).collect()
    }

    /// Adds an input, with a sample that is the same in each conversion.
    pub(crate) fn add_noise(&mut self, host: &dyn Host, noise: &Noise, ty: &TensorType) -> Result<()> {
        let sizes: Vec<_> = ty.shape.iter().map(|size| size.at(Point::Sample)).collect();
        let bytes = sizes.iter().copied().fold(ty.dtype.size() as i64, i64::saturating_mul);
        limits::check_sample_bytes(format!("the random numbers `{}`", noise.input), bytes as u64)?;
        let values = noise.distribution.sample(ty.dtype, &sizes, self.tensors.len() as u64);
        let sample = host.tensor(&values.map_err(host::Error::from)?)?;
        self.tensors.push(Input::new(
            &noise.input,
            &noise.input,
            ty.clone(),
            sample,
            Source::Noise(noise.distribution),
        ));
        Ok(())
    }

    /// Runs `body` while PyTorch's random operators give the noise that is among `values`.
    pub(super) fn with_noise<T>(
        &self,
        host: &dyn Host,
        values: &[Tensor],
        mut body: impl FnMut() -> T,
    ) -> Result<T> {
        let draws: Vec<_> = self
            .tensors
            .iter()
            .zip(values)
            .filter_map(|(input, x)| Some((input.distribution()?, x.clone())))
            .collect();
        if draws.is_empty() {
            return Ok(body());
        }
        Ok(host::within(host, Mode::Noise(&draws), body)?.0)
    }
}
