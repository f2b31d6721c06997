//! The evaluator: computes a network on the CPU.
//!
//! It implements TensorRT's layers as NVIDIA documents them, and sees nothing but the network. libtorch's
//! kernels are used for speed only. An fp16 or bf16 layer computes in fp32 and rounds its result.

mod attention;
mod blocks;
mod control;
mod gradients;
mod movement;
mod plugin;
mod pointwise;
pub(crate) mod quantization;
mod spatial;

use std::collections::{HashMap, HashSet};

pub(crate) use attention::largest_score;
pub(crate) use gradients::{Gradient, gradients};
use tch2trt_network::layer::Reduce;
use tch2trt_network::program::Padding;
use tch2trt_network::{DType, Dim, Layer, Network, Node, Point, Port, Step, Tensor, TensorId};

use crate::host::{self, Host};
use crate::{Error, Result};

type Outcome<T = host::Tensor> = host::Result<T>;

/// The value of each symbol in one run.
#[derive(Default)]
pub(crate) struct Sizes(HashMap<String, i64>);

impl Sizes {
    /// Each symbol of the inputs at one point of its range.
    pub(crate) fn at(network: &Network, point: Point) -> Self {
        let sizes = network.inputs().iter().flat_map(|port| port.tensor.shape());
        Self(sizes.filter_map(|size| Some((size.symbol()?.name.clone(), size.at(point)))).collect())
    }

    /// Reads the symbols off `inputs`, and checks all that an engine would check.
    fn bind(network: &Network, inputs: &[host::Tensor]) -> Result<Self> {
        let mut sizes = Self::default();
        for (port, input) in network.inputs().iter().zip(inputs) {
            let spec = tch2trt_network::program::TensorSpec::from(port);
            let misfit = || Error::Inputs(format!("`{}` is {}, and must be {spec}", port.name, input));
            if input.ty().is_none_or(|ty| ty.dtype != spec.dtype || ty.shape.len() != spec.shape.len()) {
                return Err(misfit());
            }
            for (axis, (dim, size)) in port.tensor.shape().iter().zip(input.size()).enumerate() {
                let (min, max) = dim.bounds();
                if !(min..=max).contains(&size) {
                    return Err(misfit());
                }
                let earlier = dim.symbol().and_then(|symbol| sizes.0.insert(symbol.name.clone(), size));
                if let Some(earlier) = earlier.filter(|earlier| *earlier != size) {
                    return Err(Error::Inputs(format!(
                        "{}.size({axis}) is {size}, and must equal {dim}, which is {earlier}",
                        port.name
                    )));
                }
            }
        }
        match network.requirements().iter().find(|requirement| sizes.of(&requirement.holds()) != 1) {
            Some(unmet) => Err(Error::Inputs(format!("these sizes do not suit {}: {unmet}", unmet.origin))),
            None => Ok(sizes),
        }
    }

    fn of(&self, dim: &Dim) -> i64 {
        dim.evaluate(&|symbol| self.0.get(&symbol.name).copied().unwrap_or(symbol.sample))
    }

    fn of_all(&self, dims: &[Dim]) -> Vec<i64> {
        dims.iter().map(|dim| self.of(dim)).collect()
    }
}

/// Sees each tensor as it is made.
type Observer<'a> = &'a mut dyn FnMut(&Tensor, &host::Tensor) -> Outcome<()>;

/// The network's outputs for `inputs`, both in order. `observe` may see a large tensor in blocks of rows.
pub(crate) fn evaluate(
    host: &dyn Host,
    network: &Network,
    inputs: &[host::Tensor],
    observe: Observer,
) -> Result<Vec<host::Tensor>> {
    evaluate_whole(host, network, inputs, &|_| false, observe)
}

