//! Weights that the builder need not copy, on a target with [`Fault::CopiedWeights`].
//!
//! The builder transposes, joins, splits and pads the weights of products as it sees fit. It holds what it makes in
//! memory until the plan is done, and stores that again for each profile. These passes do the work first, in a
//! temporary file, so that it has nothing left to make.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;

use tch2trt_network::converter::Context;
use tch2trt_network::layer::{Activation, Binary};
use tch2trt_network::{DType, Dim, Fault, Layer, MAX_RANK, Network, Node, Tensor, TensorId, Weights, spool};

use crate::host::{self, Host};
use crate::options::Options;
use crate::passes::graph::{Graph, readers};
use crate::passes::pass::{Pass, run};
use crate::passes::pattern::{Pattern, linear};
use crate::passes::rewrite::{self, Built, Outcome, copy, rewrite};

/// The builder pads no product whose width is a multiple of this.
const ALIGNMENT: i64 = 8;
/// Heads are often this wide. The builder sees through a slice of one group, so each has two or more.
const LARGEST_GROUP: i64 = 64;
/// A copy of fewer bytes than this, for all the gates together, is no reason to rewrite them.
const LARGE_BYTES: usize = 128 << 20;

static LINEAR: LazyLock<Pattern> =
    LazyLock::new(|| linear().through(|layer| matches!(layer, Layer::Reshape(_))));

/// With several profiles, each copy would make the plan larger.
const EVERYWHERE: &[Pass] = &[
    |host, network| join_products(host, network, |_| true),
    |_, network| split_in_groups(network, |_| true),
    pad_tied_tables,
];

/// With one, copies only take memory during the build. Most are of gates, whose kernels these passes leave as they are.
const IN_GATES: &[Pass] = &[
    |host, network| join_products(host, network, is_in_large_gate(network)),
    |_, network| split_in_groups(network, is_in_large_gate(network)),
];

/// For a finished network. It only moves values.
pub(crate) fn spare_copies(host: &dyn Host, network: &Network, options: &Options) -> Outcome {
    if !options.target.has_fault(Fault::CopiedWeights) {
        return Ok(None);
    }
    run(host, network, if options.profiles.is_empty() { IN_GATES } else { EVERYWHERE })
}

/// Tells the halves of gated units such as SwiGLU: two products of one tensor, or two slices of one product, that are
/// multiplied after an activation.
fn is_in_large_gate(network: &Network) -> impl Fn(&Node) -> bool + use<> {
    let half = |x: &Tensor| {
        let node = before_activation(network, x)?;
        let is_slice = matches!(node.layer, Layer::Slice { .. });
        let product = if is_slice { before_activation(network, &node.inputs[0])? } else { node };
        Some((node, Product::of(product)?))
    };
    let mut halves = HashSet::new();
    let mut bytes = HashMap::new();
    for node in network.nodes() {
        if let (Layer::Binary(Binary::Mul), [a, b]) = (&node.layer, &node.inputs[..])
            && let Some((a, b)) = half(a).zip(half(b))
            && a.0.inputs[0] == b.0.inputs[0]
            && a.0.outputs != b.0.outputs
        {
            for (half, Product { weights, .. }) in [a, b] {
                halves.insert(half.outputs[0].id());
                bytes.insert(weights.bytes().as_ptr(), weights.bytes().len());
            }
        }
    }
    let is_large = bytes.values().sum::<usize>() >= LARGE_BYTES;
    move |node| is_large && halves.contains(&node.outputs[0].id())
}

/// The node that `x` is computed from by a sigmoid, a SiLU or a GELU, if by any. The builder would fuse a bias or a ReLU
/// with its half of a gate, and keep the halves apart.
fn before_activation<'a>(network: &'a Network, x: &Tensor) -> Option<&'a Node> {
    let is_passed = |node: &Node| match node.layer {
        Layer::Activation(kind) => {
            matches!(kind, Activation::Sigmoid | Activation::GeluErf | Activation::GeluTanh)
        }
        Layer::Binary(Binary::Mul) => node.inputs.iter().all(|x| x.weights().is_none()),
        Layer::Cast(_) | Layer::Reshape(_) => true,
        _ => false,
    };
    let earlier = |node: &&Node| network.producer(node.inputs.first()?);
    std::iter::successors(network.producer(x), earlier).find(|node| !is_passed(node))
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

