//! Half-precision inputs and outputs.

use std::collections::HashSet;
use std::sync::LazyLock;

use tch2trt_network::{DType, Layer, Network, Port, State};

use super::reduction::Reduction;
use crate::passes::graph::readers;
use crate::passes::pattern::{Pattern, layer};
use crate::passes::rewrite::{Built, cast, copy, model_error, rewrite_with_inputs};
use crate::passes::simplify::pruned;
use crate::{Error, Result};

/// An fp32 cache that is narrowed, updated and widened again.
static UPDATED_IN_HALF: LazyLock<Pattern> = LazyLock::new(|| {
    layer!(
        Layer::Cast(DType::F32),
        layer!(Layer::CacheUpdate, layer!(Layer::Cast(_), "cache"), "update", "start")
    )
});

impl Reduction<'_> {
    /// `network`, which is a reduced one, with the model's fp32 inputs and outputs at the reduced precision too. The
    /// state is left as it is, since its rounding would add up from call to call, and so are the swappable weights.
    pub(super) fn with_half_ports(&self, network: &Network) -> Result<Network> {
        let state: HashSet<_> =
            network.states().iter().flat_map(|state| [&state.input, &state.output]).collect();
        let is_chosen = |port: &Port| !state.contains(&port.name) && !network.is_swappable(port);
        self.check_ports_fit(is_chosen)?;
        self.with_narrow_ports(network, is_chosen)
    }

    /// `network`, which is a reduced one, with each cache that it updates at the reduced precision kept in that too.
    pub(super) fn with_half_caches(&self, network: Network) -> Result<Network> {
        let readers = readers(&network);
        let is_half_cache = |state: &&State| {
            let Some([old, new]) = network.ends_of(state) else { return false };
            let found = UPDATED_IN_HALF.find(&network, new);
            found.is_some_and(|found| found["cache"] == *old) && readers.get(&old.id()) == Some(&1)
        };
        let caches = network.states().iter().filter(is_half_cache);
        let names: HashSet<_> = caches.flat_map(|state| [&state.input, &state.output]).collect();
        if names.is_empty() {
            return Ok(network);
        }
        self.with_narrow_ports(&network, |port| names.contains(&port.name))
    }

    fn with_narrow_ports(&self, network: &Network, is_chosen: impl Fn(&Port) -> bool) -> Result<Network> {
        let port_type = |port: &Port| match port.tensor.dtype() {
            DType::F32 if is_chosen(port) => self.dtype,
            own => own,
        };
        let (mut new, outputs) = rewrite_with_inputs(network, port_type, |new, node, inputs| {
            if let (Layer::Cast(dtype), [x]) = (&node.layer, inputs) {
                return Ok(vec![cast(new, x, *dtype)?]);
            }
            let as_before = node.inputs.iter().zip(inputs).map(|(old, x)| cast(new, x, old.dtype()));
            let inputs = as_before.collect::<Built<Vec<_>>>()?;
            copy(new, node, &inputs)
        })?;
        for (port, x) in network.outputs().iter().zip(outputs) {
            let dtype = port_type(port);
            let widening = new.producer(&x).filter(|node| matches!(node.layer, Layer::Cast(DType::F32)));
            let narrow = widening.map(|node| node.inputs[0].clone()).filter(|source| source.dtype() == dtype);
            let x = cast(&mut new, &narrow.unwrap_or(x), dtype).map_err(model_error)?;
            new.add_output(&port.name, &x).map_err(model_error)?;
        }
        pruned(new)
    }

    fn check_ports_fit(&self, is_chosen: impl Fn(&Port) -> bool) -> Result<()> {
        for port in self.network.inputs().iter().chain(self.network.outputs()).filter(|port| is_chosen(port))
        {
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
