//! Weights that a plan holds only once, on a target with [`Fault::CopiedWeights`].
//!
//! The builder transposes, joins, splits and pads the weights of products as it sees fit, and stores what it makes
//! again for each profile. These passes do that work first, so that it has nothing left to make.

use std::collections::HashMap;
use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Fault, Layer, MAX_RANK, Network, Node, Target, Tensor, TensorId, Weights};

use crate::host::{self, Host};
use crate::passes::graph::Graph;
use crate::passes::pass::run;
use crate::passes::pattern::{Pattern, linear};
use crate::passes::rewrite::{self, Built, Outcome, copy, replace_matches, rewrite};

/// The builder pads no product whose width is a multiple of this.
const ALIGNMENT: i64 = 8;
/// Heads are often this wide. The builder sees through a slice of one group, so each has two or more.
const LARGEST_GROUP: i64 = 64;

static LINEAR: LazyLock<Pattern> =
    LazyLock::new(|| linear().through(|layer| matches!(layer, Layer::Reshape(_))));

/// For a finished network with several profiles. It only moves values.
pub(crate) fn store_weights_once(host: &dyn Host, network: &Network, target: &Target) -> Outcome {
    if !target.has_fault(Fault::CopiedWeights) {
        return Ok(None);
    }
    run(host, network, &[join_products, split_in_groups, pad_tied_tables])
}

/// A product with one constant matrix.
struct Product<'a> {
    node: &'a Node,
    weights: &'a Weights,
    is_transposed: bool,
}

impl<'a> Product<'a> {
    fn of(node: &'a Node) -> Option<Self> {
        let Layer::MatMul { transpose_b } = node.layer else { return None };
        let weights = node.inputs[1].weights().filter(|weights| weights.count() > 0)?;
        let (leading, _) = weights.shape().split_last_chunk::<2>()?;
        let is_matrix = leading.iter().all(|size| *size == 1) && node.inputs[0].weights().is_none();
        is_matrix.then_some(Self { node, weights, is_transposed: transpose_b })
    }

    fn width(&self) -> i64 {
        self.weights.shape()[self.weights.shape().len() - 1 - usize::from(self.is_transposed)]
    }

    /// The weights, with a row for each column of the result.
    fn rows(&self, host: &dyn Host) -> host::Result<host::Tensor> {
        let shape = self.weights.shape();
        let matrix = host.tensor(self.weights)?.reshape(&shape[shape.len() - 2..])?;
        if self.is_transposed { Ok(matrix) } else { matrix.transpose(0, 1) }
    }
}

/// Makes one product of all those of one tensor, in the transposed form.
fn join_products(host: &dyn Host, network: &Network) -> Outcome {
    let mut groups = HashMap::<TensorId, Vec<Product>>::new();
    for product in network.nodes().iter().filter_map(Product::of) {
        groups.entry(product.node.inputs[0].id()).or_default().push(product);
    }
    groups.retain(|_, group| group.len() > 1 || !group[0].is_transposed);
    if groups.is_empty() {
        return Ok(None);
    }
    let mut joined = HashMap::<TensorId, Tensor>::new();
    let rewritten = rewrite(network, |new, node, inputs| {
        let Some((product, group)) =
            Product::of(node).and_then(|own| Some((own, groups.get(&node.inputs[0].id())?)))
        else {
            return copy(new, node, inputs);
        };
        let x = node.inputs[0].id();
        let earlier = group.iter().take_while(|other| other.node.outputs != node.outputs);
        let start: i64 = earlier.map(Product::width).sum();
        if start == 0 {
            let rows = group.iter().map(|product| product.rows(host)).collect::<host::Result<Vec<_>>>();
            let rows = rewrite::constant(new, rows.and_then(|rows| host::Tensor::cat(&rows, 0)))?;
            joined.insert(x, times_rows(new, &inputs[0], &rows)?);
        }
        Ok(vec![Context::new(new).slice(&joined[&x], inputs[0].rank() - 1, start, product.width(), 1)?])
    });
    rewritten.map(Some)
}

