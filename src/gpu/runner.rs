//! An engine that is called as the model was.

use std::path::Path;

use tch::{Device, IValue, Tensor};
use tch2trt_tensorrt::manifest::{Argument, Key, Structure, TensorSpec};
use tch2trt_tensorrt::runtime::{ALIGNMENT, Context, Description, Runtime, check_inputs, choose_profile};

use crate::frontend::bridge;
use crate::{Engine, Error, LoadOptions, Result, Samples, inputs, tensors};

/// Runs an engine on the GPU, with the model's own arguments and result. Each thread needs its own.
///
/// If any input is on the GPU, the outputs are too: dense inputs there are not copied, and the run takes its
/// place in PyTorch's current stream without waiting. Otherwise the run waits, and the outputs are on the CPU.
///
/// ```no_run
/// # let image = tch::Tensor::new();
/// let mut runner = tch2trt::Runner::load("model.engine", &Default::default())?;
/// let result: tch::IValue = runner.run(&[image])?;
/// # Ok::<_, tch2trt::Error>(())
/// ```
#[derive(Debug)]
pub struct Runner {
    context: Context,
    arguments: Vec<Argument>,
    result: Structure,
}

impl Runner {
    /// Loads the plan at `path`. Without a manifest, its tensors are its arguments, and a tuple its result.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Ok(Runtime::load(path, options)?.context()?.into())
    }

    /// Loads an engine that has been built or read.
    pub fn new(engine: &Engine, options: &LoadOptions) -> Result<Self> {
        Ok(Runtime::new(engine, options)?.context()?.into())
    }

    /// Checks `inputs` against an engine's manifest as [`Runner::run`] would, with no GPU.
    pub fn check(engine: &Engine, inputs: impl Into<Samples>) -> Result<()> {
        let inputs = inputs::order(&engine.manifest().arguments, inputs.into())?;
        Ok(choose_profile(&engine.manifest().profiles, &engine.manifest().inputs, &describe(&inputs)?)
            .map(drop)?)
    }

    /// The loaded engine. Its [`Runtime::context`] makes a runner for another thread.
    pub fn runtime(&self) -> &Runtime {
        self.context.runtime()
    }

    /// What the model's `forward` would return.
    pub fn run(&mut self, inputs: impl Into<Samples>) -> Result<IValue> {
        let outputs = self.run_named(inputs)?;
        Ok(nest(&self.result.try_map("", &mut |_, name| output(&outputs, name))?))
    }

    /// The model's outputs, by name. Trimming padded ones waits for the run.
    pub fn run_named(&mut self, inputs: impl Into<Samples>) -> Result<Vec<(String, Tensor)>> {
        let inputs = inputs::order(&self.arguments, inputs.into())?;
        let names: Vec<_> = self.runtime().outputs().iter().map(|spec| spec.name.clone()).collect();
        if !inputs.iter().any(|(_, x)| x.device().is_cuda()) {
            return Ok(names.into_iter().zip(self.on_cpu(&inputs)?).collect());
        }
        let outputs = names.into_iter().zip(self.on_gpu(&inputs)?).collect();
        match self.runtime().manifest() {
            Some(manifest) => tensors::trim(&manifest.padding, outputs),
            None => Ok(outputs),
        }
    }

    /// Does `work` on the kernels that the engine settles on, and not on those that TensorRT-RTX starts with.
    pub(crate) fn eagerly<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        match self.context.eager_stand_in()? {
            Some(context) => work(&mut context.into()),
            None => work(self),
        }
    }

    pub(super) fn arguments(&self) -> &[Argument] {
        &self.arguments
    }

    /// `outputs` as the leaves of a conversion's `result`: by position if the manifest gives the same structure,
    /// and otherwise by name.
    pub(crate) fn in_order_of(
        &self,
        result: &Structure,
        outputs: Vec<(String, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let mut names = Vec::new();
        if self.runtime().manifest().is_none()
            || result.zip(&self.result, &mut |_, own| names.push(own)).is_none()
        {
            names = result.leaves("").into_iter().map(|(_, name)| name).collect();
        }
        names.into_iter().map(|name| output(&outputs, name)).collect()
    }

    fn on_cpu(&mut self, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
        let mut bytes = Vec::new();
        for (name, x) in inputs {
            bytes.push((
                &**name,
                tensors::to_weights(x).map_err(|error| Error::Inputs(format!("`{name}`: {error}")))?,
            ));
        }
        let copy = |y: &tch2trt_network::Weights| {
            Ok(Tensor::f_from_data_size(y.bytes(), y.shape(), tensors::kind(y.dtype()))?)
        };
        self.context.run(&bytes)?.iter().map(copy).collect()
    }

    #[allow(unsafe_code)]
    fn on_gpu(&mut self, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>> {
        let (index, described) = (self.runtime().cuda().ordinal(), describe(inputs)?);
        let order = check_inputs(self.runtime().inputs(), &described)?;
        let sources = order
            .into_iter()
            .map(|at| dense(&inputs[at].1, Device::Cuda(index)))
            .collect::<Result<Vec<_>>>()?;
        let empty =
            |y: &Description| Tensor::f_empty(&y.shape, (tensors::kind(y.dtype), Device::Cuda(index)));
        let targets =
            self.context.set_shapes(&described)?.iter().map(empty).collect::<Result<Vec<_>, _>>()?;
        let stream = bridge::current_stream(index).map_err(Error::Model)?;
        let addresses = |all: &[Tensor]| all.iter().map(|x| x.data_ptr() as u64).collect::<Vec<_>>();
        // SAFETY: all are dense tensors of these shapes on the engine's GPU. PyTorch reuses memory that it has
        // freed only in the order of its stream, which waits for the run.
        unsafe { self.context.enqueue_in_order(stream as _, &addresses(&sources), &addresses(&targets))? };
        Ok(targets)
    }
}

impl From<Context> for Runner {
    fn from(context: Context) -> Self {
        let (runtime, leaf) = (context.runtime(), |spec: &TensorSpec| Structure::Tensor(spec.name.clone()));
        let (arguments, result) = match runtime.manifest() {
            Some(manifest) => (manifest.arguments.clone(), manifest.result.clone()),
            None => (
                runtime.inputs().iter().map(|spec| Argument::new(&spec.name, leaf(spec))).collect(),
                Structure::Tuple(runtime.outputs().iter().map(leaf).collect()),
            ),
        };
        Self { context, arguments, result }
    }
}

fn describe(inputs: &[(String, Tensor)]) -> Result<Vec<(&str, Description)>> {
    let unfit =
        |name, x| Error::Inputs(format!("`{name}` is {}, which TensorRT cannot take", tensors::describe(x)));
    let described = inputs.iter().map(|(name, x)| {
        let dtype = tensors::type_of(x).ok_or_else(|| unfit(name, x))?.dtype;
        Ok((&**name, Description::new(dtype, &x.size())))
    });
    described.collect()
}

/// `x` itself if TensorRT can read it where it is, and otherwise a copy.
fn dense(x: &Tensor, device: Device) -> Result<Tensor> {
    let x = x.f_detach()?.f_to_device(device)?.f_resolve_neg()?.f_contiguous()?;
    if (x.data_ptr() as u64).is_multiple_of(ALIGNMENT) {
        return Ok(x);
    }
    let mut aligned = x.f_empty_like()?;
    aligned.f_copy_(&x)?;
    Ok(aligned)
}

fn output(outputs: &[(String, Tensor)], name: &str) -> Result<Tensor> {
    let found = outputs.iter().find(|(own, _)| own == name);
    found
        .map(|(_, y)| y.shallow_clone())
        .ok_or_else(|| Error::Inputs(format!("the engine has no output `{name}`")))
}

/// In the forms that [`tch::CModule::forward_is`] returns.
pub(super) fn nest(value: &Structure<Tensor>) -> IValue {
    let key =
        |key: &Key| if let Key::Int(key) = key { IValue::Int(*key) } else { IValue::String(key.to_string()) };
    match value {
        Structure::Tensor(tensor) => IValue::Tensor(tensor.shallow_clone()),
        Structure::Bool(value) => IValue::Bool(*value),
        Structure::Int(value) => IValue::Int(*value),
        Structure::Float(value) => IValue::Double(*value),
        Structure::Str(text) => IValue::String(text.clone()),
        Structure::List(items)
            if !items.is_empty() && items.iter().all(|item| matches!(item, Structure::Tensor(_))) =>
        {
            IValue::TensorList(value.leaves("").into_iter().map(|(_, x)| x.shallow_clone()).collect())
        }
        Structure::List(items) => IValue::GenericList(items.iter().map(nest).collect()),
        Structure::Tuple(items) => IValue::Tuple(items.iter().map(nest).collect()),
        Structure::Dict(entries) => {
            IValue::GenericDict(entries.iter().map(|(k, item)| (key(k), nest(item))).collect())
        }
        _ => IValue::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::Data;

    #[test]
    fn only_a_tensor_that_tensorrt_cannot_read_is_copied() {
        let memory = Tensor::arange(1024, tch::kind::FLOAT_CPU);
        let start = (memory.data_ptr() as u64).wrapping_neg() % ALIGNMENT / 4;
        let at = |offset: u64| memory.narrow(0, (start + offset) as i64, 6).view([2, 3]);
        assert_eq!(dense(&at(0), Device::Cpu).unwrap().data_ptr(), at(0).data_ptr());
        for awkward in [at(1), at(0).tr()] {
            let copy = dense(&awkward, Device::Cpu).unwrap();
            assert!(copy == awkward && copy.is_contiguous() && copy.data_ptr() != awkward.data_ptr());
        }
    }

    #[test]
    fn outputs_are_nested_as_tch_nests_a_result() {
        let x = |value: i64| Tensor::from(value);
        let dict = IValue::GenericDict(vec![
            (IValue::String("aux".into()), IValue::Tensor(x(3))),
            (IValue::Int(2), IValue::None),
        ]);
        let result = IValue::Tuple(vec![
            IValue::Tensor(x(0)),
            IValue::TensorList(vec![x(1), x(2)]),
            dict,
            IValue::Double(0.5),
        ]);
        assert_eq!(nest(&Data::from(&result).to_structure().unwrap()), result);
    }
}
