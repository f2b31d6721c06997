//! TensorRT's rules for loops and conditionals.

use crate::layer::Along;
use crate::{DType, Dim, Error, Layer, Network, Node, Relation, Result, Tensor, TensorType, ensure};

pub(super) fn open(
    network: &mut Network,
    trips: &Dim,
    scans: &[Along],
    inputs: &[&Tensor],
) -> Result<Vec<TensorType>> {
    let mut types: Vec<_> = inputs.iter().map(|x| x.ty().clone()).collect();
    ensure!(scans.len() <= types.len(), "a loop scans more tensors than it has");
    network.require(trips, Relation::AtLeast, &1.into())?;
    for (ty, Along { axis, .. }) in types.iter_mut().zip(scans) {
        ensure!(*axis < ty.shape.len(), "{ty} has no axis {axis}");
        network.unify(&ty.shape.remove(*axis), trips)?;
    }
    Ok(types)
}

pub(super) fn open_while(inputs: &[&Tensor]) -> Result<Vec<TensorType>> {
    scalar(inputs, DType::Bool)?;
    Ok(inputs.iter().map(|x| x.ty().clone()).collect())
}

pub(super) fn close(network: &mut Network, stacks: &[Along], inputs: &[&Tensor]) -> Result<Vec<TensorType>> {
    let Some(Node { layer, outputs, .. }) = network.innermost_loop().cloned() else {
        return Err(Error::Invalid("there is no loop to close".into()));
    };
    let (trips, states) = match layer {
        Layer::Loop { trips, scans } => (Some(trips), &outputs[scans.len()..]),
        _ => (None, &outputs[..]),
    };
    ensure!(
        inputs.len() == 1 + states.len() + stacks.len() && *inputs[0] == outputs[0],
        "the loop's end does not fit its start"
    );
    let mut types = states
        .iter()
        .zip(&inputs[1..])
        .map(|(state, next)| unify_types(network, state, next))
        .collect::<Result<Vec<_>>>()?;
    for (x, Along { axis, .. }) in inputs[1 + states.len()..].iter().zip(stacks) {
        let Some((trips, (before, after))) = trips.as_ref().zip(x.shape().split_at_checked(*axis)) else {
            return Err(Error::Invalid(format!("this loop cannot stack {} along axis {axis}", x.ty())));
        };
        types.push(TensorType {
            dtype: x.dtype(),
            shape: [before, std::slice::from_ref(trips), after].concat(),
        });
    }
    Ok(types)
}

pub(super) fn choose(network: &mut Network, inputs: &[&Tensor]) -> Result<Vec<TensorType>> {
    scalar(inputs, DType::Bool)?;
    let (then, otherwise) = inputs[1..].split_at(inputs.len() / 2);
    ensure!(then.len() == otherwise.len(), "a conditional needs as many results from each branch");
    then.iter().zip(otherwise).map(|(a, b)| unify_types(network, a, b)).collect()
}

/// The type of the first input, which must be `dtype` at rank 0.
pub(super) fn scalar(inputs: &[&Tensor], dtype: DType) -> Result<TensorType> {
    let wanted = TensorType { dtype, shape: Vec::new() };
    ensure!(
        inputs.first().is_some_and(|x| *x.ty() == wanted),
        "the layer needs {wanted}, and has {inputs:?}"
    );
    Ok(wanted)
}

fn unify_types(network: &mut Network, a: &Tensor, b: &Tensor) -> Result<TensorType> {
    ensure!(a.dtype() == b.dtype(), "types do not fit: {} and {}", a.ty(), b.ty());
    Ok(TensorType { dtype: a.dtype(), shape: network.unify_shapes(a.shape(), b.shape())? })
}
