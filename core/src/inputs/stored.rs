//! The ranges that an exported program records, and what an engine's ranges leave out of them or add.

use std::collections::HashSet;

use tch2trt_network::{Dim, Point, Symbol};

use super::{Inputs, Shape, resize};
use crate::Result;
use crate::assumption::Assumption;
use crate::frontend::Module;
use crate::frontend::guards::{Freedom, Range, Term, Variable};
use crate::shape::Axis;

/// How many values from the end of a range are tried for one that meets the guards.
const FURTHEST: usize = 1 << 12;

impl Inputs {
    /// The positions among the program's variables of the sizes whose stored range could start at 1.
    pub(crate) fn sizes_that_may_be_one(module: &Module) -> Vec<usize> {
        let variables = module.guards.variables.iter().enumerate();
        let may = |variable: &Variable| {
            matches!(variable.freedom, Freedom::Free(Range { at_one: Some(_), max: Some(_), .. }))
        };
        variables.filter(|(_, variable)| may(variable)).map(|(index, _)| index).collect()
    }

    /// These inputs with the program's own ranges, those of `from_one` starting at 1. TensorRT needs both ends of the
    /// ranges to be valid, so they move inwards until they meet the guards.
    pub(crate) fn with_stored_ranges(&self, module: &Module, from_one: &[usize]) -> Self {
        let guards = &module.guards;
        let mut holds = guards.checker();
        let Some(sample) = self.sample_point(module).filter(|sample| holds(sample)) else {
            return self.clone();
        };
        let mut ends = [sample.clone(), sample.clone()];
        for (index, variable) in guards.variables.iter().enumerate().filter(|(_, each)| each.axis.is_some()) {
            if let Freedom::Free(Range { min, at_one, max: Some(max @ ..=0x7fff_ffff), .. }) =
                variable.freedom
            {
                ends[0][index] =
                    at_one.filter(|_| from_one.contains(&index)).unwrap_or(min).min(sample[index]);
                ends[1][index] = max;
            }
        }
        let [low, high] = ends.map(|end| {
            let mut accepts = |point: &mut [i64]| {
                guards.complete(point);
                point.iter().zip(&guards.variables).all(|(value, each)| each.axis.is_none() || *value >= 0)
                    && holds(point)
            };
            approach(&sample, end, &mut accepts)
        });
        let mut inputs = self.clone();
        for (position, input) in inputs.tensors.iter_mut().enumerate() {
            let stored = module.stored.iter().position(|stored| stored.path == input.path);
            let own = guards.variables.iter().enumerate();
            let own = own.filter(|(_, variable)| Some(variable.input) == stored && variable.axis.is_some());
            let axes =
                own.map(|(index, _)| Axis::from(low[index].min(high[index])..=low[index].max(high[index])));
            if input.widen(&Shape::new(axes)).is_err() {
                input.ty = self.tensors[position].ty.clone();
            }
        }
        inputs
    }

    /// Gives a size that is computed from others, as a mask's length is from the past and the new tokens, the range
    /// that theirs imply. No other range has valid ends. Samples that `is_supplied` names are resized to suit.
    pub(super) fn follow_relations(
        &mut self,
        module: &Module,
        is_supplied: &dyn Fn(&str) -> bool,
    ) -> Result<()> {
        let guards = &module.guards;
        let Some(sample) = self.sample_point(module) else { return Ok(()) };
        let [min, opt, max, sample] = [Point::Min, Point::Opt, Point::Max, Point::Sample].map(|at| {
            let value = |(variable, sample): (&Variable, &i64)| {
                self.size_of(module, variable).map_or(*sample, |dim| dim.at(at))
            };
            let mut point: Vec<_> = guards.variables.iter().zip(&sample).map(value).collect();
            guards.complete(&mut point);
            point
        });
        for (index, variable) in guards.variables.iter().enumerate() {
            let path = &module.stored[variable.input].path;
            let input = self.tensors.iter_mut().find(|input| input.path == *path);
            let (Freedom::Follows(term), Some(axis), Some(input)) = (&variable.freedom, variable.axis, input)
            else {
                continue;
            };
            // Two sizes that are simply equal become one, over what their ranges share.
            let is_a_copy = matches!(guards.terms.get(*term), Term::Variable(_));
            let range = [min[index], opt[index], max[index]];
            let mut sizes = input.sample.size();
            if is_a_copy
                || range[0] < 0
                || !range.is_sorted()
                || (sizes[axis] != sample[index] && !is_supplied(path))
            {
                continue;
            }
            sizes[axis] = sample[index];
            input.sample = resize::to_sizes(path, &input.sample, &sizes)?;
            let implied =
                Dim::from(Symbol::new(format!("{}.size({axis})", input.name), range, sample[index]));
            if implied.bounds() != input.ty.shape[axis].bounds() {
                let (min, max) = implied.bounds();
                let reason = "it follows from other sizes".into();
                self.assumptions.push(Assumption::Limited { size: variable.name.clone(), min, max, reason });
            }
            input.ty.shape[axis] = implied;
        }
        Ok(())
    }

