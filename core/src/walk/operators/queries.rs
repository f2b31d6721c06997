//! Questions about a tensor that is not a constant: its shape, its type, and the number that it holds.

use tch2trt_network::converter::Context;
use tch2trt_network::{DType, TensorType};

use crate::frontend::Operator;
use crate::host::{self, Data};
use crate::walk::Walk;
use crate::walk::stop::Result;
use crate::walk::values::containers;
use crate::walk::values::value::{Content, TensorRef, Value};

/// The operators whose answers depend on a tensor's type at most.
const ABOUT_TYPE: [&str; 19] = [
    "prim::dtype",
    "prim::device",
    "prim::layout",
    "prim::requires_grad",
    "prim::is_nested",
    "prim::is_cuda",
    "prim::is_cpu",
    "prim::is_xpu",
    "prim::is_mps",
    "prim::is_meta",
    "prim::is_sparse",
    "prim::is_sparse_csr",
    "prim::is_quantized",
    "prim::is_mkldnn",
    "aten::is_floating_point",
    "aten::is_complex",
    "aten::is_signed",
    "aten::element_size",
    "aten::get_device",
];

impl Walk<'_> {
    /// The answer, or `None` if the operator is not a query.
    pub(crate) fn query(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Option<Value>> {
        let [Value::Tensor(tensor), rest @ ..] = inputs else { return Ok(None) };
        let Some(TensorType { dtype, shape }) = tensor.content().ty() else { return Ok(None) };
        let constant = |answer: host::Result<Vec<Data>>| -> Result<Value> {
            let answer = answer?.pop().unwrap_or(Data::None);
            Ok(Value::of(&answer, &mut |_| Value::Unknown))
        };
        Ok(Some(match (&*operator.schema.name, rest) {
            ("aten::size" | "aten::sym_size" | "prim::shape", []) => Value::of_shape(&shape),
            ("aten::size" | "aten::sym_size", [dim]) => {
                Value::Int(shape[containers::index(dim, shape.len())?].clone())
            }
            ("aten::len", []) if !shape.is_empty() => Value::Int(shape[0].clone()),
            ("aten::dim", []) => Value::of_int(shape.len() as i64),
            ("aten::numel" | "aten::sym_numel", []) => Value::Int(shape.iter().product()),
            (name, []) if ABOUT_TYPE.contains(&name) => {
                let complex = host::complex_type(dtype).filter(|_| tensor.content().is_complex());
                let like = host::Tensor::zeros(self.module.host, &[0], complex.unwrap_or(dtype.to_torch()))?;
                constant(operator.call(&[Data::Tensor(like)]))?
            }
            ("aten::is_contiguous", _) => {
                match inputs.iter().map(|input| self.sampler.value(input)).collect::<Option<Vec<_>>>() {
                    Some(samples) => constant(operator.call(&samples))?,
                    None => {
                        self.sampler.require()?;
                        Value::Unknown
                    }
                }
            }
            ("aten::Int" | "aten::IntImplicit", []) => self.item(tensor, DType::I64)?,
            ("aten::Float" | "aten::FloatImplicit", []) if dtype.is_float() => {
                self.item(tensor, DType::F32)?
            }
            ("aten::Float" | "aten::FloatImplicit", []) => {
                let whole = self.item(tensor, DType::I64)?;
                self.call_aten("Float", "int", &[whole])?
            }
            ("aten::Bool" | "aten::is_nonzero", []) => self.item(tensor, DType::Bool)?,
            ("aten::item" | "aten::ScalarImplicit" | "aten::_local_scalar_dense", []) => {
                // Python has one type of integer and one of float.
                let wide = if dtype.is_float() { DType::F32 } else { DType::I64 };
                self.item(tensor, if dtype == DType::Bool { dtype } else { wide })?
            }
            _ => return Ok(None),
        }))
    }

    /// The one element of `tensor`, as the Python type that matches `dtype`.
    fn item(&mut self, tensor: &TensorRef, dtype: DType) -> Result<Value> {
        if let Content::Size(value, _) = tensor.content() {
            let conversion = if dtype.is_float() {
                "Float"
            } else if dtype.is_integer() {
                "Int"
            } else {
                "Bool"
            };
            if let Some(value) = self.arithmetic(conversion, &[Value::clone(&value)])? {
                return Ok(value);
            }
        }
        let sample =
            tensor.slot().sample.as_ref().and_then(|sample| {
                host::Tensor::to_weights(&sample.to_dtype(dtype).ok()?).ok()?.values().next()
            });
        let tensor = self.builder.tensor(&tensor.content())?;
        let mut ctx = Context::new(self.builder.network_mut());
        if let Some(size) = ctx.size_in(&tensor, 0).filter(|_| dtype.is_integer() && tensor.count() == 1) {
            return Ok(Value::Int(size));
        }
        let number = ctx.reshape(&tensor, &[])?;
        let number = ctx.cast(number, dtype)?;
        Ok(Value::Number(self.floats().item(number)?, sample))
    }
}
