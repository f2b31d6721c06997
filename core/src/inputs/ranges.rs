//! The inputs' dynamic sizes: their ranges and their profiles.

use tch2trt_network::program::Profile;
use tch2trt_network::{DType, Dim, Point, Relation, Requirement, Symbol};

use super::{Input, Inputs};
use crate::assumption::Assumption;
use crate::shape::{Axis, Shape};
use crate::{Error, Result};

impl Inputs {
    /// The dynamic sizes, each once.
    pub(crate) fn symbols(&self) -> Vec<&Symbol> {
        let mut symbols = Vec::new();
        for symbol in self.tensors.iter().flat_map(|input| &input.ty.shape).filter_map(Dim::symbol) {
            if !symbols.contains(&symbol) {
                symbols.push(symbol);
            }
        }
        symbols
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
            for (profile, shapes) in (1..).zip(&further) {
                let Some((_, shape)) = shapes.iter().find(|(at, _)| *at == index) else { continue };
                let shape = &input.with_parts(shape);
                if shape.axes.len() != first.len() || shape.dtype.is_some_and(|dtype| dtype != input.ty.dtype)
                {
                    return Err(Error::Inputs(format!(
                        "`{}` is {}, and a profile cannot make it `{shape}`",
                        input.name, input.ty
                    )));
                }
                input.profiles[profile] = shape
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
                let reason = format!("it must equal {}", b.name);
                self.assumptions.push(Assumption::Limited { size: a.name.clone(), min, max, reason });
            }
            let shared =
                Dim::from(Symbol::new(&first.name, [min, first.opt.min(max).max(min), max], first.sample));
            merged |= dims.iter().any(|dim| **dim != shared);
            dims.iter_mut().for_each(|dim| dim.clone_from(&shared));
        }
        merged
    }
}

impl Input {
    /// `shape` with the last axis that a complex input has in the engine.
    fn with_parts(&self, shape: &Shape) -> Shape {
        let mut shape = shape.clone();
        if self.is_complex && shape.axes.len() + 1 == self.sample.dim() {
            shape.axes.push(2.into());
        }
        shape
    }

    /// Lets the input take all that `shape` allows.
    pub(super) fn widen(&mut self, shape: &Shape) -> Result<()> {
        let shape = &self.with_parts(shape);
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
