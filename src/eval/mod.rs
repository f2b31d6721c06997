//! The evaluator: computes a network on the CPU.
//!
//! It implements TensorRT's layers as NVIDIA documents them, and sees nothing but the network. libtorch's
//! kernels are used for speed only. An fp16 or bf16 layer computes in fp32 and rounds its result.

mod attention;
mod control;
mod movement;
mod plugin;
mod pointwise;
mod spatial;

use std::collections::HashMap;

use tch::{Device, Kind, TchError};
use tch2trt_network::layer::Reduce;
use tch2trt_network::{DType, Dim, Layer, Network, Node, Step, Tensor, TensorId};

use tch2trt_tensorrt::manifest::Padding;

pub(crate) use attention::scores;

use crate::{Error, Result, tensors};

type Outcome<T = tch::Tensor> = std::result::Result<T, TchError>;

/// The value of each symbol in one run.
#[derive(Default)]
pub(crate) struct Sizes(HashMap<String, i64>);

impl Sizes {
    /// Reads the symbols off `inputs`, and checks all that an engine would check.
    fn bind(network: &Network, inputs: &[tch::Tensor]) -> Result<Self> {
        let mut sizes = Self::default();
        for (port, input) in network.inputs().iter().zip(inputs) {
            let spec = tch2trt_tensorrt::manifest::TensorSpec::from(port);
            let misfit = || {
                Error::Inputs(format!("`{}` is {}, and must be {spec}", port.name, tensors::describe(input)))
            };
            if tensors::type_of(input)
                .is_none_or(|ty| ty.dtype != spec.dtype || ty.shape.len() != spec.shape.len())
            {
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

/// The network's outputs for `inputs`, both in order. `observe` sees every tensor as it is made.
pub(crate) fn evaluate(
    network: &Network,
    inputs: &[tch::Tensor],
    observe: &mut dyn FnMut(&Tensor, &tch::Tensor) -> Outcome<()>,
) -> Result<Vec<tch::Tensor>> {
    let sizes = Sizes::bind(network, inputs)?;
    let (mut machine, steps) = (Machine { sizes, values: HashMap::new(), observe }, network.steps());
    for (port, input) in network.inputs().iter().zip(inputs) {
        machine.set(&port.tensor, input.f_detach()?.f_to_device(Device::Cpu)?)?;
    }
    let outputs: Vec<_> = network.outputs().iter().map(|port| port.tensor.clone()).collect();
    let mut last_readers: HashMap<_, _> = steps
        .iter()
        .enumerate()
        .flat_map(|(index, step)| step.reads().into_iter().map(move |x| (x.id(), index)))
        .collect();
    last_readers.extend(outputs.iter().map(|x| (x.id(), usize::MAX)));
    for (index, step) in steps.iter().enumerate() {
        machine.run(step)?;
        for done in step.reads().into_iter().filter(|x| last_readers[&x.id()] == index) {
            machine.values.remove(&done.id());
        }
    }
    machine.get(&outputs)
}

/// What the model would return: the outputs, trimmed.
pub(crate) fn run(network: &Network, padding: &Padding, inputs: &[tch::Tensor]) -> Result<Vec<tch::Tensor>> {
    let names = network.outputs().iter().map(|port| port.name.clone());
    let outputs = names.zip(evaluate(network, inputs, &mut |_, _| Ok(()))?).collect();
    Ok(tensors::trim(padding, outputs)?.into_iter().map(|(_, x)| x).collect())
}

struct Machine<'a> {
    sizes: Sizes,
    values: HashMap<TensorId, tch::Tensor>,
    observe: &'a mut dyn FnMut(&Tensor, &tch::Tensor) -> Outcome<()>,
}

impl Machine<'_> {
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
                self.sizes.0.insert(symbol.name.clone(), value[0].f_int64_value(&[])?);
                value
            }
            (_, Layer::Check(_)) => self.get(&node.inputs)?,
            _ => evaluate_node(node, &self.get(&node.inputs)?, &self.sizes)?,
        };
        node.outputs.iter().zip(results).try_for_each(|(tensor, value)| self.set(tensor, value))
    }

    fn get(&self, tensors: &[Tensor]) -> Result<Vec<tch::Tensor>> {
        let missing = |x: &Tensor| Error::Model(format!("{x:?} is read outside its loop"));
        tensors
            .iter()
            .map(|x| self.values.get(&x.id()).map(tch::Tensor::shallow_clone).ok_or_else(|| missing(x)))
            .collect()
    }

    fn set(&mut self, tensor: &Tensor, value: tch::Tensor) -> Result<()> {
        (self.observe)(tensor, &value)?;
        self.values.insert(tensor.id(), value);
        Ok(())
    }
}

