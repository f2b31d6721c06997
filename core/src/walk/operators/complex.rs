//! Linear operators on complex tensors, as the same operators on their parts.
//!
//! So no converter of a real operator knows of complex numbers. What is not linear has a `complex::` converter.

use tch2trt_network::DType;

use super::doubles::type_source;
use crate::frontend::{Operator, Schema};
use crate::host;
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::schemas::argument;
use crate::walk::values::value::{Content, Value};

/// These only make, move, choose or add up elements.
const LINEAR: &str = "\
    add sub subtract rsub neg negative positive sum mean cumsum diff trace \
    clone contiguous detach alias cpu lift_fresh lift_fresh_copy resolve_conj resolve_neg to _to_copy type_as copy \
    zeros zeros_like new_zeros empty empty_like new_empty ones ones_like new_ones full full_like new_full fill zero \
    view _unsafe_view reshape view_as reshape_as flatten unflatten ravel squeeze unsqueeze expand expand_as \
    broadcast_to permute transpose swapaxes swapdims t numpy_T mT movedim moveaxis flip fliplr flipud roll rot90 \
    fft_fftshift fft_ifftshift repeat tile repeat_interleave unfold pad constant_pad_nd tril triu diag diagonal diag_embed \
    slice select narrow slice_scatter select_scatter split split_with_sizes tensor_split chunk unbind \
    cat concat concatenate stack hstack vstack \
    index index_select gather take take_along_dim index_put index_add index_copy scatter scatter_add \
    where masked_fill masked_select";

/// These are linear in each of their operands apart.
const PRODUCTS: &str = "\
    mul multiply matmul linalg_matmul mm bmm mv dot outer inner kron tensordot einsum linear \
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution _convolution";

/// The parameters of those operators that hold elements, as opposed to indices, sizes and options.
const OPERANDS: &str = "self other input weight mat2 vec vec2 tensor tensors src source values value fill_value prepend append out";

/// A product of this many complex factors has 16 real terms.
const MOST_FACTORS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Real,
    Imaginary,
}

