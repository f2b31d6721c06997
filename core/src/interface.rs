//! Between a call of the model and an engine's flat tensors.

use std::collections::BTreeMap;

use tch2trt_network::DType;
use tch2trt_tensorrt::manifest::{
    Argument, CallRules, Distribution, Manifest, ModelType, Noise, State, Structure, TensorSpec,
};
use tch2trt_tensorrt::runtime::{Description, missing_noise};

use crate::error::{Error, Result};
use crate::host::{Data, Host, Tensor};
use crate::inputs;
use crate::samples::Samples;
use crate::state::CarriedState;

pub(crate) type Named = Vec<(String, Tensor)>;

/// How an engine is called as its model was. The fields are the manifest's.
#[derive(Clone)]
pub(crate) struct Interface {
    pub(crate) inputs: Vec<TensorSpec>,
    pub(crate) arguments: Vec<Argument>,
    pub(crate) rules: CallRules,
    pub(crate) noise: Vec<Noise>,
    pub(crate) state: Vec<State>,
    pub(crate) result: Structure,
    pub(crate) model_types: BTreeMap<String, ModelType>,
}

impl From<&Manifest> for Interface {
    fn from(manifest: &Manifest) -> Self {
        Self {
            inputs: manifest.inputs.clone(),
            arguments: manifest.arguments.clone(),
            rules: manifest.calling.clone(),
            noise: manifest.noise.clone(),
            state: manifest.state.clone(),
            result: manifest.result.clone(),
            model_types: manifest.model_types.clone(),
        }
    }
}

impl Interface {
    /// That of a bare plan, whose tensors are its arguments, with a tuple as its result.
    pub(crate) fn flat(inputs: &[TensorSpec], outputs: &[TensorSpec]) -> Self {
        let leaf = |spec: &TensorSpec| Structure::Tensor(spec.name.clone());
        Self {
            inputs: inputs.to_vec(),
            arguments: inputs.iter().map(|spec| Argument::new(&spec.name, leaf(spec))).collect(),
            rules: CallRules::default(),
            noise: Vec::new(),
            state: Vec::new(),
            result: Structure::Tuple(outputs.iter().map(leaf).collect()),
            model_types: BTreeMap::new(),
        }
    }

    pub(crate) fn write_to(&self, manifest: &mut Manifest) {
        manifest.arguments.clone_from(&self.arguments);
        manifest.calling.clone_from(&self.rules);
        manifest.noise.clone_from(&self.noise);
        manifest.state.clone_from(&self.state);
        manifest.result.clone_from(&self.result);
        manifest.model_types.clone_from(&self.model_types);
    }

    /// The engine's inputs in order, without the state. Noise is given by its name, or after the arguments. PyTorch's generator draws
    /// any that is not, where the other inputs are.
    pub(crate) fn inputs_for(&self, host: &dyn Host, feed: Samples) -> Result<Named> {
        let (feed, mut noise) = self.take_noise(feed)?;
        let given = inputs::order(host, &self.arguments, &self.rules, feed)?;
        inputs::check_rules(&self.rules, &given)?;
        let narrowed =
            given.into_iter().map(|(name, x)| inputs::as_engine_takes(&name, &x).map(|x| (name, x)));
        let mut named = narrowed.collect::<Result<Named>>()?;
        if self.noise.is_empty() {
            return Ok(named);
        }
        let gpu = named.iter().find_map(|(_, x)| x.layout().gpu);
        let device = gpu.map_or("cpu".into(), |index| format!("cuda:{index}"));
        let given = [&named[..], &noise].concat();
        for (missing, Description { dtype, shape, .. }) in
            missing_noise(&self.noise, &self.inputs, &describe(&given)?)
        {
            let empty = Tensor::empty(host, &shape, dtype, &device)?;
            let values =
                if missing.distribution == Distribution::Normal { empty.normal_() } else { empty.uniform_() };
            noise.push((missing.input.clone(), values?));
        }
        noise.sort_by_key(|(name, _)| self.noise.iter().position(|known| known.input == *name));
        named.extend(noise);
        Ok(named)
    }

    /// All the inputs of the network, in order.
    pub(crate) fn network_inputs(
        &self,
        host: &dyn Host,
        feed: Samples,
        state: &CarriedState,
    ) -> Result<Vec<Tensor>> {
        let mut inputs = self.inputs_for(host, feed)?;
        let before_noise = inputs.len() - self.noise.len();
        inputs.splice(before_noise..before_noise, state.inputs(host)?);
        Ok(inputs.into_iter().map(|(_, tensor)| tensor).collect())
    }

    fn take_noise(&self, feed: Samples) -> Result<(Samples, Named)> {
        let count = self.arguments.len();
        match feed {
            Samples::Named(named) => {
                let (noise, rest): (Named, Named) = named
                    .into_iter()
                    .partition(|(name, _)| self.noise.iter().any(|noise| noise.input == *name));
                if let Some((name, _)) =
                    noise.iter().find(|(name, _)| noise.iter().filter(|(own, _)| own == name).count() > 1)
                {
                    return Err(Error::Inputs(format!("`{name}` is given twice")));
                }
                Ok((Samples::Named(rest), noise))
            }
            Samples::InOrder(mut values) if (count..=count + self.noise.len()).contains(&values.len()) => {
                let mut given = Vec::new();
                for (Noise { input, .. }, value) in self.noise.iter().zip(values.split_off(count)) {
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
    pub(crate) fn written_in(&self, host: &dyn Host, feed: &Samples) -> Result<Named> {
        if self.rules.writes.is_empty() {
            return Ok(Vec::new());
        }
        let given = inputs::order(host, &self.arguments, &self.rules, self.take_noise(feed.clone())?.0)?;
        Ok(given
            .into_iter()
            .filter_map(|(name, x)| Some((self.rules.writes.get(&name)?.clone(), x)))
            .collect())
    }

    /// An engine's outputs, in the types that the model has for them.
    pub(crate) fn in_model_types(&self, outputs: Named) -> Result<Named> {
        let convert = |(name, x): (String, Tensor)| {
            let typed = match self.model_types.get(&name) {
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
    pub(crate) fn nest(&self, outputs: &[(String, Tensor)]) -> Result<Structure<Tensor>> {
        self.result.try_map("", &mut |_, name| output(outputs, name))
    }
}

/// Copies outputs into the tensors that [`Interface::written_in`] gave, and returns the other outputs.
pub(crate) fn write_back(written: &Named, mut outputs: Named) -> Result<Named> {
    for (name, target) in written {
        target.detach()?.as_pairs()?.copy_(&output(&outputs, name)?)?;
        outputs.retain(|(own, _)| own != name);
    }
    Ok(outputs)
}

pub(crate) fn describe(inputs: &[(String, Tensor)]) -> Result<Vec<(&str, Description)>> {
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
