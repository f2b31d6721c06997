//! Walking a block, node by node.

use std::collections::HashMap;

use tch2trt_network::Origin;

use super::value::Value;
use super::{Scope, Step, Stop, Walk};
use crate::frontend::{Block, Node, ValueId};
use crate::limits;

/// The values of one function call.
pub(super) type Frame = HashMap<ValueId, Value>;

impl Walk<'_> {
    pub(super) fn block(
        &mut self,
        block: &Block,
        arguments: Vec<Value>,
        frame: &mut Frame,
    ) -> Step<Vec<Value>> {
        let values = |ids: &[ValueId], frame: &Frame| -> Vec<_> {
            ids.iter().map(|id| frame.get(id).cloned().unwrap_or(Value::Unknown)).collect()
        };
        frame.extend(block.inputs.iter().copied().zip(arguments));
        for node in &block.nodes {
            let (inputs, outer) = (values(&node.inputs, frame), self.scope.clone());
            let own = node.source.as_ref();
            let source = own.filter(|own| !own.in_torch).or(outer.caller.as_ref()).or(own);
            let module = node.module.as_ref().unwrap_or(&outer.module);
            self.enter(Origin::new(&node.kind, &**module, source.map(|source| source.line.clone())));
            self.count_step()?;
            self.scope = Scope { module: module.clone(), caller: source.filter(|s| !s.in_torch).cloned() };
            let results = self
                .node(node, &inputs, frame)
                .or_else(|stop| self.survive(stop, &inputs).map(|()| Vec::new()));
            self.scope = outer;
            let results = results?.into_iter().chain(std::iter::repeat(Value::Unknown));
            frame.extend(node.outputs.iter().copied().zip(results));
        }
        Ok(values(&block.outputs, frame))
    }

    fn node(&mut self, node: &Node, inputs: &[Value], frame: &mut Frame) -> Step<Vec<Value>> {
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
                self.unroll(trips, condition, carried, body, frame)
            }
            ("prim::Require", [truth], _) => self.require(truth, node.name()).map(|()| Vec::new()),
            _ => match (self.language(node, inputs)?, &node.operator) {
                (Some(results), _) => Ok(results),
                (None, Some(operator)) => {
                    if self.module.is_traced || node.source.as_ref().is_some_and(|source| source.is_traced) {
                        self.traced_constants.note(&self.origin, &operator.schema, inputs);
                    }
                    self.operator(operator, inputs)
                }
                (None, None)
                    if node.kind.starts_with("prim::") || node.kind.starts_with("higher_order::") =>
                {
                    Err(Stop::Unsupported(None))
                }
                (None, None) => Err(Stop::unsupported(crate::report::NOT_LOADED)),
            },
        }
    }

    pub(super) fn drop_check(&mut self) {
        self.warnings
            .insert(format!("the engine leaves out the check on the data in {}", self.origin.place()));
    }

    pub(super) fn count_step(&mut self) -> Step<()> {
        self.steps += 1;
        let (count, limit, unit) = if self.steps > limits::NODES {
            (self.steps, limits::NODES, "nodes")
        } else {
            (self.network.nodes().len(), limits::LAYERS, "layers")
        };
        if count <= limit {
            return Ok(());
        }
        let what = format!("with its loops unrolled, the model is still going in {}", self.origin.place());
        Err(Stop::Failed(limits::exceeded(what, format!("{limit} {unit}")).into()))
    }
}
