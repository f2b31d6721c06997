//! How large a mask's values can be, whatever the inputs are.

use tch2trt_network::layer::{Binary, Reduce};
use tch2trt_network::{DType, Layer, Tensor};

use crate::passes::graph::Graph;

/// A tensor's producers are followed this far back.
const DEPTH: usize = 10;

/// A bound on the magnitude of the elements of `x`, if they are sure to be finite.
pub(super) fn largest_magnitude(graph: Graph, x: &Tensor) -> Option<f64> {
    within(graph, x, DEPTH)
}

fn within(graph: Graph, x: &Tensor, depth: usize) -> Option<f64> {
    if x.dtype() == DType::Bool {
        return Some(1.0);
    }
    let depth = depth.checked_sub(1)?;
    let of = |x: &Tensor| within(graph, x, depth);
    let node = graph.producer(x)?;
    let bound = match (&node.layer, &node.inputs[..]) {
        (Layer::Constant(weights), _) => {
            weights.values().map(|value| value.to_f64().abs()).max_by(f64::total_cmp)?
        }
        (Layer::Select, [_, then, otherwise]) => of(then)?.max(of(otherwise)?),
        (Layer::Binary(Binary::Add | Binary::Sub), [a, b]) => of(a)? + of(b)?,
        (Layer::Binary(Binary::Mul), [a, b]) => of(a)? * of(b)?,
        (Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice { .. } | Layer::Cast(_), [x]) => of(x)?,
        (Layer::Reduce { op: Reduce::Max, .. }, [x]) | (Layer::Gather { .. }, [x, _]) => of(x)?,
        _ => return None,
    };
    let largest_finite = match x.dtype() {
        DType::F32 => f32::MAX.into(),
        DType::BF16 => 3.389e38,
        _ => 65504.0,
    };
    if bound <= largest_finite { Some(bound) } else { None }
}
