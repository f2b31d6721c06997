//! What a host needs to verify a model that it runs as several networks, with PyTorch between them.

use tch2trt_network::{Dim, Point, Symbol};
use tch2trt_tensorrt::manifest::{Profile, TensorSpec};
use tch2trt_tensorrt::runtime::choose_profile;

use super::{Compiled, Conversion, shapes};
use crate::error::{Error, Result};
use crate::host::{Data, Tensor};
use crate::interface::describe;
use crate::passes;
use crate::samples::Samples;
use crate::verify::{self, Difference};

impl Conversion {
    /// The arguments of `forward` on the samples.
    pub fn samples(&self) -> Result<Vec<Data>> {
        self.inputs.arguments_with(&self.inputs.samples())
    }

    /// The arguments at each of the other sizes that verification tries, for a model that does the work of `parts`.
    /// That work is taken to grow with the inputs.
    pub fn other_samples(&self, parts: &[&Compiled]) -> Vec<Result<Vec<Data>>> {
        let on_samples = |dim: &Dim| dim.at(Point::Sample) as f64;
        let work: f64 = parts.iter().map(|part| shapes::work(&part.network.steps(), &on_samples)).sum();
        let growth = |size: &dyn Fn(&Dim) -> f64| {
            let shapes = self.inputs.tensors.iter().map(|input| &input.ty.shape);
            let ratio = |dim: &Dim| size(dim) / on_samples(dim).max(1.0);
            shapes.map(|shape| shape.iter().map(ratio).product()).fold(1.0, f64::max)
        };
        let tried = shapes::choose_by(&self.exact, &self.inputs.symbols(), &|size| work * growth(size));
        let at = |point: &Vec<i64>| {
            let size_of = |symbol: &Symbol| {
                tried.names.iter().position(|name| *name == symbol.name).map_or(symbol.sample, |at| point[at])
            };
            let resized = self.inputs.resized(&self.model.0, &size_of)?;
            resized.arguments_with(&resized.samples())
        };
        let doubted = self.doubted_inputs().map(|(inputs, _)| inputs.arguments_with(&inputs.samples()));
        tried.points[1..].iter().map(at).chain(doubted).collect()
    }
}

impl Compiled {
    /// The input tensors.
    pub fn inputs(&self) -> Vec<TensorSpec> {
        self.network.inputs().iter().map(TensorSpec::from).collect()
    }

    /// The optimization profiles, if there are several.
    pub fn profiles(&self) -> &[Profile] {
        &self.options.profiles
    }

    /// The largest error that verification accepts of this network by default.
    pub fn default_tolerance(&self) -> f64 {
        verify::default_tolerance(&self.network)
    }

    /// The tensors of `feed` in the order of the inputs, unless their types or shapes are not the inputs'.
    pub fn order(&self, feed: Samples) -> Result<Vec<Tensor>> {
        let named = self.interface.inputs_for(self.host, feed)?;
        choose_profile(self.profiles(), &self.inputs(), &describe(&named)?)?;
        Ok(named.into_iter().map(|(_, tensor)| tensor).collect())
    }

    /// The same network, rounding differently.
    pub fn perturbed(&self) -> Result<Self> {
        Ok(Self { network: passes::perturb(&self.network)?, ..self.clone() })
    }
}

/// The output of `got` that is furthest from `expected`: its name, its error and how it differs. `perturbed` gives
/// what the networks compute when they round differently, and is called only if that could explain the error.
pub fn compare(
    got: &Data,
    expected: &Data,
    tolerance: f64,
    mut perturbed: impl FnMut() -> Option<Data>,
) -> Result<(String, f64, String)> {
    let mut all = differences(got, expected)?;
    verify::discount_noise(&mut all, tolerance, |seed| {
        (seed == 0).then(&mut perturbed).flatten().map(|moved| differences(&moved, got)).transpose()
    })?;
    let Difference { output, error, detail, .. } = verify::worst(all);
    Ok((output, error, detail))
}

fn differences(got: &Data, expected: &Data) -> Result<Vec<Difference>> {
    let got = got.to_structure().map_err(|what| Error::Model(format!("the result holds {what}")))?;
    let leaves = got.leaves("output");
    let Some((_, first)) = leaves.first() else {
        return Err(Error::Model("the result holds no tensor".into()));
    };
    let expected = verify::outputs_of(first.host(), &got.map(|_| String::new()), expected)?;
    let difference = |((name, got), expected): (&(String, &Tensor), &Tensor)| {
        verify::named_difference(name, &got.as_network_holds()?, expected)
    };
    leaves.iter().zip(&expected).map(difference).collect()
}
