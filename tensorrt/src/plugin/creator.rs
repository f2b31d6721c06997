//! Registered plugins, with their types erased and their answers checked.

use tch2trt_network::plugin::HostVersion;
use tch2trt_network::program::{Error, Result};

use super::{DType, Description, Dim, Field, Fields, Launch, Plugin, Weights};
use crate::cuda::{self, Buffer};
use crate::manifest::PluginId;

type Answer<T> = super::Result<T>;

/// Makes one kind of plugin that is written in Rust.
#[derive(derive_more::Debug)]
#[debug("Creator({})", self.id())]
pub struct Creator {
    pub(crate) name: &'static str,
    pub(crate) version: &'static str,
    pub(crate) inputs: usize,
    pub(crate) outputs: usize,
    pub(crate) fields: &'static [(&'static str, Field)],
    pub(crate) source: &'static str,
    new: fn(&Fields) -> Answer<Box<dyn Erased>>,
}

inventory::collect!(Creator);

impl Creator {
    /// The creator of `P`, as [`register_plugin!`](crate::register_plugin) submits it.
    pub const fn of<P: Plugin>() -> Self {
        let new = |fields: &Fields| Ok(Box::new(P::new(fields)?) as Box<dyn Erased>);
        Self {
            name: P::NAME,
            version: P::VERSION,
            inputs: P::INPUTS,
            outputs: P::OUTPUTS,
            fields: P::FIELDS,
            source: P::SOURCE,
            new,
        }
    }

    /// How the evaluator runs `P`.
    #[doc(hidden)]
    pub const fn host_version_of<P: Plugin>() -> HostVersion {
        HostVersion {
            name: P::NAME,
            version: P::VERSION,
            run: |call, inputs, sizes| {
                let plugin = Self::find(&call.into()).and_then(|creator| creator.create(&call.fields));
                plugin.and_then(|plugin| plugin.run_on_host(inputs, sizes)).map_err(|error| error.to_string())
            },
        }
    }

    /// A creator that has a name, and makes nothing.
    pub(crate) fn placeholder(name: &'static str) -> Self {
        let new = |_: &Fields| Err(super::Error::Invalid("it only stands for its library".into()));
        Self { name, version: "1", inputs: 0, outputs: 0, fields: &[], source: "", new }
    }

    /// Every plugin in Rust that is linked into the program.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        inventory::iter::<Self>()
    }

    /// The one plugin in Rust that has this identity.
    pub fn find(id: &PluginId) -> Result<&'static Self> {
        match Self::all().filter(|creator| creator.id() == *id).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] => Err(Error::Plugin(format!(
                "the plugin {id} is not written in Rust and linked into this program"
            ))),
            _ => Err(Error::Plugin(format!("the plugin {id} is registered twice"))),
        }
    }

    /// What it is registered as.
    pub fn id(&self) -> PluginId {
        PluginId::new(self.name, self.version, "")
    }

    /// Compiles its kernels to a cubin for one architecture, such as 86. This needs NVRTC, and no GPU.
    pub fn compile(&self, architecture: u32) -> Result<Vec<u8>> {
        cuda::compile(self.name, self.source, architecture)
    }

    /// Makes a plugin from `fields`.
    pub fn create(&'static self, fields: &Fields) -> Result<Instance> {
        if let Some((name, _)) =
            fields.iter().find(|(name, _)| self.fields.iter().all(|(known, _)| known != name))
        {
            return Err(Error::Plugin(format!("{} has no field `{name}`", self.name)));
        }
        Ok(Instance { creator: self, plugin: (self.new)(fields).map_err(plugin_error)? })
    }
}

/// A plugin that has been created. Running it both ways is how to test its kernels.
#[derive(derive_more::Debug)]
#[debug("Instance({})", creator.id())]
pub struct Instance {
    pub(crate) creator: &'static Creator,
    plugin: Box<dyn Erased>,
}

impl Instance {
    /// Runs its host version. `sizes` are the values of its shape input.
    pub fn run_on_host(&self, inputs: &[Weights], sizes: &[i64]) -> Result<Vec<Weights>> {
        let outputs = self.describe_outputs(inputs, sizes)?;
        let results = self.plugin.run_on_host(inputs, &outputs).map_err(plugin_error)?;
        if results.iter().map(Description::from).ne(outputs.iter().cloned()) {
            return Err(Error::Plugin(format!(
                "the host version of {} made {results:?}, not {outputs:?}",
                self.creator.name
            )));
        }
        Ok(results)
    }