/// As [`evaluate`], where `observe` sees whole each tensor that `is_wanted`.
pub(crate) fn evaluate_whole(
    host: &dyn Host,
    network: &Network,
    inputs: &[host::Tensor],
    is_wanted: &dyn Fn(&Tensor) -> bool,
    observe: Observer,
) -> Result<Vec<host::Tensor>> {
    let sizes = Sizes::bind(network, inputs)?;
    let schedule = Schedule::new(network, &sizes, is_wanted);
    Machine { host, sizes, values: HashMap::new(), observe }.run_all(network, &schedule, inputs)
}

/// The bytes that the largest step of a run on the samples writes, which is less than the whole run holds.
pub(crate) fn least_memory(network: &Network) -> u64 {
    let sizes = Sizes::at(network, Point::Sample);
    let schedule = Schedule::new(network, &sizes, &|_| false);
    let is_view =
        |node: &Node| matches!(node.layer, Layer::Reshape(_) | Layer::Transpose(_) | Layer::Slice { .. });
    let nodes = schedule.whole_steps().map(|(_, step)| step.last()).filter(|node| !is_view(node));
    let bytes = |x: &Tensor| (sizes.of(&x.count()) as u64).saturating_mul(x.dtype().size() as u64);
    nodes.flat_map(|node| &node.outputs).map(bytes).max().unwrap_or(0)
}

/// The order of a run.
struct Schedule<'a> {
    steps: Vec<Step<'a>>,
    /// The position of the step after which each tensor is freed.
    last_readers: HashMap<TensorId, usize>,
    /// Each runs in the place of its last node.
    chains: HashMap<usize, blocks::Chain<'a>>,
}

impl<'a> Schedule<'a> {
    fn new(network: &'a Network, sizes: &Sizes, is_wanted_whole: &dyn Fn(&Tensor) -> bool) -> Self {
        let steps = network.steps();
        let reads =
            |(index, step): (usize, &Step<'a>)| step.reads().into_iter().map(move |x| (x.id(), index));
        let mut last_readers: HashMap<_, _> = steps.iter().enumerate().flat_map(reads).collect();
        last_readers.extend(network.outputs().iter().map(|port| (port.tensor.id(), usize::MAX)));
        let mut chains = blocks::chains(&steps, &last_readers, sizes);
        chains.retain(|_, chain| !chain.inner_tensors().any(is_wanted_whole));
        for (end, chain) in &chains {
            for x in chain.nodes.iter().flat_map(|node| &node.inputs) {
                last_readers.entry(x.id()).and_modify(|last| *last = (*last).max(*end));
            }
        }
        Self { steps, last_readers, chains }
    }

    /// The steps whose results are held whole, with their positions.
    fn whole_steps(&self) -> impl Iterator<Item = (usize, &Step<'a>)> {
        let chained = self.chains.values().flat_map(|chain| &chain.positions);
        let inner: HashSet<_> = chained.filter(|position| !self.chains.contains_key(position)).collect();
        self.steps.iter().enumerate().filter(move |(position, _)| !inner.contains(position))
    }
}

/// What the model would return: the outputs, trimmed.
pub(crate) fn run(
    host: &dyn Host,
    network: &Network,
    padding: &Padding,
    inputs: &[host::Tensor],
) -> Result<Vec<host::Tensor>> {
    trimmed(network, padding, evaluate(host, network, inputs, &mut |_, _| Ok(()))?)
}

/// As [`run`], where the inputs and the results have the types of the ports of `like`, which may be wider.
pub(crate) fn run_like(
    host: &dyn Host,
    network: &Network,
    padding: &Padding,
    inputs: &[host::Tensor],
    like: &Network,
) -> Result<Vec<host::Tensor>> {
    across_ports(&run(host, network, padding, &across_ports(inputs, network.inputs())?)?, like.outputs())
}

/// `value` as `dtype` if each of the two is fp32 or half precision, as an engine's ports may be.
pub(crate) fn across_port(value: &host::Tensor, dtype: DType) -> Result<host::Tensor> {
    let is_port_type = |dtype: DType| matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
    match value.dtype() {
        Some(own) if own != dtype && is_port_type(own) && is_port_type(dtype) => Ok(value.to_dtype(dtype)?),
        _ => Ok(value.clone()),
    }
}

/// Each value as [`across_port`] makes it for its port.
pub(crate) fn across_ports(values: &[host::Tensor], ports: &[Port]) -> Result<Vec<host::Tensor>> {
    values.iter().zip(ports).map(|(value, port)| across_port(value, port.tensor.dtype())).collect()
}

/// What the model would return, from all of a network's outputs.
pub(crate) fn trimmed(
    network: &Network,
    padding: &Padding,
    outputs: Vec<host::Tensor>,
) -> Result<Vec<host::Tensor>> {
    let named = network.outputs().iter().map(|port| port.name.clone()).zip(outputs).collect();
    Ok(trim(padding, named)?.into_iter().map(|(_, x)| x).collect())
}

/// What the model would return, from all of the outputs by name.
pub fn trim(padding: &Padding, outputs: Vec<(String, host::Tensor)>) -> Result<Vec<(String, host::Tensor)>> {
    padding.trim(outputs, |x| Ok(x.item()?.to_i64()), |x, axis, length| Ok(x.narrow(axis as i64, 0, length)?))
}

struct Machine<'a> {
    host: &'a dyn Host,
    sizes: Sizes,
    values: HashMap<TensorId, host::Tensor>,
    observe: Observer<'a>,
}

