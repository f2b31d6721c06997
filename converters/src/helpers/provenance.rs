//! What the layers that made a tensor say about its values.

use std::collections::HashSet;

use tch2trt_network::converter::*;

/// Whether `x` is computed from constants alone.
pub(crate) fn is_known(ctx: &Context, x: &Tensor) -> bool {
    let mut seen = HashSet::new();
    let mut pending = vec![x];
    while let Some(x) = pending.pop() {
        if x.weights().is_some() || !seen.insert(x.id()) {
            continue;
        }
        match ctx.producer(x) {
            Some(node) if !node.inputs.is_empty() && Dim::constants(x.shape()).is_some() => {
                pending.extend(&node.inputs);
            }
            _ => return false,
        }
    }
    true
}

/// `x` with a size of 1 for each axis that an `expand` or a `repeat` has stretched from that size.
pub(crate) fn unexpanded(ctx: &mut Context, x: &Tensor) -> Result<Tensor> {
    let Some(node) = ctx.producer(x) else { return Ok(x.clone()) };
    let [source] = &node.inputs[..] else { return Ok(x.clone()) };
    let source = source.clone();
    let long_axes = |x: &Tensor| (0..x.rank()).filter(|&axis| x.size(axis) != 1).collect::<Vec<_>>();
    let long_sizes = |x: &Tensor| long_axes(x).into_iter().map(|axis| x.size(axis)).collect::<Vec<_>>();
    match &node.layer {
        Layer::Slice { start, stride, outside: None, .. } => {
            let is_kept = |axis| stride[axis] == 1 && x.size(axis) == source.size(axis);
            let is_stretched = |axis| stride[axis] == 0 && source.size(axis) == 1;
            let is_broadcast =
                (0..x.rank()).all(|axis| start[axis] == 0 && (is_kept(axis) || is_stretched(axis)));
            if is_broadcast { unexpanded(ctx, &source) } else { Ok(x.clone()) }
        }
        Layer::Reshape(_) if long_sizes(x) == long_sizes(&source) => {
            let narrow = unexpanded(ctx, &source)?;
            if narrow.shape() == source.shape() {
                return Ok(x.clone());
            }
            let mut shape = x.shape().to_vec();
            for (to, from) in long_axes(x).into_iter().zip(long_axes(&source)) {
                shape[to] = narrow.size(from);
            }
            ctx.reshape(&narrow, &shape)
        }
        _ => Ok(x.clone()),
    }
}
