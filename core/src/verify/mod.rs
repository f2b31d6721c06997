//! Comparing a network's outputs with PyTorch's.

mod diagnosis;
mod parts;
mod tables;

pub use diagnosis::{Deviation, Diagnosis, Loss};
pub(crate) use diagnosis::{diagnose, first_difference};
pub(crate) use parts::scales;
pub(crate) use tables::Aligned;
use tch2trt_network::program::{Padding, Structure};
use tch2trt_network::{DType, Network, Scalar};

use crate::eval::largest_finite;
use crate::frontend::Module;
use crate::host::{self, Data, Host, Tensor};
use crate::inputs::{Inputs, nudged};
use crate::{Error, Result, eval, passes};

/// An error up to this many times what another rounding makes of the same output is put down to rounding.
const ROUNDING_MARGIN: f64 = 8.0;
/// An output that is smaller than this everywhere may be all that is left when larger values cancel.
const SMALL_OUTPUT: f64 = 1e-2;
/// How many other roundings are tried. One alone can give the same result by chance.
const ROUNDINGS: u64 = 4;

/// How one output differs from PyTorch's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Difference {
    pub(crate) output: String,
    /// Infinite if the types, the shapes or the non-finite values differ.
    pub(crate) error: f64,
    pub(crate) detail: String,
    /// The error as a share of the whole output's largest value, or of [`SMALL_OUTPUT`]. It is never more than `error`.
    pub(crate) overall: f64,
    /// The largest difference itself.
    gap: f64,
    /// Whether the output is below [`SMALL_OUTPUT`].
    is_small: bool,
}

impl Difference {
    fn new(error: f64, detail: String) -> Self {
        Self { error, detail, overall: error, gap: error, ..Self::default() }
    }

    pub(crate) fn of_failed_run(network: &Network) -> Self {
        let output = network.outputs().first().map(|port| port.name.clone()).unwrap_or_default();
        Self { output, ..Self::new(f64::INFINITY, "the run fails".into()) }
    }

    /// The error for a difference that is above `limit`.
    pub(crate) fn too_inexact(self, limit: f64) -> Error {
        Error::TooInexact { output: self.output, error: self.error, limit, detail: self.detail }
    }

    /// The same, with `context` before its detail.
    pub(crate) fn prefixed(mut self, context: &str) -> Self {
        self.detail = format!("{context}, {}", self.detail);
        self
    }

    fn is_explained_by(&self, noise: &Self) -> bool {
        // Noise is all of an output that should be zero, so as a share of that it would explain anything.
        if self.is_small {
            self.gap <= ROUNDING_MARGIN * noise.gap
        } else {
            self.error <= ROUNDING_MARGIN * noise.error
        }
    }
}

/// The default tolerance, by the narrowest type that the model itself computes in. Two correct half-precision
/// programs round at different points, and drift apart by a few of that type's last digits.
pub(crate) fn default_tolerance(network: &Network) -> f64 {
    let inputs = network.inputs().iter().map(|port| &port.tensor);
    let tensors = inputs.chain(network.nodes().iter().flat_map(|node| &node.outputs));
    tensors.map(|tensor| tolerance_of(tensor.dtype())).fold(0.0, f64::max)
}

pub(crate) fn tolerance_of(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1e-1,
        DType::F16 => 2e-2,
        _ => 1e-3,
    }
}

/// What PyTorch computes from `values`: the outputs that `result` names, in order, and then the next state
/// and the inputs that it writes to.
pub(crate) fn reference(
    module: &Module,
    inputs: &Inputs,
    values: &[Tensor],
    result: &Structure,
) -> Result<Vec<Tensor>> {
    let (theirs, state) = inputs.run(module, values)?;
    Ok([outputs_of(module.host, result, &theirs)?, state].concat())
}

/// The tensors of what PyTorch returned, in the order of the outputs that `result` names.
pub(crate) fn outputs_of(host: &dyn Host, result: &Structure, theirs: &Data) -> Result<Vec<Tensor>> {
    let mut outputs = Vec::new();
    if flatten(host, result, theirs, &mut outputs)? {
        return Ok(outputs);
    }
    Err(Error::Mismatch { output: "output".into(), detail: "the structures differ".into(), origin: None })
}