/// It is equal for two groups that read the same memory in the same way.
fn identity(group: &[Product]) -> Vec<(Range<*const u8>, DType, i64, bool)> {
    let own = |product: &Product| {
        let Product { weights, is_transposed, .. } = product;
        (weights.bytes().as_ptr_range(), weights.dtype(), product.width(), *is_transposed)
    };
    group.iter().map(own).collect()
}

/// Makes one product of all the `wanted` ones of one tensor, in the transposed form.
fn join_products(host: &dyn Host, network: &Network, wanted: impl Fn(&Node) -> bool) -> Outcome {
    let mut groups = HashMap::<TensorId, Vec<Product>>::new();
    for product in network.nodes().iter().filter(|node| wanted(node)).filter_map(Product::of) {
        groups.entry(product.node.inputs[0].id()).or_default().push(product);
    }
    groups.retain(|_, group| group.len() > 1 || !group[0].is_transposed);
    if groups.is_empty() {
        return Ok(None);
    }
    // A block that is called many times has a group for each call, and one matrix.
    let distinct: HashMap<_, _> = groups.values().map(|group| (identity(group), group)).collect();
    let bytes = distinct.values().copied().flatten().map(|product| product.weights.bytes().len()).sum();
    let matrices = distinct.values().map(|group| {
        let rows = group.iter().map(|product| product.rows(host)).collect::<host::Result<Vec<_>>>()?;
        Ok(host::Tensor::cat(&rows, 0)?.to_weights().map_err(host::Error::from)?)
    });
    let matrices: HashMap<_, _> = distinct.keys().zip(spool::copies(bytes, matrices)?).collect();
    let mut joined = HashMap::<TensorId, Tensor>::new();
    let rewritten = rewrite(network, |new, node, inputs| {
        let Some((product, group)) = Product::of(node)
            .filter(|_| wanted(node))
            .and_then(|own| Some((own, groups.get(&node.inputs[0].id())?)))
        else {
            return copy(new, node, inputs);
        };
        let x = node.inputs[0].id();
        let earlier = group.iter().take_while(|other| other.node.outputs != node.outputs);
        let start: i64 = earlier.map(Product::width).sum();
        if start == 0 {
            let rows = new.add_one(Layer::Constant(matrices[&identity(group)].clone()), &[])?;
            joined.insert(x, times_rows(new, &inputs[0], &rows)?);
        }
        Ok(vec![Context::new(new).slice(&joined[&x], inputs[0].rank() - 1, start, product.width(), 1)?])
    });
    rewritten.map(Some)
}

/// The builder splits a product whose columns are sliced, but not if they are first reshaped into groups.
fn split_in_groups(network: &Network, wanted: impl Fn(&Node) -> bool) -> Outcome {
    // `wanted` knows the nodes of this network, and `replace_matches` would show it their copies.
    let readers = readers(network);
    let graph = Graph::new(network, &readers);
    let find = |node: &Node| {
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
            .then(|| [columns[0], columns[1], columns[2]])
    };
    let slices = network.nodes().iter().filter(|node| wanted(node));
    let slices: HashMap<_, _> = slices.filter_map(|node| Some((node.outputs[0].id(), find(node)?))).collect();
    if slices.is_empty() {
        return Ok(None);
    }
    let rewritten = rewrite(network, |new, node, inputs| {
        let Some(&columns) = slices.get(&node.outputs[0].id()) else { return copy(new, node, inputs) };
        let x = &inputs[0];
        let [start, length, width] = columns;
        let divides_all = |group: &i64| columns.iter().all(|count| count % group == 0);
        let group = (1..=LARGEST_GROUP.min(length / 2)).rev().find(divides_all).unwrap_or(1);
        let axis = x.rank() - 1;
        let ctx = &mut Context::new(new);
        let groups =
            ctx.reshape(x, &[&x.shape()[..axis], &[(width / group).into(), group.into()]].concat())?;
        let taken = ctx.slice(&groups, axis, start / group, length / group, 1)?;
        Ok(vec![ctx.reshape(&taken, node.outputs[0].shape())?])
    });
    rewritten.map(Some)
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
