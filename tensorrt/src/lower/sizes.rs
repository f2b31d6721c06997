//! Symbolic sizes as TensorRT's shape tensors, made only when a layer needs one.

use tch2trt_network::program::{Error, Result};
use tch2trt_network::{DType, Dim, Expr, Operator, Point, Relation, Requirement, Scalar, Weights};

use super::Lowering;
use crate::api::{self, dims};
use crate::shim::sys;
use crate::shim::sys::{ElementWiseOperation as Op, SampleMode};

/// What to create a layer with. Where it is not constant, [`Lowering::set_if_dynamic`] then replaces it.
pub(super) fn provisional(shape: &[Dim]) -> sys::Dims {
    dims(&shape.iter().map(|dim| dim.at(Point::Opt)).collect::<Vec<_>>())
}

impl<'a> Lowering<'a> {
    pub(super) fn set_if_dynamic(&mut self, layer: api::Layer<'a>, index: i32, shape: &[Dim]) -> Result<()> {
        if Dim::constants(shape).is_some() {
            return Ok(());
        }
        self.trt.set_input(layer, index, self.shape_tensor(shape)?)
    }

    pub(super) fn shape_tensor(&mut self, shape: &[Dim]) -> Result<api::Tensor<'a>> {
        if !self.shapes.contains_key(shape) {
            let parts = shape.iter().map(|dim| self.size(dim)).collect::<Result<Vec<_>>>()?;
            let joined = self.finish(self.trt.concatenation(&parts, 0)?)?;
            self.shapes.insert(shape.to_vec(), joined);
        }
        Ok(self.shapes[shape])
    }

    /// `dim` as a tensor of rank 0.
    pub(super) fn scalar_size(&mut self, dim: &Dim) -> Result<api::Tensor<'a>> {
        let size = self.size(dim)?;
        self.finish(self.trt.reshape(size, dims(&[]))?)
    }

    /// Makes the engine refuse sizes that do not meet `requirement`.
    pub(super) fn assert(&mut self, requirement: &Requirement) -> Result<()> {
        let (op, right) = match requirement.relation {
            Relation::Equal => (Op::kEQUAL, requirement.right.clone()),
            Relation::AtLeast => (Op::kGREATER, &requirement.right - 1),
        };
        let holds = self.combine(op, &requirement.left, &right)?;
        self.name(self.trt.assertion(holds, &format!("{}: {requirement}", requirement.origin))?)
    }

    pub(super) fn number(
        &mut self,
        dtype: DType,
        shape: &[i64],
        value: impl Into<Scalar>,
    ) -> Result<api::Tensor<'a>> {
        self.constant(
            &Weights::from_values(dtype, shape, [value]).map_err(|error| Error::build(error.to_string()))?,
        )
    }

    /// `dim` as a tensor of shape `[1]`.
    fn size(&mut self, dim: &Dim) -> Result<api::Tensor<'a>> {
        if let Some(tensor) = self.sizes.get(dim) {
            return Ok(*tensor);
        }
        let tensor = match dim.expr() {
            Expr::Constant(value) => self.number(DType::I64, &[1], value)?,
            Expr::Symbol(symbol) => {
                let missing = || Error::build(format!("no input has the size {}", symbol.name));
                let (input, axis) = *self.axes.get(&symbol.name).ok_or_else(missing)?;
                let shape = self.finish(self.trt.shape(input)?)?;
                self.finish(self.trt.slice(
                    shape,
                    dims(&[axis]),
                    dims(&[1]),
                    dims(&[1]),
                    SampleMode::kSTRICT_BOUNDS,
                )?)?
            }
            Expr::Apply(operator, left, right) => {
                let op = match operator {
                    Operator::Add => Op::kSUM,
                    Operator::Mul => Op::kPROD,
                    Operator::FloorDiv => Op::kFLOOR_DIV,
                    Operator::Min => Op::kMIN,
                    Operator::Max => Op::kMAX,
                };
                self.combine(op, &left, &right)?
            }
        };
        self.sizes.insert(dim.clone(), tensor);
        Ok(tensor)
    }

    fn combine(&mut self, op: Op, left: &Dim, right: &Dim) -> Result<api::Tensor<'a>> {
        let left = self.size(left)?;
        let right = self.size(right)?;
        self.finish(self.trt.element_wise(left, right, op)?)
    }
}
