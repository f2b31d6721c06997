//! One overload of one of the host's operators.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::extensions;
use super::schema::Schema;
use crate::host::{Data, Host, Result};

/// The namespaces of PyTorch's own operators, which never change while a process runs.
const BUILT_IN: [&str; 3] = ["aten::", "prim::", "prims::"];

#[derive(derive_more::Debug)]
#[debug("{schema:?}")]
pub(crate) struct Operator {
    host: &'static dyn Host,
    pub(crate) schema: Schema,
}

impl Operator {
    pub(crate) fn find(host: &'static dyn Host, name: &str, overload: &str) -> Result<Rc<Self>> {
        type Key = (*const dyn Host, String, String);
        thread_local!(static SEEN: RefCell<HashMap<Key, Rc<Operator>>> = RefCell::default());
        let key: Key = (host, name.to_owned(), overload.to_owned());
        if let Some(operator) = SEEN.with_borrow(|seen| seen.get(&key).cloned()) {
            return Ok(operator);
        }
        if overload.is_empty()
            && extensions::supplied(name).is_some()
            && host.schema(name, overload)?.is_none()
        {
            extensions::stand_in_for(host, name)?;
        }
        let description =
            host.schema(name, overload)?.ok_or_else(|| format!("libtorch has no {name}.{overload}"))?;
        let schema = Schema::read(description).ok_or("the host sent a malformed schema")?;
        let operator = Rc::new(Self { host, schema });
        if operator.is_built_in() {
            SEEN.with_borrow_mut(|seen| seen.insert(key, operator.clone()));
        }
        Ok(operator)
    }

    fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|namespace| self.schema.name.starts_with(namespace))
    }

    /// Whether libtorch has no code for it.
    pub(crate) fn is_only_declared(&self) -> bool {
        extensions::is_only_declared(&self.schema.name, &self.schema.overload)
    }

    /// Whether it reaches outside its arguments: to files, other processes or libtorch's settings. What returns
    /// nothing and writes to no argument can have no other purpose.
    pub(crate) fn has_side_effects(&self) -> bool {
        let Schema { name, arguments, results, .. } = &self.schema;
        (results.is_empty() && !arguments.iter().any(|argument| argument.is_written))
            || ["aten::from_file", "aten::seed", "aten::_test_"].iter().any(|prefix| name.starts_with(prefix))
            || name.contains("c10d")
    }

    /// Whether running it now gives what it would give later. Of another library's operator, we cannot know.
    /// Quantized weights are not folded either, since they would lose their scales.
    pub(crate) fn can_be_folded(&self) -> bool {
        let name = &self.schema.name;
        let is_quantizer = name.contains("fake_quant") && !name.ends_with("mask");
        self.is_built_in()
            && !is_quantizer
            && !self.schema.is_random
            && !self.has_side_effects()
            && !self.is_only_declared()
    }

    /// Runs PyTorch's own kernel.
    pub(crate) fn call(&self, arguments: &[Data]) -> Result<Vec<Data>> {
        self.call_within(usize::MAX, arguments)
    }

    /// As [`Operator::call`], but it stops before it allocates a tensor of more than `bytes`.
    pub(crate) fn call_within(&self, bytes: usize, arguments: &[Data]) -> Result<Vec<Data>> {
        self.host.call(&self.schema.name, &self.schema.overload, arguments, bytes)
    }
}
