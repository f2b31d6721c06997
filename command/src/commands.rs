//! What each subcommand does.

use serde_json::json;
use tch2trt_core::host::Host;
use tch2trt_core::{Error, Options, Result};
use tch2trt_network::converter::Registry;
use tch2trt_tensorrt::Gathering;
use tch2trt_tensorrt::manifest::Precision;

use crate::arguments::{Command, Convert};
use crate::calls::Calls;
use crate::files::Outputs;
use crate::{engines, interrupt, precision, summary};

/// What a subcommand prints once the progress line is gone.
#[derive(Default)]
pub struct Output {
    pub results: String,
    pub messages: String,
}

pub fn run(host: &'static dyn Host, command: &Command, options: Options, out: &mut Output) -> Result<()> {
    match command {
        Command::Convert(arguments) => convert(host, arguments, options, out)?,
        Command::Check { source, json } => {
            let outcome = source.prepare(host, options);
            out.results = match (&outcome, json) {
                (Ok(_), true) => format!("{}\n", json!({ "supported": true, "unsupported": [] })),
                (Err(Error::Unsupported(report)), true) => {
                    format!("{}\n", json!({ "supported": false, "unsupported": report.obstacles() }))
                }
                (Ok(ready), false) => {
                    summary::tensors(&ready.inputs(), &ready.outputs(), ready.state())
                        + &summary::conditions(ready)
                        + "every operator is supported\n"
                }
                (Err(_), _) => String::new(),
            };
            outcome?;
        }
        Command::Verify { source, numerics, tolerance, engine: Some(engine), loading, .. } => {
            out.results = engines::with_runner(host, engine, loading, source.files(), |runner| {
                let verification =
                    source.prepare(host, tolerance.apply(numerics.apply(options)))?.verify_engine(runner)?;
                let runtime = runner.runtime();
                let tensors = summary::tensors(runtime.inputs(), runtime.outputs(), runtime.state());
                Ok(tensors + &summary::verification(Some(verification), &numerics.name()))
            })?;
        }
        Command::Run { engine, files, loading } => engines::run(host, engine, files, loading)?,
        Command::Bench { source, engine, runs, loading } => {
            // libtorch decides whether it has CUDA the first time that anything asks.
            host.enable_cuda();
            let bench = |runner: &mut _| source.prepare(host, options)?.bench(runner, *runs as usize);
            out.results =
                summary::benchmark(&engines::with_runner(host, engine, loading, source.files(), bench)?);
        }
        Command::Triton(arguments) => out.results = engines::triton(arguments)?,
        Command::Verify { source, numerics, tolerance, per_module, .. } => {
            let conversion = source.prepare(host, tolerance.apply(numerics.apply(options)))?;
            // The figures are most wanted when the verdict is against.
            let verdict = conversion.verify();
            let precision = numerics.precision;
            out.results = summary::tensors(&conversion.inputs(), &conversion.outputs(), conversion.state());
            out.results += &summary::deviations("output", &conversion.output_errors()?, &numerics.name());
            if *per_module || precision != Precision::Fp32 {
                let diagnosis = conversion.diagnose()?;
                out.results += &summary::deviations(
                    "module",
                    if *per_module { &diagnosis.modules } else { &[] },
                    &precision.to_string(),
                );
                out.results += &precision::kept(&conversion);
                out.results += &precision::losses(&diagnosis.losses, precision);
            }
            out.results += &summary::conditions(&conversion);
            out.results += &precision::quantization(&conversion);
            out.results += &summary::verification(Some(verdict?), &numerics.name());
        }
        Command::Eval { source, numerics, files } => {
            let calls =
                Calls::read(host, files, &source.files().chain(numerics.files()).collect::<Vec<_>>())?;
            calls.make(&mut source.prepare(host, numerics.apply(options))?)?;
        }
        Command::Doctor => {
            let (report, verdict) = crate::doctor::examine(host);
            out.results = report;
            verdict?;
        }
        Command::SelfTest { .. } => {
            let advice = "it compares with PyTorch's own modules, so run the command of the Python package";
            return Err(Error::Inputs(format!("this program has no `self-test`: {advice}")));
        }
        Command::Ops { json } => {
            let ops: Vec<_> = Registry::global()?.iter().map(|converter| converter.op()).collect();
            out.results = if *json { json!(ops).to_string() } else { ops.join("\n") } + "\n";
        }
    }
    Ok(())
}

fn convert(host: &'static dyn Host, arguments: &Convert, options: Options, out: &mut Output) -> Result<()> {
    let Convert { source, output, .. } = arguments;
    let read = source.files().chain(arguments.numerics.files()).chain(&arguments.plugin_libraries);
    let outputs = Outputs {
        engine: Some(output),
        network: source.dump_network.as_deref(),
        scales: arguments.save_scales.as_deref(),
        timing_cache: arguments.timing_cache.as_deref(),
    };
    outputs.check(&read.collect::<Vec<_>>())?;
    let mut options = source.aim(arguments.tolerance.apply(arguments.numerics.apply(options)));
    options.skip_verification = arguments.no_verify;
    let build = &mut options.build;
    build.plugin_libraries = engines::plugin_libraries(&arguments.plugin_libraries, arguments.embed_plugins);
    build.embed_plugins = arguments.embed_plugins;
    build.timing_cache = arguments.timing_cache.clone();
    build.version_compatible = arguments.version_compatible;
    build.hardware_compatibility = arguments.hardware_compatibility;
    build.stats = if arguments.stats { Gathering::WhileBuilding } else { Gathering::Never };
    build.tf32 = arguments.tf32;
    build.gpus = arguments.gpus.clone();
    build.workspace_bytes = arguments.workspace;
    build.optimization_level = arguments.optimization_level;

    options.check_can_build()?;
    let conversion = source.prepare(host, options)?;
    let engine = conversion.build()?;
    interrupt::finish_first();
    engine.save(output)?;
    arguments.save_scales.iter().try_for_each(|path| conversion.save_scales(path))?;
    out.results = summary::engine(&engine, &conversion, output) + &precision::quantization(&conversion);
    out.results += &precision::kept(&conversion);
    if let Some(stats) = summary::stats(&engine) {
        out.messages = std::mem::replace(&mut out.results, format!("{stats}\n"));
    }
    Ok(())
}
