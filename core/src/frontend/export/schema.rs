//! The parts of a program's JSON that we read, as `torch._export.serde.schema` defines them.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use tch2trt_network::DType;

use super::faults::malformed;
use crate::Result;
use crate::host::Data;

#[derive(Deserialize)]
pub(super) struct ExportedProgram {
    pub(super) graph_module: GraphModule,
    pub(super) range_constraints: HashMap<String, Range>,
    /// Python expressions over the inputs' sizes, which held while the model was traced. PyTorch 2.8 and
    /// earlier do not record them.
    pub(super) guards_code: Option<Vec<String>>,
    /// Whether the Python package has recorded it from runs of a model, with no `torch.export`.
    #[serde(default)]
    pub(super) is_recorded: bool,
}

#[derive(Deserialize)]
pub(super) struct Range {
    pub(super) min_val: Option<i64>,
    pub(super) max_val: Option<i64>,
}

#[derive(Deserialize)]
pub(super) struct GraphModule {
    pub(super) graph: Graph,
    pub(super) signature: Signature,
    pub(super) module_call_graph: Vec<ModuleCall>,
}

#[derive(Deserialize)]
pub(super) struct ModuleCall {
    pub(super) signature: Option<Call>,
}

#[derive(Deserialize)]
pub(super) struct Call {
    pub(super) in_spec: String,
    pub(super) out_spec: String,
    pub(super) forward_arg_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct Signature {
    pub(super) input_specs: Vec<InputSpec>,
    pub(super) output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputSpec {
    UserInput {},
    ConstantInput {},
    Parameter {
        #[serde(rename = "parameter_name")]
        name: String,
    },
    Buffer {
        #[serde(rename = "buffer_name")]
        name: String,
    },
    TensorConstant {
        #[serde(rename = "tensor_constant_name")]
        name: String,
    },
    CustomObj {},
    Token {},
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OutputSpec {
    UserOutput {},
    LossOutput {},
    UserInputMutation {
        #[serde(rename = "user_input_name")]
        name: String,
    },
    BufferMutation {
        #[serde(rename = "buffer_name")]
        name: String,
    },
    ParameterMutation {
        #[serde(rename = "parameter_name")]
        name: String,
    },
    GradientToParameter {},
    GradientToUserInput {},
    Token {},
}

#[derive(Deserialize)]
pub(super) struct Graph {
    pub(super) inputs: Vec<Argument>,
    pub(super) outputs: Vec<Argument>,
    pub(super) nodes: Vec<Node>,
    tensor_values: HashMap<String, TensorMeta>,
    pub(super) sym_int_values: HashMap<String, SymInt>,
}

impl Graph {
    pub(super) fn tensor(&self, name: &str) -> Result<&TensorMeta> {
        self.tensor_values.get(name).ok_or_else(|| malformed(format!("`{name}` has no type")))
    }
}

#[derive(Deserialize)]
pub(super) struct Node {
    pub(super) target: String,
    pub(super) inputs: Vec<Input>,
    pub(super) outputs: Vec<Argument>,
    pub(super) metadata: Metadata,
}

#[derive(Deserialize)]
pub(super) struct Metadata {
    pub(super) stack_trace: Option<String>,
    pub(super) nn_module_stack: Option<String>,
    /// The Python package adds this, to learn which nodes are in the way.
    pub(super) number: Option<u32>,
}

#[derive(Deserialize)]
pub(super) struct Input {
    pub(super) name: String,
    pub(super) arg: Argument,
}

#[derive(Deserialize)]
pub(super) struct TensorMeta {
    pub(super) dtype: u8,
    pub(super) sizes: Vec<SymInt>,
    pub(super) strides: Vec<SymInt>,
    pub(super) storage_offset: SymInt,
}

impl TensorMeta {
    /// Its axes from the outermost in memory to the innermost, if its elements lie there without gaps or repeats.
    pub(super) fn storage_order(&self) -> Option<Vec<i64>> {
        let axis = |(axis, (size, stride)): (i64, (&SymInt, &SymInt))| {
            Some((stride.sample()?, size.sample()?, axis))
        };
        let mut axes =
            (0..).zip(self.sizes.iter().zip(&self.strides)).map(axis).collect::<Option<Vec<_>>>()?;
        axes.sort_unstable();
        axes.iter()
            .filter(|(_, size, _)| *size != 1)
            .try_fold(1_i64, |span, &(stride, size, _)| span.checked_mul(size).filter(|_| stride == span))?;
        Some(axes.into_iter().rev().map(|(.., axis)| axis).collect())
    }
}

#[derive(Deserialize)]
pub(super) enum SymInt {
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(rename = "as_expr")]
    Expression { expr_str: String, hint: Option<Box<Argument>> },
}

impl SymInt {
    /// Its value when the model was exported.
    pub(super) fn sample(&self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(*value),
            Self::Expression { hint, .. } => {
                if let Argument::Int(value) = hint.as_deref()? {
                    Some(*value)
                } else {
                    None
                }
            }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Named {
    pub(super) name: String,
}

#[derive(Deserialize)]
pub(super) struct Subgraph {
    pub(super) graph: Graph,
}

#[derive(Deserialize)]
pub(super) enum Symbolic<T> {
    #[serde(rename = "as_name")]
    Name(String),
    #[serde(rename = "as_int", alias = "as_bool", alias = "as_float")]
    Value(T),
}

/// JSON has no infinity and no NaN, so those are text.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Float {
    Number(f64),
    Text(String),
}

#[derive(Deserialize)]
#[rustfmt::skip]
pub(super) enum Argument {
    #[serde(rename = "as_none")] None(IgnoredAny),
    #[serde(rename = "as_tensor")] Tensor(Named),
    #[serde(rename = "as_tensors")] Tensors(Vec<Named>),
    #[serde(rename = "as_optional_tensor")] OptionalTensor(Box<Argument>),
    #[serde(rename = "as_optional_tensors")] OptionalTensors(Vec<Argument>),
    #[serde(rename = "as_int")] Int(i64),
    #[serde(rename = "as_ints")] Ints(Vec<i64>),
    #[serde(rename = "as_float")] Float(Float),
    #[serde(rename = "as_floats")] Floats(Vec<Float>),
    #[serde(rename = "as_bool")] Bool(bool),
    #[serde(rename = "as_bools")] Bools(Vec<bool>),
    #[serde(rename = "as_string")] String(String),
    #[serde(rename = "as_strings")] Strings(Vec<String>),
    #[serde(rename = "as_sym_int")] SymInt(Symbolic<i64>),
    #[serde(rename = "as_sym_ints")] SymInts(Vec<Symbolic<i64>>),
    #[serde(rename = "as_sym_float")] SymFloat(Symbolic<Float>),
    #[serde(rename = "as_sym_floats")] SymFloats(Vec<Symbolic<Float>>),
    #[serde(rename = "as_sym_bool")] SymBool(Symbolic<bool>),
    #[serde(rename = "as_sym_bools")] SymBools(Vec<Symbolic<bool>>),
    #[serde(rename = "as_scalar_type")] ScalarType(u8),
    #[serde(rename = "as_memory_format")] MemoryFormat(u8),
    #[serde(rename = "as_layout")] Layout(u8),
    #[serde(rename = "as_device")] Device(IgnoredAny),
    #[serde(rename = "as_graph")] Graph(Box<Subgraph>),
    #[serde(rename = "as_complex")] Complex { real: Float, imag: Float },
    #[serde(rename = "as_custom_obj", alias = "as_operator", alias = "as_nested_tensors", alias = "as_int_lists")]
    #[serde(alias = "as_float_lists", alias = "as_string_to_argument")]
    Other(IgnoredAny),
}

impl Argument {
    /// The name of the one value that it refers to.
    pub(super) fn name(&self) -> Option<&str> {
        match self {
            Self::Tensor(Named { name })
            | Self::SymInt(Symbolic::Name(name))
            | Self::SymFloat(Symbolic::Name(name))
            | Self::SymBool(Symbolic::Name(name)) => Some(name),
            Self::OptionalTensor(inner) => inner.name(),
            _ => None,
        }
    }

    /// Its value as libtorch has it, unless it refers to other values.
    pub(super) fn constant(&self) -> Option<Data> {
        let code = |codes: &[i64], at: u8| codes.get(usize::from(at)).map(|code| Data::Int(*code));
        Some(match self {
            Self::None(_) => Data::None,
            Self::Int(value) | Self::SymInt(Symbolic::Value(value)) => Data::Int(*value),
            Self::Float(value) | Self::SymFloat(Symbolic::Value(value)) => value.into(),
            Self::Bool(value) | Self::SymBool(Symbolic::Value(value)) => Data::Bool(*value),
            Self::String(text) => Data::Str(text.clone()),
            Self::Ints(values) => Data::List(values.iter().copied().map(Data::Int).collect()),
            Self::Floats(values) => Data::List(values.iter().map(Data::from).collect()),
            Self::Bools(values) => Data::List(values.iter().copied().map(Data::Bool).collect()),
            Self::Strings(values) => Data::List(values.iter().cloned().map(Data::Str).collect()),
            Self::OptionalTensor(inner) => return inner.constant(),
            // The file numbers these in its own way.
            Self::ScalarType(at @ 1..=13) => code(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 15], at - 1)?,
            Self::MemoryFormat(at) => code(&[0, 0, 2, 3, 1], *at)?,
            Self::Layout(at) => code(&[0, 1, 2, 4, 5, 6, 3, 0], *at)?,
            Self::Device(_) => Data::Device,
            Self::Complex { real, imag } => match [real, imag].map(Data::from) {
                [Data::Float(real), Data::Float(imaginary)] => Data::Complex(real, imaginary),
                _ => return None,
            },
            Self::ScalarType(_) => Data::Other("a type that TensorRT lacks".into()),
            Self::Graph(_) | Self::Other(_) => Data::Other("an object".into()),
            _ => return None,
        })
    }
}

impl From<&Float> for Data {
    fn from(value: &Float) -> Self {
        match value {
            Float::Number(value) => Self::Float(*value),
            Float::Text(text) => text.parse().map_or_else(|_| Self::Other(text.clone()), Self::Float),
        }
    }
}

/// libtorch's code for an element type, from the schema's. Neither has a quantized or an 8-bit float type here.
pub(super) fn scalar_type(dtype: u8) -> Option<i64> {
    match dtype {
        1..=12 => Some(i64::from(dtype) - 1),
        13 => Some(DType::BF16.to_torch()),
        _ => None,
    }
}

pub(super) fn dtype(dtype: u8) -> Option<DType> {
    DType::from_torch(scalar_type(dtype)?)
}
