//! Layers that move elements, or count.

use tch2trt_network::layer::Outside;
use tch2trt_network::{DType, Dim, Layer, Result, Tensor, unsupported};

use crate::definition::{RawLayer, dtype};
use crate::reader::Reader;

impl Reader<'_> {
    pub(crate) fn shuffle(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let x = self.input(layer, 0)?;
        let mut x = self.transposed(x, &layer.ints("first"))?;
        if layer.flag("reshapes") || layer.has_input(1) {
            let mut shape = self.dims_or(layer, 1, "shape")?;
            for (axis, size) in
                shape.iter_mut().enumerate().filter(|(_, size)| **size == 0 && layer.flag("zero_copies"))
            {
                *size = x.size(axis);
            }
            if let Some(open) = shape.iter().position(|size| *size == -1) {
                shape[open] = x.count().floor_div(-shape.iter().product::<Dim>());
            }
            x = self.direct(Layer::Reshape(shape), &[x])?;
        }
        self.transposed(x, &layer.ints("second"))
    }

    fn transposed(&mut self, x: Tensor, order: &[i64]) -> Result<Tensor> {
        let order: Vec<_> = order[..x.rank()].iter().map(|axis| *axis as usize).collect();
        if order.is_sorted() { Ok(x) } else { self.direct(Layer::Transpose(order), &[x]) }
    }

    pub(crate) fn slice(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let x = self.input(layer, 0)?;
        let given = [
            self.dims_or(layer, 1, "start")?,
            self.dims_or(layer, 2, "size")?,
            self.dims_or(layer, 3, "stride")?,
        ];
        let axes = Dim::constants(&self.dims_or(layer, 5, "axes")?)
            .filter(|axes| !axes.is_empty())
            .unwrap_or((0..x.rank() as i64).collect());
        let mut start = vec![Dim::from(0); x.rank()];
        let mut size = x.shape().to_vec();
        let mut stride = vec![1; x.rank()];
        for (index, axis) in axes.into_iter().enumerate() {
            let axis = x.axis(axis)?;
            let Some(step) = given[2][index].constant() else { unsupported!("Slice with a dynamic stride") };
            start[axis] = given[0][index].clone();
            size[axis] = given[1][index].clone();
            stride[axis] = step;
        }
        if x.rank() == 0 {
            return Ok(x);
        }
        let outside = layer.choose("mode", &crate::spatial::OUTSIDE).ok();
        let mut inputs = vec![x];
        if outside == Some(Outside::Fill) {
            let value = if layer.has_input(4) {
                self.input(layer, 4)?
            } else {
                self.ctx().cast(0, inputs[0].dtype())?
            };
            inputs.push(self.ctx().reshape(&value, &[])?);
        }
        self.direct(Layer::Slice { start, size, stride, outside }, &inputs)
    }

    pub(crate) fn indexed(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let inputs = self.inputs(layer)?;
        let axis = layer.axis();
        let ours = match &*layer.kind {
            "Concatenation" => Layer::Concat { axis },
            _ if layer.text("mode") == "ND" => return self.composed(layer),
            "Scatter" => Layer::ScatterElements { axis },
            _ if layer.int("batch") != 0 => unsupported!("Gather with elementwise axes"),
            _ => layer
                .choose(
                    "mode",
                    &[("DEFAULT", &Layer::Gather { axis }), ("ELEMENT", &Layer::GatherElements { axis })],
                )?
                .clone(),
        };
        self.direct(ours, &inputs)
    }

    /// `alpha + beta · index`, where each may be an input.
    pub(crate) fn fill(&mut self, layer: &RawLayer) -> Result<Tensor> {
        layer.choose("op", &[("LINSPACE", ())])?;
        let shape = self.dims_or(layer, 0, "shape")?;
        let to = dtype(layer.text("to"))?;
        let counts = shape
            .iter()
            .map(|length| self.direct(Layer::Iota { length: length.clone() }, &[]))
            .collect::<Result<Vec<_>>>()?;
        let mut operand = |index, key| {
            if layer.has_input(index) {
                self.input(layer, index)
            } else {
                self.ctx().cast(layer.float(key), to)
            }
        };
        let start = operand(1, "alpha")?;
        let steps = operand(2, "beta")?;
        let is = |x: &Tensor, wanted| x.scalar().is_some_and(|value| value.to_f64() == wanted);
        if let ([only], DType::I64, true) = (&counts[..], to, is(&start, 0.0) && is(&steps, 1.0)) {
            return Ok(only.clone());
        }
        let mut ctx = self.ctx();
        let start = ctx.reshape(&start, &[])?;
        let steps = ctx.with_rank(&steps, 1)?;
        let sum = counts.iter().enumerate().try_fold(start, |sum, (axis, count)| {
            let count = ctx.along(count, axis, shape.len())?;
            let step = ctx.pick(&steps, 0, axis as i64)?;
            let count = ctx.cast(count, step.dtype())?;
            ctx.mul(count, step).and_then(|term| ctx.add(sum, term))
        })?;
        ctx.cast(sum, to)
    }
}
