//! The body of a function, in TorchScript's form.
//!
//! Exported programs use two kinds of node that TorchScript lacks. `prim::Flatten` gives all the leaves of its
//! inputs, in order. `prim::Require` fails unless its input is true, and its attribute says what is required.
//! A recorded program also has `prim::Assume`, whose inputs are a value and whether it is what Python was told.
//! A function that it calls whole is a node of that function's name, whose attribute lists the arguments' names.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::operator::Operator;
use super::schema::Type;
use super::source::Source;
use crate::host::{Data, Host};

/// Names a value within one function.
pub(crate) type ValueId = usize;

#[derive(Debug, Default)]
pub(crate) struct Block {
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<ValueId>,
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    /// Such as `aten::relu` or `prim::If`.
    pub(crate) kind: String,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    /// The branches, the loop's body, or the forked function.
    pub(crate) blocks: Vec<Block>,
    /// A constant's value, or the name of an attribute, method, function or class.
    pub(crate) attribute: Data,
    /// What `prim::isinstance` tests for.
    pub(crate) types: Vec<Type>,
    /// The overload that it resolves to, unless it is part of the language.
    pub(crate) operator: Option<Rc<Operator>>,
    pub(crate) source: Option<Source>,
    /// The path of its module, where calls have been inlined.
    pub(crate) module: Option<Rc<str>>,
    /// The number that an exported program gave it.
    pub(crate) number: Option<u32>,
    pub(crate) assumed: Option<Assumed>,
    /// Whether it is a loop whose body stays valid for one trip when there are none to make.
    pub(crate) may_overrun: bool,
}

/// What a `prim::Assume` stands for.
#[derive(Debug)]
pub(crate) struct Assumed {
    /// Its position among the program's.
    pub(crate) number: usize,
    /// It follows "the engine requires".
    pub(crate) requirement: String,
    /// Whether the engine must check it, since no run of the model takes another answer.
    pub(crate) is_settled: bool,
    /// Whether the model itself raises an error for another answer.
    pub(crate) is_assertion: bool,
}

impl Block {
    /// The values that it reads from outside.
    pub(crate) fn captures(&self) -> BTreeSet<ValueId> {
        fn visit(block: &Block, read: &mut BTreeSet<ValueId>, own: &mut BTreeSet<ValueId>) {
            own.extend(&block.inputs);
            read.extend(&block.outputs);
            for node in &block.nodes {
                read.extend(&node.inputs);
                own.extend(&node.outputs);
                node.blocks.iter().for_each(|inner| visit(inner, read, own));
            }
        }
        let mut read = BTreeSet::new();
        let mut own = BTreeSet::new();
        visit(self, &mut read, &mut own);
        &read - &own
    }

    pub(super) fn read(host: &'static dyn Host, data: Data) -> Option<Self> {
        let [inputs, nodes, outputs] = data.into_fields()?;
        Some(Self {
            inputs: inputs.into_list(Data::into_index)?,
            nodes: nodes.into_list(|node| Node::read(host, node))?,
            outputs: outputs.into_list(Data::into_index)?,
        })
    }
}

impl Node {
    fn read(host: &'static dyn Host, data: Data) -> Option<Self> {
        let [kind, inputs, outputs, blocks, attribute, overload, source] = data.into_fields()?;
        let kind = kind.into_string()?;
        let operator = overload.into_string().map(|overload| Operator::find(host, &kind, &overload));
        let mut node = Self {
            kind,
            inputs: inputs.into_list(Data::into_index)?,
            outputs: outputs.into_list(Data::into_index)?,
            blocks: blocks.into_list(|block| Block::read(host, block))?,
            operator: operator.transpose().ok()?,
            source: Source::read(source),
            ..Self::default()
        };
        match &*node.kind {
            "prim::isinstance" => node.types = attribute.into_list(Type::read)?,
            "prim::fork" => node.blocks.push(Block::read(host, attribute)?),
            _ => node.attribute = attribute,
        }
        Some(node)
    }

    /// The attribute, method or class that it names.
    pub(crate) fn name(&self) -> &str {
        if let Data::Str(name) = &self.attribute { name } else { "" }
    }
}
