//! The operators that stand for each layer.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tch2trt_network::layer::{
    Activation, Binary, Coordinates, Interpolation, Outside, Pooling, Reduce, Unary, Window,
};
use tch2trt_network::{DType, Dim, Layer, Node, Tensor};

use super::{ABSENT, Value, Writer, is_scalar_byte};
use crate::proto::AttributeProto as Attribute;

impl Writer {
    /// Adds `node` and returns its outputs, or says why it has no form.
    pub(super) fn layer(&mut self, node: &Node) -> Result<Vec<Value>, String> {
        let inputs = &node.inputs[..];
        Ok(vec![match &node.layer {
            Layer::Size(dim) => self.scalar_size(dim),
            Layer::Iota { length } => self.iota(length),
            Layer::Cast(dtype) => {
                let x = self.value(&inputs[0]);
                self.cast(&x, if is_scalar_byte(&node.outputs[0]) { DType::F32 } else { *dtype })
            }
            Layer::Quantize { to, axis } => self.quantize(&inputs[0], &inputs[1], *to, *axis)?,
            Layer::Dequantize { axis } => self.dequantize(&inputs[0], &inputs[1], *axis)?,
            Layer::Activation(activation) => self.activation(*activation, &inputs[0]),
            Layer::ParametricRelu => self.broadcasting("PRelu", inputs),
            Layer::Unary(Unary::IsInf) if self.opset < 20 => {
                let x = self.value(&inputs[0]);
                let single = self.cast(&x, DType::F32);
                self.op("IsInf", &[&single], [])
            }
            Layer::Unary(op) => self.plain(unary(*op), inputs, []),
            Layer::Binary(Binary::FloorDiv) if inputs[0].dtype().is_integer() => {
                let dividend = self.value(&inputs[0]);
                let divisor = self.value(&inputs[1]);
                self.floor_div(&dividend, &divisor)
            }
            Layer::Binary(Binary::FloorDiv) => {
                let quotient = self.broadcasting("Div", inputs);
                self.op("Floor", &[&quotient], [])
            }
            Layer::Binary(op) => self.broadcasting(binary(*op), inputs),
            Layer::Select if inputs[1].dtype() == DType::Bool => self.select_bools(inputs),
            Layer::Select => self.broadcasting("Where", inputs),
            Layer::Reduce { op, axes } => self.reduce(*op, &inputs[0], axes),
            Layer::CumulativeSum { axis } => {
                let x = self.value(&inputs[0]);
                let axis = self.number(DType::I32, *axis as i64);
                self.op("CumSum", &[&x, &axis], [])
            }
            Layer::Softmax { axis } => self.plain("Softmax", inputs, [Attribute::axis(*axis)]),
            Layer::Normalization { first_axis, epsilon } => {
                let x = self.value(&inputs[0]);
                let scale = self.broadcast_value(&inputs[1], inputs[0].rank() - first_axis);
                let bias = self.broadcast_value(&inputs[2], inputs[0].rank() - first_axis);
                let attributes = [Attribute::axis(*first_axis), Attribute::float("epsilon", *epsilon)];
                self.op("LayerNormalization", &[&x, &scale, &bias], attributes)
            }
            Layer::MatMul { transpose_b } => self.product(&inputs[0], &inputs[1], *transpose_b),
            Layer::Convolution { window, groups } => {
                self.plain("Conv", inputs, convolving(inputs, window, *groups))
            }
            Layer::Deconvolution { window, groups } => {
                self.plain("ConvTranspose", inputs, convolving(inputs, window, *groups))
            }
            Layer::Pooling { op: Pooling::Max, size, window } => {
                self.plain("MaxPool", inputs, sliding(size, window))
            }
            Layer::Pooling { op: Pooling::Average { count_padding }, size, window } => {
                let mut attributes = sliding(size, window);
                attributes.push(Attribute::int("count_include_pad", *count_padding));
                self.plain("AveragePool", inputs, attributes)
            }
            Layer::Resize { shape, mode, coordinates } => {
                let x = self.value(&inputs[0]);
                let shape = self.shape(shape);
                self.op("Resize", &[&x, ABSENT, ABSENT, &shape], resizing(*mode, *coordinates))
            }
            Layer::GridSample { mode, align_corners, outside } => {
                let attributes = self.sampling(*mode, *align_corners, *outside)?;
                self.plain("GridSample", inputs, attributes)
            }
            Layer::Reshape(shape) => {
                let x = self.value(&inputs[0]);
                self.reshape(&x, shape)
            }
            Layer::Transpose(order) => self.plain("Transpose", inputs, [permutation(order.iter().copied())]),
            Layer::Slice { start, size, stride, outside } => {
                self.slice(inputs, [start, size], stride, *outside)
            }
            Layer::Concat { axis } => self.plain("Concat", inputs, [Attribute::axis(*axis)]),
            Layer::Gather { axis } => self.plain("Gather", inputs, [Attribute::axis(*axis)]),
            Layer::GatherElements { axis } => self.plain("GatherElements", inputs, [Attribute::axis(*axis)]),
            Layer::ScatterElements { axis } => {
                self.plain("ScatterElements", inputs, [Attribute::axis(*axis)])
            }
            Layer::CacheUpdate => {
                let [cache, update, start] = [0, 1, 2].map(|at| self.value(&inputs[at]));
                let start = self.cast(&start, DType::I64);
                self.op("TensorScatter", &[&cache, &update, &start], [])
            }
            Layer::TopK { largest, k, axis } => {
                let operands = [self.value(&inputs[0]), self.size(k)];
                let attributes = [Attribute::axis(*axis), Attribute::int("largest", *largest)];
                return Ok(self.op_with_outputs("TopK", &operands, attributes, 2));
            }
            Layer::Attention { causal } => self.attention(inputs, *causal),
            Layer::Plugin(call) => return Ok(self.plugin(call, inputs)),
            // These are steps of their own, or padding has replaced them.
            Layer::Constant(_)
            | Layer::Loop { .. }
            | Layer::While
            | Layer::LoopEnd { .. }
            | Layer::Conditional
            | Layer::Count(_)
            | Layer::Check(_) => return Err(format!("ONNX has no form for {:?}", node.layer)),
        }])
    }