impl Machine<'_> {
    fn run_all(
        mut self,
        network: &Network,
        schedule: &Schedule,
        inputs: &[host::Tensor],
    ) -> Result<Vec<host::Tensor>> {
        for (port, input) in network.inputs().iter().zip(inputs) {
            self.set(&port.tensor, input.detach()?.to_cpu()?)?;
        }
        for (position, step) in schedule.whole_steps() {
            let mut used = step.reads();
            match schedule.chains.get(&position) {
                Some(chain) => {
                    used.extend(chain.nodes.iter().flat_map(|node| &node.inputs));
                    self.run_chain(chain)?;
                }
                None => self.run(step)?,
            }
            for x in used.into_iter().chain(&step.last().outputs) {
                if schedule.last_readers.get(&x.id()).is_none_or(|last| *last == position) {
                    self.values.remove(&x.id());
                }
            }
        }
        network.outputs().iter().map(|port| self.value(&port.tensor)).collect()
    }

    fn run(&mut self, step: &Step) -> Result<()> {
        let node = step.last();
        let results = match (step, &node.layer) {
            (Step::Loop(start @ Node { layer: Layer::While, .. }, body, end), _) => {
                self.run_while(start, body, end)?
            }
            (Step::Loop(start, body, end), _) => self.run_loop(start, body, end)?,
            (Step::Conditional(node, branches), _) => self.run_conditional(node, branches)?,
            // Only a diagnosis runs a network before it is padded.
            (_, Layer::Count(symbol)) => {
                let value = self.get(&node.inputs)?;
                self.sizes.0.insert(symbol.name.clone(), value[0].item()?.to_i64());
                value
            }
            (_, Layer::Check(_)) => self.get(&node.inputs)?,
            _ => evaluate_node(self.host, node, &self.get(&node.inputs)?, &self.sizes)?,
        };
        node.outputs.iter().zip(results).try_for_each(|(tensor, value)| self.set(tensor, value))
    }

    fn get(&self, tensors: &[Tensor]) -> Result<Vec<host::Tensor>> {
        tensors.iter().map(|x| self.value(x)).collect()
    }

    fn value(&self, x: &Tensor) -> Result<host::Tensor> {
        self.values
            .get(&x.id())
            .cloned()
            .ok_or_else(|| Error::Model(format!("{x:?} is read outside its loop")))
    }

    fn set(&mut self, tensor: &Tensor, value: host::Tensor) -> Result<()> {
        (self.observe)(tensor, &value)?;
        self.values.insert(tensor.id(), value);
        Ok(())
    }
}

