//! Symbolic sizes as tensors. They depend only on the inputs' shapes, so they are all computed in the main graph.

use tch2trt_network::{DType, Dim, Expr, Operator, Requirement};

use super::{Value, Writer};
use crate::proto::AttributeProto;

impl Writer {
    /// `shape` as a tensor of rank 1.
    pub(super) fn shape(&mut self, shape: &[Dim]) -> Value {
        if let Some(sizes) = Dim::constants(shape) {
            return self.ints(sizes);
        }
        if let Some(known) = self.shapes.get(shape) {
            return known.clone();
        }
        let inner_graphs = self.graphs.split_off(1);
        let value = match shape {
            [dim] => self.compute(dim),
            _ => {
                let parts: Vec<_> = shape.iter().map(|dim| self.size(dim)).collect();
                self.op_with_outputs("Concat", &parts, [AttributeProto::axis(0)], 1).remove(0)
            }
        };
        self.graphs.extend(inner_graphs);
        self.shapes.insert(shape.to_vec(), value.clone());
        value
    }

    /// `dim` as a tensor of shape `[1]`.
    pub(super) fn size(&mut self, dim: &Dim) -> Value {
        self.shape(std::slice::from_ref(dim))
    }

    /// `dim` as a tensor of rank 0.
    pub(super) fn scalar_size(&mut self, dim: &Dim) -> Value {
        if let Some(size) = dim.constant() {
            return self.number(DType::I64, size);
        }
        let size = self.size(dim);
        self.reshape(&size, &[])
    }

    pub(super) fn reshape(&mut self, x: &str, shape: &[Dim]) -> Value {
        let shape = self.shape(shape);
        self.op("Reshape", &[x, &shape], [AttributeProto::int("allowzero", 1)])
    }

    /// ONNX's division of integers rounds towards zero, and its remainder takes the divisor's sign.
    pub(super) fn floor_div(&mut self, dividend: &str, divisor: &str) -> Value {
        let remainder = self.op("Mod", &[dividend, divisor], []);
        let multiple = self.op("Sub", &[dividend, &remainder], []);
        self.op("Div", &[&multiple, divisor], [])
    }

    /// `x`, which has `count` elements, flattened. ONNX has no assertion, so unless all of `requirements` are met, this
    /// asks for a reshape to one element more. That fails the run.
    pub(super) fn unless_unmet(&mut self, x: &str, count: &Dim, requirements: &[Requirement]) -> Value {
        let each: Vec<_> = requirements.iter().map(|requirement| self.size(&requirement.holds())).collect();
        let all_hold = self.op_with_outputs("Min", &each, [], 1).remove(0);
        let one_more = self.size(&(count + 1));
        let length = self.op("Sub", &[&one_more, &all_hold], []);
        // Runtimes name the node that failed.
        self.module = "the input shapes must meet the requirements in the manifest".into();
        let flat = self.op("Reshape", &[x, &length], [AttributeProto::int("allowzero", 1)]);
        self.module.clear();
        flat
    }

    fn compute(&mut self, dim: &Dim) -> Value {
        let (operator, left, right) = match dim.expr() {
            Expr::Constant(size) => return self.ints([size]),
            Expr::Symbol(symbol) => {
                let (input, axis) = self.axes[&symbol.name].clone();
                let ends = [AttributeProto::int("start", axis), AttributeProto::int("end", axis + 1)];
                return self.op("Shape", &[&input], ends);
            }
            Expr::Apply(operator, left, right) => (operator, left, right),
        };
        let a = self.size(&left);
        let b = self.size(&right);
        let op_type = match operator {
            Operator::FloorDiv if left.bounds().0 < 0 || right.bounds().0 < 0 => {
                return self.floor_div(&a, &b);
            }
            Operator::FloorDiv => "Div",
            Operator::Add => "Add",
            Operator::Mul => "Mul",
            Operator::Min => "Min",
            Operator::Max => "Max",
        };
        self.op(op_type, &[&a, &b], [])
    }
}
