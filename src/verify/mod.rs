//! Comparing a network's outputs with PyTorch's.

mod diagnosis;
mod parts;
mod tables;

pub use diagnosis::{Deviation, Diagnosis, Loss};
pub(crate) use diagnosis::{diagnose, first_difference};
pub(crate) use parts::scales;
pub(crate) use tables::Aligned;
use tch::{Kind, TchError, Tensor};
use tch2trt_network::{DType, Network};
use tch2trt_tensorrt::manifest::{Padding, Structure};

use crate::eval::largest_finite;
use crate::frontend::{Data, Module};
use crate::inputs::Inputs;
use crate::{Error, Result, eval, passes, tensors};

/// An error up to this many times what another rounding makes of the same output is put down to rounding.
const ROUNDING_MARGIN: f64 = 8.0;

/// How one output differs from PyTorch's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Difference {
    pub(crate) output: String,
    /// Infinite if the types, the shapes or the non-finite values differ.
    pub(crate) error: f64,
    pub(crate) detail: String,
    /// The error as a share of the whole output's largest value, which is never more than `error`.
    pub(crate) overall: f64,
}

impl Difference {
    fn new(error: f64, detail: String) -> Self {
        Self { output: String::new(), error, detail, overall: error }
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

/// What PyTorch computes from `values`, in the order of the outputs that `result` names.
pub(crate) fn reference(
    module: &Module,
    inputs: &Inputs,
    values: &[Tensor],
    result: &Structure,
) -> Result<Vec<Tensor>> {
    let mut outputs = Vec::new();
    match flatten(result, &run(module, inputs, values)?, &mut outputs) {
        Some(()) => Ok(outputs),
        None => Err(Error::Mismatch {
            output: "output".into(),
            detail: "the structures differ".into(),
            origin: None,
        }),
    }
}

pub(crate) fn run(module: &Module, inputs: &Inputs, values: &[Tensor]) -> Result<Data> {
    // The model may write to its inputs.
    let arguments = inputs.arguments_with(&values.iter().map(Tensor::copy).collect::<Vec<_>>());
    module
        .forward(&arguments)
        .map_err(|message| Error::Model(format!("PyTorch cannot run the model on these inputs: {message}")))
}

fn flatten(ours: &Structure, theirs: &Data, outputs: &mut Vec<Tensor>) -> Option<()> {
    match (ours, theirs) {
        (Structure::Tensor(_), Data::Tensor(tensor)) => outputs.push(tensor.shallow_clone()),
        (Structure::Tensor(_), Data::Int(value)) => outputs.push(Tensor::from(*value)),
        (Structure::Tensor(_), Data::Float(value)) => outputs.push(Tensor::from(*value as f32)),
        (Structure::Tensor(_), Data::Bool(value)) => outputs.push(Tensor::from(*value)),
        (Structure::List(ours), Data::List(theirs)) | (Structure::Tuple(ours), Data::Tuple(theirs)) => {
            (ours.len() == theirs.len()).then_some(())?;
            ours.iter().zip(theirs).try_for_each(|(ours, theirs)| flatten(ours, theirs, outputs))?;
        }
        (Structure::Dict(ours), Data::Dict(theirs)) => {
            (ours.len() == theirs.len()).then_some(())?;
            ours.iter().zip(theirs).try_for_each(|(ours, theirs)| flatten(&ours.1, &theirs.1, outputs))?;
        }
        (constant, other) => {
            let theirs = other.to_structure().ok()?.try_map("", &mut |_, _| Err::<String, _>(())).ok()?;
            // As text, so that a NaN equals itself.
            (format!("{constant:?}") == format!("{theirs:?}")).then_some(())?;
        }
    }
    Some(())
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
    each.map(|(port, (got, expected))| {
        Ok(Difference { output: port.name.clone(), ..difference(got, expected, scales)? })
    })
    .collect()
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

/// A small part of an output can be what is left when large values cancel, and then two right programs disagree on
/// it. If only such a part is above `tolerance`, and rounding the network differently moves it about as much, the
/// output is measured as a whole.
pub(crate) fn excuse_rounding(
    all: &mut [Difference],
    network: &Network,
    padding: &Padding,
    samples: &[Tensor],
    tolerance: f64,
) -> Result<()> {
    let is_in_doubt =
        |difference: &Difference| difference.overall <= tolerance && tolerance < difference.error;
    if !all.iter().any(is_in_doubt) {
        return Ok(());
    }
    let Ok(moved) = eval::run(&passes::perturb(network)?, padding, samples) else { return Ok(()) };
    let noise = differences(network, &moved, &eval::run(network, padding, samples)?)?;
    for (difference, noise) in all.iter_mut().zip(noise) {
        if is_in_doubt(difference) && difference.error <= ROUNDING_MARGIN * noise.error {
            difference.error = difference.overall;
        }
    }
    Ok(())
}

fn difference_as_a_whole(got: &Tensor, expected: &Tensor) -> Result<Difference, TchError> {
    difference(got, expected, |expected| Ok(Tensor::from(parts::whole_scale(expected)? as f32)))
}

/// `scales_of` gives what the error of each floating-point element is a share of.
fn difference(
    got: &Tensor,
    expected: &Tensor,
    scales_of: fn(&Tensor) -> Result<Tensor, TchError>,
) -> Result<Difference, TchError> {
    if tensors::type_of(got) != tensors::type_of(expected) {
        let detail =
            format!("it is {}, and should be {}", tensors::describe(got), tensors::describe(expected));
        return Ok(Difference::new(f64::INFINITY, detail));
    }
    let count = |mask: &Tensor| mask.f_sum(Kind::Int64)?.f_int64_value(&[]);
    let with_worst = |error: f64, summary: String, badness: &Tensor| {
        Ok(Difference::new(error, summary + &worst_element(got, expected, badness)?))
    };
    if !expected.is_floating_point() {
        let unequal = got.f_ne_tensor(expected)?;
        let all = expected.numel();
        let wrong = count(&unequal)?;
        return with_worst(
            wrong as f64 / all.max(1) as f64,
            format!("{wrong} of its {all} elements differ"),
            &unequal,
        );
    }
    let got = got.f_to_kind(Kind::Float)?;
    let expected = expected.f_to_kind(Kind::Float)?;
    let same =
        got.f_eq_tensor(&expected)?.f_logical_or(&got.f_isnan()?.f_logical_and(&expected.f_isnan()?)?)?;
    let gaps = got.f_sub(&expected)?.f_masked_fill(&same, 0.0)?.f_abs()?;
    let unbounded = gaps.f_isfinite()?.f_logical_not()?;
    let wrong = count(&unbounded)?;
    if wrong > 0 {
        let summary = format!("{wrong} of its elements are infinite or NaN in just one of the two");
        return with_worst(f64::INFINITY, summary, &unbounded);
    }
    let overall = largest_finite(&gaps)? / parts::whole_scale(&expected)?;
    let errors = if overall > 0.0 { gaps.f_div(&scales_of(&expected)?)? } else { gaps };
    let error = largest_finite(&errors)?.max(overall);
    // The two are computed in different types, so they are not quite equal even when they are the same figure.
    let scale =
        if error > overall * 1.001 { "the largest value in one part of it" } else { "its largest value" };
    Ok(Difference { overall, ..with_worst(error, format!("the error is {error:.2e} of {scale}"), &errors)? })
}

/// Both values where `badness` is largest.
fn worst_element(got: &Tensor, expected: &Tensor, badness: &Tensor) -> Result<String, TchError> {
    if badness.numel() == 0 {
        return Ok(String::new());
    }
    let (mut flat, mut index) =
        (badness.f_to_kind(Kind::Float)?.f_argmax(None, false)?.f_int64_value(&[])?, got.size());
    for size in index.iter_mut().rev() {
        (*size, flat) = (flat % *size, flat / *size);
    }
    let shown = |x: &Tensor| {
        if x.is_floating_point() {
            x.f_double_value(&index).map(|value| format!("{:?}", value as f32))
        } else {
            x.f_int64_value(&index).map(|value| value.to_string())
        }
    };
    Ok(format!("; at {index:?} the network has {} and PyTorch has {}", shown(got)?, shown(expected)?))
}

#[cfg(test)]
mod tests {
    use tch::kind::FLOAT_CPU;

    use super::*;

    #[test]
    fn a_wrong_score_beside_large_boxes_is_no_rounding() {
        let mut network = Network::default();
        let input = Tensor::linspace(0.2, 0.9, 80, FLOAT_CPU).view([16, 5]);
        let x = network.add_input("x", tensors::type_of(&input).unwrap()).unwrap();
        let factors = tensors::to_weights(&Tensor::from_slice(&[1e5_f32, 1e5, 1e5, 1e5, 1.0])).unwrap();
        let factors = network.add_one(tch2trt_network::Layer::Constant(factors), &[]).unwrap();
        let y = tch2trt_network::converter::Context::new(&mut network).mul(x, factors).unwrap();
        network.add_output("y", &y).unwrap();

        let samples = [input];
        let got = eval::run(&network, &Padding::default(), &samples).unwrap();
        let expected = [&got[0] + Tensor::from_slice(&[0.0_f32, 0.0, 0.0, 0.0, 0.01])];
        let mut all = differences(&network, &got, &expected).unwrap();
        excuse_rounding(&mut all, &network, &Padding::default(), &samples, 1e-3).unwrap();
        assert!(all[0].overall < 1e-6 && all[0].error > 0.01, "{all:?}");
    }
}