/// The builder splits a product whose columns are sliced, but not if they are first reshaped into groups.
fn split_in_groups(_: &dyn Host, network: &Network) -> Outcome {
    let find = |graph: Graph, node: &Node| {
        let (Layer::Slice { start, size, stride, outside: None }, [x]) = (&node.layer, &node.inputs[..])
        else {
            return None;
        };
        let (width, rows) = x.shape().split_last()?;
        let product = LINEAR.find(graph, x)?["product"].clone();
        let keeps_rows = size.starts_with(rows) && start[..rows.len()].iter().all(|start| *start == 0);
        let is_plain = stride.iter().all(|step| *step == 1) && x.rank() < MAX_RANK;
        let columns = Dim::constants(&[start[rows.len()].clone(), size[rows.len()].clone(), width.clone()])?;
        (keeps_rows && is_plain && product.shape().last() == Some(width))
            .then(|| (x.clone(), [columns[0], columns[1], columns[2]], size.clone()))
    };
    replace_matches(network, find, |new, (x, columns, shape)| {
        let [start, length, width] = columns;
        let divides_all = |group: &i64| columns.iter().all(|count| count % group == 0);
        let group = (1..=LARGEST_GROUP.min(length / 2)).rev().find(divides_all).unwrap_or(1);
        let axis = x.rank() - 1;
        let ctx = &mut Context::new(new);
        let groups =
            ctx.reshape(&x, &[&x.shape()[..axis], &[(width / group).into(), group.into()]].concat())?;
        let taken = ctx.slice(&groups, axis, start / group, length / group, 1)?;
        Ok(vec![ctx.reshape(&taken, &shape)?])
    })
}

/// An embedding's table may also be the weights of the last product. Both then read the padded one.
fn pad_tied_tables(host: &dyn Host, network: &Network) -> Outcome {
    let table_of = |node: &'_ Node| match node.layer {
        Layer::Gather { axis: 0 } => {
            node.inputs[0].weights().filter(|table| table.shape().len() == 2).cloned()
        }
        _ => None,
    };
    let tables: Vec<_> = network.nodes().iter().filter_map(table_of).collect();
    let is_same = |table: &Weights, weights: &Weights| {
        weights.shape().ends_with(table.shape())
            && table.dtype() == weights.dtype()
            && table.bytes() == weights.bytes()
    };
    let mut products = network.nodes().iter().filter_map(Product::of);
    let Some(tied) = products.find(|product| {
        product.width() % ALIGNMENT != 0 && tables.iter().any(|table| is_same(table, product.weights))
    }) else {
        return Ok(None);
    };
    let rows = tied.rows(host)?;
    let zeros = rows.narrow(0, 0, 1)?.full_like(0.0)?;
    let missing = (ALIGNMENT - tied.width() % ALIGNMENT) as usize;
    let padded = host::Tensor::cat(&[vec![rows], vec![zeros; missing]].concat(), 0)?;
    let rewritten = rewrite(network, |new, node, inputs| {
        if table_of(node).is_some_and(|table| is_same(&table, tied.weights)) {
            let table = rewrite::constant(new, Ok(padded.clone()))?;
            copy(new, node, &[table, inputs[1].clone()])
        } else if node.outputs == tied.node.outputs {
            let rows = rewrite::constant(new, Ok(padded.clone()))?;
            let product = times_rows(new, &inputs[0], &rows)?;
            Ok(vec![Context::new(new).slice(&product, product.rank() - 1, 0, tied.width(), 1)?])
        } else {
            copy(new, node, inputs)
        }
    });
    rewritten.map(Some)
}

fn times_rows(new: &mut Network, x: &Tensor, rows: &Tensor) -> Built<Tensor> {
    let ctx = &mut Context::new(new);
    let rows = ctx.with_rank(rows, x.rank())?;
    ctx.layer(Layer::MatMul { transpose_b: true }, &[x, &rows])
}