impl Walk<'_> {
    /// The results of a linear operator, if an operand or the type that it is asked for is complex.
    pub(super) fn on_parts(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Option<Vec<Value>>> {
        let schema = &operator.schema;
        let asked = argument(schema, inputs, "dtype").and_then(Value::int);
        if !inputs.iter().any(Value::is_complex) && asked.and_then(host::part_type).is_none() {
            return Ok(None);
        }
        let name = schema.functional_name();
        let name = name.trim_start_matches("aten::");
        if is_among(PRODUCTS, name) && argument(schema, inputs, "out").is_none() {
            return self.complex_product(operator, inputs).map(|product| Some(vec![product]));
        }
        let is_reinterpreted = name == "view" && asked.is_some();
        if !is_among(LINEAR, name) || is_reinterpreted || argument(schema, inputs, "reduce").is_some() {
            return Ok(None);
        }

        let real = self.on_part(operator, inputs, Part::Real)?;
        let is_complex = match asked {
            Some(code) => host::part_type(code).is_some(),
            None => type_source(schema, inputs).is_none_or(Value::is_complex),
        };
        if !is_complex {
            let is_truth = |x: &Value| x.tensor_type().is_some_and(|ty| ty.dtype == DType::Bool);
            return if real.iter().any(is_truth) {
                Err(Stop::unsupported("it casts complex numbers to bool; compare them with 0"))
            } else {
                Ok(Some(real))
            };
        }
        let imaginary = if name.contains("ones") {
            vec![self.aten("zeros_like", "", &real)?]
        } else {
            self.on_part(operator, inputs, Part::Imaginary)?
        };
        Ok(Some(real.iter().zip(&imaginary).map(|(real, imaginary)| joined(real, imaginary)).collect()))
    }

    fn on_part(&mut self, operator: &Operator, inputs: &[Value], part: Part) -> Result<Vec<Value>> {
        let mut parts = Vec::new();
        for (parameter, input) in operator.schema.arguments.iter().zip(inputs) {
            parts.push(match input.int().and_then(host::part_type) {
                Some(dtype) if parameter.name == "dtype" => Value::of_int(dtype.to_torch()),
                _ if is_among(OPERANDS, &parameter.name) => self.part_of(input, part)?,
                _ if input.is_complex() => {
                    return Err(Stop::unsupported(format!("`{}` is complex", parameter.name)));
                }
                _ => input.clone(),
            });
        }
        self.compute(operator, &parts)
    }

    fn part_of(&mut self, value: &Value, part: Part) -> Result<Value> {
        Ok(match value {
            Value::List(list) => {
                Value::list(list.items().iter().map(|item| self.part_of(item, part)).collect::<Result<_>>()?)
            }
            Value::Complex(real, imaginary) => Value::Float([*real, *imaginary][part as usize].into()),
            Value::Tensor(tensor) if let Some(parts) = tensor.content().parts()? => {
                Value::of_content(parts[part as usize].clone())
            }
            _ if part == Part::Real => value.clone(),
            Value::None | Value::Unknown => value.clone(),
            Value::Tensor(tensor) if !tensor.content().is_number() => {
                self.aten("zeros_like", "", std::slice::from_ref(value))?
            }
            _ => Value::Float(0.0.into()),
        })
    }

    /// The sum over each way to choose a part of each complex factor, times `i` for each imaginary one.
    fn complex_product(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Value> {
        let schema = &operator.schema;
        let functional = Operator::find(self.module.host, &schema.functional_name(), &schema.overload)?;
        let operands =
            schema.arguments.iter().zip(inputs).filter(|(parameter, _)| is_among(OPERANDS, &parameter.name));
        let factors = operands.flat_map(|(_, input)| input.leaves()).filter(Value::is_complex).count();
        if !(1..=MOST_FACTORS).contains(&factors) {
            return Err(Stop::unsupported(format!(
                "it has {factors} complex factors, and may have 1 to {MOST_FACTORS}"
            )));
        }
        let mut sums = [None, None];
        for choice in 0..1_u32 << factors {
            let term = self.real_term(schema, inputs, choice)?;
            let term = self.compute(&functional, &term)?.pop().unwrap_or(Value::Unknown);
            let turns = choice.count_ones() as usize;
            // The first term of each part is positive.
            sums[turns % 2] = Some(match sums[turns % 2].take() {
                Some(sum) => self.aten(if turns % 4 < 2 { "add" } else { "sub" }, "Tensor", &[sum, term])?,
                None => term,
            });
        }
        let [real, imaginary] = sums.map(|sum| sum.unwrap_or(Value::Unknown));
        Ok(joined(&real, &imaginary))
    }

    /// The inputs of one term. Each bit of `choice` says whether a complex factor gives its imaginary part.
    fn real_term(&mut self, schema: &Schema, inputs: &[Value], choice: u32) -> Result<Vec<Value>> {
        let mut bits = choice;
        let mut choose = |walk: &mut Self, factor: &Value| {
            if !factor.is_complex() {
                return Ok(factor.clone());
            }
            let part = if bits % 2 == 1 { Part::Imaginary } else { Part::Real };
            bits /= 2;
            walk.part_of(factor, part)
        };
        let mut term = Vec::new();
        for (parameter, input) in schema.arguments.iter().zip(inputs) {
            term.push(match (&*parameter.name, input, choice) {
                // A bias is added once, with the first term of each part.
                ("bias", _, 0) => self.part_of(input, Part::Real)?,
                ("bias", _, 1) => self.part_of(input, Part::Imaginary)?,
                ("bias", ..) => Value::None,
                (_, Value::List(list), _) => {
                    Value::list(list.items().iter().map(|item| choose(self, item)).collect::<Result<_>>()?)
                }
                _ => choose(self, input)?,
            });
        }
        Ok(term)
    }
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// The complex tensor, or list of them, that has these parts.
pub(super) fn joined(real: &Value, imaginary: &Value) -> Value {
    match (real, imaginary) {
        (Value::Tensor(real), Value::Tensor(imaginary)) => {
            Value::of_content(Content::Complex([real.content(), imaginary.content()].into()))
        }
        (Value::List(real), Value::List(imaginary)) => {
            Value::list(real.items().iter().zip(&imaginary.items()).map(|(a, b)| joined(a, b)).collect())
        }
        _ => Value::Unknown,
    }
}
