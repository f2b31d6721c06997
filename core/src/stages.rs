//! Single stages of a conversion, for tests and benchmarks, which need a host and so live in its crate.

use tch2trt_network::Network;
use tch2trt_network::program::Padding;

use crate::host::{Host, Tensor};
use crate::inputs::Inputs;
use crate::model::Model;
use crate::options::Options;
use crate::samples::Samples;
use crate::{Result, eval, passes, verify, walk};

pub fn walk(model: &Model, samples: Samples, options: &Options) -> Result<Network> {
    Inputs::resolved(&model.0, &samples, options, |mut inputs| {
        Ok(walk::walk(&model.0, &mut inputs, options, walk::Mode::Quick)?.network)
    })
}

pub fn passes(host: &dyn Host, network: &Network) -> Result<Network> {
    let options = Options::default();
    passes::finish(host, passes::prepare(host, network, &options)?.0, &options.target)
}

pub fn evaluate(host: &dyn Host, network: &Network, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    eval::evaluate(host, network, inputs, &mut |_, _| Ok(()))
}

/// The error that verification finds in the worst output, and its error as a share of that whole output.
pub fn error(host: &dyn Host, network: &Network, inputs: &[Tensor], expected: &[Tensor]) -> Result<[f64; 2]> {
    let padding = Padding::default();
    let mut all = verify::differences(network, &eval::run(host, network, &padding, inputs)?, expected)?;
    verify::discount_cancellation(
        host,
        &mut all,
        network,
        &padding,
        inputs,
        verify::default_tolerance(network),
    )?;
    let worst = verify::worst(all);
    Ok([worst.error, worst.overall])
}
