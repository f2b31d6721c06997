//! The higher-order operators, whose arguments are graphs.

use super::builder::Builder;
use super::faults::malformed;
use super::nodes::Scope;
use super::schema::{self, Argument, Graph};
use crate::Result;
use crate::frontend::{Node, ValueId};
use crate::host::Data;

impl<'a> Scope<'a> {
    pub(super) fn region(
        &self,
        builder: &mut Builder,
        node: &'a schema::Node,
        name: &str,
    ) -> Result<Vec<ValueId>> {
        let arguments: Vec<_> = node.inputs.iter().map(|input| &input.arg).collect();
        let results = match (name, &arguments[..]) {
            ("wrap_with_set_grad_enabled", [_, Argument::Graph(body), operands @ ..]) => {
                let operands = self.flattened(builder, operands)?;
                inline(builder, &body.graph, &operands, self.autocast)?
            }
            ("wrap_with_autocast", [_, _, enabled, _, Argument::Graph(body), operands @ ..]) => {
                let operands = self.flattened(builder, operands)?;
                inline(
                    builder,
                    &body.graph,
                    &operands,
                    self.autocast || matches!(enabled, Argument::Bool(true)),
                )?
            }
            ("cond", [condition, Argument::Graph(then), Argument::Graph(otherwise), operands @ ..]) => {
                let truth = self.truth(builder, condition)?;
                let operands = self.flattened(builder, operands)?;
                let branch =
                    |graph| builder.nested(|builder| inline(builder, graph, &operands, self.autocast));
                let blocks =
                    [&then.graph, &otherwise.graph].into_iter().map(branch).collect::<Result<_>>()?;
                builder.add(
                    Node { kind: "prim::If".into(), inputs: vec![truth], blocks, ..Node::default() },
                    then.graph.outputs.len(),
                )
            }
            ("while_loop", [Argument::Graph(test), Argument::Graph(body), carried, more @ ..]) => {
                let initial = self.flattened(builder, &[carried])?;
                let more = self.flattened(builder, more)?;
                self.while_loop(builder, &test.graph, &body.graph, &initial, &more)?
            }
            ("scan", [Argument::Graph(body), carried, scanned, more @ ..]) => {
                let initial = self.flattened(builder, &[carried])?;
                let scanned = self.flattened(builder, &[scanned])?;
                // PyTorch 2.6 also passes an axis and a direction.
                let (is_plain, more) = match more {
                    [Argument::Int(axis), Argument::Bool(reverse), more @ ..] => {
                        (*axis == 0 && !reverse, more)
                    }
                    _ => (true, more),
                };
                if !is_plain || scanned.is_empty() {
                    return self.unknown(builder, node, "higher_order::scan");
                }
                let more = self.flattened(builder, more)?;
                self.scan(builder, &body.graph, &initial, &scanned, &more)?
            }
            _ => return self.unknown(builder, node, &format!("higher_order::{name}")),
        };
        // The node may have them all as one list.
        Ok(if let [Argument::Tensors(_)] = node.outputs[..] {
            builder.node("prim::ListConstruct", &results, 1)
        } else {
            results
        })
    }

    /// As in TorchScript, the test is made before the loop and again at the end of its body.
    fn while_loop(
        &self,
        builder: &mut Builder,
        test: &Graph,
        body: &Graph,
        initial: &[ValueId],
        more: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let condition = |builder: &mut Builder, states: &[ValueId]| {
            let truth = inline(builder, test, &[states, more].concat(), self.autocast)?;
            let is_tensor = matches!(test.outputs[..], [Argument::Tensor(_)]);
            Ok::<_, crate::Error>(if is_tensor {
                vec![builder.call("aten::Bool", "Tensor", &truth)]
            } else {
                truth
            })
        };
        let inputs =
            [&[builder.constant(Data::Int(i64::MAX))], &condition(builder, initial)?[..], initial].concat();
        let block = builder.nested(|builder| {
            let counter_and_states: Vec<_> = (0..=initial.len()).map(|_| builder.input()).collect();
            let next = inline(builder, body, &[&counter_and_states[1..], more].concat(), self.autocast)?;
            Ok([condition(builder, &next)?, next].concat())
        })?;
        if inputs.len() != initial.len() + 2 || block.outputs.len() != initial.len() + 1 {
            return Err(malformed("a loop's graphs do not fit its states"));
        }
        Ok(builder.add(
            Node { kind: "prim::Loop".into(), inputs, blocks: vec![block], ..Node::default() },
            initial.len(),
        ))
    }

    /// A loop over the first axis of `scanned`. It gives the last states, and then the body's other results stacked.
    fn scan(
        &self,
        builder: &mut Builder,
        body: &Graph,
        initial: &[ValueId],
        scanned: &[ValueId],
        more: &[ValueId],
    ) -> Result<Vec<ValueId>> {
        let count = body.outputs.len().checked_sub(initial.len());
        let count = count.ok_or_else(|| malformed("a scan's graph does not fit its states"))?;
        let lists: Vec<_> = (0..count).map(|_| builder.node("prim::ListConstruct", &[], 1)[0]).collect();
        let axis = builder.constant(Data::Int(0));
        let always = builder.constant(Data::Bool(true));
        let trips = builder.call("aten::size", "int", &[scanned[0], axis]);
        let block = builder.nested(|builder| {
            let index = builder.input();
            let states: Vec<_> = initial.iter().map(|_| builder.input()).collect();
            let slice = |x: &ValueId| builder.call("aten::select", "int", &[*x, axis, index]);
            let slices: Vec<_> = scanned.iter().map(slice).collect();
            let mut next = inline(builder, body, &[&states, &slices, more].concat(), self.autocast)?;
            for (list, item) in lists.iter().zip(next.split_off(initial.len())) {
                let own = builder.call("aten::clone", "", &[item]);
                builder.call("aten::append", "t", &[*list, own]);
            }
            Ok([vec![always], next].concat())
        })?;
        let inputs = [&[trips, always], initial].concat();
        let node = Node { kind: "prim::Loop".into(), inputs, blocks: vec![block], ..Node::default() };
        let mut results = builder.add(node, initial.len());
        results.extend(lists.into_iter().map(|list| builder.call("aten::stack", "", &[list, axis])));
        Ok(results)
    }

    fn flattened(&self, builder: &mut Builder, operands: &[&Argument]) -> Result<Vec<ValueId>> {
        let mut values = Vec::new();
        for operand in operands {
            match operand {
                Argument::Tensors(all) => all
                    .iter()
                    .try_for_each(|tensor| self.named(&tensor.name).map(|value| values.push(value)))?,
                Argument::SymInts(all) => {
                    values.extend(self.symbolic(builder, all, |value| Data::Int(*value))?)
                }
                // A list with nothing in it is written as one of numbers.
                empty if matches!(empty.constant(), Some(Data::List(items)) if items.is_empty()) => {}
                single => values.push(self.value(builder, single)?),
            }
        }
        Ok(values)
    }
}

fn inline(
    builder: &mut Builder,
    graph: &Graph,
    operands: &[ValueId],
    autocast: bool,
) -> Result<Vec<ValueId>> {
    let mut inner = Scope::new(graph);
    inner.autocast = autocast;
    graph.inputs.iter().zip(operands).for_each(|(input, value)| inner.bind(input, *value));
    inner.translate(builder)?;
    graph.outputs.iter().map(|output| inner.value(builder, output)).collect()
}
