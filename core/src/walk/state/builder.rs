//! The network being built, and the means of adding to it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tch2trt_network::converter::{Arg, Args, Context, Converter, Registry};
use tch2trt_network::{DType, Error as NetworkError, Layer, Network, Origin, Tensor, TensorId};

use crate::frontend::Schema;
use crate::host::Data;
use crate::options::Options;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::{Content, Value};

/// Up to this many elements, a broadcast constant is stored whole, because converters can do more with it.
const LARGEST_STORED_BROADCAST: usize = 1 << 12;

/// Turns values into tensors and runs converters, on behalf of the node being walked.
pub(crate) struct Builder<'a> {
    registry: &'static Registry,
    options: &'a Options,
    network: Network,
    /// The node being walked.
    origin: Arc<Origin>,
    /// The first place where a Python float that is known only at run time became a tensor.
    narrowed_float: Option<Arc<Origin>>,
    /// The calls that gave a number of rows that depends on the data, by their results.
    shortenable: HashMap<TensorId, (&'static Converter, Args)>,
}

impl<'a> Builder<'a> {
    pub(crate) fn new(registry: &'static Registry, options: &'a Options) -> Self {
        Self {
            registry,
            options,
            network: Network::default(),
            origin: Origin::new("the model's inputs", "", None).into(),
            narrowed_float: None,
            shortenable: HashMap::new(),
        }
    }

    pub(crate) fn options(&self) -> &'a Options {
        self.options
    }

    pub(crate) fn network(&self) -> &Network {
        &self.network
    }

    pub(crate) fn network_mut(&mut self) -> &mut Network {
        &mut self.network
    }

    pub(crate) fn into_network(self) -> Network {
        self.network
    }

    pub(crate) fn context(&mut self) -> Context<'_> {
        Context::new(&mut self.network)
            .preferring_plugins(self.options.plugins)
            .with_capacity(self.options.capacity)
    }

    pub(crate) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// Attributes the layers and the errors that follow to `origin`.
    pub(crate) fn enter(&mut self, origin: Origin) {
        self.origin = origin.into();
        self.network.set_origin(self.origin.clone());
    }

    pub(crate) fn narrowed_float(&self) -> Option<&Origin> {
        self.narrowed_float.as_deref()
    }

    /// Notes that the engine computes in f32 what Python computes in f64.
    pub(crate) fn note_narrowed_float(&mut self) {
        self.narrowed_float.get_or_insert_with(|| self.origin.clone());
    }

    /// A number as a tensor of rank 0.
    pub(crate) fn number(&mut self, value: &Value) -> Result<Tensor> {
        if matches!(value, Value::Float(real) if real.constant().is_none()) {
            self.note_narrowed_float();
        }
        let mut ctx = Context::new(&mut self.network);
        Ok(match value {
            Value::Bool(truth) if truth.constant().is_some() => ctx.cast(truth, DType::Bool)?,
            Value::Bool(truth) => ctx.greater(truth, 0)?,
            Value::Int(dim) => ctx.cast(dim, DType::I64)?,
            Value::Float(real) => ctx.real(real)?,
            Value::Number(tensor, _) => tensor.clone(),
            // This happens only after an obstacle, which is what will be reported.
            Value::Unknown => return Err(Stop::Invalid("a value is unknown".into())),
            other => return Err(Stop::unsupported(format!("it needs {} as a tensor", other.describe()))),
        })
    }

    /// The network's tensor for `content`. A constant or a size gets its layer only now.
    pub(crate) fn tensor(&mut self, content: &Content) -> Result<Tensor> {
        match content {
            Content::Network(tensor) => Ok(tensor.clone()),
            Content::Known(known) => {
                let (value, node) = &**known;
                if let Some(tensor) = node.get() {
                    return Ok(tensor.clone());
                }
                let large = value.ty().filter(|_| value.numel() > LARGEST_STORED_BROADCAST);
                let stored = if large.is_some() { &value.without_broadcast()? } else { value };
                let mut tensor = self.network.add_one(Layer::Constant(stored.to_weights()?), &[])?;
                if let Some(ty) = large {
                    tensor = Context::new(&mut self.network).expand(&tensor, &ty.shape)?;
                }
                Ok(node.get_or_init(|| tensor).clone())
            }
            Content::Size(value, dtype) => {
                let number = self.number(value)?;
                // Python's floats are f64, which TensorRT lacks.
                let dtype = if dtype.is_float() { number.dtype() } else { *dtype };
                Ok(Context::new(&mut self.network).cast(number, dtype)?)
            }
            Content::Unknown => Err(Stop::Invalid("a tensor is unknown".into())),
        }
    }

    /// A value of the type that libtorch gave for a node that could not be converted.
    pub(crate) fn stand_in(&mut self, sample: &Data) -> Value {
        Value::of(sample, &mut |tensor| {
            let name = format!("#{}", self.network.inputs().len());
            let input = tensor.ty().and_then(|ty| self.network.add_input(&name, ty).ok());
            Value::of_content(input.map_or(Content::Unknown, Content::Network))
        })
    }

    pub(crate) fn operator_converter(&self, schema: &Schema) -> Option<&'static Converter> {
        self.registry.find(&schema.functional_name(), &schema.overload)
    }

    /// The converter for a whole call. TorchScript prefixes Python's names, and numbers the copies of a class
    /// or a method.
    pub(crate) fn call_converter(&self, function: &str) -> Option<&'static Converter> {
        let parts =
            function.split('.').filter(|part| *part != "__torch__" && !part.starts_with("___torch_mangle_"));
        let name = parts.collect::<Vec<_>>().join(".");
        let class = name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(".forward");
        self.registry.find(&name, "").or_else(|| self.registry.find(class?, ""))
    }

    pub(crate) fn run_converter(
        &mut self,
        converter: &Converter,
        args: &Args,
    ) -> Result<Vec<Option<Tensor>>, NetworkError> {
        let mut ctx = self.context();
        let panicked =
            |_| NetworkError::Invalid(format!("its converter, in `{}`, panicked", converter.module()));
        Ok(catch_unwind(AssertUnwindSafe(|| converter.convert(&mut ctx, args)))
            .map_err(panicked)??
            .into_vec())
    }

    /// Remembers the call that made `result`, in case only its first rows are read.
    pub(crate) fn note_shortenable(&mut self, result: &Tensor, converter: &'static Converter, args: Args) {
        self.shortenable.insert(result.id(), (converter, args));
    }

    /// Converts the call that made `x` again, and lets it stop after `rows` rows if its converter reads `most_rows`.
    pub(crate) fn shorten(&mut self, x: &Tensor, rows: i64) -> Option<Tensor> {
        let (converter, mut args) = self.shortenable.get(&x.id())?.clone();
        args.push("most_rows", Arg::Int(rows.into()), false);
        let slicing = Origin::clone(&self.origin);
        self.enter(Origin::clone(&self.network.producer(x)?.origin));
        let outputs = self.run_converter(converter, &args);
        self.enter(slicing);
        outputs.ok()?.pop()?
    }
}