pub(crate) fn evaluate_node(node: &Node, inputs: &[tch::Tensor], sizes: &Sizes) -> Result<Vec<tch::Tensor>> {
    let computed = || -> Outcome<Vec<_>> {
        if let Layer::Plugin(call) = &node.layer {
            return plugin::run(call, inputs, &sizes.of_all(&call.sizes));
        }
        let widen = |x: &tch::Tensor| match x.f_kind()? {
            Kind::Half | Kind::BFloat16 => x.f_to_kind(Kind::Float),
            _ => Ok(x.shallow_clone()),
        };
        let results = layer(&node.layer, &inputs.iter().map(widen).collect::<Outcome<Vec<_>>>()?, sizes)?;
        node.outputs
            .iter()
            .zip(results)
            .map(|(tensor, value)| value.f_to_kind(tensors::kind(tensor.dtype())))
            .collect()
    };
    let results = computed().map_err(|error| Error::at(&node.origin, tensors::message(&error)))?;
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

fn layer(layer: &Layer, inputs: &[tch::Tensor], sizes: &Sizes) -> Outcome<Vec<tch::Tensor>> {
    let axes = |axes: &[usize]| axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>();
    Ok(vec![match (layer, inputs) {
        (Layer::Constant(weights), []) => tensors::from_weights(weights)?,
        (Layer::Size(dim), []) => tch::Tensor::f_from_slice(&[sizes.of(dim)])?.f_squeeze()?,
        (Layer::Iota { length }, []) => tch::Tensor::f_arange(sizes.of(length), (Kind::Int64, Device::Cpu))?,
        (Layer::Cast(dtype), [x]) => x.f_to_kind(tensors::kind(*dtype))?,
        (Layer::Activation(activation), [x]) => pointwise::activation(*activation, x)?,
        (Layer::ParametricRelu, [x, slope]) => x.f_where_self(&x.f_gt(0)?, &x.f_mul(slope)?)?,
        (Layer::Unary(op), [x]) => pointwise::unary(*op, x)?,
        (Layer::Binary(op), [a, b]) => pointwise::binary(*op, a, b)?,
        (Layer::Select, [condition, a, b]) => a.f_where_self(condition, b)?,
        (Layer::Reduce { op, axes: over }, [x]) => reduce(*op, x, &axes(over))?,
        (Layer::CumulativeSum { axis }, [x]) => x.f_cumsum(*axis as i64, None)?,
        (Layer::Softmax { axis }, [x]) => x.f_softmax(*axis as i64, None)?,
        (Layer::Normalization { first_axis, epsilon }, [x, scale, bias]) => {
            let none = None::<tch::Tensor>;
            x.f_layer_norm(&x.size()[*first_axis..], none.as_ref(), None, *epsilon, false)?
                .f_mul(scale)?
                .f_add(bias)?
        }
        (Layer::MatMul { transpose_b: false }, [a, b]) => a.f_matmul(b)?,
        (Layer::MatMul { transpose_b: true }, [a, b]) => a.f_matmul(&b.f_transpose(-1, -2)?)?,
        (Layer::Convolution { window, groups }, [x, kernel, bias @ ..]) => {
            spatial::convolution(x, kernel, bias.first(), window, *groups)?
        }
        (Layer::Deconvolution { window, groups }, [x, kernel, bias @ ..]) => {
            spatial::deconvolution(x, kernel, bias.first(), window, *groups)?
        }
        (Layer::Pooling { op, size, window }, [x]) => spatial::pooling(*op, x, size, window)?,
        (Layer::Resize { shape, mode, coordinates }, [x]) => {
            spatial::resize(x, &sizes.of_all(shape), *mode, *coordinates)?
        }
        (Layer::GridSample { mode, align_corners, outside }, [x, grid]) => {
            spatial::grid_sample(x, grid, *mode, *align_corners, *outside)?
        }
        (Layer::Attention { causal }, [query, key, value, mask @ ..]) => {
            attention::attention(query, key, value, mask.first(), *causal)?
        }
        (Layer::Reshape(shape), [x]) => x.f_reshape(sizes.of_all(shape))?,
        (Layer::Transpose(order), [x]) => x.f_permute(axes(order))?,
        (Layer::Slice { start, size, stride, outside }, [x, fill @ ..]) => {
            movement::slice(x, &sizes.of_all(start), &sizes.of_all(size), stride, *outside, fill.first())?
        }
        (Layer::Concat { axis }, _) => tch::Tensor::f_cat(inputs, *axis as i64)?,
        (Layer::Gather { axis }, [data, indices]) => movement::gather(data, *axis, indices)?,
        (Layer::GatherElements { axis }, [data, at]) => data.f_gather(*axis as i64, &long(at)?, false)?,
        (Layer::ScatterElements { axis }, [data, at, updates]) => {
            data.f_scatter(*axis as i64, &long(at)?, updates)?
        }
        (Layer::TopK { largest, k, axis }, [x]) => {
            let (values, indices) = x.f_sort_stable(true, *axis as i64, *largest)?;
            return [values, indices]
                .iter()
                .map(|sorted| sorted.f_narrow(*axis as i64, 0, sizes.of(k)))
                .collect();
        }
        (other, _) => return Err(unknown(other)),
    }])
}

fn reduce(op: Reduce, x: &tch::Tensor, axes: &[i64]) -> Outcome {
    match op {
        // As NvInfer.h defines them. It says nothing of `I64`, which stays an error.
        Reduce::Max | Reduce::Min if x.numel() == 0 && x.f_kind()? != Kind::Int64 => {
            let (lowest, highest) = match x.f_kind()? {
                Kind::Int => (i32::MIN.into(), i32::MAX.into()),
                Kind::Int8 => (i8::MIN.into(), i8::MAX.into()),
                _ => (f64::NEG_INFINITY, f64::INFINITY),
            };
            x.f_sum_dim_intlist(axes, true, None)?.f_full_like(if op == Reduce::Max {
                lowest
            } else {
                highest
            })
        }
        Reduce::Sum => x.f_sum_dim_intlist(axes, true, None),
        Reduce::Mean => x.f_mean_dim(axes, true, None),
        Reduce::Max => x.f_amax(axes, true),
        Reduce::Min => x.f_amin(axes, true),
        Reduce::Prod => {
            axes.iter().try_fold(x.shallow_clone(), |x, &axis| x.f_prod_dim_int(axis, true, None))
        }
        other => Err(unknown(other)),
    }
}

fn long(indices: &tch::Tensor) -> Outcome {
    indices.f_to_kind(tensors::kind(DType::I64))
}

fn unknown(what: impl std::fmt::Debug) -> TchError {
    TchError::Torch(format!("the evaluator does not know {what:?}"))
}

/// The largest finite magnitude in `x`, or 0.
pub(crate) fn largest_finite(x: &tch::Tensor) -> Outcome<f64> {
    if x.numel() == 0 {
        return Ok(0.0);
    }
    let (low, high) = x.f_aminmax(None, false)?;
    let (low, high) = (low.f_double_value(&[])?, high.f_double_value(&[])?);
    if low.is_finite() && high.is_finite() {
        Ok(high.max(-low))
    } else {
        largest_finite(&x.f_nan_to_num(0.0, 0.0, 0.0)?)
    }
}
