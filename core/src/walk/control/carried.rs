//! What branches and loops share: walking a region, and carrying values into and out of it.

use tch2trt_network::{Origin, Tensor};

use crate::host::Data;
use crate::walk::Walk;
use crate::walk::state::regions::Writes;
use crate::walk::stop::Result;
use crate::walk::values::value::{Content, TensorRef, Value};

impl Walk<'_> {
    /// Walks `body` as a region, and takes back its writes to older tensors.
    pub(crate) fn in_region<T>(&mut self, body: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Writes)> {
        // From here on the samples show how tensors share memory, and no longer what PyTorch would compute.
        self.sampler.stop_probing();
        let origin = Origin::clone(self.builder.origin());
        self.regions.enter();
        let result = body(self);
        let writes = self.regions.leave();
        self.builder.enter(origin);
        Ok((result?, writes))
    }

    /// A tensor or a number as it is now, for a conditional or a loop to carry.
    pub(crate) fn carried_in(&mut self, value: &Value) -> Result<Option<Tensor>> {
        Ok(match value {
            Value::Tensor(tensor) => {
                self.refresh(&tensor.slot())?;
                Some(self.builder.tensor(&tensor.content())?)
            }
            float if float.is_float() => Some(self.floats().pack(float)?),
            Value::Bool(_) | Value::Int(_) | Value::Number(..) => Some(self.builder.number(value)?),
            _ => None,
        })
    }

    /// The value that comes out of a conditional or a loop for one that went in as `like`, whose sample it takes.
    pub(crate) fn carried_out(&mut self, tensor: &Tensor, like: &Value) -> Result<Value> {
        let sample = if self.sampler.is_running() { self.sampler.value(like) } else { None };
        Ok(match (like, sample) {
            (Value::Tensor(_), Some(Data::Tensor(sample))) => {
                Value::Tensor(TensorRef::new(Content::Network(tensor.clone()), Some(sample.copy()?)))
            }
            (Value::Tensor(_), _) => Value::of_content(Content::Network(tensor.clone())),
            (float, sample) if float.is_float() => {
                Value::Number(self.floats().unpack(tensor)?, sample.and_then(Data::into_scalar))
            }
            (_, sample) => Value::Number(tensor.clone(), sample.and_then(Data::into_scalar)),
        })
    }
}
