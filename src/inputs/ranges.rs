//! The inputs' dynamic sizes: their ranges, their profiles, and samples at other sizes.

use std::collections::HashMap;

use tch::{Device, Kind, Tensor};
use tch2trt_network::{DType, Dim, Point, Relation, Requirement, Symbol};
use tch2trt_tensorrt::manifest::Profile;

use super::{Axis, Input, Inputs, Shape};
use crate::frontend::Module;
use crate::{Error, Result};

/// How far from a sample's size to look for another that the model takes.
const FURTHEST: i64 = 256;

impl Inputs {
    /// These inputs with the ranges that an exported program records, the more generous first.
    pub(crate) fn with_stored_ranges(&self, module: &Module) -> Vec<Self> {
        let widened = |choice: usize| {
            let mut inputs = self.clone();
            let mut pairs = inputs.tensors.iter_mut().zip(&module.stored);
            pairs
                .try_for_each(|(input, stored)| input.widen(&Shape::new(stored.ranges[choice].clone())))
                .ok()?;
            Some(inputs)
        };
        let choices =
            if module.stored.iter().all(|input| input.ranges[0] == input.ranges[1]) { 0..1 } else { 0..2 };
        choices.filter(|_| !module.stored.is_empty()).filter_map(widened).collect()
    }

    /// Makes the ranges so far the first profile, and then widens them to span the `further` ones too.
    pub(super) fn add_profiles(&mut self, further: &[Vec<Shape>]) -> Result<()> {
        let further = further.iter().map(|shapes| self.assign(shapes)).collect::<Result<Vec<_>>>()?;
        for (index, input) in self.tensors.iter_mut().enumerate().filter(|_| !further.is_empty()) {
            let first: Vec<_> = input
                .ty
                .shape
                .iter()
                .map(|dim| [Point::Min, Point::Opt, Point::Max].map(|point| dim.at(point)))
                .collect();
            input.profiles = vec![first.clone(); 1 + further.len()];
            for (ranges, shapes) in input.profiles[1..].iter_mut().zip(&further) {
                let Some((_, shape)) = shapes.iter().find(|(at, _)| *at == index) else { continue };
                if shape.axes.len() != first.len() || shape.dtype.is_some_and(|dtype| dtype != input.ty.dtype)
                {
                    return Err(Error::Inputs(format!(
                        "`{}` is {}, and a profile cannot make it `{shape}`",
                        input.name, input.ty
                    )));
                }
                *ranges = shape
                    .axes
                    .iter()
                    .map(|axis| [axis.min, axis.opt.unwrap_or(axis.max), axis.max])
                    .collect();
            }
            let span = |(axis, [min, opt, max]): (usize, [i64; 3])| {
                let ranges = || input.profiles.iter().map(|ranges| ranges[axis]);
                Axis::tuned(
                    ranges().map(|range| range[0]).fold(min, i64::min),
                    opt,
                    ranges().map(|range| range[2]).fold(max, i64::max),
                )
            };
            input.widen(&Shape::new(first.into_iter().enumerate().map(span)))?;
        }
        Ok(())
    }

    pub(crate) fn profiles(&self) -> Result<Vec<Profile>> {
        let mut profiles =
            vec![Profile::default(); self.tensors.first().map_or(0, |input| input.profiles.len())];
        for input in &self.tensors {
            for (profile, ranges) in profiles.iter_mut().zip(&input.profiles) {
                for (symbol, range) in
                    input.ty.shape.iter().zip(ranges).filter_map(|(dim, range)| Some((dim.symbol()?, range)))
                {
                    profile.limit(&symbol.name, *range);
                    if profile.get(&symbol.name).is_some_and(|[min, _, max]| min > max) {
                        return Err(Error::Inputs(format!(
                            "a size of `{}` must equal {}, and a profile keeps them apart",
                            input.name, symbol.name
                        )));
                    }
                }
            }
        }
        Ok(profiles)
    }

    /// Gives sizes that `requirements` equate one symbol, over what their ranges share. Says whether any were.
    pub(crate) fn merge_equated_sizes(&mut self, requirements: &[Requirement]) -> bool {
        let equations = requirements.iter().filter(|requirement| requirement.relation == Relation::Equal);
        let mut merged = false;
        for (a, b) in equations.filter_map(|equation| equation.left.equated_symbols(&equation.right)) {
            let dims = self.tensors.iter_mut().flat_map(|input| &mut input.ty.shape);
            let mut dims: Vec<_> = dims
                .filter(|dim| dim.symbol().is_some_and(|s| s.name == a.name || s.name == b.name))
                .collect();
            let Some(first) = dims.first().and_then(|dim| dim.symbol()).cloned() else { continue };
            let min = dims.iter().map(|dim| dim.at(Point::Min)).fold(first.min, i64::max);
            let max = dims.iter().map(|dim| dim.at(Point::Max)).fold(first.max, i64::min);
            if (a.min, a.max) != (b.min, b.max) {
                log::warn!("{} and {} must be equal, so both are limited to {min}..{max}", a.name, b.name);
            }
            let shared =
                Dim::from(Symbol::new(&first.name, [min, first.opt.min(max).max(min), max], first.sample));
            merged |= dims.iter().any(|dim| **dim != shared);
            dims.iter_mut().for_each(|dim| dim.clone_from(&shared));
        }
        merged
    }

