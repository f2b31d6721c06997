//! Loops and conditionals, whose bodies ONNX holds as graphs of their own.

use tch2trt_network::layer::Along;
use tch2trt_network::program::Result;
use tch2trt_network::{DType, Layer, Node, Step, Target, Tensor};

use super::{ABSENT, Value, Writer, inner_info};
use crate::proto::{self, AttributeProto, GraphProto, ValueInfoProto};

impl Writer {
    /// The outputs of `end`.
    pub(super) fn repeat(
        &mut self,
        start: &Node,
        body: &[Step],
        end: &Node,
        target: &Target,
    ) -> Result<Vec<Value>> {
        let mut inputs: Vec<_> = start.inputs.iter().map(|x| self.value(x)).collect();
        let mut parameters: Vec<_> = start.outputs.iter().map(|x| self.parameter(x)).collect();
        let mut results = end.inputs[1..].to_vec();
        let mut attributes = Vec::new();
        let op_type = if let (Layer::Loop { trips, scans }, Layer::LoopEnd { stacks }) =
            (&start.layer, &end.layer)
        {
            // A scan has its states first, and counts its trips by what it scans.
            inputs.rotate_left(scans.len());
            parameters.rotate_left(scans.len());
            let mut scans = scans.clone();
            if scans.is_empty() {
                inputs.push(self.iota(trips));
                parameters.push(self.unread_parameter(DType::I64));
                scans.push(Along { axis: 0, reverse: false });
            }
            attributes.push(AttributeProto::int("num_scan_inputs", scans.len() as i64));
            attributes.extend(along("scan_input", &scans).into_iter().chain(along("scan_output", stacks)));
            "Scan"
        } else {
            // The first state is the condition, which ONNX also wants by itself, after the number of trips.
            inputs.splice(..0, [ABSENT.into(), inputs[0].clone()]);
            parameters.splice(..0, [self.unread_parameter(DType::I64), self.unread_parameter(DType::Bool)]);
            results.insert(0, results[0].clone());
            "Loop"
        };
        attributes.push(self.body("body", parameters, body, &results, target)?);
        self.module.clone_from(&end.origin.module);
        Ok(self.op_with_outputs(op_type, &inputs, attributes, end.outputs.len()))
    }

    pub(super) fn conditional(
        &mut self,
        node: &Node,
        branches: &[Vec<Step>; 2],
        target: &Target,
    ) -> Result<Vec<Value>> {
        let condition = self.value(&node.inputs[0]);
        let then = self.body("then_branch", Vec::new(), &branches[0], node.halves()[0], target)?;
        let otherwise = self.body("else_branch", Vec::new(), &branches[1], node.halves()[1], target)?;
        self.module.clone_from(&node.origin.module);
        Ok(self.op_with_outputs("If", &[condition], [then, otherwise], node.outputs.len()))
    }

    fn body(
        &mut self,
        attribute: &str,
        input: Vec<ValueInfoProto>,
        steps: &[Step],
        results: &[Tensor],
        target: &Target,
    ) -> Result<AttributeProto> {
        let name = self.name_in_module(attribute);
        self.graphs.push(Vec::new());
        self.steps(steps, target)?;
        // Each result needs a node of its own within the body.
        let own_result = |x: &Tensor| {
            let value = self.value(x);
            inner_info(&self.op("Identity", &[&value], []), x)
        };
        let output = results.iter().map(own_result).collect();
        let node = self.graphs.pop().unwrap_or_default();
        Ok(AttributeProto::graph(
            attribute,
            GraphProto { name, node, input, output, ..GraphProto::default() },
        ))
    }

    fn parameter(&mut self, x: &Tensor) -> ValueInfoProto {
        let value = self.name_in_module("current");
        self.values.insert(x.id(), value.clone());
        inner_info(&value, x)
    }

    fn unread_parameter(&mut self, dtype: DType) -> ValueInfoProto {
        proto::value_info(&self.name_in_module("unread"), dtype, &[])
    }
}

fn along(prefix: &str, each: &[Along]) -> Vec<AttributeProto> {
    let axes = AttributeProto::ints(&format!("{prefix}_axes"), each.iter().map(|along| along.axis as i64));
    let reversed = each.iter().map(|along| along.reverse.into());
    let directions = AttributeProto::ints(&format!("{prefix}_directions"), reversed);
    if each.is_empty() { Vec::new() } else { vec![axes, directions] }
}