/// Adds the tensors of `theirs` to `outputs`, and says whether all else in it is as in `ours`.
fn flatten(
    host: &dyn Host,
    ours: &Structure,
    theirs: &Data,
    outputs: &mut Vec<Tensor>,
) -> host::Result<bool> {
    let parts: Vec<_> = match (ours, theirs) {
        (Structure::Tensor(_), Data::Tensor(tensor)) => {
            outputs.push(tensor.as_network_holds()?);
            return Ok(true);
        }
        (Structure::Tensor(_), number) if let Some(number) = number.clone().into_scalar() => {
            outputs.push(Tensor::from_values(host, number.dtype(), &[], [number])?);
            return Ok(true);
        }
        (Structure::List(ours), Data::List(theirs)) | (Structure::Tuple(ours), Data::Tuple(theirs))
            if ours.len() == theirs.len() =>
        {
            ours.iter().zip(theirs).collect()
        }
        (Structure::Dict(ours), Data::Dict(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).map(|(ours, theirs)| (&ours.1, &theirs.1)).collect()
        }
        (constant, other) => {
            // They are compared as text, so that a NaN equals itself.
            return Ok(other
                .to_structure()
                .is_ok_and(|theirs| format!("{constant:?}") == format!("{theirs:?}")));
        }
    };
    for (ours, theirs) in parts {
        if !flatten(host, ours, theirs, outputs)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The output of `got` that is furthest from `expected`: its name, its error and how it differs.
pub fn compare(got: &Data, expected: &Data) -> Result<(String, f64, String)> {
    let got = got.to_structure().map_err(|what| Error::Model(format!("the result holds {what}")))?;
    let leaves = got.leaves("output");
    let (_, first) = leaves.first().ok_or_else(|| Error::Model("the result holds no tensor".into()))?;
    let expected = outputs_of(first.host(), &got.map(|_| String::new()), expected)?;
    let each = leaves
        .iter()
        .zip(&expected)
        .map(|((name, got), expected)| named_difference(name, &got.as_network_holds()?, expected));
    let Difference { output, error, detail, .. } = worst(each.collect::<Result<_>>()?);
    Ok((output, error, detail))
}

/// The output that is furthest off.
pub(crate) fn worst(differences: Vec<Difference>) -> Difference {
    differences
        .into_iter()
        .reduce(|worst, next| if next.error > worst.error { next } else { worst })
        .unwrap_or_default()
}

pub(crate) fn differences(network: &Network, got: &[Tensor], expected: &[Tensor]) -> Result<Vec<Difference>> {
    let each = network.outputs().iter().zip(got.iter().zip(expected));
    each.map(|(port, (got, expected))| named_difference(&port.name, got, expected)).collect()
}

pub(crate) fn named_difference(output: &str, got: &Tensor, expected: &Tensor) -> Result<Difference> {
    Ok(Difference { output: output.into(), ..difference(got, expected, scales)? })
}

/// As [`differences`], with the rows that depend on the data in any order.
pub(crate) fn differences_as_sets(
    network: &Network,
    padding: &Padding,
    got: &[Tensor],
    expected: &[Tensor],
) -> Result<Vec<Difference>> {
    let aligned = Aligned::new(network, padding, got, expected)?;
    let mut differences = differences(network, &aligned.got, expected)?;
    aligned.count_unmatched(&mut differences);
    Ok(differences)
}

/// A small output, or a small part of one, can be what is left when large values cancel, and then two right programs
/// disagree on it. If only such a part is above `tolerance`, and rounding the network differently moves it about as
/// much, the output is measured as a whole.
pub(crate) fn discount_cancellation(
    host: &dyn Host,
    all: &mut [Difference],
    network: &Network,
    padding: &Padding,
    samples: &[Tensor],
    tolerance: f64,
) -> Result<()> {
    let mut unmoved = None;
    discount_noise(all, tolerance, |seed| {
        let moved = in_last_digits(samples, seed)?;
        let Ok(moved) = eval::run(host, &passes::perturb(network)?, padding, &moved) else { return Ok(None) };
        let unmoved = match &unmoved {
            Some(known) => known,
            None => &*unmoved.insert(eval::run(host, network, padding, samples)?),
        };
        differences(network, &moved, unmoved).map(Some)
    })
}

/// The inputs of the rounding with this number. The first keeps them, and the others move them in their last digits.
pub(crate) fn in_last_digits(samples: &[Tensor], seed: u64) -> host::Result<Vec<Tensor>> {
    let share = |x: &Tensor| x.dtype().and_then(passes::last_place).filter(|_| seed > 0).unwrap_or(0.0);
    samples.iter().map(|x| nudged(x, 2.0 * share(x), seed)).collect()
}

/// As [`discount_cancellation`]. `noise` gives how far the rounding with some number moves each output, if it can tell.
pub(crate) fn discount_noise(
    all: &mut [Difference],
    tolerance: f64,
    mut noise: impl FnMut(u64) -> Result<Option<Vec<Difference>>>,
) -> Result<()> {
    let is_in_doubt =
        |difference: &Difference| difference.overall <= tolerance && tolerance < difference.error;
    for seed in 0..ROUNDINGS {
        if !all.iter().any(is_in_doubt) {
            break;
        }
        for (difference, noise) in all.iter_mut().zip(noise(seed)?.unwrap_or_default()) {
            if is_in_doubt(difference) && noise.error.is_finite() && difference.is_explained_by(&noise) {
                difference.error = difference.overall;
            }
        }
    }
    Ok(())
}

fn difference_as_a_whole(got: &Tensor, expected: &Tensor) -> Result<Difference, host::Error> {
    difference(got, expected, |expected| {
        Tensor::from_values(expected.host(), DType::F32, &[], [parts::whole_scale(expected)?])
    })
}

/// `scales_of` gives what the error of each floating-point element is a share of.
fn difference(
    got: &Tensor,
    expected: &Tensor,
    scales_of: fn(&Tensor) -> Result<Tensor, host::Error>,
) -> Result<Difference, host::Error> {
    if got.ty() != expected.ty() {
        let detail = format!("it is {got}, and should be {expected}");
        return Ok(Difference::new(f64::INFINITY, detail));
    }
    let count = |mask: &Tensor| mask.sum_all(DType::I64)?.item().map(Scalar::to_i64);
    let with_worst = |error: f64, summary: String, badness: &Tensor| {
        Ok(Difference::new(error, summary + &worst_element(got, expected, badness)?))
    };
    if !expected.is_floating_point() {
        let unequal = got.ne(expected)?;
        let all = expected.numel();
        let wrong = count(&unequal)?;
        return with_worst(
            wrong as f64 / all.max(1) as f64,
            format!("{wrong} of its {all} elements differ"),
            &unequal,
        );
    }
    let got = got.to_dtype(DType::F32)?;
    let expected = expected.to_dtype(DType::F32)?;
    let mut gaps = got.sub(&expected)?.abs_()?;
    if !gaps.sum_all(DType::F32)?.item()?.to_f64().is_finite() {
        let same = got.eq(&expected)?.logical_or(&got.isnan()?.logical_and(&expected.isnan()?)?)?;
        gaps = gaps.masked_fill(&same, 0.0)?;
        let unbounded = gaps.isfinite()?.logical_not()?;
        let wrong = count(&unbounded)?;
        if wrong > 0 {
            let summary = format!("{wrong} of its elements are infinite or NaN in just one of the two");
            return with_worst(f64::INFINITY, summary, &unbounded);
        }
    }
    let gap = largest_finite(&gaps)?;
    let largest = parts::whole_scale(&expected)?;
    let is_small = largest < SMALL_OUTPUT;
    // An output that should be zero is wrong by all that it holds.
    let whole = gap / if is_small { largest.max(gap) } else { largest };
    let errors = if gap > 0.0 && !is_small { gaps.div_(&scales_of(&expected)?)? } else { gaps };
    let error = if is_small { whole } else { largest_finite(&errors)?.max(whole) };
    // The two are computed in different types, so they are not quite equal even when they are the same figure.
    let scale =
        if error > whole * 1.001 { "the largest value in one part of it" } else { "its largest value" };
    let difference = with_worst(error, format!("the error is {error:.2e} of {scale}"), &errors)?;
    Ok(Difference { overall: whole.min(gap / SMALL_OUTPUT), gap, is_small, ..difference })
}

/// Both values where `badness` is largest.
fn worst_element(got: &Tensor, expected: &Tensor, badness: &Tensor) -> Result<String, host::Error> {
    if badness.numel() == 0 {
        return Ok(String::new());
    }
    let position = badness.to_dtype(DType::F32)?.argmax()?.item()?.to_i64();
    let mut index = got.size();
    let mut rest = position;
    for size in index.iter_mut().rev() {
        (*size, rest) = (rest % *size, rest / *size);
    }
    let shown = |x: &Tensor| {
        let value = index.iter().try_fold(x.clone(), |x, at| x.select(0, *at))?.item()?;
        host::Result::<_>::Ok(if x.is_floating_point() {
            format!("{:?}", value.to_f64() as f32)
        } else {
            value.to_i64().to_string()
        })
    };
    Ok(format!("; at {index:?} the network has {} and PyTorch has {}", shown(got)?, shown(expected)?))
}