    /// Runs its kernels on the first GPU, without TensorRT.
    #[allow(unsafe_code)]
    pub fn run_on_gpu(&self, inputs: &[Weights], sizes: &[i64]) -> Result<Vec<Weights>> {
        let outputs = self.describe_outputs(inputs, sizes)?;
        let (_visit, gpu) = cuda::Visit::to_device(None)?;
        let stream = gpu.new_stream()?;
        let mut from = Buffer::several(inputs.len());
        let mut to = Buffer::several(outputs.len());
        let sources = from
            .iter_mut()
            .zip(inputs)
            .map(|(buffer, x)| buffer.upload(&stream, x))
            .collect::<Result<Vec<_>>>()?;
        let targets = to
            .iter_mut()
            .zip(&outputs)
            .map(|(buffer, y)| buffer.reserve(&stream, y.bytes()))
            .collect::<Result<Vec<_>>>()?;
        for launch in self.launches(&inputs.iter().map(Description::from).collect::<Vec<_>>(), &outputs)? {
            // SAFETY: the buffers hold the tensors described, and are freed in the stream's order.
            unsafe {
                cuda::launch(
                    self.creator.name,
                    self.creator.source,
                    &launch,
                    [&sources, &targets],
                    stream.cu_stream(),
                )?
            };
        }
        to.iter().zip(&outputs).map(|(buffer, y)| buffer.download(&stream, y)).collect()
    }

    fn describe_outputs(&self, inputs: &[Weights], sizes: &[i64]) -> Result<Vec<Description>> {
        let dims = |sizes: &[i64]| sizes.iter().map(|&size| Dim::from(size)).collect::<Vec<_>>();
        let types = self.output_types(&inputs.iter().map(Weights::dtype).collect::<Vec<_>>())?;
        let shapes =
            self.output_shapes(&inputs.iter().map(|x| dims(x.shape())).collect::<Vec<_>>(), &dims(sizes))?;
        let describe = |(dtype, shape): (DType, Vec<Dim>)| match Dim::constants(&shape) {
            Some(sizes) if sizes.iter().all(|&size| size >= 0) => Ok(Description::new(dtype, &sizes)),
            _ => Err(Error::Plugin(format!("{} gives the shape {shape:?}", self.creator.name))),
        };
        types.into_iter().zip(shapes).map(describe).collect()
    }

    pub(crate) fn output_types(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.counted(inputs.len(), || self.plugin.output_types(inputs))
    }

    pub(crate) fn output_shapes(&self, inputs: &[Vec<Dim>], sizes: &[Dim]) -> Result<Vec<Vec<Dim>>> {
        self.counted(inputs.len(), || self.plugin.output_shapes(inputs, sizes))
    }

    /// Without those that have no blocks, which CUDA takes for an error.
    pub(crate) fn launches(&self, inputs: &[Description], outputs: &[Description]) -> Result<Vec<Launch>> {
        let all = self.plugin.launches(inputs, outputs).map_err(plugin_error)?;
        Ok(all.into_iter().filter(|launch| !launch.grid.contains(&0)).collect())
    }

    fn counted<T>(&self, given: usize, ask: impl FnOnce() -> Answer<Vec<T>>) -> Result<Vec<T>> {
        let Creator { name, inputs, outputs, .. } = *self.creator;
        if given == inputs {
            let answers = ask().map_err(plugin_error)?;
            if answers.len() == outputs {
                return Ok(answers);
            }
        }
        Err(Error::Plugin(format!("{name} must have {inputs} inputs and {outputs} outputs")))
    }
}

fn plugin_error(error: super::Error) -> Error {
    Error::Plugin(error.to_string())
}

/// The methods of [`Plugin`] that an object can have.
trait Erased: Send + Sync {
    fn output_types(&self, inputs: &[DType]) -> Answer<Vec<DType>>;
    fn output_shapes(&self, inputs: &[Vec<Dim>], sizes: &[Dim]) -> Answer<Vec<Vec<Dim>>>;
    fn launches(&self, inputs: &[Description], outputs: &[Description]) -> Answer<Vec<Launch>>;
    fn run_on_host(&self, inputs: &[Weights], outputs: &[Description]) -> Answer<Vec<Weights>>;
}

impl<P: Plugin> Erased for P {
    fn output_types(&self, inputs: &[DType]) -> Answer<Vec<DType>> {
        P::output_types(self, inputs)
    }

    fn output_shapes(&self, inputs: &[Vec<Dim>], sizes: &[Dim]) -> Answer<Vec<Vec<Dim>>> {
        P::output_shapes(self, inputs, sizes)
    }

    fn launches(&self, inputs: &[Description], outputs: &[Description]) -> Answer<Vec<Launch>> {
        P::launches(self, inputs, outputs)
    }

    fn run_on_host(&self, inputs: &[Weights], outputs: &[Description]) -> Answer<Vec<Weights>> {
        P::run_on_host(self, inputs, outputs)
    }
}
