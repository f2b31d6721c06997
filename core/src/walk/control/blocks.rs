//! Walking a block, node by node.

use std::collections::HashMap;

use crate::frontend::{Block, Node, ValueId};
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::Value;

/// The values of one function call.
pub(crate) type Frame = HashMap<ValueId, Value>;

impl Walk<'_> {
    /// Walks the nodes in order. The results of one that is an obstacle are unknown.
    pub(crate) fn block(
        &mut self,
        block: &Block,
        arguments: Vec<Value>,
        frame: &mut Frame,
    ) -> Result<Vec<Value>> {
        let values = |ids: &[ValueId], frame: &Frame| -> Vec<_> {
            ids.iter().map(|id| frame.get(id).cloned().unwrap_or(Value::Unknown)).collect()
        };
        frame.extend(block.inputs.iter().copied().zip(arguments));
        for node in &block.nodes {
            let inputs = values(&node.inputs, frame);
            self.builder.enter(self.calls.enter_node(node));
            let results = self
                .node(node, &inputs, frame)
                .or_else(|stop| self.survive(stop, &inputs).map(|()| Vec::new()));
            self.calls.leave_node();
            let results = results?.into_iter().chain(std::iter::repeat(Value::Unknown));
            frame.extend(node.outputs.iter().copied().zip(results));
        }
        Ok(values(&block.outputs, frame))
    }

    fn node(&mut self, node: &Node, inputs: &[Value], frame: &mut Frame) -> Result<Vec<Value>> {
        self.budget.count_node(&self.builder)?;
        match (&*node.kind, inputs, &node.blocks[..]) {
            ("prim::CallMethod", ..) => self.call_method(node.name(), inputs.to_vec()),
            ("prim::Enter", ..) => self.call_method("__enter__", inputs.to_vec()),
            ("prim::Exit", [manager], _) => {
                self.call_method("__exit__", vec![manager.clone(), Value::None, Value::None, Value::None])
            }
            ("prim::CallFunction", [Value::Str(function), rest @ ..], _) => {
                self.call(function, rest.to_vec())
            }
            ("prim::fork", _, [body]) => self.block(body, inputs.to_vec(), &mut Frame::new()),
            ("prim::If", [condition], [then, otherwise]) => self.branch(condition, [then, otherwise], frame),
            ("prim::Loop", [trips, condition, carried @ ..], [body]) => {
                self.unroll([trips, condition], carried, body, node.may_overrun, frame)
            }
            ("prim::Require", [truth], _) => self.require(truth, node.name()).map(|()| Vec::new()),
            (_, [value, truth], _) if let Some(assumed) = &node.assumed => {
                self.assume(assumed, value, truth).map(|()| Vec::new())
            }
            (function, ..) if let (true, Data::List(names)) = (function.contains('.'), &node.attribute) => {
                self.recorded_call(function, names, inputs)
            }
            _ => match self.language(node, inputs)? {
                Some(results) => Ok(results),
                None => self.operator_node(node, inputs),
            },
        }
    }

    fn operator_node(&mut self, node: &Node, inputs: &[Value]) -> Result<Vec<Value>> {
        let Some(operator) = &node.operator else {
            let is_built_in = node.kind.starts_with("prim::") || node.kind.starts_with("higher_order::");
            return Err(if is_built_in {
                Stop::Unsupported(Default::default())
            } else {
                Stop::unsupported(crate::Obstacle::NOT_LOADED)
            });
        };
        if self.module.is_traced || node.source.as_ref().is_some_and(|source| source.is_traced) {
            self.findings.note_traced(self.builder.origin(), &operator.schema, inputs);
        }
        self.operator(operator, inputs)
    }
}