    /// An operator that takes the layer's inputs as they are.
    pub(super) fn plain(
        &mut self,
        op_type: &str,
        inputs: &[Tensor],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Value {
        let values: Vec<_> = inputs.iter().map(|x| self.value(x)).collect();
        self.op_with_outputs(op_type, &values, attributes, 1).remove(0)
    }

    pub(super) fn iota(&mut self, length: &Dim) -> Value {
        let start = self.number(DType::I64, 0);
        let limit = self.scalar_size(length);
        let step = self.number(DType::I64, 1);
        self.op("Range", &[&start, &limit, &step], [])
    }

    fn broadcasting(&mut self, op_type: &str, inputs: &[Tensor]) -> Value {
        // Some input must keep the result's rank.
        let least_rank = if inputs.iter().any(|x| x.weights().is_none()) { 0 } else { inputs[0].rank() };
        let values: Vec<_> = inputs.iter().map(|x| self.broadcast_value(x, least_rank)).collect();
        self.op_with_outputs(op_type, &values, [], 1).remove(0)
    }

    /// ONNX Runtime has no `Where` for them.
    fn select_bools(&mut self, inputs: &[Tensor]) -> Value {
        let [condition, then, otherwise] = [0, 1, 2].map(|at| self.value(&inputs[at]));
        let opposite = self.op("Not", &[&condition], []);
        let chosen = self.op("And", &[&condition, &then], []);
        let others = self.op("And", &[&opposite, &otherwise], []);
        self.op("Or", &[&chosen, &others], [])
    }

    fn reduce(&mut self, op: Reduce, input: &Tensor, axes: &[usize]) -> Value {
        let count: Dim = axes.iter().map(|axis| input.size(*axis)).product();
        let x = self.value(input);
        let axes = self.ints(axes.iter().map(|axis| *axis as i64));
        let reduced = self.op(reduction(op), &[&x, &axes], []);
        if op != Reduce::Mean || count.bounds().0 > 0 {
            return reduced;
        }
        // ONNX leaves the mean of nothing undefined. Dividing by 0 makes it NaN where a runtime gives 0.
        let has_any = self.scalar_size(&count.at_most(1));
        let divisor = self.cast(&has_any, input.dtype());
        self.op("Div", &[&reduced, &divisor], [])
    }

    fn product(&mut self, a: &Tensor, b: &Tensor, transpose_b: bool) -> Value {
        let left = self.value(a);
        let is_matrix = b.weights().is_some() && b.shape()[..b.rank() - 2].iter().all(|size| *size == 1);
        let rank = if is_matrix { 2 } else { b.rank() };
        let mut right = self.broadcast_value(b, rank);
        if transpose_b && a.rank() == 2 {
            return self.op("Gemm", &[&left, &right], [Attribute::int("transB", 1)]);
        }
        if transpose_b {
            right = self.op("Transpose", &[&right], [permutation((0..rank - 2).chain([rank - 1, rank - 2]))]);
        }
        self.op("MatMul", &[&left, &right], [])
    }

    fn activation(&mut self, activation: Activation, input: &Tensor) -> Value {
        let x = &self.value(input);
        match activation {
            Activation::Relu => self.op("Relu", &[x], []),
            Activation::Sigmoid => self.op("Sigmoid", &[x], []),
            Activation::Tanh => self.op("Tanh", &[x], []),
            Activation::LeakyRelu { alpha } => self.op("LeakyRelu", &[x], [Attribute::float("alpha", alpha)]),
            Activation::Elu { alpha } => self.op("Elu", &[x], [Attribute::float("alpha", alpha)]),
            Activation::Clip { min, max } => {
                let [min, max] = [min, max].map(|end| self.number(input.dtype(), end));
                self.op("Clip", &[x, &min, &max], [])
            }
            Activation::HardSigmoid { alpha, beta } => self.op(
                "HardSigmoid",
                &[x],
                [Attribute::float("alpha", alpha), Attribute::float("beta", beta)],
            ),
            Activation::GeluErf | Activation::GeluTanh if self.opset < 20 => {
                self.spelled_gelu(activation, x, input.dtype())
            }
            Activation::GeluErf => self.op("Gelu", &[x], []),
            Activation::GeluTanh => self.op("Gelu", &[x], [Attribute::text("approximate", "tanh")]),
        }
    }

    /// `x * (curve + 1) / 2`, in fp32, where the cube cannot overflow.
    fn spelled_gelu(&mut self, form: Activation, x: &str, dtype: DType) -> Value {
        let x = self.cast(x, DType::F32);
        let curve = if form == Activation::GeluErf {
            let scaled = self.with_number("Mul", &x, FRAC_1_SQRT_2);
            self.op("Erf", &[&scaled], [])
        } else {
            let cube = self.with_number("Pow", &x, 3.0);
            let correction = self.with_number("Mul", &cube, 0.044715);
            let sum = self.op("Add", &[&x, &correction], []);
            let scaled = self.with_number("Mul", &sum, FRAC_2_PI.sqrt());
            self.op("Tanh", &[&scaled], [])
        };
        let raised = self.with_number("Add", &curve, 1.0);
        let gate = self.with_number("Mul", &raised, 0.5);
        let gated = self.op("Mul", &[&x, &gate], []);
        self.cast(&gated, dtype)
    }

    fn with_number(&mut self, op_type: &str, x: &str, number: f64) -> Value {
        let number = self.number(DType::F32, number);
        self.op(op_type, &[x, &number], [])
    }

    fn sampling(
        &self,
        mode: Interpolation,
        align_corners: bool,
        outside: Outside,
    ) -> Result<Vec<Attribute>, String> {
        let padding = match outside {
            Outside::Fill => "zeros",
            Outside::Clamp => "border",
            Outside::Reflect => "reflection",
            Outside::Wrap => return Err("ONNX has no grid sample that wraps around".into()),
        };
        let mode = match mode {
            // It is the default. Opset 20 renamed it, and the first parsers for that opset know only the old name.
            Interpolation::Linear => None,
            Interpolation::Nearest => Some("nearest"),
            Interpolation::Cubic => Some(if self.opset < 20 { "bicubic" } else { "cubic" }),
        };
        let always =
            [Attribute::int("align_corners", align_corners), Attribute::text("padding_mode", padding)];
        Ok(always.into_iter().chain(mode.map(|mode| Attribute::text("mode", mode))).collect())
    }
}

fn permutation(order: impl Iterator<Item = usize>) -> Attribute {
    Attribute::ints("perm", order.map(|axis| axis as i64))
}

fn sliding(size: &[i64], window: &Window) -> Vec<Attribute> {
    vec![
        Attribute::ints("kernel_shape", size.iter().copied()),
        Attribute::ints("strides", window.stride.iter().copied()),
        Attribute::ints("pads", window.before.iter().chain(&window.after).copied()),
    ]
}

fn convolving(inputs: &[Tensor], window: &Window, groups: i64) -> Vec<Attribute> {
    let size = Dim::constants(&inputs[1].shape()[2..]).unwrap_or_default();
    let own =
        [Attribute::ints("dilations", window.dilation.iter().copied()), Attribute::int("group", groups)];
    sliding(&size, window).into_iter().chain(own).collect()
}

pub(super) fn resizing(mode: Interpolation, coordinates: Coordinates) -> [Attribute; 3] {
    let mode = match mode {
        Interpolation::Nearest => "nearest",
        Interpolation::Linear => "linear",
        Interpolation::Cubic => "cubic",
    };
    let (transformation, rounding) = match coordinates {
        Coordinates::AlignCorners => ("align_corners", "round_prefer_ceil"),
        Coordinates::Asymmetric => ("asymmetric", "floor"),
        Coordinates::HalfPixel => ("half_pixel", "round_prefer_ceil"),
    };
    [
        Attribute::text("mode", mode),
        Attribute::text("coordinate_transformation_mode", transformation),
        Attribute::text("nearest_mode", rounding),
    ]
}

fn reduction(op: Reduce) -> &'static str {
    match op {
        Reduce::Sum => "ReduceSum",
        Reduce::Prod => "ReduceProd",
        Reduce::Max => "ReduceMax",
        Reduce::Min => "ReduceMin",
        Reduce::Mean => "ReduceMean",
    }
}

/// Declares a function that gives the operator for each variant. Most have the variant's own name.
macro_rules! op_types {
    ($name:ident($kind:ident): $($same:ident),*; $($ours:ident => $theirs:literal),*) => {
        fn $name(op: $kind) -> &'static str {
            match op {
                $($kind::$same => stringify!($same),)*
                $($kind::$ours => $theirs,)*
            }
        }
    };
}

op_types! {
    unary(Unary): Exp, Log, Sqrt, Abs, Neg, Sin, Cos, Tan, Sinh, Cosh, Asin, Acos, Atan, Asinh, Acosh, Atanh, Ceil, Floor,
        Erf, Not, Sign, Round, IsInf; Recip => "Reciprocal", IsNan => "IsNaN"
}
op_types! {
    binary(Binary): Add, Sub, Mul, Div, Pow, Min, Max, And, Or, Xor, Equal, Greater, Less; FloorDiv => "Div"
}
