//! Runs an exported program on libtorch's own kernels, node by node, for the result to compare with.

use std::collections::HashMap;

use crate::frontend::{Block, Node, ValueId};
use crate::host::{Data, Result};
use crate::limits;

pub(in crate::frontend) fn forward(body: &Block, root: &Data, arguments: &[Data]) -> Result<Data> {
    let Data::Object(_, state) = root else { return Err("the program has no weights".into()) };
    let values = body.inputs.iter().copied().zip([&[Data::None], arguments].concat()).collect();
    let mut machine = Machine {
        state: state.iter().map(|(name, data)| (&**name, data)).collect(),
        values,
        readers: HashMap::new(),
        loops: 0,
    };
    machine.count_readers(body);
    Ok(machine.block(body)?.pop().unwrap_or_default())
}

struct Machine<'a> {
    state: HashMap<&'a str, &'a Data>,
    values: HashMap<ValueId, Data>,
    /// A value is freed when its last reader has it, unless that is inside one of `loops`.
    readers: HashMap<ValueId, usize>,
    loops: usize,
}

impl Machine<'_> {
    fn count_readers(&mut self, block: &Block) {
        for id in block.nodes.iter().flat_map(|node| &node.inputs).chain(&block.outputs) {
            *self.readers.entry(*id).or_default() += 1;
        }
        block.nodes.iter().flat_map(|node| &node.blocks).for_each(|inner| self.count_readers(inner));
    }

    fn block(&mut self, block: &Block) -> Result<Vec<Data>> {
        for node in &block.nodes {
            // The host would append to a copy.
            if let ("aten::append", &[list, item]) = (&*node.kind, &node.inputs[..]) {
                let item = self.take(&[item]);
                if let Some(Data::List(items)) = self.values.get_mut(&list) {
                    items.extend(item);
                }
                continue;
            }
            let inputs = self.take(&node.inputs);
            let results = self.node(node, inputs)?;
            self.values.extend(
                node.outputs.iter().copied().zip(results).filter(|(id, _)| self.readers.contains_key(id)),
            );
        }
        Ok(self.take(&block.outputs))
    }

    /// `carried` is the condition and then the states.
    fn repeat(&mut self, body: &Block, trips: i64, mut carried: Vec<Data>) -> Result<Vec<Data>> {
        self.loops += 1;
        for trip in 0..=limits::ITERATIONS as i64 {
            if trip >= trips || !matches!(carried[0], Data::Bool(true)) {
                self.loops -= 1;
                return Ok(carried.split_off(1));
            }
            carried[0] = Data::Int(trip);
            self.values.extend(body.inputs.iter().copied().zip(carried));
            carried = self.block(body)?;
        }
        Err(format!("a loop is still going after {} iterations", limits::ITERATIONS).into())
    }

    fn take(&mut self, ids: &[ValueId]) -> Vec<Data> {
        let take = |id: &ValueId| {
            let left = self.readers.entry(*id).and_modify(|left| *left = left.saturating_sub(1)).or_default();
            if *left == 0 && self.loops == 0 { self.values.remove(id) } else { self.values.get(id).cloned() }
                .unwrap_or_default()
        };
        ids.iter().map(take).collect()
    }

    fn node(&mut self, node: &Node, inputs: Vec<Data>) -> Result<Vec<Data>> {
        if let Some(operator) = &node.operator {
            return operator.call(&inputs);
        }
        Ok(match (&*node.kind, &inputs[..]) {
            ("prim::Constant", _) => vec![node.attribute.clone()],
            ("prim::GetAttr", _) => self.state.get(node.name()).copied().cloned().into_iter().collect(),
            ("prim::Flatten", _) => inputs.iter().flat_map(Data::leaves).cloned().collect(),
            ("prim::ListConstruct", _) => vec![Data::List(inputs)],
            ("prim::TupleConstruct", _) => vec![Data::Tuple(inputs)],
            ("prim::DictConstruct", _) => vec![Data::Dict(
                inputs.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect(),
            )],
            ("prim::ListUnpack", [Data::List(items)]) if items.len() == node.outputs.len() => items.clone(),
            ("prim::If", [Data::Bool(truth)]) => self.block(&node.blocks[usize::from(!truth)])?,
            ("prim::Loop", [Data::Int(trips), carried @ ..]) => {
                self.repeat(&node.blocks[0], *trips, carried.to_vec())?
            }
            ("prim::Require" | "prim::Assume", [.., Data::Bool(true)]) => Vec::new(),
            (_, _) if let Some(assumed) = &node.assumed => {
                return Err(format!("the engine requires {}", assumed.requirement).into());
            }
            ("prim::Require", _) => {
                return Err(format!("the exported program requires {}", node.name()).into());
            }
            (other, _) => return Err(format!("libtorch cannot run {other}").into()),
        })
    }
}