pub(crate) fn evaluate_node(
    host: &dyn Host,
    node: &Node,
    inputs: &[host::Tensor],
    sizes: &Sizes,
) -> Result<Vec<host::Tensor>> {
    let results =
        compute(host, node, inputs, sizes).map_err(|error| Error::at(&node.origin, error.to_string()))?;
    match node
        .outputs
        .iter()
        .zip(&results)
        .find(|(tensor, value)| sizes.of_all(tensor.shape()) != value.size())
    {
        Some((tensor, value)) => {
            Err(Error::at(&node.origin, format!("a layer made {:?} for {}", value.size(), tensor.ty())))
        }
        None => Ok(results),
    }
}

/// A layer computes in fp32, unless it only moves elements.
fn compute(
    host: &dyn Host,
    node: &Node,
    inputs: &[host::Tensor],
    sizes: &Sizes,
) -> Outcome<Vec<host::Tensor>> {
    let only_moves = match &node.layer {
        Layer::Plugin(call) => return plugin::run(host, call, inputs, &sizes.of_all(&call.sizes)),
        Layer::Reshape(_) | Layer::Transpose(_) | Layer::Concat { .. } | Layer::Gather { .. } => true,
        Layer::Select | Layer::Cast(_) | Layer::CacheUpdate | Layer::Slice { outside: None, .. } => true,
        _ => false,
    };
    let widen = |x: &host::Tensor| match x.dtype() {
        Some(DType::F16 | DType::BF16) if !only_moves => x.to_dtype(DType::F32),
        _ => Ok(x.clone()),
    };
    let results = layer(host, &node.layer, &inputs.iter().map(widen).collect::<Outcome<Vec<_>>>()?, sizes)?;
    node.outputs.iter().zip(results).map(|(tensor, value)| value.to_dtype(tensor.dtype())).collect()
}

