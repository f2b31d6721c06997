//! Layers that work on each element, or across axes.

use tch2trt_network::layer::{Activation, Binary, Reduce, Unary};
use tch2trt_network::{DType, Layer, Result, Tensor, unsupported};

use crate::definition::{RawLayer, dtype};
use crate::reader::Reader;

#[rustfmt::skip]
const UNARY: [(&str, Unary); 25] = [
    ("EXP", Unary::Exp), ("LOG", Unary::Log), ("SQRT", Unary::Sqrt), ("RECIP", Unary::Recip), ("ABS", Unary::Abs),
    ("NEG", Unary::Neg), ("SIN", Unary::Sin), ("COS", Unary::Cos), ("TAN", Unary::Tan), ("SINH", Unary::Sinh),
    ("COSH", Unary::Cosh), ("ASIN", Unary::Asin), ("ACOS", Unary::Acos), ("ATAN", Unary::Atan), ("ASINH", Unary::Asinh),
    ("ACOSH", Unary::Acosh), ("ATANH", Unary::Atanh), ("CEIL", Unary::Ceil), ("FLOOR", Unary::Floor), ("ERF", Unary::Erf),
    ("NOT", Unary::Not), ("SIGN", Unary::Sign), ("ROUND", Unary::Round), ("ISINF", Unary::IsInf), ("ISNAN", Unary::IsNan),
];
#[rustfmt::skip]
const BINARY: [(&str, Binary); 14] = [
    ("SUM", Binary::Add), ("PROD", Binary::Mul), ("MAX", Binary::Max), ("MIN", Binary::Min), ("SUB", Binary::Sub),
    ("DIV", Binary::Div), ("POW", Binary::Pow), ("FLOOR_DIV", Binary::FloorDiv), ("AND", Binary::And), ("OR", Binary::Or),
    ("XOR", Binary::Xor), ("EQUAL", Binary::Equal), ("GREATER", Binary::Greater), ("LESS", Binary::Less),
];
const REDUCE: [(&str, Reduce); 5] = [
    ("SUM", Reduce::Sum),
    ("PROD", Reduce::Prod),
    ("MAX", Reduce::Max),
    ("MIN", Reduce::Min),
    ("AVG", Reduce::Mean),
];