    /// The samples at the smallest shapes, and at one other that meets `requirements`, where those are new.
    pub(crate) fn at_other_shapes(&self, requirements: &[Requirement]) -> Result<Vec<Self>> {
        let symbols: Vec<_> =
            self.tensors.iter().flat_map(|input| &input.ty.shape).filter_map(Dim::symbol).collect();
        let at = |size: fn(&Symbol) -> i64| {
            symbols.iter().map(|symbol| (&*symbol.name, size(symbol))).collect::<HashMap<_, _>>()
        };
        let (sample, smallest, mut other) =
            (at(|symbol| symbol.sample), at(|symbol| symbol.min), at(|symbol| symbol.sample));
        for symbol in &symbols {
            let near =
                (1..=FURTHEST).flat_map(|distance| [symbol.sample + distance, symbol.sample - distance]);
            let met = |size: &i64| {
                let value_of =
                    |each: &Symbol| if each.name == symbol.name { *size } else { other[&*each.name] };
                requirements.iter().all(|requirement| requirement.holds().evaluate(&value_of) == 1)
            };
            let found = near.filter(|size| (symbol.min + 1..=symbol.max).contains(size)).find(met);
            other.extend(found.map(|size| (&*symbol.name, size)));
        }
        // Sizes that can only change together are known to fit at the maximum.
        if other == sample {
            other = at(|symbol| symbol.max);
        }
        [smallest, other].iter().filter(|sizes| **sizes != sample).map(|sizes| self.resized(sizes)).collect()
    }

    /// Each sample is cropped, or repeated from its start.
    fn resized(&self, sizes: &HashMap<&str, i64>) -> Result<Self> {
        let mut resized = self.clone();
        for input in &mut resized.tensors {
            for (axis, dim) in (0..).zip(&mut input.ty.shape) {
                let Some(mut symbol) = dim.symbol().cloned() else { continue };
                let (from, to) = (symbol.sample, sizes[&*symbol.name]);
                input.sample = if from == 0 {
                    let mut shape = input.sample.size();
                    shape[axis as usize] = to;
                    Tensor::f_zeros(shape, (input.sample.f_kind()?, Device::Cpu))?
                } else {
                    repeated(&input.sample, axis, to)?
                }
                .into();
                symbol.sample = to;
                *dim = symbol.into();
            }
        }
        Ok(resized)
    }
}

/// Floats shrink a little with each repeat: PyTorch leaves the order of equal values open, as in a top-k.
fn repeated(x: &Tensor, axis: i64, length: i64) -> Result<Tensor> {
    let (from, positions) = (x.size()[axis as usize], Tensor::f_arange(length, (Kind::Int64, Device::Cpu))?);
    let repeated = x.f_index_select(axis, &positions.f_remainder(from)?)?;
    if !x.is_floating_point() {
        return Ok(repeated);
    }
    let mut along = vec![1; x.dim()];
    along[axis as usize] = length;
    let divisors = positions.f_floor_divide_scalar(from)?.f_mul_scalar(0.0137)?.f_add_scalar(1)?;
    Ok(repeated.f_div(&divisors.f_reshape(along)?)?.f_to_kind(x.f_kind()?)?)
}

impl Input {
    /// Lets the input take all that `shape` allows.
    pub(super) fn widen(&mut self, shape: &Shape) -> Result<()> {
        let sizes = self.sample.size();
        let within = shape.axes.iter().zip(&sizes).all(|(axis, size)| (axis.min..=axis.max).contains(size));
        let typed = shape
            .dtype
            .is_none_or(|dtype| dtype == self.ty.dtype || (dtype, self.ty.dtype) == (DType::F64, DType::F32));
        if !within || !typed || sizes.len() != shape.axes.len() {
            return Err(Error::Inputs(format!(
                "the sample of `{}` is {}, which is not within `{shape}`",
                self.name, self.ty
            )));
        }
        let dim = |(index, (axis, size)): (usize, (&Axis, i64))| {
            Symbol::new(
                format!("{}.size({index})", self.name),
                [axis.min, axis.opt.unwrap_or(size), axis.max],
                size,
            )
            .into()
        };
        self.ty.shape = shape.axes.iter().zip(sizes).enumerate().map(dim).collect();
        Ok(())
    }
}
