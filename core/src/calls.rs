//! Between a call of the model, on a host's tensors, and a program's flat inputs and outputs.

use tch2trt_network::program::{
    Description, Distribution, Interface, ModelType, Noise, Profile, Structure, choose_profile, missing_noise,
};
use tch2trt_network::{DType, Network};

pub use crate::eval::trim;
use crate::host::{Data, Host, Tensor};
use crate::samples::Samples;
use crate::state::CarriedState;
pub use crate::state::{Named, as_weights};
use crate::{Error, Result, eval, inputs};

/// The evaluator, or an engine on a GPU. It carries a state from call to call.
pub trait Callee {
    /// The model's outputs, by name.
    fn run_named(&mut self, feed: Samples) -> Result<Named>;

    /// A copy of the state on the CPU, by name.
    fn state(&mut self) -> Result<Named>;

    /// Replaces the states that are named, and leaves the others.
    fn set_state(&mut self, values: &[(String, Tensor)]) -> Result<()>;
}

/// Calls a program or an engine as its model was called.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    host: &'a dyn Host,
    interface: &'a Interface,
}

impl<'a> Caller<'a> {
    /// The caller of whatever has this interface.
    pub fn new(host: &'a dyn Host, interface: &'a Interface) -> Self {
        Self { host, interface }
    }

    /// The model's outputs by name. `run` gets the inputs without the state, and gives the trimmed outputs.
    pub fn call(self, feed: Samples, run: impl FnOnce(Named) -> Result<Named>) -> Result<Named> {
        let written = self.written_in(&feed)?;
        let mut outputs = run(self.inputs_for(feed)?)?;
        for (name, target) in written {
            target.detach()?.as_pairs()?.copy_(&output(&outputs, &name)?)?;
            outputs.retain(|(own, _)| *own != name);
        }
        self.in_model_types(outputs)
    }

    /// Makes the call on the CPU, with `network`. The state advances unless the call fails.
    pub fn evaluate(self, network: &Network, feed: Samples, state: &mut CarriedState) -> Result<Named> {
        self.evaluate_with(feed, state, |inputs| {
            eval::evaluate(self.host, network, &inputs, &mut |_, _| Ok(()))
        })
    }

    /// The same with any function from all the inputs to all the outputs.
    pub fn evaluate_with(
        self,
        feed: Samples,
        state: &mut CarriedState,
        compute: impl FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>>,
    ) -> Result<Named> {
        self.call(feed, |inputs| {
            let values = compute(self.with_state(inputs, state)?)?;
            let outputs = self.interface.outputs.iter().map(|spec| spec.name.clone()).zip(values).collect();
            // They are copied, because an output can share memory with the weights or the feed.
            let copies = trim(&self.interface.padding, outputs)?
                .into_iter()
                .map(|(name, value)| Ok((name, value.copy()?)));
            state.take_from(copies.collect::<Result<_>>()?)
        })
    }

    /// The inputs for `feed`, unless their types or shapes fit none of `profiles`.
    pub fn check(self, profiles: &[Profile], feed: Samples) -> Result<Named> {
        let inputs = self.inputs_for(feed)?;
        choose_profile(profiles, &self.interface.call_inputs(), &describe(&inputs)?)?;
        Ok(inputs)
    }

    /// The same check, of all the inputs in order.
    pub fn check_all(self, profiles: &[Profile], inputs: &[Tensor]) -> Result<()> {
        let specs = &self.interface.inputs;
        let named: Named = specs.iter().map(|spec| spec.name.clone()).zip(inputs.iter().cloned()).collect();
        choose_profile(profiles, specs, &describe(&named)?).map(drop)
    }

    /// The engine's inputs in order, without the state. Noise is given by its name, or after the arguments. PyTorch's
    /// generator draws any that is not, where the other inputs are.
    pub fn inputs_for(self, feed: Samples) -> Result<Named> {
        let Self { host, interface } = self;
        let (feed, mut noise) = self.take_noise(feed)?;
        let given = inputs::order(host, &interface.arguments, &interface.calling, feed)?;
        inputs::check_rules(&interface.calling, &given)?;
        let narrowed =
            given.into_iter().map(|(name, x)| inputs::as_engine_takes(&name, &x).map(|x| (name, x)));
        let mut named = narrowed.collect::<Result<Named>>()?;
        if interface.noise.is_empty() {
            return Ok(named);
        }
        let gpu = named.iter().find_map(|(_, x)| x.layout().gpu);
        let device = gpu.map_or("cpu".into(), |index| format!("cuda:{index}"));
        let given = [&named[..], &noise].concat();
        for (missing, Description { dtype, shape }) in
            missing_noise(&interface.noise, &interface.inputs, &describe(&given)?)
        {
            let empty = Tensor::empty(host, &shape, dtype, &device)?;
            let values =
                if missing.distribution == Distribution::Normal { empty.normal_() } else { empty.uniform_() };
            noise.push((missing.input.clone(), values?));
        }
        noise.sort_by_key(|(name, _)| interface.noise.iter().position(|known| known.input == *name));
        named.extend(noise);
        Ok(named)
    }

