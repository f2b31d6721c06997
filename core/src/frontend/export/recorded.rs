//! The nodes that only a recorded program has. Their graphs read the values around them by name.

use super::builder::Builder;
use super::faults::malformed;
use super::nodes::Scope;
use super::schema::{self, Argument, Graph};
use crate::Result;
use crate::frontend::{Assumed, Block, Node, ValueId};
use crate::host::Data;

impl<'a> Scope<'a> {
    pub(super) fn recorded(
        &mut self,
        builder: &mut Builder,
        node: &'a schema::Node,
        name: &str,
    ) -> Result<Vec<ValueId>> {
        let arguments: Vec<_> = node.inputs.iter().map(|input| &input.arg).collect();
        let own = match (name, &arguments[..]) {
            ("list", _) => return self.unknown(builder, node, "prim::ListConstruct"),
            ("call", [Argument::String(function), rest @ ..]) => {
                let names = node.inputs[1..].iter().map(|input| Data::Str(input.name.clone()));
                Node {
                    kind: function.clone(),
                    inputs: rest
                        .iter()
                        .map(|argument| self.value(builder, argument))
                        .collect::<Result<_>>()?,
                    attribute: Data::List(names.collect()),
                    ..Node::default()
                }
            }
            ("branch", [condition, Argument::Graph(then), Argument::Graph(otherwise)]) => Node {
                kind: "prim::If".into(),
                inputs: vec![self.value(builder, condition)?],
                blocks: vec![self.block(builder, &then.graph)?, self.block(builder, &otherwise.graph)?],
                ..Node::default()
            },
            ("repeat" | "while", [operands @ .., Argument::Graph(body)]) if !operands.is_empty() => {
                let inputs = operands.iter().map(|operand| self.value(builder, operand));
                let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
                let mut block = self.block(builder, &body.graph)?;
                if name == "repeat" {
                    let always = builder.constant(Data::Bool(true));
                    inputs.insert(1, always);
                    block.outputs.insert(0, always);
                } else {
                    inputs.insert(0, builder.constant(Data::Int(i64::MAX)));
                }
                let blocks = vec![block];
                Node { kind: "prim::Loop".into(), inputs, blocks, may_overrun: true, ..Node::default() }
            }
            (
                "assume",
                &[
                    value,
                    answer,
                    &Argument::Int(number),
                    Argument::String(requirement),
                    &Argument::Bool(is_settled),
                    &Argument::Bool(is_assertion),
                ],
            ) => {
                let value = self.value(builder, value)?;
                let truth = match answer {
                    Argument::Bool(true) => value,
                    Argument::Bool(false) => builder.call("aten::__not__", "", &[value]),
                    number => {
                        let overload = if let Argument::Int(_) = number { "int" } else { "float" };
                        let number = self.value(builder, number)?;
                        builder.call("aten::eq", overload, &[value, number])
                    }
                };
                let requirement = requirement.clone();
                let assumed =
                    Some(Assumed { number: number as usize, requirement, is_settled, is_assertion });
                Node { kind: "prim::Assume".into(), inputs: vec![value, truth], assumed, ..Node::default() }
            }
            _ => return Err(malformed(format!("`{}` has other arguments", node.target))),
        };
        Ok(builder.add(own, node.outputs.len()))
    }

    fn block(&mut self, builder: &mut Builder, graph: &'a Graph) -> Result<Block> {
        builder.nested(|builder| {
            for input in &graph.inputs {
                self.bind(input, builder.input());
            }
            self.translate_nodes(builder, &graph.nodes)?;
            graph.outputs.iter().map(|output| self.value(builder, output)).collect()
        })
    }
}
