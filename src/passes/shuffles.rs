//! Shortening chains of reshapes and transposes.

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Layer, Network};

use super::linear::Linear;
use super::rewrite::{copy, made_by, readers, rewrite};
use super::view::{Run, View};
use crate::Result;

/// A chain that leaves the elements in order becomes one reshape or nothing, and two transposes become one.
pub(super) fn cancel(network: &Network) -> Result<Network> {
    rewrite(network, |new, node, inputs| {
        let mut outputs = copy(new, node, inputs)?;
        if !matches!(node.layer, Layer::Reshape(_) | Layer::Transpose(_)) {
            return Ok(outputs);
        }
        let view = View::of(new, &outputs[0]);
        let whole = [Run { size: view.source.count(), stride: Dim::from(1) }];
        if view.length > 1 && view.runs() == whole {
            outputs[0] = Context::new(new).reshape(&view.source, outputs[0].shape())?;
        } else if let (Layer::Transpose(second), Some((Layer::Transpose(first), x))) =
            (&node.layer, made_by(new, &inputs[0]))
        {
            outputs[0] = Context::new(new)
                .permute(&x[0], &second.iter().map(|&axis| first[axis]).collect::<Vec<_>>())?;
        }
        Ok(outputs)
    })
}

/// Moves a shuffle of a linear layer's rows to before the layer, if another is there for it to join. The layer's
/// result is then in place for what follows to be fused into it.
pub(super) fn hoist(network: &Network) -> Result<Network> {
    let readers = readers(network);
    rewrite(network, |new, node, inputs| {
        let (result, last) = (&node.outputs[0], node.outputs[0].rank().saturating_sub(1));
        let moves_rows = match (&node.layer, inputs) {
            (Layer::Transpose(order), _) => order.last() == Some(&last),
            (Layer::Reshape(_), [x]) => x.shape().last() == result.shape().last(),
            _ => false,
        };
        let is_only_reader = || readers[&node.inputs[0].id()] == 1;
        let linear =
            (moves_rows && last > 0 && is_only_reader()).then(|| Linear::of(new, &inputs[0])).flatten();
        let Some(linear) = linear.filter(|linear| View::of(new, &linear.x).runs().len() > 1) else {
            return copy(new, node, inputs);
        };
        let (ctx, x) = (&mut Context::new(new), &linear.x);
        let moved = match &node.layer {
            Layer::Transpose(order) => ctx.permute(x, order)?,
            _ => ctx.reshape(x, &[&result.shape()[..last], &x.shape()[x.rank() - 1..]].concat())?,
        };
        new.set_origin(new.maker(&inputs[0]).map_or(&node.origin, |maker| &maker.origin).clone());
        Ok(vec![linear.apply(&mut Context::new(new), &moved)?])
    })
}
