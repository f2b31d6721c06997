//! Which nodes are inside which loop or branch. As in TensorRT, that follows from what depends on what.

use std::collections::HashMap;

use crate::{Layer, Network, Node, Tensor, TensorId};

/// One step in running a network.
#[derive(Debug)]
pub enum Step<'a> {
    /// A node that is no boundary of a loop or a conditional.
    Node(&'a Node),
    /// A node that opens a loop, the steps that depend on it, and its [`Layer::LoopEnd`].
    Loop(&'a Node, Vec<Step<'a>>, &'a Node),
    /// A [`Layer::Conditional`], and the steps that only its first and only its second half depends on.
    Conditional(&'a Node, [Vec<Step<'a>>; 2]),
}

impl<'a> Step<'a> {
    /// The steps that run `nodes`, which are the first of a network's, for the sake of `outputs`.
    #[doc(hidden)]
    pub fn all_in(nodes: &'a [Node], outputs: &[Tensor]) -> Vec<Self> {
        let mut starts = Vec::new();
        let mut bodies = vec![Vec::new()];
        let mut depths = HashMap::new();
        for node in nodes {
            let step = match (&node.layer, starts.last()) {
                (layer, _) if layer.opens_loop() => {
                    starts.push(node);
                    bodies.push(Vec::new());
                    depths.extend(node.outputs.iter().map(|x| (x.id(), starts.len())));
                    continue;
                }
                (Layer::LoopEnd { .. }, Some(&start)) => {
                    starts.pop();
                    Self::Loop(start, with_branches(bodies.pop().unwrap_or_default(), &node.inputs), node)
                }
                _ => Self::Node(node),
            };
            let read = step.reads().into_iter().filter_map(|x| depths.get(&x.id()).copied());
            let depth = read.filter(|depth| *depth <= starts.len()).max().unwrap_or(0);
            depths.extend(node.outputs.iter().map(|x| (x.id(), depth)));
            bodies[depth].push(step);
        }
        with_branches(bodies.swap_remove(0), outputs)
    }

    /// Every tensor that it reads, those made within it included.
    pub fn reads(&self) -> Vec<&'a Tensor> {
        match self {
            Self::Node(node) => node.inputs.iter().collect(),
            Self::Loop(start, body, end) => {
                start.inputs.iter().chain(body.iter().flat_map(Self::reads)).chain(&end.inputs).collect()
            }
            Self::Conditional(node, branches) => {
                branches.iter().flatten().flat_map(Self::reads).chain(&node.inputs).collect()
            }
        }
    }

    /// The node whose outputs are the step's.
    pub fn last(&self) -> &'a Node {
        let (Self::Node(node) | Self::Loop(.., node) | Self::Conditional(node, _)) = self;
        node
    }
}

impl Network {
    /// The nodes in an order to run them.
    pub fn steps(&self) -> Vec<Step<'_>> {
        Step::all_in(self.nodes(), &self.outputs().iter().map(|port| port.tensor.clone()).collect::<Vec<_>>())
    }
}

impl Node {
    /// The two halves of a [`Layer::Conditional`]'s inputs.
    pub fn halves(&self) -> [&[Tensor]; 2] {
        self.inputs[1..].split_at(self.inputs.len() / 2).into()
    }
}

/// The position of a conditional, and one of its halves.
type Branch = (usize, usize);

/// Moves each step that just one branch needs into that branch.
fn with_branches<'a>(steps: Vec<Step<'a>>, results: &[Tensor]) -> Vec<Step<'a>> {
    if !steps.iter().any(|step| matches!(step.last().layer, Layer::Conditional)) {
        return steps;
    }
    let mut readers: HashMap<TensorId, Option<Branch>> = results.iter().map(|x| (x.id(), None)).collect();
    let mut owners = vec![None; steps.len()];
    for (index, step) in steps.iter().enumerate().rev() {
        let node = step.last();
        let reads = step.reads();
        let wanted = node.outputs.iter().filter_map(|x| readers.get(&x.id()).copied());
        owners[index] = wanted.reduce(|a, b| a.filter(|_| a == b)).flatten().filter(|_| !reads.is_empty());
        for (position, x) in reads.into_iter().enumerate() {
            let opens = matches!(node.layer, Layer::Conditional) && position > 0;
            let reader = owners[index].or(opens.then(|| (index, (position - 1) / node.outputs.len())));
            readers
                .entry(x.id())
                .and_modify(|other| *other = other.filter(|_| *other == reader))
                .or_insert(reader);
        }
    }
    let mut outer = Vec::new();
    let mut inner = HashMap::<Branch, Vec<_>>::new();
    for (index, (step, owner)) in steps.into_iter().zip(owners).enumerate() {
        match (owner, step.last()) {
            (Some(branch), _) => inner.entry(branch).or_default().push(step),
            (None, node @ Node { layer: Layer::Conditional, .. }) => {
                let half = |side| {
                    with_branches(inner.remove(&(index, side)).unwrap_or_default(), node.halves()[side])
                };
                outer.push(Step::Conditional(node, [0, 1].map(half)));
            }
            (None, _) => outer.push(step),
        }
    }
    outer
}
