//! What each subcommand does.

use std::path::Path;

use serde_json::json;
use tch2trt_core::host::Host;
use tch2trt_core::{Conversion, EngineUnderTest, Error, Model, Result, Samples, Stage, tensor_files};
use tch2trt_driver::{Options, Runner, build_onnx, encoder_path, has_encoder};
use tch2trt_network::converter::Registry;
use tch2trt_network::program::Precision;
use tch2trt_onnx::OnnxFile;
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::LoadOptions;

use crate::arguments::{Command, Source};
use crate::calls::Calls;
use crate::{engines, interrupt, precision, summary};

/// What a subcommand prints once the progress line is gone.
#[derive(Default)]
pub struct Output {
    pub results: String,
    pub messages: String,
}

impl Output {
    /// Statistics are the only thing on standard output, so the summary becomes a message.
    fn make_room_for(&mut self, stats: Option<serde_json::Value>) {
        if let Some(stats) = stats {
            self.messages = std::mem::replace(&mut self.results, format!("{stats}\n"));
        }
    }
}

/// One run of the command.
pub struct Invocation {
    pub host: &'static dyn Host,
    pub options: Options,
    pub loading: LoadOptions,
}

impl Invocation {
    pub fn run(&self, command: &Command, out: &mut Output) -> Result<()> {
        let host = self.host;
        match command {
            Command::Convert(source) => self.convert(source, out)?,
            Command::Build { model } => self.build(model, out)?,
            Command::Check { source, json } => {
                let outcome = self.prepare(source);
                out.results = match (&outcome, json) {
                    (Ok(_), true) => format!("{}\n", json!({ "supported": true, "unsupported": [] })),
                    (Err(Error::Unsupported(report)), true) => {
                        format!("{}\n", json!({ "supported": false, "unsupported": report.obstacles() }))
                    }
                    (Ok(ready), false) => {
                        summary::tensors(&ready.interface())
                            + &summary::conditions(ready)
                            + "every operator is supported\n"
                    }
                    (Err(_), _) => String::new(),
                };
                outcome?;
            }
            Command::Verify { source, engine: Some(engine), .. } => {
                out.results = self.with_final_kernels(source, engine, |runner| {
                    let verification = runner.verify(&self.prepare(source)?)?;
                    let tensors = summary::tensors(runner.interface().0);
                    Ok(tensors + &summary::verification(Some(verification), &self.numerics()))
                })?;
            }
            Command::Verify { source, per_module, .. } => self.verify(source, *per_module, out)?,
            Command::Run { engine, files } => engines::run(host, engine, files, &self.loading)?,
            Command::Bench { source, engine, runs } => {
                // libtorch decides whether it has CUDA the first time that anything asks.
                host.enable_cuda();
                let bench = |runner: &mut Runner| runner.bench(&self.prepare(source)?, *runs as usize);
                out.results = summary::benchmark(&self.with_final_kernels(source, engine, bench)?);
            }
            Command::Triton(arguments) => out.results = engines::triton(arguments)?,
            Command::Eval { source, files } => {
                Calls::read(host, files, &self.read_files(source))?.make(&mut self.prepare(source)?)?
            }
            Command::Doctor => {
                let (report, verdict) = crate::doctor::examine(host);
                out.results = report;
                verdict?;
            }
            Command::SelfTest { .. } => {
                let advice =
                    "it compares with PyTorch's own modules, so run the command of the Python package";
                return Err(Error::Inputs(format!("this program has no `self-test`: {advice}")));
            }
            Command::Ops { json } => {
                let ops: Vec<_> = Registry::global()?.iter().map(|converter| converter.op()).collect();
                out.results = if *json { json!(ops).to_string() } else { ops.join("\n") } + "\n";
            }
        }
        Ok(())
    }

