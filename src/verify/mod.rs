//! Comparing a network's outputs with PyTorch's.

mod diagnosis;

pub use diagnosis::{Deviation, Diagnosis, Loss};
pub(crate) use diagnosis::{diagnose, first_difference};
use tch::{Kind, TchError, Tensor};
use tch2trt_network::{DType, Network};
use tch2trt_tensorrt::manifest::Structure;

use crate::frontend::{Data, Module};
use crate::inputs::Inputs;
use crate::{Error, Result, tensors};

/// An output that is smaller than this everywhere is measured against this.
const SMALLEST_SCALE: f64 = 1e-2;

/// How one output differs from PyTorch's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Difference {
    pub(crate) output: String,
    /// Infinite if the types, the shapes or the non-finite values differ.
    pub(crate) error: f64,
    pub(crate) detail: String,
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

/// The output of `network` that is furthest from `expected`.
pub(crate) fn compare(network: &Network, got: &[Tensor], expected: &[Tensor]) -> Result<Difference> {
    let worse = |worst: Difference, next: Difference| if next.error > worst.error { next } else { worst };
    Ok(differences(network, got, expected)?.into_iter().fold(Difference::default(), worse))
}

pub(crate) fn differences(network: &Network, got: &[Tensor], expected: &[Tensor]) -> Result<Vec<Difference>> {
    let each = network.outputs().iter().zip(got.iter().zip(expected));
    each.map(|(port, (got, expected))| {
        Ok(difference(got, expected).map(|(error, detail)| Difference {
            output: port.name.clone(),
            error,
            detail,
        })?)
    })
    .collect()
}

fn difference(got: &Tensor, expected: &Tensor) -> Result<(f64, String), TchError> {
    if tensors::type_of(got) != tensors::type_of(expected) {
        return Ok((
            f64::INFINITY,
            format!("it is {}, and should be {}", tensors::describe(got), tensors::describe(expected)),
        ));
    }
    let count = |mask: &Tensor| mask.f_sum(Kind::Int64)?.f_int64_value(&[]);
    let with_worst = |summary: String, badness: &Tensor| {
        Ok::<_, TchError>(summary + &worst_element(got, expected, badness)?)
    };
    if !expected.is_floating_point() {
        let (unequal, all) = (got.f_ne_tensor(expected)?, expected.numel());
        let wrong = count(&unequal)?;
        return Ok((
            wrong as f64 / all.max(1) as f64,
            with_worst(format!("{wrong} of its {all} elements differ"), &unequal)?,
        ));
    }
    let (got, expected) = (got.f_to_kind(Kind::Float)?, expected.f_to_kind(Kind::Float)?);
    let same =
        got.f_eq_tensor(&expected)?.f_logical_or(&got.f_isnan()?.f_logical_and(&expected.f_isnan()?)?)?;
    let gaps = got.f_sub(&expected)?.f_masked_fill(&same, 0.0)?.f_abs()?;
    let unbounded = gaps.f_isfinite()?.f_logical_not()?;
    match count(&unbounded)? {
        0 => {
            let error = largest_finite(&gaps)? / largest_finite(&expected)?.max(SMALLEST_SCALE);
            Ok((error, with_worst(format!("the error is {error:.2e} of its largest value"), &gaps)?))
        }
        wrong => Ok((
            f64::INFINITY,
            with_worst(
                format!("{wrong} of its elements are infinite or NaN in just one of the two"),
                &unbounded,
            )?,
        )),
    }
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

/// The largest finite magnitude in `x`, or 0.
pub(crate) fn largest_finite(x: &Tensor) -> Result<f64, TchError> {
    if x.numel() == 0 {
        return Ok(0.0);
    }
    let (low, high) = x.f_aminmax(None, false)?;
    let (low, high) = (low.f_double_value(&[])?, high.f_double_value(&[])?);
    if low.is_finite() && high.is_finite() {
        Ok(high.max(-low))
    } else {
        largest_finite(&x.f_nan_to_num(0.0, 0.0, 0.0)?)
    }
}
