//! Writing the nodes of a function.

use std::rc::Rc;

use tch2trt_network::program::{Key, Structure};

use crate::frontend::{Block, Node, Operator, Source, ValueId};
use crate::host::{Data, Host};

pub(super) struct Builder {
    pub(super) host: &'static dyn Host,
    block: Block,
    values: usize,
    /// Where the nodes that are added now come from.
    pub(super) module: Option<Rc<str>>,
    pub(super) source: Option<Source>,
    pub(super) number: Option<u32>,
}

impl Builder {
    pub(super) fn new(host: &'static dyn Host) -> Self {
        Self { host, block: Block::default(), values: 0, module: None, source: None, number: None }
    }

    pub(super) fn input(&mut self) -> ValueId {
        self.block.inputs.push(self.values);
        self.values += 1;
        self.values - 1
    }

    /// Adds `node`, and gives it `outputs` new values.
    pub(super) fn add(&mut self, node: Node, outputs: usize) -> Vec<ValueId> {
        let outputs: Vec<_> = (self.values..self.values + outputs).collect();
        self.values += outputs.len();
        self.block.nodes.push(Node {
            outputs: outputs.clone(),
            module: self.module.clone(),
            source: self.source.clone(),
            number: self.number,
            ..node
        });
        outputs
    }

    pub(super) fn node(&mut self, kind: &str, inputs: &[ValueId], outputs: usize) -> Vec<ValueId> {
        self.add(Node { kind: kind.into(), inputs: inputs.into(), ..Node::default() }, outputs)
    }

    pub(super) fn constant(&mut self, attribute: Data) -> ValueId {
        self.add(Node { kind: "prim::Constant".into(), attribute, ..Node::default() }, 1)[0]
    }

    pub(super) fn attribute(&mut self, object: ValueId, name: &str) -> ValueId {
        self.add(
            Node {
                kind: "prim::GetAttr".into(),
                inputs: vec![object],
                attribute: Data::Str(name.into()),
                ..Node::default()
            },
            1,
        )[0]
    }

    pub(super) fn require(&mut self, truth: ValueId, what: String) {
        self.add(
            Node {
                kind: "prim::Require".into(),
                inputs: vec![truth],
                attribute: Data::Str(what),
                ..Node::default()
            },
            0,
        );
    }

    /// Calls an operator that has one result. Arguments that are left off take their defaults. One that libtorch
    /// lacks is added all the same, for the walk to report.
    pub(super) fn call(&mut self, name: &str, overload: &str, inputs: &[ValueId]) -> ValueId {
        let operator = Operator::find(self.host, name, overload).ok();
        let mut inputs = inputs.to_vec();
        for rest in operator.iter().flat_map(|operator| &operator.schema.arguments).skip(inputs.len()) {
            inputs.push(self.constant(rest.default.clone().unwrap_or_default()));
        }
        self.add(Node { kind: name.into(), inputs, operator, ..Node::default() }, 1)[0]
    }

    pub(super) fn structure(&mut self, value: &Structure<ValueId>) -> ValueId {
        let (kind, parts): (_, Vec<_>) = match value {
            Structure::Tensor(leaf) => return *leaf,
            Structure::List(items) => {
                ("prim::ListConstruct", items.iter().map(|item| self.structure(item)).collect())
            }
            Structure::Tuple(items) => {
                ("prim::TupleConstruct", items.iter().map(|item| self.structure(item)).collect())
            }
            Structure::Dict(entries) => {
                let key = |key: &Key| {
                    if let Key::Int(key) = key { Data::Int(*key) } else { Data::Str(key.to_string()) }
                };
                (
                    "prim::DictConstruct",
                    entries
                        .iter()
                        .flat_map(|(k, item)| [self.constant(key(k)), self.structure(item)])
                        .collect(),
                )
            }
            _ => return self.constant(Data::None),
        };
        self.node(kind, &parts, 1)[0]
    }

    /// A block of the nodes that `body` adds, with the values that it returns as its outputs.
    pub(super) fn nested(
        &mut self,
        body: impl FnOnce(&mut Self) -> crate::Result<Vec<ValueId>>,
    ) -> crate::Result<Block> {
        let outer = std::mem::take(&mut self.block);
        let place = (self.module.clone(), self.source.clone(), self.number);
        let outputs = body(self)?;
        (self.module, self.source, self.number) = place;
        Ok(Block { outputs, ..std::mem::replace(&mut self.block, outer) })
    }

    pub(super) fn finish(self, outputs: Vec<ValueId>) -> Block {
        Block { outputs, ..self.block }
    }
}
