//! From a program to an engine, with the checks that need the compiler again.

use std::sync::atomic::AtomicBool;

use tch2trt_core::host::Host;
use tch2trt_core::{Conversion, Result, Stage};
use tch2trt_network::program::{Profile, Program};
use tch2trt_network::{Dim, Layer, Network};
use tch2trt_tensorrt::__private::build_or_rewrite;
use tch2trt_tensorrt::{BuildOptions, Engine};

/// Builds the engine, after [`Conversion::verify`] unless the options say otherwise.
pub fn build(conversion: &Conversion, options: &BuildOptions) -> Result<Engine> {
    let has_plugins = conversion.network().nodes().iter().any(|node| matches!(node.layer, Layer::Plugin(_)));
    tch2trt_tensorrt::check_can_build(options, has_plugins)?;
    let program = conversion.compile()?;
    conversion.options().begin(Stage::Building);
    build_program(conversion.host(), &program, conversion.unquantized(), options, None)
}

/// `unquantized` is that of [`Conversion::unquantized`]. Another thread may set `cancelled` to end the build early.
pub fn build_program(
    host: &dyn Host,
    program: &Program,
    unquantized: Option<&Network>,
    options: &BuildOptions,
    cancelled: Option<&AtomicBool>,
) -> Result<Engine> {
    let (engine, rewritten) = build_or_rewrite(program, options, cancelled)?;
    rewritten.iter().try_for_each(|network| Conversion::judge_rewrite(host, program, network))?;
    if let Some(unquantized) = unquantized {
        compare_traffic(program, unquantized, options, cancelled);
    }
    Ok(engine)
}

/// Warns if quantization makes the engine move more bytes, at the sizes that its last profile is tuned for.
fn compare_traffic(
    program: &Program,
    unquantized: &Network,
    options: &BuildOptions,
    cancelled: Option<&AtomicBool>,
) {
    let Some(quantization) = &program.quantization else { return };
    let mut tuned = Profile::default();
    for symbol in program.network.inputs().iter().flat_map(|port| port.tensor.shape()).filter_map(Dim::symbol)
    {
        let range = program.profiles.last().and_then(|profile| profile.get(&symbol.name));
        tuned.limit(&symbol.name, [range.map_or(symbol.opt, |[_, opt, _]| opt); 3]);
    }
    let mut options = options.clone();
    options.stats = true;
    let traffic = |network: &Network| {
        let fixed = Program { profiles: vec![tuned.clone()], ..network.clone().into() };
        build_or_rewrite(&fixed, &options, cancelled).ok()?.0.stats()?.traffic_bytes
    };
    let Some((quantized, plain)) = traffic(&program.network).zip(traffic(unquantized)) else { return };
    log::debug!("the engine moves {quantized} bytes in a run, and would move {plain} unquantized");
    if quantized > plain {
        log::warn!(
            "in {} the engine moves {:.2} times the bytes that it would in {}, so it is smaller but may be slower; \
                 TensorRT-RTX leaves some quantization unfused, so time both on a GPU",
            quantization.scheme,
            quantized as f64 / plain as f64,
            program.precision
        );
    }
}
