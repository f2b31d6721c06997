//! The hooks of a scripted model's outermost module. Those of its submodules are calls in their parents' code.

use crate::host::Data;

/// The functions that run around `forward`, by name.
#[derive(Default)]
pub(crate) struct Hooks {
    before: Vec<String>,
    after: Vec<String>,
}

/// A value that hooks pass on: PyTorch's own, or the walk's.
pub(crate) trait Passed: Clone {
    fn tuple(items: Vec<Self>) -> Self;

    /// The items of a tuple, and any other value alone.
    fn into_items(self) -> Vec<Self>;

    fn is_none(&self) -> bool;
}

impl Hooks {
    pub(super) fn read(description: &Data) -> Option<Self> {
        let Data::List(both) = description else { return None };
        let names = |hooks: &Data| -> Option<Vec<_>> {
            let name = |leaf: &Data| if let Data::Str(name) = leaf { Some(name.clone()) } else { None };
            hooks.leaves().into_iter().map(name).collect()
        };
        Some(Self { before: names(both.first()?)?, after: names(both.get(1)?)? })
    }

    /// Calls the function `forward` of `module` as Python's `module(*arguments)` does. `call` runs one function.
    pub(crate) fn call_around<V: Passed, E>(
        &self,
        forward: &str,
        module: &V,
        mut arguments: Vec<V>,
        mut call: impl FnMut(&str, Vec<V>) -> Result<V, E>,
    ) -> Result<V, E> {
        for hook in &self.before {
            let replaced = call(hook, vec![module.clone(), V::tuple(arguments.clone())])?;
            if !replaced.is_none() {
                arguments = replaced.into_items();
            }
        }
        let mut result = call(forward, [std::slice::from_ref(module), &arguments].concat())?;
        for hook in &self.after {
            let replaced = call(hook, vec![module.clone(), V::tuple(arguments.clone()), result.clone()])?;
            if !replaced.is_none() {
                result = replaced;
            }
        }
        Ok(result)
    }
}

impl Passed for Data {
    fn tuple(items: Vec<Self>) -> Self {
        Self::Tuple(items)
    }

    fn into_items(self) -> Vec<Self> {
        if let Self::Tuple(items) = self { items } else { vec![self] }
    }

    fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }
}
