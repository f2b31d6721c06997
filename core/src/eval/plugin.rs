//! Plugin layers, through their host versions.

use tch2trt_network::Weights;
use tch2trt_network::plugin::PluginCall;

use super::Outcome;
use crate::host::{self, Host, Tensor};

pub(super) fn run(
    host: &dyn Host,
    call: &PluginCall,
    inputs: &[Tensor],
    sizes: &[i64],
) -> Outcome<Vec<Tensor>> {
    let failed = |error: &dyn ToString| host::Error::Other(error.to_string());
    let inputs = inputs.iter().map(Tensor::to_weights).collect::<Result<Vec<_>, _>>()?;
    let outputs = call.run_on_host(&inputs, sizes).map_err(|error| failed(&error))?;
    if outputs.iter().map(Weights::dtype).ne(call.outputs.iter().map(|ty| ty.dtype)) {
        return Err(failed(&format!(
            "the plugin {} makes {outputs:?}, which its converter does not declare",
            call.name
        )));
    }
    outputs.iter().map(|weights| host.tensor(weights)).collect()
}
