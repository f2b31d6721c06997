//! Half-precision inputs and outputs.

use tch2trt_network::{DType, Layer, Network, Tensor};

use super::reduction::Reduction;
use crate::error::{Error, Result};
use crate::passes::rewrite::{Built, cast, copy, model_error, rewrite_with_inputs};
use crate::passes::simplify::pruned;

impl Reduction<'_> {
    /// `network`, which is a reduced one, with its fp32 inputs and outputs at the reduced precision too.
    pub(crate) fn with_half_ports(&self, network: &Network) -> Result<Network> {
        self.check_ports_fit()?;
        let port_type = |x: &Tensor| if x.dtype() == DType::F32 { self.dtype } else { x.dtype() };
        let (mut new, outputs) = rewrite_with_inputs(network, port_type, |new, node, inputs| {
            if let (Layer::Cast(dtype), [x]) = (&node.layer, inputs) {
                return Ok(vec![cast(new, x, *dtype)?]);
            }
            let as_before = node.inputs.iter().zip(inputs).map(|(old, x)| cast(new, x, old.dtype()));
            let inputs = as_before.collect::<Built<Vec<_>>>()?;
            copy(new, node, &inputs)
        })?;
        for (port, x) in network.outputs().iter().zip(outputs) {
            let dtype = port_type(&port.tensor);
            let widening = new.producer(&x).filter(|node| matches!(node.layer, Layer::Cast(DType::F32)));
            let narrow = widening.map(|node| node.inputs[0].clone()).filter(|source| source.dtype() == dtype);
            let x = cast(&mut new, &narrow.unwrap_or(x), dtype).map_err(model_error)?;
            new.add_output(&port.name, &x).map_err(model_error)?;
        }
        pruned(new)
    }

    fn check_ports_fit(&self) -> Result<()> {
        for port in self.network.inputs().iter().chain(self.network.outputs()) {
            let amax = self.calibration.amax(&port.tensor);
            if port.tensor.dtype() == DType::F32 && amax > self.largest_finite() {
                return Err(Error::Inputs(format!(
                    "`{}` reaches {amax:.1e} on the samples, which {} cannot hold; do without half-precision \
                     inputs and outputs",
                    port.name, self.dtype
                )));
            }
        }
        Ok(())
    }
}
