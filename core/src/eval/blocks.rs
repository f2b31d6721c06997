//! Chains of layers that run a block of rows at a time, so that the large tensors within them are never held whole.
//! That spares the memory of attention's scores, and the time that pointwise layers would spend on fresh pages.

use std::collections::{HashMap, HashSet};

use tch2trt_network::{Layer, Node, Step, Tensor, TensorId};

use super::{Machine, Sizes, compute};
use crate::{Error, Result, host};

/// A tensor of no more elements is computed whole.
const LARGE: i64 = 1 << 22;
/// A block of attention has about this many scores.
pub(super) const SCORES: i64 = 1 << 22;
/// A block of pointwise work has about this many elements, which stay in the processor's cache.
const POINTS: i64 = 1 << 18;
/// Fewer rows would make the kernels slow.
const FEWEST_ROWS: i64 = 32;

/// Layers that work on each row alone. Only the last one's result is read by others.
pub(super) struct Chain<'a> {
    /// The positions of its nodes among the steps.
    pub(super) positions: Vec<usize>,
    pub(super) nodes: Vec<&'a Node>,
    /// About how many elements the first node makes in a block.
    block_size: i64,
}

impl Chain<'_> {
    /// The tensors that are only ever made in blocks.
    pub(super) fn inner_tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.nodes[..self.nodes.len() - 1].iter().flat_map(|node| &node.outputs)
    }
}

/// The start and the length of each block, for `rows` rows that hold `elements` in all.
pub(super) fn blocks_of(rows: i64, elements: i64, block_size: i64) -> impl Iterator<Item = (i64, i64)> {
    let length = (block_size / (elements / rows.max(1)).max(1)).max(FEWEST_ROWS);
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

/// The chains of large tensors, by the position of each one's last node.
pub(super) fn chains<'a>(
    steps: &[Step<'a>],
    last_readers: &HashMap<TensorId, usize>,
    sizes: &Sizes,
) -> HashMap<usize, Chain<'a>> {
    let mut found = HashMap::new();
    let mut taken = HashSet::new();
    for (start, step) in steps.iter().enumerate() {
        let Step::Node(node) = step else { continue };
        let is_large = || sizes.of(&node.outputs[0].count()) > LARGE;
        let chain = match &node.layer {
            Layer::MatMul { .. } if is_large() => attention_from(steps, start, last_readers),
            layer if layer.is_pointwise() && is_large() => pointwise_from(steps, start, last_readers, &taken),
            _ => None,
        };
        if let Some(chain) = chain
            && chain.positions.iter().all(|position| !taken.contains(position))
        {
            taken.extend(chain.positions.iter().copied());
            found.insert(chain.positions[chain.positions.len() - 1], chain);
        }
    }
    found
}

/// A product, a softmax among other work on each row alone, and a second product.
fn attention_from<'a>(
    steps: &[Step<'a>],
    start: usize,
    last_readers: &HashMap<TensorId, usize>,
) -> Option<Chain<'a>> {
    let first = steps[start].last();
    let rows = rows_of(&first.outputs[0]).filter(|_| first.inputs.iter().all(|x| x.rank() >= 2))?;
    let mut chain = Chain { positions: vec![start], nodes: vec![first], block_size: SCORES };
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

/// The longest run of two or more pointwise layers of one shape, of which others read only the last.
fn pointwise_from<'a>(
    steps: &[Step<'a>],
    start: usize,
    last_readers: &HashMap<TensorId, usize>,
    taken: &HashSet<usize>,
) -> Option<Chain<'a>> {
    let shape = steps[start].last().outputs[0].shape();
    let mut chain = Chain { positions: Vec::new(), nodes: Vec::new(), block_size: POINTS };
    let mut last_inner_reader = start;
    let mut closed_length = 0;
    for (position, step) in steps.iter().enumerate().skip(start) {
        let Step::Node(node) = step else { break };
        if matches!(node.layer, Layer::Constant(_)) {
            continue;
        }
        if !node.layer.is_pointwise() || node.outputs[0].shape() != shape || taken.contains(&position) {
            break;
        }
        chain.positions.push(position);
        chain.nodes.push(node);
        if last_inner_reader <= position {
            closed_length = chain.nodes.len();
        }
        last_inner_reader = last_inner_reader.max(*last_readers.get(&node.outputs[0].id())?);
    }
    chain.positions.truncate(closed_length);
    chain.nodes.truncate(closed_length);
    (shape.len() >= 2 && closed_length >= 2).then_some(chain)
}

fn rows_of(x: &Tensor) -> Option<&tch2trt_network::Dim> {
    x.shape().iter().nth_back(1)
}

fn works_on_rows(node: &Node) -> bool {
    let last = node.outputs[0].rank() - 1;
    match &node.layer {
        Layer::Softmax { axis } => *axis == last,
        Layer::Reduce { axes, .. } => *axes == [last],
        Layer::Reshape(shape) => node.inputs[0].shape().ends_with(&shape[last - 1..]),
        layer => layer.is_pointwise(),
    }
}

impl Machine<'_> {
    pub(super) fn run_chain(&mut self, chain: &Chain) -> Result<()> {
        let shape = self.sizes.of_all(chain.nodes[0].outputs[0].shape());
        let rows = shape[shape.len() - 2];
        let result = &chain.nodes[chain.nodes.len() - 1].outputs[0];
        let mut whole = None;
        for (start, length) in blocks_of(rows, shape.iter().product(), chain.block_size) {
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
