//! A layer that one of TensorRT's plugins computes.

use std::collections::BTreeMap;

use crate::{Dim, Error, Result, TensorType, Weights};

/// The value of one of a plugin's fields.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Field {
    I32(Vec<i32>),
    I64(Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    Text(String),
    Bytes(Vec<u8>),
}

/// What a plugin is created from, and what a plan stores of it.
///
/// The readers take any type that holds the value, because each framework writes its own.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Fields(BTreeMap<String, Field>);

impl Fields {
    /// Adds or replaces a field.
    pub fn insert(&mut self, name: &str, value: Field) {
        self.0.insert(name.to_owned(), value);
    }

    /// The fields, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }

    /// The field as it is.
    pub fn get(&self, name: &str) -> Option<&Field> {
        self.0.get(name)
    }

    /// The field's integers. A missing field has none.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        match self.get(name) {
            None => Ok(Vec::new()),
            Some(Field::I32(values)) => Ok(values.iter().copied().map(i64::from).collect()),
            Some(Field::I64(values)) => Ok(values.clone()),
            Some(_) => Err(Error::Invalid(format!("the field `{name}` has the wrong type"))),
        }
    }

    /// The field's numbers. A missing field has none.
    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        match self.get(name) {
            Some(Field::F32(values)) => Ok(values.iter().copied().map(f64::from).collect()),
            Some(Field::F64(values)) => Ok(values.clone()),
            _ => Ok(self.ints(name)?.into_iter().map(|value| value as f64).collect()),
        }
    }

    /// The field's text, if there is such a field.
    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name) {
            None => Ok(None),
            Some(Field::Text(text)) => Ok(Some(text)),
            Some(_) => Err(Error::Invalid(format!("the field `{name}` is not text"))),
        }
    }
}

/// One use of an `IPluginV3` plugin, for [`Context::plugin`](crate::converter::Context::plugin).
#[derive(Debug, Clone)]
#[non_exhaustive]
#[must_use]
pub struct PluginCall {
    /// The name that its creator is registered under.
    pub name: String,
    /// Its creator's version.
    pub version: String,
    /// Its creator's namespace, which is usually empty.
    pub namespace: String,
    /// What it is created from.
    pub fields: Fields,
    /// The values of its one shape input. With none, it has no shape input.
    pub sizes: Vec<Dim>,
    /// What it makes. The builder checks this against what the plugin says.
    pub outputs: Vec<TensorType>,
    /// Whether the precision pass may give it fp16 in place of fp32, in and out.
    pub takes_f16: bool,
}

/// A plugin's outputs, or why it failed.
type HostResult = std::result::Result<Vec<Weights>, String>;

/// A plugin as the evaluator sees it. `register_plugin!` submits one.
#[doc(hidden)]
pub struct HostVersion {
    pub name: &'static str,
    pub version: &'static str,
    pub run: fn(&PluginCall, &[Weights], &[i64]) -> HostResult,
}

inventory::collect!(HostVersion);

impl PluginCall {
    /// Computes the plugin on the CPU. `sizes` are the values of its shape input.
    #[doc(hidden)]
    pub fn run_on_host(&self, inputs: &[Weights], sizes: &[i64]) -> HostResult {
        let is_it = |host: &&HostVersion| {
            (host.name, host.version, "") == (&*self.name, &*self.version, &*self.namespace)
        };
        let host = inventory::iter::<HostVersion>().find(is_it).ok_or_else(|| {
            format!(
                "the plugin {} is not written in Rust and linked into this program, so it cannot run on the CPU",
                self.name
            )
        })?;
        (host.run)(self, inputs, sizes)
    }

    /// A call with no fields and no outputs yet.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            namespace: String::new(),
            fields: Fields::default(),
            sizes: Vec::new(),
            outputs: Vec::new(),
            takes_f16: false,
        }
    }

    /// Sets the namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Adds a field.
    pub fn field(mut self, name: &str, value: Field) -> Self {
        self.fields.insert(name, value);
        self
    }

    /// Passes sizes, which may be dynamic, as a shape input.
    pub fn sizes(self, sizes: &[Dim]) -> Self {
        Self { sizes: sizes.to_vec(), ..self }
    }

    /// Adds an output.
    pub fn output(mut self, ty: TensorType) -> Self {
        self.outputs.push(ty);
        self
    }

    /// Says that the plugin also works in fp16.
    pub fn takes_f16(self) -> Self {
        Self { takes_f16: true, ..self }
    }
}