    /// All the inputs of the network, in order.
    pub(crate) fn with_state(self, mut inputs: Named, state: &CarriedState) -> Result<Vec<Tensor>> {
        let before_noise = inputs.len() - self.interface.noise.len();
        inputs.splice(before_noise..before_noise, state.inputs(self.host)?);
        Ok(inputs.into_iter().map(|(_, tensor)| tensor).collect())
    }

    fn take_noise(self, feed: Samples) -> Result<(Samples, Named)> {
        let count = self.interface.arguments.len();
        match feed {
            Samples::Named(named) => {
                let (noise, rest): (Named, Named) = named
                    .into_iter()
                    .partition(|(name, _)| self.interface.noise.iter().any(|noise| noise.input == *name));
                if let Some((name, _)) =
                    noise.iter().find(|(name, _)| noise.iter().filter(|(own, _)| own == name).count() > 1)
                {
                    return Err(Error::Inputs(format!("`{name}` is given twice")));
                }
                Ok((Samples::Named(rest), noise))
            }
            Samples::InOrder(mut values)
                if (count..=count + self.interface.noise.len()).contains(&values.len()) =>
            {
                let mut given = Vec::new();
                for (Noise { input, .. }, value) in self.interface.noise.iter().zip(values.split_off(count)) {
                    match value {
                        Data::Tensor(x) => given.push((input.clone(), x)),
                        Data::None => {}
                        _ => return Err(Error::Inputs(format!("`{input}` must be a tensor"))),
                    }
                }
                Ok((Samples::InOrder(values), given))
            }
            other => Ok((other, Vec::new())),
        }
    }

    /// The caller's own tensors among `feed` that the model writes to, each with the output that holds its new value.
    fn written_in(self, feed: &Samples) -> Result<Named> {
        if self.interface.calling.writes.is_empty() {
            return Ok(Vec::new());
        }
        let given = inputs::order(
            self.host,
            &self.interface.arguments,
            &self.interface.calling,
            self.take_noise(feed.clone())?.0,
        )?;
        Ok(given
            .into_iter()
            .filter_map(|(name, x)| Some((self.interface.calling.writes.get(&name)?.clone(), x)))
            .collect())
    }

    /// An engine's outputs, in the types that the model has for them.
    fn in_model_types(self, outputs: Named) -> Result<Named> {
        let convert = |(name, x): (String, Tensor)| {
            let typed = match self.interface.model_types.get(&name) {
                Some(ModelType::F64) => x.to_dtype(DType::F64)?,
                Some(ModelType::Complex64) => x.to_dtype(DType::F32)?.contiguous()?.view_as_complex()?,
                Some(ModelType::Complex128) => x.to_dtype(DType::F64)?.contiguous()?.view_as_complex()?,
                _ => x,
            };
            Ok((name, typed))
        };
        outputs.into_iter().map(convert).collect()
    }

    /// The model's result, with the outputs in place of their names.
    pub fn nest(self, outputs: &[(String, Tensor)]) -> Result<Structure<Tensor>> {
        self.interface.result.try_map("", &mut |_, name| output(outputs, name))
    }
}

/// The type and the shape of each input.
pub fn describe(inputs: &[(String, Tensor)]) -> Result<Vec<(&str, Description)>> {
    let unfit = |name, x| Error::Inputs(format!("`{name}` is {x}, which TensorRT cannot take"));
    let described = inputs.iter().map(|(name, x)| {
        let dtype = x.ty().ok_or_else(|| unfit(name, x))?.dtype;
        Ok((&**name, Description::new(dtype, &x.size())))
    });
    described.collect()
}

pub(crate) fn output(outputs: &[(String, Tensor)], name: &str) -> Result<Tensor> {
    let found = outputs.iter().find(|(own, _)| own == name);
    found.map(|(_, y)| y.clone()).ok_or_else(|| Error::Inputs(format!("the engine has no output `{name}`")))
}
