//! Operators outside ONNX's own domain: plugins, and those that NVIDIA's parser has built in.
//!
//! The parser knows the latter by their names, and passes over a function of the same name. So the file defines each as a
//! function too, which keeps it valid ONNX that any runtime can compute.

use tch2trt_network::layer::{Coordinates, Interpolation};
use tch2trt_network::plugin::{Field, PluginCall};
use tch2trt_network::{DType, Tensor, Weights};

use super::layers::resizing;
use super::{ABSENT, Value, Writer};
use crate::proto::{self, AttributeProto as Attribute, FunctionProto};

const NVIDIAS: &str = "trt";
const PLUGINS: &str = "trt.plugins";

impl Writer {
    /// Without `TRT_decomposable`, which ONNX's own operator cannot have, the build fails wherever there is no fused kernel.
    pub(super) fn attention(&mut self, inputs: &[Tensor], causal: bool) -> Value {
        let values: Vec<_> = inputs.iter().map(|x| self.value(x)).collect();
        let unscaled = || Attribute::float("scale", 1.0);
        let attributes =
            vec![Attribute::int("is_causal", causal), unscaled(), Attribute::int("TRT_decomposable", 1)];
        let parameters = ["query", "key", "value", "mask"];
        self.call("Attention", &parameters, &values, attributes, |body| {
            body.op("Attention", &parameters, [Attribute::callers_int("is_causal"), unscaled()])
        })
    }

    /// `inputs` are a tensor and the scales of its blocks.
    pub(super) fn int4_quantize(&mut self, inputs: &[Value], attributes: Vec<Attribute>) -> Value {
        self.call("TRT_INT4QuantizeLinear", &["x", "scale"], inputs, attributes, |body| {
            let steps = body.with_spread_scale("Div");
            let rounded = body.op("Round", &[&steps], []);
            let [least, most] =
                [-8.0, 7.0].map(|end| body.op("Constant", &[], [Attribute::float("value_float", end)]));
            let clipped = body.op("Clip", &[&rounded, &least, &most], []);
            body.cast(&clipped, DType::I8)
        })
    }

    pub(super) fn int4_dequantize(&mut self, inputs: &[Value], attributes: Vec<Attribute>) -> Value {
        self.call("TRT_INT4DequantizeLinear", &["x", "scale"], inputs, attributes, |body| {
            let product = body.with_spread_scale("Mul");
            body.op("CastLike", &[&product, "scale"], [])
        })
    }

    pub(super) fn plugin(&mut self, call: &PluginCall, inputs: &[Tensor]) -> Vec<Value> {
        let mut values: Vec<_> = inputs.iter().map(|x| self.value(x)).collect();
        let mut attributes: Vec<_> = call.fields.iter().map(|(name, value)| field(name, value)).collect();
        attributes.push(Attribute::text("plugin_version", &call.version));
        attributes.push(Attribute::text("plugin_namespace", &call.namespace));
        if !call.sizes.is_empty() {
            attributes.push(Attribute::ints("tensorrt_plugin_shape_input_indices", [values.len() as i64]));
            values.push(self.shape(&call.sizes));
        }
        let outputs = self.op_with_outputs(&call.name, &values, attributes, call.outputs.len());
        self.put_last_in(PLUGINS);
        outputs
    }

    /// Adds one of NVIDIA's operators, and the function that `define` writes for it.
    fn call(
        &mut self,
        name: &str,
        parameters: &[&str],
        inputs: &[Value],
        attributes: Vec<Attribute>,
        define: impl FnOnce(&mut Self) -> Value,
    ) -> Value {
        let mut body = Self { graphs: vec![Vec::new()], ..Self::default() };
        let function = FunctionProto {
            name: name.to_owned(),
            domain: NVIDIAS.into(),
            input: parameters.iter().map(ToString::to_string).collect(),
            attribute: attributes.iter().map(|attribute| attribute.name.clone()).collect(),
            output: vec![define(&mut body)],
            node: body.graphs.remove(0),
            opset_import: vec![proto::opset("", self.opset)],
        };
        self.functions.insert(name.to_owned(), function);
        let output = self.op_with_outputs(name, inputs, attributes, 1).remove(0);
        self.put_last_in(NVIDIAS);
        output
    }

    fn put_last_in(&mut self, domain: &'static str) {
        self.domains.insert(domain);
        if let Some(node) = self.open_graph().last_mut() {
            node.domain = domain.into();
        }
    }

    /// Within a function, combines `x` in fp32 with `scale`, repeated over each block.
    fn with_spread_scale(&mut self, op_type: &str) -> Value {
        let x = self.cast("x", DType::F32);
        let scale = self.cast("scale", DType::F32);
        let shape = self.op("Shape", &["x"], []);
        let repeating = resizing(Interpolation::Nearest, Coordinates::Asymmetric);
        let spread = self.op("Resize", &[&scale, ABSENT, ABSENT, &shape], repeating);
        self.op(op_type, &[&x, &spread], [])
    }
}

/// The parser gives a plugin every integer as an `i32`.
fn field(name: &str, value: &Field) -> Attribute {
    match value {
        Field::I32(values) => Attribute::ints(name, values.iter().copied().map(i64::from)),
        Field::I64(values) => Attribute::ints(name, values.iter().copied()),
        Field::F32(values) => Attribute::floats(name, values),
        Field::F64(values) => Attribute::tensor(name, &Weights::vector(DType::F64, values.iter().copied())),
        Field::Text(text) => Attribute::text(name, text),
        Field::Bytes(bytes) => {
            Attribute::tensor(name, &Weights::vector(DType::I8, bytes.iter().copied().map(i64::from)))
        }
    }
}