    fn convert(&self, source: &Source, out: &mut Output) -> Result<()> {
        let Options { files, .. } = &self.options;
        let output = self.output();
        let builder = self.options.for_builder();
        self.options.check_outputs(Some(&source.model))?;
        if !self.options.writes_onnx() {
            self.options.check_can_build()?;
        }
        let conversion = self.prepare(source)?;
        let mut stats = None;
        out.results = if self.options.writes_onnx() {
            let program = conversion.compile()?;
            interrupt::finish_first();
            let saved = tch2trt_onnx::save(&program, output)?;
            summary::onnx(&saved.manifest, output)
                + &summary::conditions(&conversion)
                + &summary::next_steps(&saved, output, &builder)
        } else {
            let engine = tch2trt_driver::build(&conversion, &builder)?;
            interrupt::finish_first();
            engine.save(output)?;
            stats = summary::stats(&engine);
            summary::engine(&engine, output) + &summary::conditions(&conversion)
        };
        files.save_scales.iter().try_for_each(|path| conversion.save_scales(path))?;
        out.results += &precision::quantization(&conversion);
        out.results += &precision::kept(&conversion);
        out.make_room_for(stats);
        Ok(())
    }

    fn build(&self, model: &Path, out: &mut Output) -> Result<()> {
        let output = self.output();
        self.options.check_outputs(Some(model))?;
        Engine::check_destination(output)?;
        let mut jobs = vec![(OnnxFile::read(model)?, output.to_owned())];
        if has_encoder(jobs[0].0.manifest()) {
            Engine::check_destination(encoder_path(output))?;
            jobs.push((OnnxFile::read(encoder_path(model))?, encoder_path(output)));
        }
        self.options.compiler.begin(Stage::Building);
        let builder = self.options.for_builder();
        let engines = jobs.iter().map(|(file, _)| build_onnx(file, &builder)).collect::<Result<Vec<_>>>()?;
        let outputs: Vec<_> = engines.iter().zip(jobs.iter().map(|(_, path)| &**path)).collect();
        interrupt::finish_first();
        Engine::save_all(&outputs)?;
        out.results = outputs.iter().map(|(engine, path)| summary::engine(engine, path)).collect();
        out.make_room_for(summary::stats(&engines[0]));
        Ok(())
    }

    /// The parser requires it of each subcommand that asks.
    fn output(&self) -> &Path {
        self.options.files.output.as_deref().unwrap_or(Path::new(""))
    }

    fn verify(&self, source: &Source, per_module: bool, out: &mut Output) -> Result<()> {
        let conversion = self.prepare(source)?;
        // The figures are most wanted when the verdict is against.
        let verdict = conversion.verify();
        let precision = conversion.precision();
        out.results = summary::tensors(&conversion.interface());
        out.results += &summary::deviations("output", &conversion.output_errors()?, &self.numerics());
        if per_module || precision != Precision::Fp32 {
            let diagnosis = conversion.diagnose()?;
            out.results += &summary::deviations(
                "module",
                if per_module { &diagnosis.modules } else { &[] },
                &precision.to_string(),
            );
            out.results += &precision::kept(&conversion);
            out.results += &precision::losses(&diagnosis.losses, precision);
        }
        out.results += &summary::conditions(&conversion);
        out.results += &precision::quantization(&conversion);
        out.results += &summary::verification(Some(verdict?), &self.numerics());
        Ok(())
    }

    fn prepare(&self, source: &Source) -> Result<Conversion> {
        self.options.check_outputs(Some(&source.model))?;
        let samples = Samples::Named(tensor_files::load_all(self.host, &self.options.files.samples)?);
        self.options.prepare(self.host, || Model::load(self.host, &source.model), samples)
    }

    /// Loads an engine to be checked or timed.
    fn with_final_kernels<T>(
        &self,
        source: &Source,
        engine: &Path,
        work: impl FnOnce(&mut Runner) -> Result<T>,
    ) -> Result<T> {
        let mut loading = self.loading.clone();
        loading.eager_kernels = true;
        engines::with_runner(self.host, engine, &loading, &self.read_files(source), work)
    }

    /// The files that the command reads, and so must not write.
    fn read_files<'a>(&'a self, source: &'a Source) -> Vec<&'a Path> {
        self.options.read_files().chain([&*source.model]).collect()
    }

    /// What the network computes in, such as `fp16` or `int8`.
    fn numerics(&self) -> String {
        let compiler = &self.options.compiler;
        compiler.quantize.map_or(compiler.precision.to_string(), |scheme| scheme.to_string())
    }
}
