//! A plugin's kernel alone, with no engine around it.

use tch2trt_core::host::{Host, Tensor};
use tch2trt_core::{Error, Result};
use tch2trt_network::{Layer, Network, Point};
use tch2trt_tensorrt::plugin::Creator;

/// What the first plugin of `network` makes of `x`, at the samples' sizes: on the GPU, or else by its host version.
pub fn run_plugin(host: &dyn Host, network: &Network, x: &Tensor, on_gpu: bool) -> Result<Tensor> {
    let (call, input) = (network.nodes().iter())
        .find_map(|node| match (&node.layer, &node.inputs[..]) {
            (Layer::Plugin(call), [input]) => Some((call, input)),
            _ => None,
        })
        .ok_or_else(|| Error::Model("the network has no plugin of one input".into()))?;
    let shape: Vec<_> = input.shape().iter().map(|size| size.at(Point::Sample)).collect();
    let sizes: Vec<_> = call.sizes.iter().map(|size| size.at(Point::Sample)).collect();
    let inputs = [x.reshape(&shape)?.to_weights().map_err(|error| Error::Inputs(error.to_string()))?];
    let plugin = Creator::find(&(&**call).into())?.create(&call.fields)?;
    let outputs =
        if on_gpu { plugin.run_on_gpu(&inputs, &sizes) } else { plugin.run_on_host(&inputs, &sizes) };
    Ok(host.tensor(&outputs?[0])?.copy()?)
}
