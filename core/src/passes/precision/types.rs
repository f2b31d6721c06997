//! The floating-point type that a network computes in, and networks that come in a half type of their own.

use tch2trt_network::program::Precision;
use tch2trt_network::{DType, Layer, Network, Node, Port};

use super::policy::rearranges;
use crate::Result;
use crate::host::Host;
use crate::passes::rewrite::{cast, converted, model_error, rewrite_with_inputs};
use crate::passes::simplify::pruned;

/// The type of the convolutions and products, or without those of the other layers that compute. It is `asked` if any
/// of them has that half type, and otherwise the type that most have.
pub(crate) fn main_precision(network: &Network, asked: Precision) -> Precision {
    let multiplies = |node: &Node| {
        matches!(
            node.layer,
            Layer::Convolution { .. }
                | Layer::Deconvolution { .. }
                | Layer::MatMul { .. }
                | Layer::Attention { .. }
        )
    };
    let computes = |node: &Node| !rearranges(&node.layer) && !matches!(node.layer, Layer::Cast(_));
    let precisions = |is_counted: &dyn Fn(&Node) -> bool| -> Vec<_> {
        let counted = network.nodes().iter().filter(|node| is_counted(node));
        counted.filter_map(|node| precision_of(node.outputs[0].dtype())).collect()
    };
    let tiers = [precisions(&multiplies), precisions(&computes), precisions(&|_| true)];
    let all = tiers.into_iter().find(|tier| !tier.is_empty()).unwrap_or_default();
    if asked != Precision::Fp32 && all.contains(&asked) {
        return asked;
    }
    let count = |precision: &Precision| all.iter().filter(|own| *own == precision).count();
    [Precision::Bf16, Precision::Fp16, Precision::Fp32].into_iter().max_by_key(count).unwrap_or_default()
}

/// Whether all but a hundredth of the bytes of its floating-point constants are of this type.
pub(crate) fn has_weights_in(network: &Network, dtype: DType) -> bool {
    let weights = || network.nodes().iter().filter_map(|node| node.outputs[0].weights());
    let bytes = |is_counted: &dyn Fn(DType) -> bool| -> usize {
        weights().filter(|weights| is_counted(weights.dtype())).map(|weights| weights.bytes().len()).sum()
    };
    100 * bytes(&|own| own.is_float() && own != dtype) < bytes(&|own| own == dtype)
}

fn precision_of(dtype: DType) -> Option<Precision> {
    match dtype {
        DType::F32 => Some(Precision::Fp32),
        DType::F16 => Some(Precision::Fp16),
        DType::BF16 => Some(Precision::Bf16),
        _ => None,
    }
}

/// `network` with fp32 wherever it has the half type that is not `reduced`, so that it can be reduced like any other.
/// Inputs and outputs keep their types, unless they are state or `widens_ports`. `None` if it has no such type.
pub(crate) fn widened(
    host: &dyn Host,
    network: &Network,
    reduced: DType,
    widens_ports: bool,
) -> Result<Option<Network>> {
    let other = if reduced == DType::F16 { DType::BF16 } else { DType::F16 };
    let inputs = network.inputs().iter().map(|port| &port.tensor);
    if !inputs.chain(network.nodes().iter().flat_map(|node| &node.outputs)).any(|x| x.dtype() == other) {
        return Ok(None);
    }
    let wide = |dtype: DType| if dtype == other { DType::F32 } else { dtype };
    let port_type = |port: &Port| {
        let is_state =
            network.states().iter().any(|state| [&state.input, &state.output].contains(&&port.name));
        if (widens_ports && !network.is_swappable(port)) || is_state {
            wide(port.tensor.dtype())
        } else {
            port.tensor.dtype()
        }
    };
    let (mut new, outputs) = rewrite_with_inputs(network, port_type, |new, node, inputs| {
        let mut layer = node.layer.clone();
        match &mut layer {
            Layer::Constant(weights) if weights.dtype() == other => {
                return Ok(vec![converted(host, new, weights, DType::F32)?]);
            }
            Layer::Cast(dtype) => return Ok(vec![cast(new, &inputs[0], wide(*dtype))?]),
            Layer::Plugin(call) => call.outputs.iter_mut().for_each(|ty| ty.dtype = wide(ty.dtype)),
            _ => {}
        }
        let inputs = inputs.iter().map(|x| cast(new, x, wide(x.dtype()))).collect::<Result<Vec<_>, _>>()?;
        new.add(layer, &inputs.iter().collect::<Vec<_>>())
    })?;
    for (port, x) in network.outputs().iter().zip(outputs) {
        let x = cast(&mut new, &x, port_type(port)).map_err(model_error)?;
        new.add_output(&port.name, &x).map_err(model_error)?;
    }
    pruned(new).map(Some)
}
