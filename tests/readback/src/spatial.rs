//! Layers over the spatial axes.

use tch2trt_network::layer::{Coordinates, Interpolation, Outside, Pooling, Window};
use tch2trt_network::{Dim, Layer, Point, Result, Tensor, unsupported};

use crate::definition::RawLayer;
use crate::reader::Reader;

const INTERPOLATION: [(&str, Interpolation); 3] =
    [("NEAREST", Interpolation::Nearest), ("LINEAR", Interpolation::Linear), ("CUBIC", Interpolation::Cubic)];
pub(crate) const OUTSIDE: [(&str, Outside); 4] = [
    ("FILL", Outside::Fill),
    ("CLAMP", Outside::Clamp),
    ("REFLECT", Outside::Reflect),
    ("WRAP", Outside::Wrap),
];

impl Reader<'_> {
    pub(crate) fn convolution(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let x = self.input(layer, 0)?;
        let groups = layer.int("groups");
        let maps = layer.int("maps");
        let transposed = layer.kind == "Deconvolution";
        let channels = x.size(1).at(Point::Sample);
        let shape = [
            &if transposed { [channels, maps / groups] } else { [maps, channels / groups] },
            &layer.ints("size")[..],
        ]
        .concat();
        let mut inputs = vec![x];
        for (index, key, shape) in [(1, "kernel", Some(&shape[..])), (2, "bias", None)] {
            if layer.has_input(index) {
                inputs.push(self.input(layer, index)?);
            } else if layer.weights(key, None)?.count() > 0 {
                inputs.push(self.direct(Layer::Constant(layer.weights(key, shape)?), &[])?);
            }
        }
        let window = window(layer, &inputs[0], layer.ints("dilation"))?;
        self.direct(
            if transposed {
                Layer::Deconvolution { window, groups }
            } else {
                Layer::Convolution { window, groups }
            },
            &inputs,
        )
    }

    pub(crate) fn pooling(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let x = self.input(layer, 0)?;
        let size = layer.ints("size");
        let window = window(layer, &x, vec![1; size.len()])?;
        let count_padding = !layer.flag("excludes_padding");
        let op =
            layer.choose("op", &[("MAX", Pooling::Max), ("AVERAGE", Pooling::Average { count_padding })])?;
        if op == (Pooling::Average { count_padding: true }) && window.before != window.after {
            unsupported!("Pooling that counts uneven padding");
        }
        self.direct(Layer::Pooling { op, size, window }, &[x])
    }

    pub(crate) fn resize(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let x = self.input(layer, 0)?;
        let mode = layer.choose("mode", &INTERPOLATION)?;
        let mut shape = self.dims_or(layer, 1, "shape")?;
        if shape.is_empty() {
            let exact: Vec<_> = x
                .shape()
                .iter()
                .zip(layer.floats("scales"))
                .map(|(size, scale)| size.at(Point::Sample) as f64 * scale)
                .collect();
            if exact.iter().any(|size| size.fract() != 0.0) {
                unsupported!("Resize by a scale that gives no whole size");
            }
            shape = exact.into_iter().map(|size| Dim::from(size as i64)).collect();
        }
        let choices = [
            ("ALIGN_CORNERS", Coordinates::AlignCorners),
            ("ASYMMETRIC", Coordinates::Asymmetric),
            ("HALF_PIXEL", Coordinates::HalfPixel),
        ];
        let coordinates = layer.choose("coordinates", &choices)?;
        let rounding = if coordinates == Coordinates::Asymmetric { "FLOOR" } else { "HALF_UP" };
        if layer.flag("excludes_outside")
            || (mode == Interpolation::Nearest && layer.text("rounding") != rounding)
            || (mode == Interpolation::Cubic && layer.float("cubic") != -0.75)
            || layer.text("single") != "FORMULA"
        {
            unsupported!("Resize with another rounding, coefficient or edge");
        }
        self.direct(Layer::Resize { shape, mode, coordinates }, &[x])
    }

    pub(crate) fn grid_sample(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let mode = layer.choose("mode", &INTERPOLATION)?;
        let outside = layer.choose("outside", &OUTSIDE)?;
        let inputs = self.inputs(layer)?;
        self.direct(Layer::GridSample { mode, align_corners: layer.flag("align"), outside }, &inputs)
    }
}

/// With each padding mode as the explicit padding that NvInfer.h says it stands for.
fn window(layer: &RawLayer, x: &Tensor, dilation: Vec<i64>) -> Result<Window> {
    let size = layer.ints("size");
    let stride = layer.ints("stride");
    let mut before = layer.ints("before");
    let mut after = layer.ints("after");
    for axis in (0..size.len()).filter(|_| layer.text("padding") != "EXPLICIT_ROUND_DOWN") {
        let input = x.size(axis + 2).at(Point::Sample);
        let span = dilation[axis] * (size[axis] - 1) + 1;
        let step = stride[axis];
        let same = if layer.kind == "Deconvolution" {
            span - step
        } else {
            (input - 1) / step * step + span - input
        }
        .max(0);
        (before[axis], after[axis]) = match layer.text("padding") {
            "SAME_UPPER" => (same / 2, same - same / 2),
            "SAME_LOWER" => (same - same / 2, same / 2),
            _ if layer.kind != "Pooling" => unsupported!("{} that rounds up", layer.kind),
            _ => {
                let last = ((input + before[axis] + after[axis] - span + step - 1) / step)
                    .min((input + before[axis] - 1) / step);
                (before[axis], after[axis].max(last * step + span - input - before[axis]))
            }
        };
    }
    Ok(Window { stride, dilation, before, after })
}
