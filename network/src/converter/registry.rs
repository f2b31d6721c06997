//! The converters that are linked into the program, by operator name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::complex::Complex;
use super::{Args, Context};
use crate::error::RegistryError;
use crate::{Result, Tensor};

/// What a converter returns: the operator's results in order, or the elements of its one list.
///
/// It may leave off the last results. A model that uses one of those is refused.
#[derive(Debug, Clone)]
pub struct Outputs {
    tensors: Vec<Option<Tensor>>,
    is_complex: bool,
}

impl Outputs {
    /// The results. `None` stands for Python's `None`, and a complex result is its two parts.
    pub fn into_vec(self) -> Vec<Option<Tensor>> {
        self.tensors
    }

    /// Whether there is one result, which is complex.
    pub fn is_complex(&self) -> bool {
        self.is_complex
    }
}

impl From<Tensor> for Outputs {
    fn from(tensor: Tensor) -> Self {
        vec![tensor].into()
    }
}

impl From<Vec<Tensor>> for Outputs {
    fn from(tensors: Vec<Tensor>) -> Self {
        Self { tensors: tensors.into_iter().map(Some).collect(), is_complex: false }
    }
}

impl<T: Into<Option<Tensor>>> From<(Tensor, T)> for Outputs {
    fn from((first, second): (Tensor, T)) -> Self {
        Self { tensors: vec![Some(first), second.into()], is_complex: false }
    }
}

impl From<Complex> for Outputs {
    fn from(Complex { real, imaginary }: Complex) -> Self {
        Self { tensors: vec![Some(real), Some(imaginary)], is_complex: true }
    }
}

type Function = fn(&mut Context, &Args) -> Result<Outputs>;

/// One function registered for one operator.
#[derive(Debug)]
pub struct Converter {
    op: &'static str,
    overrides: bool,
    module: &'static str,
    function: Function,
}

inventory::collect!(Converter);

/// Makes the entry that `#[tensorrt_converter]` submits.
pub const fn converter(
    op: &'static str,
    overrides: bool,
    module: &'static str,
    function: Function,
) -> Converter {
    Converter { op, overrides, module, function }
}

impl Converter {
    /// The operator, with an overload if it is registered for just one, or the function or class.
    pub fn op(&self) -> &'static str {
        self.op
    }

    /// The Rust module that defines it.
    pub fn module(&self) -> &'static str {
        self.module
    }

    /// Whether it was registered with `override`.
    pub fn overrides(&self) -> bool {
        self.overrides
    }

    /// Runs it, and refuses the operator if it passed over an argument that matters.
    pub fn convert(&self, ctx: &mut Context, args: &Args) -> Result<Outputs> {
        let outputs = (self.function)(ctx, args)?;
        args.check_all_read()?;
        Ok(outputs)
    }

    fn name(&self) -> &'static str {
        self.parts().0
    }

    /// The name and the overload. The dots in a Python name are no overload's.
    fn parts(&self) -> (&'static str, Option<&'static str>) {
        let split = self.op.split_once('.').filter(|_| self.op.contains("::"));
        split.map_or((self.op, None), |(name, overload)| (name, Some(overload)))
    }

    /// One crate may register an operator and, apart, some of its overloads.
    fn clashes_with(&self, other: &Self) -> bool {
        let covers_all = |converter: &Self| converter.op == converter.name();
        let same_crate = self.module.split("::").next() == other.module.split("::").next();
        self.overrides == other.overrides
            && (self.op == other.op || (!same_crate && (covers_all(self) || covers_all(other))))
    }
}

/// Every converter in the program.
#[derive(Debug)]
pub struct Registry {
    /// By name without overload, the most preferred first.
    converters: BTreeMap<&'static str, Vec<&'static Converter>>,
}

impl Registry {
    /// The registry, or the first duplicate in it.
    pub fn global() -> Result<&'static Self, RegistryError> {
        static GLOBAL: LazyLock<Result<Registry, RegistryError>> = LazyLock::new(Registry::collect);
        GLOBAL.as_ref().map_err(Clone::clone)
    }

    /// The converter for one overload of an operator. The default overload's name is empty.
    pub fn find(&self, name: &str, overload: &str) -> Option<&'static Converter> {
        let fits = |converter: &&Converter| converter.parts().1.is_none_or(|own| own == overload);
        self.converters.get(name)?.iter().copied().find(fits)
    }

    /// The converters in effect, by name. Those that are overridden are left out.
    pub fn iter(&self) -> impl Iterator<Item = &'static Converter> + '_ {
        self.converters.values().flatten().copied().filter(|converter| {
            let overload = converter.parts().1.unwrap_or_default();
            self.find(converter.name(), overload).is_some_and(|found| std::ptr::eq(found, *converter))
        })
    }

    fn collect() -> Result<Self, RegistryError> {
        let mut all: Vec<_> = inventory::iter::<Converter>().collect();
        all.sort_by_key(|converter| {
            (!converter.overrides, converter.op == converter.name(), converter.op, converter.module)
        });
        let mut converters = BTreeMap::<_, Vec<&Converter>>::new();
        for converter in all {
            let registered = converters.entry(converter.name()).or_default();
            if let Some(other) = registered.iter().find(|other| other.clashes_with(converter)) {
                return Err(RegistryError { op: other.op, modules: [other.module, converter.module] });
            }
            registered.push(converter);
        }
        Ok(Self { converters })
    }
}
