//! Sizes that depend on the data, as fixed capacities and counts.
//!
//! An axis whose size involves a count is held at the most that the size can be, with its real elements first.
//! The padding after them may hold anything, so each layer that could mix it in is given a neutral value there.
//! Converters know nothing of this: to them a count is one more symbol.

mod layers;
mod movement;

use std::collections::HashMap;

use tch2trt_network::converter::{Context, Operand};
use tch2trt_network::layer::Binary;
use tch2trt_network::{DType, Dim, Expr, Layer, Network, Node, Operator, Origin, Port, Tensor};
use tch2trt_tensorrt::manifest::{Count, Padding};

use super::rewrite::{Built, copy, rewrite_nodes, whole};
use crate::Result;

const STATUS: &str = "status";

/// A network with no counts in its sizes. Its outputs are the old ones, then their counts, then any status.
pub(super) fn pad(network: &Network) -> Result<(Network, Padding)> {
    if !network.nodes().iter().any(|node| matches!(node.layer, Layer::Count(_) | Layer::Check(_))) {
        return Ok((network.clone(), Padding::default()));
    }
    let mut pass = Pass::default();
    let (mut new, outputs) = rewrite_nodes(network, |new, node, inputs| pass.node(new, node, inputs))?;
    new.set_origin(Origin::new("the model's result", "", None).into());
    let padding = pass.finish(&mut new, network.outputs(), &outputs).map_err(whole)?;
    Ok((new, padding))
}

#[derive(Default)]
struct Pass {
    /// Sizes as `I64` tensors of rank 0.
    sizes: HashMap<Dim, Tensor>,
    checks: Vec<(String, Tensor)>,
}

impl Pass {
    fn node(&mut self, new: &mut Network, node: &Node, inputs: &[Tensor]) -> Built<Vec<Tensor>> {
        let ctx = &mut Context::new(new);
        match (&node.layer, inputs) {
            (Layer::Count(symbol), [value]) => {
                // A count past its capacity is reported, and the run must stay within bounds until then.
                let value = clamp(ctx, value, symbol.max)?;
                self.sizes.insert(symbol.clone().into(), value.clone());
                Ok(vec![value])
            }
            (Layer::Check(failure), [holds]) => {
                self.checks.push((failure.clone(), holds.clone()));
                Ok(vec![holds.clone()])
            }
            (Layer::Size(dim), _) => Ok(vec![self.size(ctx, dim)?]),
            (Layer::Slice { start, .. }, _) if is_padded(start) => Ok(vec![self.slice(ctx, node, inputs)?]),
            (Layer::Plugin(call), _) if is_padded(&call.sizes) => layers::refuse(),
            _ if !node.inputs.iter().chain(&node.outputs).any(|x| is_padded(x.shape())) => {
                copy(new, node, inputs)
            }
            _ => {
                let outputs = self.layer(new, node, inputs)?;
                let fitted =
                    |(old, x): (&Tensor, Tensor)| fit(&mut Context::new(new), &x, &capacities(old.shape()));
                node.outputs.iter().zip(outputs).map(fitted).collect()
            }
        }
    }

    fn finish(mut self, new: &mut Network, ports: &[Port], outputs: &[Tensor]) -> Built<Padding> {
        let (mut padding, mut auxiliary) = (Padding::default(), Vec::new());
        for (Port { name, tensor, .. }, x) in ports.iter().zip(outputs) {
            let ctx = &mut Context::new(new);
            for (axis, dim) in tensor.shape().iter().enumerate().filter(|(_, dim)| dim.depends_on_data()) {
                let count = Count::new(name, axis);
                auxiliary.push((count.count.clone(), self.size(ctx, dim)?));
                padding.counts.push(count);
            }
            let zeroed = self.masked(ctx, x, tensor.shape(), 0..x.rank(), 0)?;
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
            (padding.status, padding.failures) =
                (name, self.checks.into_iter().map(|(failure, _)| failure).collect());
        }
        auxiliary.iter().try_for_each(|(name, x)| new.add_output(name, x))?;
        Ok(padding)
    }

    fn size(&mut self, ctx: &mut Context, dim: &Dim) -> Built<Tensor> {
        if let Some(known) = self.sizes.get(dim) {
            return Ok(known.clone());
        }
        let value = match dim.expr() {
            Expr::Apply(operator, left, right) if dim.depends_on_data() => {
                let (a, mut b) = (self.size(ctx, &left)?, self.size(ctx, &right)?);
                if operator == Operator::FloorDiv && right.constant().is_none() {
                    b = ctx.equal(&b, 0).and_then(|zero| ctx.select(&zero, i64::MAX, b))?;
                }
                let op = match operator {
                    Operator::Add => Binary::Add,
                    Operator::Mul => Binary::Mul,
                    Operator::FloorDiv => Binary::FloorDiv,
                    Operator::Min => Binary::Min,
                    Operator::Max => Binary::Max,
                };
                ctx.binary(op, a, b)?
            }
            _ => ctx.cast(dim, DType::I64)?,
        };
        self.sizes.insert(dim.clone(), value.clone());
        Ok(value)
    }

    /// `x`, whose real shape is `shape`, with `value` in its padding along `axes`.
    fn masked(
        &mut self,
        ctx: &mut Context,
        x: &Tensor,
        shape: &[Dim],
        axes: impl IntoIterator<Item = usize>,
        value: impl Into<Operand>,
    ) -> Built<Tensor> {
        let (value, mut x) = (ctx.cast(value, x.dtype())?, x.clone());
        for axis in axes {
            if shape[axis].depends_on_data() || shape[axis] != x.size(axis) {
                let (positions, size) = (ctx.iota(x.size(axis))?, self.size(ctx, &shape[axis])?);
                let is_real =
                    ctx.less(positions, size).and_then(|is_real| ctx.along(&is_real, axis, x.rank()))?;
                x = ctx.select(&is_real, x, &value)?;
            }
        }
        Ok(x)
    }
}

fn is_padded(shape: &[Dim]) -> bool {
    shape.iter().any(Dim::depends_on_data)
}

fn capacity(dim: &Dim) -> Dim {
    if dim.depends_on_data() { dim.bounds().1.max(1).into() } else { dim.clone() }
}

fn capacities(shape: &[Dim]) -> Vec<Dim> {
    shape.iter().map(capacity).collect()
}

/// `x` with less or more padding. Sizes that are equal when the engine runs can have different capacities.
fn fit(ctx: &mut Context, x: &Tensor, shape: &[Dim]) -> Built<Tensor> {
    if x.shape().iter().zip(shape).all(|(from, to)| from.less_than(to) == 0) {
        return (0..x.rank()).try_fold(x.clone(), |x, axis| ctx.slice(&x, axis, 0, &shape[axis], 1));
    } else if x.count() == 0 {
        return ctx.full(shape, 0, x.dtype());
    }
    let amounts: Vec<_> = x.shape().iter().zip(shape).map(|(from, to)| (0.into(), to - from)).collect();
    ctx.pad(x, &amounts, 0)
}

/// `x` within `0..=most`.
fn clamp(ctx: &mut Context, x: &Tensor, most: impl Into<Operand>) -> Built<Tensor> {
    ctx.min(x, most).and_then(|x| ctx.max(x, 0))
}
