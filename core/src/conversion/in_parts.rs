//! A model that runs as several networks with PyTorch between them. It is verified as one network is, by a conversion
//! of its inputs and guards alone, in which the parts take the place of the network.

use tch2trt_network::program::Program;
use tch2trt_network::{Dim, Network, Point};

use super::{Conversion, TriedSizes, shapes};
use crate::host::{self, Data, Tensor};
use crate::verify::{self, Difference};
use crate::{Error, Result, eval, passes};

/// Which of a model's networks compute.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// Those in its own types.
    Exact,
    /// The same, after [`Conversion::perturb`].
    Perturbed,
    /// Those at the precision that was asked for.
    Reduced,
}

/// Computes a model from its parts, given its arguments. The inner error says why a part does not take them.
type Forward = Box<dyn Fn(Rounding, &[Data]) -> host::Result<Result<Data, String>>>;

/// The parts of a model.
pub struct Parts {
    /// Their networks in the model's own types.
    pub exact: Vec<Network>,
    /// Whether there are networks at a reduced precision too.
    pub is_reduced: bool,
    /// The positions of the inputs that the model writes to.
    pub written: Vec<usize>,
    /// Runs them all.
    pub forward: Forward,
}

impl Conversion {
    /// Verifies `parts` in place of this conversion's network. It says whether the model tells one tensor that is passed
    /// twice from two, and gives the error.
    pub fn verify_parts(mut self, parts: Parts) -> Result<(bool, f64)> {
        let samples = self.inputs.samples().iter().map(Tensor::copy).collect::<Result<Vec<_>, _>>()?;
        let first = (parts.forward)(Rounding::Exact, &self.inputs.arguments_with(&samples)?)?
            .map_err(Error::Limit)?;
        let result = first.to_structure().map_err(|what| Error::Model(format!("the result holds {what}")))?;
        self.result = result.try_map("output", &mut |path, _| Ok::<_, Error>(path.to_owned()))?;
        let written = parts.written.iter().map(|position| &self.inputs.tensors[*position].name);
        self.rules.writes = written.map(|name| (name.clone(), format!("written.{name}"))).collect();
        self.inputs.note_writes(&self.rules);
        self.parts = Some(parts);
        self.tolerance.take();
        let found = self.verify()?;
        Ok((self.tells_tensors_apart()?, found.reduced_error.unwrap_or(found.error)))
    }

    /// Makes `program` round differently.
    pub fn perturb(program: &mut Program) -> Result<()> {
        program.network = passes::perturb(&program.network)?;
        Ok(())
    }

    /// The networks that compute the model in its own types.
    pub(super) fn exact_networks(&self) -> impl Iterator<Item = &Network> {
        std::iter::once(&self.exact).chain(self.parts.iter().flat_map(|parts| &parts.exact))
    }

    /// The name of each value that [`Conversion::run_exact`] gives.
    pub(super) fn output_names(&self) -> Vec<String> {
        if self.parts.is_none() {
            return self.exact.outputs().iter().map(|port| port.name.clone()).collect();
        }
        let written = self.inputs.tensors.iter().filter_map(|input| self.rules.writes.get(&input.name));
        self.result.leaves("").into_iter().map(|(_, name)| name).chain(written).cloned().collect()
    }

    /// The outputs in the model's own types.
    pub(super) fn run_exact(&self, values: &[Tensor]) -> Result<Vec<Tensor>> {
        match &self.parts {
            Some(parts) => self.run_parts(parts, Rounding::Exact, values),
            None => eval::run(self.host(), &self.exact, &self.padding, values),
        }
    }

    pub(super) fn run_parts(
        &self,
        parts: &Parts,
        rounding: Rounding,
        values: &[Tensor],
    ) -> Result<Vec<Tensor>> {
        let copies = values.iter().map(Tensor::copy).collect::<Result<Vec<_>, _>>()?;
        let result =
            (parts.forward)(rounding, &self.inputs.arguments_with(&copies)?)?.map_err(Error::Limit)?;
        let written = parts.written.iter().map(|position| copies[*position].clone());
        Ok(verify::outputs_of(self.host(), &self.result, &result)?.into_iter().chain(written).collect())
    }

    pub(super) fn differences(&self, got: &[Tensor], expected: &[Tensor]) -> Result<Vec<Difference>> {
        let each = self.output_names().into_iter().zip(got.iter().zip(expected));
        each.map(|(name, (got, expected))| verify::named_difference(&name, got, expected)).collect()
    }

    /// The same, with the rows that depend on the data in any order where one network counts them.
    pub(super) fn differences_as_sets(&self, got: &[Tensor], expected: &[Tensor]) -> Result<Vec<Difference>> {
        match self.parts {
            Some(_) => self.differences(got, expected),
            None => verify::differences_as_sets(&self.exact, &self.padding, got, expected),
        }
    }

    /// The work of the parts is taken to grow with the inputs.
    pub(super) fn sizes_to_try(&self) -> TriedSizes {
        let symbols = self.inputs.symbols();
        let Some(parts) = &self.parts else { return shapes::choose(&self.exact, &symbols) };
        let on_samples = |dim: &Dim| dim.at(Point::Sample) as f64;
        let work: f64 = parts.exact.iter().map(|part| shapes::work(&part.steps(), &on_samples)).sum();
        let growth = |size: &dyn Fn(&Dim) -> f64| {
            let shapes = self.inputs.tensors.iter().map(|input| &input.ty.shape);
            let ratio = |dim: &Dim| size(dim) / on_samples(dim).max(1.0);
            shapes.map(|shape| shape.iter().map(ratio).product()).fold(1.0, f64::max)
        };
        shapes::choose_by(&self.exact, &symbols, &[], &|size| work * growth(size))
    }
}
