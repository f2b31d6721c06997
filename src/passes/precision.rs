//! The precision pass: moves the work that can bear it from fp32 to fp16 or bf16.
//!
//! Convolutions, matrix products and lookups in large tables always move. Pointwise work follows its
//! inputs, so what is computed from fp32 inputs or from positions stays fp32 until it meets one of those.
//! Statistics, and whatever the samples show not to fit, stay fp32.

use std::collections::{HashMap, HashSet};

use tch2trt_network::layer::{Binary, Unary};
use tch2trt_network::{DType, Layer, Network, Node, Tensor, TensorId};

use super::rewrite::{Built, cast, rewrite};
use super::simplify::prune;
use crate::Result;
use crate::eval::evaluate;

const F16_MAX: f64 = 65504.0;
/// How much larger than on the samples an activation may get before it overflows.
const HEADROOM: f64 = 4.0;
/// Below this, fp16 loses digits.
const F16_SMALLEST_NORMAL: f64 = 6.1e-5;
/// A constant with this many elements is weights rather than coordinates.
const LARGE_TABLE: i64 = 1 << 14;

enum Policy {
    Reduced,
    /// Reduced if its inputs already are.
    Follow,
    /// In fp32, with the result reduced again if its input was.
    Island,
    Full,
}

pub(crate) fn reduce_precision(
    network: &Network,
    reduced: DType,
    samples: &[tch::Tensor],
) -> Result<Network> {
    let mut peaks = HashMap::new();
    if reduced == DType::F16 {
        evaluate(network, samples, &mut |tensor, value| {
            if tensor.dtype() == DType::F32 && value.numel() > 0 {
                peaks.insert(tensor.id(), crate::verify::largest_finite(value)?);
            }
            Ok(())
        })?;
    }
    let mut pass = Pass { reduced, peaks, undecided: HashSet::new(), casts: HashMap::new() };
    prune(&rewrite(network, |new, node, inputs| pass.node(new, node, inputs))?)
}

struct Pass {
    reduced: DType,
    /// The largest finite magnitude of each of the old network's tensors, if the range is a concern.
    peaks: HashMap<TensorId, f64>,
    /// The old network's constants and rearrangements of them, which take the type of what they meet.
    undecided: HashSet<TensorId>,
    casts: HashMap<(TensorId, DType), Tensor>,
}

impl Pass {
    fn node(&mut self, new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
        let floats = || node.inputs.iter().zip(inputs).filter(|(old, _)| old.dtype() == DType::F32);
        let decided: Vec<_> =
            floats().filter(|(old, _)| !self.undecided.contains(&old.id())).map(|(_, x)| x.dtype()).collect();
        let arrives_reduced = !decided.is_empty() && decided.iter().all(|dtype| *dtype == self.reduced);
        if decided.is_empty() && rearranges(&node.layer) && !is_table_lookup(node) {
            self.undecided.extend(node.outputs.iter().map(Tensor::id));
        }
        let (inside, after) = match policy(node, self.reduced) {
            _ if !self.fits(node) => (false, false),
            Policy::Reduced => (true, true),
            Policy::Follow => (arrives_reduced, arrives_reduced),
            Policy::Island => (false, arrives_reduced),
            Policy::Full => (false, false),
        };
        let dtype = if inside { self.reduced } else { DType::F32 };
        let inputs = node.inputs.iter().zip(inputs).map(|(old, x)| match old.dtype() {
            DType::F32 => self.cast(new, x, dtype),
            _ => Ok(x.clone()),
        });
        let inputs = inputs.collect::<Built<Vec<_>>>()?;
        let mut layer = node.layer.clone();
        if let Layer::Plugin(call) = &mut layer {
            call.outputs.iter_mut().filter(|ty| ty.dtype == DType::F32).for_each(|ty| ty.dtype = dtype);
        }
        let mut outputs = new.add(layer, &inputs.iter().collect::<Vec<_>>())?;
        if after && !inside {
            outputs[0] = self.cast(new, &outputs[0], self.reduced)?;
        }
        Ok(outputs)
    }

    fn cast(&mut self, new: &mut Network, x: &Tensor, dtype: DType) -> Built<Tensor> {
        if !self.casts.contains_key(&(x.id(), dtype)) {
            self.casts.insert((x.id(), dtype), cast(new, x, dtype)?);
        }
        Ok(self.casts[&(x.id(), dtype)].clone())
    }

    fn fits(&self, node: &Node) -> bool {
        let is_bias = |x: &Tensor| {
            matches!(node.layer, Layer::Convolution { .. } | Layer::Deconvolution { .. })
                && node.inputs.get(2) == Some(x)
        };
        node.inputs.iter().chain(&node.outputs).all(|x| {
            let peak = self.peaks.get(&x.id()).copied().unwrap_or(0.0);
            let limit = if x.weights().is_some() { F16_MAX } else { F16_MAX / HEADROOM };
            peak <= limit && (peak == 0.0 || peak >= F16_SMALLEST_NORMAL || is_bias(x))
        })
    }
}

fn policy(node: &Node, reduced: DType) -> Policy {
    match &node.layer {
        Layer::Plugin(call) if call.takes_f16 && reduced == DType::F16 => Policy::Follow,
        Layer::Convolution { .. } | Layer::Deconvolution { .. } | Layer::MatMul { .. } => Policy::Reduced,
        _ if is_table_lookup(node) => Policy::Reduced,
        Layer::Normalization { .. } => Policy::Island,
        // A square is the start of a variance or a norm.
        Layer::Binary(Binary::Mul) if node.inputs[0] == node.inputs[1] => Policy::Full,
        Layer::Binary(Binary::Pow | Binary::FloorDiv) => Policy::Full,
        Layer::Unary(Unary::Abs | Unary::Neg | Unary::Erf | Unary::Sign) => Policy::Follow,
        Layer::Activation(_) | Layer::ParametricRelu | Layer::Binary(_) | Layer::Softmax { .. } => {
            Policy::Follow
        }
        Layer::Pooling { .. } | Layer::Resize { .. } => Policy::Follow,
        other if rearranges(other) => Policy::Follow,
        _ => Policy::Full,
    }
}

fn rearranges(layer: &Layer) -> bool {
    matches!(
        layer,
        Layer::Constant(_)
            | Layer::Reshape(_)
            | Layer::Transpose(_)
            | Layer::Slice { .. }
            | Layer::Concat { .. }
            | Layer::Select
            | Layer::Gather { .. }
            | Layer::GatherElements { .. }
            | Layer::ScatterElements { .. }
    )
}

fn is_table_lookup(node: &Node) -> bool {
    let large = |table: &Tensor| table.weights().is_some_and(|weights| weights.count() as i64 >= LARGE_TABLE);
    matches!(node.layer, Layer::Gather { .. }) && large(&node.inputs[0])
}
