//! Sizes that depend on the data, and checks that the engine makes on the data.

use super::Context;
use crate::{DType, Dim, Layer, Result, Symbol, Tensor, unsupported};

impl Context<'_> {
    /// Limits every [`Context::count`] to `capacity`.
    #[must_use]
    #[doc(hidden)]
    pub fn with_capacity(self, capacity: Option<i64>) -> Self {
        Self { capacity, ..self }
    }

    /// The one integer in `value` as a size, which shapes and slices can use like any other.
    ///
    /// `most` is a bound that the caller knows the value to stay within, from 0. The engine holds tensors of
    /// such a size at a fixed capacity: that bound, or the user's limit, which it then checks.
    pub fn count(&mut self, value: &Tensor, most: Option<&Dim>) -> Result<Dim> {
        self.outside_loops("a size depends on the data")?;
        let most = most.map(|most| most.bounds().1);
        let Some(capacity) = most.into_iter().chain(self.capacity).min() else {
            return Err(crate::Error::Unbounded);
        };
        let value = self.reshape(value, &[])?;
        let value = self.cast(value, DType::I64)?;
        if most != Some(capacity) {
            let fits = self.less(&value, capacity.saturating_add(1))?;
            let natural = self.greater(&value, -1)?;
            self.check(
                &fits,
                &format!("a size exceeds the capacity of {capacity}; convert with a larger --capacity"),
            )?;
            self.check(&natural, "a size is negative")?;
        }
        let number =
            1 + self.network.nodes().iter().filter(|node| matches!(node.layer, Layer::Count(_))).count();
        let symbol = Symbol {
            is_count: true,
            ..Symbol::new(format!("count#{number}"), [0, capacity, capacity], capacity)
        };
        self.layer(Layer::Count(symbol.clone()), &[&value])?;
        Ok(symbol.into())
    }

    /// Makes a run fail, with `failure` as its message, unless the one element of `holds` is true.
    pub fn check(&mut self, holds: &Tensor, failure: &str) -> Result<()> {
        self.outside_loops("it checks the data")?;
        let holds = self.truth(holds)?;
        self.network.check(&holds, failure)
    }

    /// Element `index` of `x`, in row-major order, if it was put there from a size or an integer constant.
    pub fn size_in(&self, x: &Tensor, index: i64) -> Option<Dim> {
        let node = self.network.producer(x).filter(|_| x.dtype() == DType::I64)?;
        match (&node.layer, &node.inputs[..]) {
            (Layer::Size(dim), _) => Some(dim.clone()),
            (Layer::Constant(weights), _) => {
                Some(weights.values().nth(index.try_into().ok()?)?.to_i64().into())
            }
            (Layer::Reshape(_), [x]) => self.size_in(x, index),
            (Layer::Slice { start, stride, outside: None, .. }, [x]) if x.rank() == 1 => {
                self.size_in(x, start[0].constant()? + index * stride[0])
            }
            (Layer::Concat { axis: 0 }, parts) => {
                let mut index = index;
                for part in parts {
                    if index < part.count().bounds().0 {
                        return self.size_in(part, index);
                    }
                    index -= part.count().constant()?;
                }
                None
            }
            _ => None,
        }
    }

    /// Whether new layers go into a loop that is not unrolled, where there can be no count and no check.
    #[doc(hidden)]
    pub fn is_in_loop(&self) -> bool {
        self.network.innermost_loop().is_some()
    }

    fn outside_loops(&self, what: &str) -> Result<()> {
        if self.is_in_loop() {
            unsupported!("{what} inside a loop that cannot be unrolled");
        }
        Ok(())
    }
}
