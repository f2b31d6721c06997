//! From a program to an engine, with the checks that need the compiler again.

use std::sync::atomic::AtomicBool;

use tch2trt_core::host::Host;
use tch2trt_core::{Conversion, Result, Stage};
use tch2trt_network::Layer;
use tch2trt_network::program::Program;
use tch2trt_tensorrt::__private::build_or_rewrite;
use tch2trt_tensorrt::{BuildOptions, Engine};

/// Builds the engine, after [`Conversion::verify`] unless the options say otherwise.
pub fn build(conversion: &Conversion, options: &BuildOptions) -> Result<Engine> {
    let has_plugins = conversion.network().nodes().iter().any(|node| matches!(node.layer, Layer::Plugin(_)));
    tch2trt_tensorrt::check_can_build(options, has_plugins)?;
    let program = conversion.compile()?;
    conversion.options().begin(Stage::Building);
    build_program(conversion.host(), &program, options, None)
}

/// Another thread may set `cancelled` to end the build early.
pub fn build_program(
    host: &dyn Host,
    program: &Program,
    options: &BuildOptions,
    cancelled: Option<&AtomicBool>,
) -> Result<Engine> {
    tch2trt_core::check_memory_for_build(&program.network)?;
    let (engine, rewritten) = build_or_rewrite(program, options, cancelled)?;
    rewritten.iter().try_for_each(|network| Conversion::judge_rewrite(host, program, network))?;
    Ok(engine)
}