    /// Where the engine's ranges differ from the program's. `has_shapes` says that the user gave the ranges, and
    /// `not_one` has the sizes that the program failed at 1 for.
    pub(crate) fn departures(
        &self,
        module: &Module,
        has_shapes: bool,
        not_one: &[(usize, String)],
    ) -> Vec<Assumption> {
        let mut departures = Vec::new();
        let mut seen = HashSet::new();
        for (index, variable) in module.guards.variables.iter().enumerate() {
            let Some(dim) = self.size_of(module, variable) else { continue };
            if dim.constant().is_none() && !seen.insert(dim) {
                continue;
            }
            let name = &variable.name;
            let (min, max) = dim.bounds();
            let range = match &variable.freedom {
                Freedom::Free(range) => range,
                Freedom::Frozen(guard) => {
                    departures.push(Assumption::frozen(
                        name,
                        min,
                        format!("the guard `{guard}` cannot be read"),
                    ));
                    continue;
                }
                Freedom::Fixed | Freedom::Follows(_) => continue,
            };
            let is_narrower = min > range.min || range.max.is_some_and(|stored| max < stored);
            let failure = not_one.iter().find(|(own, _)| *own == index).map(|(_, why)| why);
            let limited = |reason: String| Assumption::Limited { size: name.clone(), min, max, reason };
            departures.extend(match (min == max, has_shapes, range.max, failure) {
                (true, true, ..) => Some(Assumption::frozen(name, min, "no --shape gives it a range")),
                (false, true, ..) => None,
                (true, _, None | Some(0x8000_0000..), _) => Some(Assumption::frozen(
                    name,
                    min,
                    "it was exported with no maximum, which TensorRT needs; give it a range with --shape",
                )),
                (true, ..) => Some(Assumption::frozen(name, min, "the program's guards allow no range")),
                _ if is_narrower => {
                    Some(limited("the ends of a range must meet the program's guards".into()))
                }
                (.., Some(why)) => Some(limited(format!("a size of 1 fails: {why}"))),
                _ if range.at_one.is_some() && min == range.min => {
                    Some(limited("a size of 1 breaks one of the program's guards".into()))
                }
                _ => None,
            });
            if range.may_lack_guards && min < max {
                departures.push(Assumption::UnrecordedGuards { size: name.clone() });
            }
            if min < range.min && !module.is_recorded {
                departures.push(Assumption::SizeOfOne { size: name.clone(), least: range.min });
            }
        }
        departures
    }

    /// The program's variables on the samples, unless one has another rank. A frozen integer has its exported value.
    pub(super) fn sample_point(&self, module: &Module) -> Option<Vec<i64>> {
        let value = |variable: &Variable| {
            let stored = &module.stored[variable.input];
            let input = self.tensors.iter().find(|input| input.path == stored.path);
            match variable.axis {
                Some(axis) => {
                    let rank = stored.sizes.len() + usize::from(stored.is_complex);
                    input.filter(|x| x.sample.dim() == rank).map(|x| x.sample.size()[axis])
                }
                None => Some(input.and_then(|input| input.integer()).unwrap_or(variable.exported)),
            }
        };
        module.guards.variables.iter().map(value).collect()
    }

    fn size_of(&self, module: &Module, variable: &Variable) -> Option<&Dim> {
        let path = &module.stored[variable.input].path;
        self.tensors.iter().find(|input| input.path == *path)?.ty.shape.get(variable.axis?)
    }
}

/// The point nearest to `target` that `accepts` takes, on the way from `start`, which it does.
fn approach(start: &[i64], mut target: Vec<i64>, accepts: &mut dyn FnMut(&mut [i64]) -> bool) -> Vec<i64> {
    let wanted = target.clone();
    if accepts(&mut target) {
        return target;
    }
    let mut point = start.to_vec();
    // One size can make room for another, as in `past + new <= mask`.
    for index in
        (0..start.len()).cycle().take(2 * start.len()).filter(|index| wanted[*index] != start[*index])
    {
        let step = (point[index] - wanted[index]).signum();
        let nearer =
            (0..(point[index] - wanted[index]).abs()).map(|distance| wanted[index] + distance * step);
        for value in nearer.take(FURTHEST) {
            let mut moved = point.clone();
            moved[index] = value;
            if accepts(&mut moved) {
                point = moved;
                break;
            }
        }
    }
    point
}