fn layer(
    host: &dyn Host,
    layer: &Layer,
    inputs: &[host::Tensor],
    sizes: &Sizes,
) -> Outcome<Vec<host::Tensor>> {
    let axes = |axes: &[usize]| axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>();
    // A network checks how many inputs a layer has when the layer is added.
    let input = |index: usize| &inputs[index];
    let x = || input(0);
    Ok(vec![match layer {
        Layer::Constant(weights) => host.tensor(weights)?,
        Layer::Size(dim) => host::Tensor::integer(host, sizes.of(dim))?,
        Layer::Iota { length } => host::Tensor::arange(host, sizes.of(length))?,
        Layer::Cast(dtype) => x().to_dtype(*dtype)?,
        Layer::Quantize { to, axis } => quantization::quantize(x(), input(1), *to, *axis)?,
        Layer::Dequantize { axis } => quantization::dequantize(x(), input(1), *axis)?,
        Layer::Activation(activation) => pointwise::activation(*activation, x())?,
        Layer::ParametricRelu => x().gt(0)?.choose(x(), &x().mul(input(1))?)?,
        Layer::Unary(op) => pointwise::unary(*op, x())?,
        Layer::Binary(op) => pointwise::binary(*op, x(), input(1))?,
        Layer::Select => x().choose(input(1), input(2))?,
        Layer::Reduce { op, axes: over } => reduce(*op, x(), &axes(over))?,
        Layer::CumulativeSum { axis } => x().cumsum(*axis as i64)?,
        Layer::Softmax { axis } => x().softmax(*axis as i64)?,
        Layer::Normalization { first_axis, epsilon } => x()
            .layer_norm(&x().size()[*first_axis..], None, None, *epsilon)?
            .mul_(input(1))?
            .add_(input(2))?,
        Layer::MatMul { transpose_b: false } => x().matmul(input(1))?,
        Layer::MatMul { transpose_b: true } => x().matmul(&input(1).transpose(-1, -2)?)?,
        Layer::Convolution { window, groups } => spatial::convolution(inputs, window, *groups)?,
        Layer::Deconvolution { window, groups } => spatial::deconvolution(inputs, window, *groups)?,
        Layer::Pooling { op, size, window } => spatial::pooling(*op, x(), size, window)?,
        Layer::Resize { shape, mode, coordinates } => {
            spatial::resize(x(), &sizes.of_all(shape), *mode, *coordinates)?
        }
        Layer::GridSample { mode, align_corners, outside } => {
            spatial::grid_sample(x(), input(1), *mode, *align_corners, *outside)?
        }
        Layer::Attention { causal } => attention::attention(x(), input(1), input(2), inputs.get(3), *causal)?,
        Layer::Reshape(shape) => x().reshape(&sizes.of_all(shape))?,
        Layer::Transpose(order) => x().permute(&axes(order))?,
        Layer::Slice { start, size, stride, outside } => {
            movement::slice(x(), &sizes.of_all(start), &sizes.of_all(size), stride, *outside, inputs.get(1))?
        }
        Layer::Concat { axis } => host::Tensor::cat(inputs, *axis as i64)?,
        Layer::Gather { axis } => movement::gather(x(), *axis, input(1))?,
        Layer::GatherElements { axis } => x().gather(*axis as i64, &long(input(1))?)?,
        Layer::ScatterElements { axis } => x().scatter(*axis as i64, &long(input(1))?, input(2))?,
        Layer::CacheUpdate => movement::update_cache(x(), input(1), input(2))?,
        Layer::TopK { largest, k, axis } => {
            let (values, indices) = x().sort(true, *axis as i64, *largest)?;
            return [values, indices]
                .iter()
                .map(|sorted| sorted.narrow(*axis as i64, 0, sizes.of(k)))
                .collect();
        }
        Layer::Loop { .. }
        | Layer::While
        | Layer::LoopEnd { .. }
        | Layer::Conditional
        | Layer::Count(_)
        | Layer::Check(_)
        | Layer::Plugin(_) => return Err(misplaced(layer)),
    }])
}

fn reduce(op: Reduce, x: &host::Tensor, axes: &[i64]) -> Outcome {
    match op {
        // As NvInfer.h defines them. It says nothing of `I64`, which stays an error.
        Reduce::Max | Reduce::Min if x.numel() == 0 && x.dtype() != Some(DType::I64) => {
            let (lowest, highest) = match x.dtype() {
                Some(DType::I32) => (i32::MIN.into(), i32::MAX.into()),
                Some(DType::I8) => (i8::MIN.into(), i8::MAX.into()),
                _ => (f64::NEG_INFINITY, f64::INFINITY),
            };
            x.sum(axes, true)?.full_like(if op == Reduce::Max { lowest } else { highest })
        }
        Reduce::Sum => x.sum(axes, true),
        Reduce::Mean => x.mean(axes, true),
        Reduce::Max => x.amax(axes, true),
        Reduce::Min => x.amin(axes, true),
        Reduce::Prod => axes.iter().try_fold(x.clone(), |x, &axis| x.prod(axis, true)),
    }
}

fn long(indices: &host::Tensor) -> Outcome {
    indices.to_dtype(DType::I64)
}

fn misplaced(what: impl std::fmt::Debug) -> host::Error {
    host::Error::Other(format!("the evaluator cannot compute {what:?} here"))
}

/// The largest finite magnitude in `x`, or 0.
pub(crate) fn largest_finite(x: &host::Tensor) -> Outcome<f64> {
    if x.numel() == 0 {
        return Ok(0.0);
    }
    let (low, high) = x.aminmax()?;
    let low = low.item()?.to_f64();
    let high = high.item()?.to_f64();
    if low.is_finite() && high.is_finite() {
        Ok(high.max(-low))
    } else {
        largest_finite(&x.nan_to_num(0.0, 0.0, 0.0)?)
    }
}
