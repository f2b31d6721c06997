//! The operators whose results depend on how a tensor lies in memory. Only the samples show that.

use crate::frontend::Schema;
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::Value;

impl Walk<'_> {
    /// Refuses `as_strided` unless its input is dense. Strides count in a tensor's storage, and a converter sees only
    /// its elements.
    pub(crate) fn check_strides(&mut self, schema: &Schema, inputs: &[Value]) -> Result<()> {
        let [Value::Tensor(x), ..] = inputs else { return Ok(()) };
        if !schema.name.starts_with("aten::as_strided") || x.content().constant().is_some() {
            return Ok(());
        }
        self.sampler.require()?;
        self.rules.contiguous = true;
        let slot = x.slot();
        match slot.sample.as_ref().zip(slot.clone().base().sample.as_ref()) {
            Some((own, base)) if own.is_contiguous() && own.layout().address == base.layout().address => {
                Ok(())
            }
            // The samples do not come this way, but a recorded call has, and the front end has checked its layout.
            None if self.module.is_recorded => Ok(()),
            _ => Err(Stop::unsupported(
                "`self` is not contiguous from the start of its storage; pass it a contiguous copy",
            )),
        }
    }

    /// Whether this is a nearest resize that PyTorch gives to its channels-last kernel, with a factor that this
    /// kernel treats differently.
    pub(crate) fn resizes_channels_last(&mut self, schema: &Schema, inputs: &[Value]) -> Result<bool> {
        let ("aten::upsample_nearest2d" | "aten::upsample_nearest3d", [Value::Tensor(x), _, factors @ ..]) =
            (&*schema.name, inputs)
        else {
            return Ok(false);
        };
        let mut factors = factors.iter().flat_map(|value| match value {
            Value::List(list) => list.items(),
            single => vec![single.clone()],
        });
        let is_fractional = |factor: Value| match factor.known() {
            Some(Data::Float(factor)) => (1.0..3.0).contains(&factor) && factor.fract() != 0.0,
            _ => false,
        };
        if !factors.any(is_fractional) {
            return Ok(false);
        }
        self.sampler.require()?;
        self.rules.contiguous = true;
        let slot = x.slot();
        let Some(sample) = slot.sample.as_ref().filter(|sample| sample.dim() > 3) else { return Ok(false) };
        Ok(sample.size()[1] > 3 && !sample.is_contiguous() && sample.movedim(1, -1)?.is_contiguous())
    }
}
