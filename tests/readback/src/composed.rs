//! Layers that only NVIDIA's parser makes, by the formulas in NvInfer.h.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Activation, Binary, Unary};
use tch2trt_network::{DType, Dim, Layer, Result, Tensor, unsupported};

use crate::definition::RawLayer;
use crate::reader::Reader;

impl Reader<'_> {
    pub(crate) fn composed(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let inputs = self.inputs(layer)?;
        let x = &inputs[0];
        match &*layer.kind {
            "Activation" => activation(&mut self.ctx(), layer, x),
            "Gather" | "Scatter" => by_coordinates(&mut self.ctx(), layer, &inputs),
            "Padding" => {
                let amounts = layer
                    .ints("before")
                    .into_iter()
                    .zip(layer.ints("after"))
                    .map(|(before, after)| (before.into(), after.into()));
                self.ctx().pad(x, &amounts.collect::<Vec<_>>(), 0)
            }
            "Squeeze" if !layer.has_input(1) => {
                let axes: Vec<_> = (0..x.rank()).filter(|axis| x.size(*axis) == 1).collect();
                self.ctx().squeeze(x, &axes)
            }
            "Squeeze" => {
                let axes =
                    self.ints(layer, 1)?.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
                self.ctx().squeeze(x, &axes)
            }
            "Unsqueeze" => {
                let mut axes = self.ints(layer, 1)?;
                let rank = (x.rank() + axes.len()) as i64;
                axes.sort_by_key(|axis| axis.rem_euclid(rank));
                axes.into_iter()
                    .try_fold(x.clone(), |x, axis| self.ctx().unsqueeze(&x, axis.rem_euclid(rank) as usize))
            }
            _ => [("scale", Binary::Mul), ("shift", Binary::Add), ("power", Binary::Pow)]
                .into_iter()
                .try_fold(x.clone(), |x, (key, op)| {
                    let weights = layer.weights(key, None)?;
                    let mut ctx = self.ctx();
                    if weights.count() == 0 {
                        return Ok(x);
                    }
                    let axis = layer.choose("mode", &[("UNIFORM", 0), ("CHANNEL", layer.axis())])?;
                    let values = ctx
                        .layer(Layer::Constant(weights), &[])
                        .and_then(|values| ctx.along(&values, axis, x.rank()))?;
                    ctx.binary(op, x, values)
                }),
        }
    }
}

fn activation(ctx: &mut Context, layer: &RawLayer, x: &Tensor) -> Result<Tensor> {
    let alpha = layer.float("alpha");
    let beta = layer.float("beta");
    match layer.text("op") {
        "SELU" => ctx.activation(x, Activation::Elu { alpha }).and_then(|elu| ctx.mul(elu, beta)),
        "THRESHOLDED_RELU" => ctx.greater(x, alpha).and_then(|above| ctx.select(&above, x, 0)),
        "SOFTSIGN" => {
            ctx.unary(Unary::Abs, x).and_then(|size| ctx.add(size, 1)).and_then(|below| ctx.div(x, below))
        }
        "SOFTPLUS" => {
            let sum = ctx.mul(x, beta).and_then(|x| ctx.unary(Unary::Exp, &x)).and_then(|x| ctx.add(x, 1))?;
            ctx.unary(Unary::Log, &sum).and_then(|log| ctx.mul(log, alpha))
        }
        other => unsupported!("Activation {other}"),
    }
}

/// A gather or a scatter whose indices hold coordinates along their last axis.
fn by_coordinates(ctx: &mut Context, layer: &RawLayer, inputs: &[Tensor]) -> Result<Tensor> {
    let x = &inputs[0];
    let indices = &inputs[1];
    let last = inputs[1].rank() - 1;
    let Some(depth) =
        indices.size(last).constant().filter(|_| layer.kind == "Scatter" || layer.int("batch") == 0)
    else {
        unsupported!("Gather with elementwise axes");
    };
    let rows = (0..depth).try_fold(ctx.cast(0, DType::I64)?, |rows, axis| {
        let outer = ctx.mul(rows, x.size(axis as usize))?;
        let index = ctx.pick(indices, last, axis)?;
        ctx.add(outer, index)
    })?;
    let table = ctx.flatten(x, 0..depth as usize)?;
    let Some(updates) = inputs.get(2) else { return ctx.gather(&table, 0, &rows) };
    let shape: Vec<Dim> = [&[rows.count()], &table.shape()[1..]].concat();
    let rows = ctx.along(&rows, 0, shape.len()).and_then(|rows| ctx.expand(&rows, &shape))?;
    let updates = ctx.reshape(updates, &shape)?;
    ctx.scatter(&table, 0, &rows, &updates).and_then(|table| ctx.reshape(&table, x.shape()))
}
