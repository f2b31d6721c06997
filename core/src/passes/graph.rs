//! A network seen as a graph: which node produces a tensor, and how many read it.

use std::collections::HashMap;

use tch2trt_network::{Layer, Network, Node, Tensor, TensorId};

/// How many nodes and outputs read each tensor that any reads.
pub(super) type Readers = HashMap<TensorId, usize>;

pub(super) fn readers(network: &Network) -> Readers {
    let mut readers = Readers::new();
    let outputs = network.outputs().iter().map(|port| &port.tensor);
    for tensor in network.nodes().iter().flat_map(|node| &node.inputs).chain(outputs) {
        *readers.entry(tensor.id()).or_default() += 1;
    }
    readers
}

/// What a pattern is matched against.
#[derive(Clone, Copy)]
pub(super) struct Graph<'a> {
    network: &'a Network,
    /// Without these, readers are counted when they are asked for.
    readers: Option<&'a Readers>,
}

impl<'a> Graph<'a> {
    /// A network that may be only partly built, with the readers that its tensors will have in the end.
    pub(super) fn new(network: &'a Network, readers: &'a Readers) -> Self {
        Self { network, readers: Some(readers) }
    }

    /// The node that produces `x`, unless it is an input.
    pub(super) fn producer(self, x: &Tensor) -> Option<&'a Node> {
        self.network.producer(x)
    }

    /// The layer that produces `x`, unless it is an input.
    pub(super) fn layer(self, x: &Tensor) -> Option<&'a Layer> {
        self.producer(x).map(|node| &node.layer)
    }

    /// Whether `x` is read exactly once, so that fusing it into its reader removes it.
    pub(super) fn is_single_use(self, x: &Tensor) -> bool {
        let is_one = |readers: &Readers| readers.get(&x.id()) == Some(&1);
        match self.readers {
            Some(readers) => is_one(readers),
            None => is_one(&readers(self.network)),
        }
    }
}

impl<'a> From<&'a Network> for Graph<'a> {
    fn from(network: &'a Network) -> Self {
        Self { network, readers: None }
    }
}