impl Reader<'_> {
    pub(crate) fn pointwise(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let inputs = self.inputs(layer)?;
        let ours = match &*layer.kind {
            "Cast" => Layer::Cast(dtype(layer.text("to"))?),
            "Unary" if layer.text("op") == "NEG" && inputs[0].dtype().is_integer() => {
                return self.ctx().unary(Unary::Neg, &inputs[0]);
            }
            "Unary" => Layer::Unary(layer.choose("op", &UNARY)?),
            "ElementWise" if inputs[0].dtype() == DType::Bool && layer.text("op") == "EQUAL" => {
                return self.ctx().equal(&inputs[0], &inputs[1]);
            }
            "ElementWise" => Layer::Binary(layer.choose("op", &BINARY)?),
            "Select" => Layer::Select,
            "ParametricReLU" => Layer::ParametricRelu,
            _ => {
                let alpha = layer.float("alpha");
                let beta = layer.float("beta");
                Layer::Activation(match layer.text("op") {
                    "RELU" => Activation::Relu,
                    "SIGMOID" => Activation::Sigmoid,
                    "TANH" => Activation::Tanh,
                    "LEAKY_RELU" => Activation::LeakyRelu { alpha },
                    "ELU" => Activation::Elu { alpha },
                    "CLIP" => Activation::Clip { min: alpha, max: beta },
                    "HARD_SIGMOID" => Activation::HardSigmoid { alpha, beta },
                    "GELU_ERF" => Activation::GeluErf,
                    "GELU_TANH" => Activation::GeluTanh,
                    _ => return self.composed(layer),
                })
            }
        };
        self.direct(ours, &inputs)
    }

    pub(crate) fn across(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let mut inputs = self.inputs(layer)?;
        let x = inputs[0].clone();
        match &*layer.kind {
            "Reduce" => {
                let kept = self.direct(
                    Layer::Reduce { op: layer.choose("op", &REDUCE)?, axes: layer.axes() },
                    &inputs,
                )?;
                self.ctx().squeeze(&kept, &if layer.flag("keep") { Vec::new() } else { layer.axes() })
            }
            "SoftMax" if x.rank() < 2 => self.ctx().softmax(&x, 0),
            "SoftMax" => self.direct(Layer::Softmax { axis: layer.axes()[0] }, &inputs),
            "Cumulative" => {
                let axis = x.axis(self.ints(layer, 1)?[0])?;
                let turn = |reader: &mut Self, x: &Tensor| {
                    if layer.flag("reverse") {
                        reader.ctx().slice(x, axis, x.size(axis) - 1, x.size(axis), -1)
                    } else {
                        Ok(x.clone())
                    }
                };
                let sums = turn(self, &x).and_then(|x| self.direct(Layer::CumulativeSum { axis }, &[x]))?;
                let sums = turn(self, &sums)?;
                if layer.flag("exclusive") { self.ctx().sub(sums, x) } else { Ok(sums) }
            }
            "Normalization" => {
                let first_axis = layer.axes()[0];
                let per_element = inputs[1].shape().iter().take(first_axis).all(|size| *size == 1);
                if layer.int("groups") != 1 || !per_element || layer.axes().len() != x.rank() - first_axis {
                    unsupported!("Normalization by groups or channels");
                }
                self.direct(Layer::Normalization { first_axis, epsilon: layer.float("epsilon") }, &inputs)
            }
            _ => match (layer.text("left"), layer.text("right")) {
                ("VECTOR", "NONE" | "VECTOR") | ("NONE", "VECTOR")
                    if inputs.iter().any(|x| x.rank() == 1) =>
                {
                    self.ctx().matmul(&x, &inputs[1])
                }
                ("VECTOR", _) | (_, "VECTOR") => unsupported!("MatrixMultiply of several vectors"),
                (left, right) => {
                    if left == "TRANSPOSE" {
                        inputs[0] = self.ctx().transpose(&x, x.rank() - 2, x.rank() - 1)?;
                    }
                    self.direct(Layer::MatMul { transpose_b: right == "TRANSPOSE" }, &inputs)
                }
            },
        }
    }

    pub(crate) fn quantization(&mut self, layer: &RawLayer) -> Result<Tensor> {
        let mut inputs = self.inputs(layer)?;
        let is_zero =
            |zero: &Tensor| zero.weights().is_some_and(|all| all.bytes().iter().all(|byte| *byte == 0));
        let to = dtype(layer.text("to"))?;
        let quantized = if layer.kind == "Quantize" { to } else { inputs[0].dtype() };
        if !inputs.split_off(2).iter().all(is_zero) || ![DType::I8, DType::F8, DType::I4].contains(&quantized)
        {
            unsupported!("{} with a zero point, or with no sign", layer.kind);
        }
        let axis = usize::try_from(layer.int("axis")).ok().filter(|_| inputs[1].rank() > 0);
        if axis.is_none() {
            inputs[1] = self.ctx().reshape(&inputs[1], &[])?;
        }
        if layer.kind == "Quantize" {
            return self.direct(Layer::Quantize { to, axis }, &inputs);
        }
        let values = self.direct(Layer::Dequantize { axis }, &inputs)?;
        self.ctx().cast(values, to)
    }

    pub(crate) fn top_k(&mut self, layer: &RawLayer) -> Result<Vec<Tensor>> {
        let x = self.input(layer, 0)?;
        let axis = layer.axes()[0];
        let largest = layer.text("op") == "MAX";
        let k = if layer.has_input(1) { self.dims(layer, 1)?.remove(0) } else { layer.int("k").into() };
        let mut outputs = match x.rank() {
            1 => self.ctx().top_k(&x, k, axis, largest).map(|(values, indices)| vec![values, indices])?,
            _ => self.direct_all(Layer::TopK { largest, k, axis }, &[x])?,
        };
        outputs[1] = self.ctx().cast(&outputs[1], dtype(layer.text("indices"))?)?;
        Ok(outputs)
    }
}
