//! Attention that is written as products, a block of queries at a time, so that its scores are never held whole.

use std::collections::{HashMap, HashSet};

use tch2trt_network::{Layer, Node, Step, Tensor, TensorId};

use super::{Machine, Sizes, compute};
use crate::{Error, Result, host};

/// A block has about this many scores, and a matrix of no more is computed whole.
const SCORES: i64 = 1 << 22;
/// Fewer rows would make the products slow.
const FEWEST_ROWS: i64 = 32;

/// A product, a softmax among other work on each row alone, and a second product.
pub(super) struct Chain<'a> {
    /// The positions of its nodes among the steps.
    pub(super) positions: Vec<usize>,
    pub(super) nodes: Vec<&'a Node>,
}

/// The start and the length of each block, for `rows` rows that hold `scores` in all.
pub(super) fn blocks_of(rows: i64, scores: i64) -> impl Iterator<Item = (i64, i64)> {
    let length = (SCORES / (scores / rows.max(1)).max(1)).max(FEWEST_ROWS);
    (0..rows.max(1)).step_by(length as usize).map(move |start| (start, length.min(rows - start)))
}

/// Writes a block into `whole`, which has `rows` rows and is made for the first block.
///
/// Blocks that were kept for a concatenation would split up the heap, so that no freed scores could be used again.
pub(super) fn store_block(
    whole: &mut Option<host::Tensor>,
    rows: i64,
    start: i64,
    block: &host::Tensor,
) -> host::Result<()> {
    let mut size = block.size();
    let axis = size.len() - 2;
    let length = std::mem::replace(&mut size[axis], rows);
    let whole = match whole {
        Some(whole) => whole,
        None => whole.insert(host::Tensor::zeros(block.host(), &size, block.layout().scalar_type)?),
    };
    whole.narrow(-2, start, length)?.copy_(block).map(drop)
}

/// The chains with large scores, by the position of each one's last node.
pub(super) fn chains<'a>(
    steps: &[Step<'a>],
    last_readers: &HashMap<TensorId, usize>,
    sizes: &Sizes,
) -> HashMap<usize, Chain<'a>> {
    let mut found = HashMap::new();
    let mut taken = HashSet::new();
    for (start, step) in steps.iter().enumerate() {
        if let Step::Node(node @ Node { layer: Layer::MatMul { .. }, .. }) = step
            && sizes.of(&node.outputs[0].count()) > SCORES
            && let Some(chain) = chain_from(steps, start, last_readers)
            && chain.positions.iter().all(|position| !taken.contains(position))
        {
            taken.extend(chain.positions.iter().copied());
            found.insert(chain.positions[chain.positions.len() - 1], chain);
        }
    }
    found
}

fn chain_from<'a>(
    steps: &[Step<'a>],
    start: usize,
    last_readers: &HashMap<TensorId, usize>,
) -> Option<Chain<'a>> {
    let first = steps[start].last();
    let rows = rows_of(&first.outputs[0]).filter(|_| first.inputs.iter().all(|x| x.rank() >= 2))?;
    let mut chain = Chain { positions: vec![start], nodes: vec![first] };
    let mut inner = HashSet::from([first.outputs[0].id()]);
    for (position, step) in steps.iter().enumerate().skip(start + 1) {
        if !step.reads().iter().any(|x| inner.contains(&x.id())) {
            continue;
        }
        let Step::Node(node) = step else { return None };
        if rows_of(&node.outputs[0]) != Some(rows) {
            return None;
        }
        chain.positions.push(position);
        chain.nodes.push(node);
        if let (Layer::MatMul { .. }, [_, values]) = (&node.layer, &node.inputs[..]) {
            let has_softmax = chain.nodes.iter().any(|node| matches!(node.layer, Layer::Softmax { .. }));
            let is_closed = inner.iter().all(|id| last_readers.get(id).is_some_and(|last| *last <= position));
            return (has_softmax && is_closed && values.rank() >= 2 && !inner.contains(&values.id()))
                .then_some(chain);
        }
        if !works_on_rows(node) {
            return None;
        }
        inner.insert(node.outputs[0].id());
    }
    None
}

fn rows_of(x: &Tensor) -> Option<&tch2trt_network::Dim> {
    x.shape().iter().nth_back(1)
}

fn works_on_rows(node: &Node) -> bool {
    let last = node.outputs[0].rank() - 1;
    match &node.layer {
        Layer::Cast(_) | Layer::Activation(_) | Layer::Unary(_) | Layer::Binary(_) | Layer::Select => true,
        Layer::Softmax { axis } => *axis == last,
        Layer::Reduce { axes, .. } => *axes == [last],
        Layer::Reshape(shape) => node.inputs[0].shape().ends_with(&shape[last - 1..]),
        _ => false,
    }
}

impl Machine<'_> {
    pub(super) fn run_chain(&mut self, chain: &Chain) -> Result<()> {
        let scores = self.sizes.of_all(chain.nodes[0].outputs[0].shape());
        let rows = scores[scores.len() - 2];
        let result = &chain.nodes[chain.nodes.len() - 1].outputs[0];
        let mut whole = None;
        for (start, length) in blocks_of(rows, scores.iter().product()) {
            let mut inner = HashMap::<TensorId, host::Tensor>::new();
            for node in &chain.nodes {
                let mut inputs = Vec::new();
                for (position, x) in node.inputs.iter().enumerate() {
                    let is_whole = matches!(node.layer, Layer::MatMul { .. }) && position == 1;
                    let has_rows = !is_whole && rows_of(x).is_some_and(|size| self.sizes.of(size) == rows);
                    inputs.push(match inner.get(&x.id()) {
                        Some(block) => block.clone(),
                        None if has_rows => self.value(x)?.narrow(-2, start, length)?,
                        None => self.value(x)?,
                    });
                }
                let block = self.block_of(node, &inputs, length);
                let block = block.map_err(|error| Error::at(&node.origin, error.to_string()))?;
                if node.outputs[0] == *result {
                    store_block(&mut whole, rows, start, &block)?;
                } else {
                    (self.observe)(&node.outputs[0], &block)?;
                    inner.insert(node.outputs[0].id(), block);
                }
            }
        }
        self.set(result, whole.expect("there is always a block"))
    }

    fn block_of(&self, node: &Node, inputs: &[host::Tensor], rows: i64) -> host::Result<host::Tensor> {
        if let Layer::Reshape(shape) = &node.layer {
            let mut sizes = self.sizes.of_all(shape);
            sizes[shape.len() - 2] = rows;
            return inputs[0].reshape(&sizes);
        }
        Ok(compute(self.host, node, inputs, &self.sizes)?.swap_remove(0))
    }
}
