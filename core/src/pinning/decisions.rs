//! Telling a near-tie from an error.
//!
//! The least rounding can flip an argmax, a top-k or a threshold, and then all that follows differs. So the reduced
//! network is run with the fp32 network's decisions imposed on it. If its outputs are then right, and so is what
//! it decides by, only near-ties were flipped.

use std::collections::{HashMap, VecDeque};

use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

use crate::error::Result;
use crate::eval::evaluate;
use crate::host::{self, Host};

/// About how many elements of an operand are compared.
const EXCERPT: i64 = 2048;
/// Fewer values than this may all be one near-tie, so their spread is no measure.
const ENOUGH_VALUES: f64 = 32.0;
/// An operand that is smaller than this is measured against this.
const SMALLEST_OPERAND: f64 = 1e-2;

/// Which decisions a reduced precision changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flips {
    None,
    NearTies,
    More,
}

/// A layer that turns floats into something discrete.
struct Decision<'a> {
    outcome: &'a Tensor,
    operands: &'a [Tensor],
    /// Whether it rounds to integers, so that its thresholds are 1 apart.
    rounds: bool,
}

fn decision(node: &Node) -> Option<Decision<'_>> {
    if !node.inputs.first()?.dtype().is_float() {
        return None;
    }
    let (outcome, rounds) = match node.layer {
        Layer::Binary(op) if op.compares() => (0, false),
        Layer::Binary(Binary::FloorDiv) | Layer::Unary(Unary::Sign) => (0, false),
        Layer::Unary(Unary::Floor | Unary::Ceil | Unary::Round) => (0, true),
        Layer::Cast(dtype) if !dtype.is_float() => (0, true),
        Layer::TopK { .. } => (1, false),
        _ => return None,
    };
    Some(Decision { outcome: &node.outputs[outcome], operands: &node.inputs, rounds })
}

/// A decision's place among the network's, and the place of one of its operands, or `None` for its outcome. The
/// precision pass keeps both.
type Place = (usize, Option<usize>);

fn places(network: &Network) -> HashMap<TensorId, Vec<Place>> {
    let mut places = HashMap::<_, Vec<_>>::new();
    for (at, decision) in network.nodes().iter().filter_map(decision).enumerate() {
        places.entry(decision.outcome.id()).or_default().push((at, None));
        for (index, x) in decision.operands.iter().enumerate().filter(|(_, x)| x.weights().is_none()) {
            places.entry(x.id()).or_default().push((at, Some(index)));
        }
    }
    places
}

/// What the fp32 network decided on the samples, and excerpts of what it decided by. A loop gives a place several.
pub(super) struct Decisions(HashMap<Place, VecDeque<host::Tensor>>);

impl Decisions {
    /// `None` if the network decides nothing.
    pub(super) fn record(
        host: &dyn Host,
        network: &Network,
        samples: &[host::Tensor],
    ) -> Result<Option<Self>> {
        let places = places(network);
        if places.is_empty() {
            return Ok(None);
        }
        let mut values = HashMap::<_, VecDeque<_>>::new();
        evaluate(host, network, samples, &mut |tensor, value| {
            for place in places.get(&tensor.id()).into_iter().flatten() {
                let value = if place.1.is_some() { excerpt(value)? } else { value.contiguous()? };
                values.entry(*place).or_default().push_back(value);
            }
            Ok(())
        })?;
        Ok(Some(Self(values)))
    }

    /// Runs the reduced network with these decisions. It gives the outputs, and what the network would have decided
    /// otherwise. A near-tie is one whose operands are within `limit`.
    pub(super) fn impose(
        &self,
        host: &dyn Host,
        reduced: &Network,
        samples: &[host::Tensor],
        limit: f64,
    ) -> Result<(Vec<host::Tensor>, Flips)> {
        let places = places(reduced);
        let decisions: Vec<_> = reduced.nodes().iter().filter_map(decision).collect();
        let mut flipped = vec![false; decisions.len()];
        let mut visits = HashMap::<Place, usize>::new();
        let mut drifts = HashMap::<Place, Drift>::new();
        let outputs = evaluate(host, reduced, samples, &mut |tensor, value| {
            for place in places.get(&tensor.id()).into_iter().flatten() {
                let visit = visits.entry(*place).or_default();
                let Some(recorded) = self.0.get(place).and_then(|values| values.get(*visit)) else {
                    continue;
                };
                *visit += 1;
                if place.1.is_some() {
                    drifts.entry(*place).or_default().add(&excerpt(value)?, recorded)?;
                } else if !value.equal(recorded)? {
                    flipped[place.0] = true;
                    // The layer has only just made this tensor, so nothing else shares its memory.
                    value.copy_(recorded)?;
                }
            }
            Ok(())
        })?;
        let is_tie = |(place, drift): (&Place, &Drift)| {
            !flipped[place.0] || drift.is_within(limit, decisions[place.0].rounds)
        };
        let flips = if !flipped.contains(&true) {
            Flips::None
        } else if drifts.iter().all(is_tie) {
            Flips::NearTies
        } else {
            Flips::More
        };
        Ok((outputs, flips))
    }
}

fn excerpt(x: &host::Tensor) -> Result<host::Tensor, host::Error> {
    // An odd step seldom falls in with the length of a row.
    let step = (x.numel() as i64 / EXCERPT) | 1;
    x.reshape(&[-1])?.slice(0, None, None, step)?.to_dtype(DType::F64)
}

/// Sums over the elements of one operand that are finite in fp32.
#[derive(Default)]
struct Drift {
    count: f64,
    non_finite: f64,
    sum: f64,
    squares: f64,
    squared_errors: f64,
}

impl Drift {
    fn add(&mut self, got: &host::Tensor, exact: &host::Tensor) -> Result<(), host::Error> {
        let values = got.to_f64s()?.into_iter().zip(exact.to_f64s()?);
        for (got, exact) in values.filter(|(_, exact)| exact.is_finite()) {
            self.count += 1.0;
            self.sum += exact;
            self.squares += exact * exact;
            if got.is_finite() {
                self.squared_errors += (got - exact).powi(2);
            } else {
                self.non_finite += 1.0;
            }
        }
        Ok(())
    }

    fn is_within(&self, limit: f64, rounds: bool) -> bool {
        let count = self.count.max(1.0);
        let error = (self.squared_errors / count).sqrt();
        let centre = if count < ENOUGH_VALUES { 0.0 } else { self.sum / count };
        let spread = (self.squares / count - centre * centre).max(0.0).sqrt();
        self.non_finite <= limit * count
            && error <= limit * spread.max(SMALLEST_OPERAND)
            && !(rounds && error > 0.5)
    }
}
