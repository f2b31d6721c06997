//! The evaluator against TensorRT's own arithmetic, which it runs on the host for small constants that become sizes.

use tch2trt::__private::evaluate;
use tch2trt::network::converter::Context;
use tch2trt::network::layer::{Binary, Outside, Unary};
use tch2trt::network::{DType, Layer, Network, Result, Tensor};
use tch2trt::tensorrt::__private::with_definition;

/// A network of `layer` on constants, whose output is the result in sixteenths.
fn network_of(layer: &Layer, dtype: DType, operands: &[&[f64]]) -> Result<Network> {
    let mut network = Network::default();
    let mut ctx = Context::new(&mut network);
    let constant = |values: &&[f64]| ctx.constant(dtype, &[values.len() as i64], values.iter().copied());
    let inputs = operands.iter().map(constant).collect::<Result<Vec<Tensor>>>()?;
    let result = ctx.layer(layer.clone(), &inputs.iter().collect::<Vec<_>>())?;
    let sixteenths = ctx.mul(result, 16)?;
    let whole = ctx.cast(sixteenths, DType::I64)?;
    network.add_output("y", &whole)?;
    Ok(network)
}

/// Small networks on which TensorRT and the evaluator have been seen to agree. It panics if they do not.
#[allow(unsafe_code)]
pub fn checked_networks() -> Vec<Network> {
    let a: &[f64] = &[-7.0, 7.0, -7.5, 6.5, -0.5, 2.5];
    let b: &[f64] = &[2.0, -2.0, -2.5, 3.25, 4.0, 1.0];
    let mut cases = Vec::new();
    for dtype in [DType::F32, DType::I64, DType::I32] {
        let ops = [Binary::Div, Binary::FloorDiv, Binary::Sub, Binary::Min, Binary::Max];
        cases.extend(ops.map(|op| (Layer::Binary(op), dtype, vec![a, b])));
    }
    let ops = [Unary::Round, Unary::Floor, Unary::Ceil, Unary::Sign, Unary::Abs];
    cases.extend(ops.map(Layer::Unary).map(|layer| (layer, DType::F32, vec![a])));
    cases.push((Layer::Cast(DType::I32), DType::F32, vec![a]));
    for outside in [Outside::Clamp, Outside::Wrap, Outside::Reflect] {
        let start = vec![(-13).into()];
        let size = vec![20.into()];
        let slice = Layer::Slice { start, size, stride: vec![2], outside: Some(outside) };
        cases.push((slice, DType::I64, vec![a]));
    }
    let checked = |(layer, dtype, operands): (Layer, DType, Vec<&[f64]>)| {
        let network = network_of(&layer, dtype, &operands).unwrap();
        // SAFETY: the definition is alive during the call, and its one output is a vector of `I64`.
        let theirs =
            with_definition(Some(&network), |definition, _| unsafe { readback::host_values(definition) });
        let ours = Vec::<i64>::try_from(&evaluate(&network, &[]).unwrap()[0]).unwrap();
        assert_eq!(Some(ours), theirs.unwrap(), "{layer:?} in {dtype}");
        network
    };
    cases.into_iter().map(checked).collect()
}
