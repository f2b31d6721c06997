//! Sizes that depend on the data, as fixed capacities and counts.
//!
//! An axis whose size involves a count is held at the most that the size can be, with its real elements first.
//! The padding after them may hold anything, so each layer that could mix it in is given a neutral value there.
//! Converters know nothing of this: to them a count is one more symbol.

mod capacity;
mod counts;
mod layers;
mod movement;
mod sequences;

use tch2trt_network::converter::Context;
use tch2trt_network::program::{Count, Padding};
use tch2trt_network::{DType, Layer, Network, Node, Origin, Port, Tensor};

use self::capacity::{capacities, clamp, fit, is_padded, refuse};
use self::counts::Counts;
use super::rewrite::{Built, copy, model_error, rewrite_nodes};
use crate::Result;

const STATUS: &str = "status";

/// A network with no counts in its sizes, unless this one has none. Its outputs are the old ones, then their
/// counts, then any status.
pub(super) fn pad(network: &Network) -> Result<Option<(Network, Padding)>> {
    if !network.nodes().iter().any(|node| matches!(node.layer, Layer::Count(_) | Layer::Check(_))) {
        return Ok(None);
    }
    let mut padder = Padder::default();
    let (mut new, outputs) = rewrite_nodes(network, |new, node, inputs| padder.node(new, node, inputs))?;
    new.set_origin(Origin::new("the model's result", "", None).into());
    let padding = padder.finish(&mut new, network.outputs(), &outputs).map_err(model_error)?;
    Ok(Some((new, padding)))
}

#[derive(Default)]
struct Padder {
    counts: Counts,
    /// The message of each check, and whether it holds.
    checks: Vec<(String, Tensor)>,
}

impl Padder {
    fn node(&mut self, new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
        let ctx = &mut Context::new(new);
        match (&node.layer, inputs) {
            (Layer::Count(symbol), [value]) => {
                // A count past its capacity is reported, and the run must stay within bounds until then.
                let value = clamp(ctx, value, symbol.max)?;
                self.counts.define(symbol, &value);
                Ok(vec![value])
            }
            (Layer::Check(failure), [holds]) => {
                self.checks.push((failure.clone(), holds.clone()));
                Ok(vec![holds.clone()])
            }
            (Layer::Size(dim), _) => Ok(vec![self.counts.size(ctx, dim)?]),
            (Layer::Slice { start, .. }, _) if is_padded(start) => {
                Ok(vec![movement::slice(&mut self.counts, ctx, node, inputs)?])
            }
            (Layer::Plugin(call), _) if is_padded(&call.sizes) => refuse(),
            _ if !node.inputs.iter().chain(&node.outputs).any(|x| is_padded(x.shape())) => {
                copy(new, node, inputs)
            }
            _ => {
                let outputs = layers::pad(&mut self.counts, new, node, inputs)?;
                let fitted =
                    |(old, x): (&Tensor, Tensor)| fit(&mut Context::new(new), &x, &capacities(old.shape()));
                node.outputs.iter().zip(outputs).map(fitted).collect()
            }
        }
    }

    fn finish(mut self, new: &mut Network, ports: &[Port], outputs: &[Tensor]) -> Built<Padding> {
        let mut padding = Padding::default();
        let mut auxiliary = Vec::new();
        for (Port { name, tensor, .. }, x) in ports.iter().zip(outputs) {
            let ctx = &mut Context::new(new);
            for (axis, dim) in tensor.shape().iter().enumerate().filter(|(_, dim)| dim.depends_on_data()) {
                let count = Count::new(name, axis);
                auxiliary.push((count.count.clone(), self.counts.size(ctx, dim)?));
                padding.counts.push(count);
            }
            let zeroed = self.counts.masked(ctx, x, tensor.shape(), 0..x.rank(), 0)?;
            new.add_output(name, &zeroed)?;
        }
        if !self.checks.is_empty() {
            let ctx = &mut Context::new(new);
            let mut status = ctx.cast(0, DType::I32)?;
            for (index, (_, holds)) in self.checks.iter().enumerate().rev() {
                status = ctx.select(holds, status, index as i64 + 1)?;
            }
            let is_taken = |name: &String| new.inputs().iter().chain(ports).any(|port| port.name == *name);
            let name =
                (0..).map(|marks| format!("{STATUS}{}", "_".repeat(marks))).find(|name| !is_taken(name));
            auxiliary.extend(name.clone().map(|name| (name, status)));
            padding.status = name;
            padding.failures = self.checks.into_iter().map(|(failure, _)| failure).collect();
        }
        auxiliary.iter().try_for_each(|(name, x)| new.add_output(name, x))?;
        Ok(padding)
    }
}
