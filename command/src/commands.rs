//! What each subcommand does.

use std::path::Path;

use serde_json::json;
use tch2trt_core::host::Host;
use tch2trt_core::{Conversion, EngineUnderTest, Error, Model, Result, Samples, Stage, tensor_files};
use tch2trt_driver::{Accounting, Options, Runner, build_onnx, differences, encoder_path, has_encoder};
use tch2trt_network::converter::Registry;
use tch2trt_network::program::{Precision, Verification};
use tch2trt_onnx::OnnxFile;
use tch2trt_report::{Account, summary as describe};
use tch2trt_tensorrt::Engine;
use tch2trt_tensorrt::runtime::LoadOptions;

use crate::arguments::{Command, Source};
use crate::calls::Calls;
use crate::{engines, interrupt, summary};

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
            Command::Convert(source) => {
                self.reported(source, |account| self.convert(source, account, out))?
            }
            Command::Inspect { file, json } => out.results = engines::inspect(file, *json)?,
            Command::Build { model } => self.build(model, out)?,
            Command::Check { source, json } => {
                let outcome = self.prepare(source);
                out.results = match (&outcome, json) {
                    (Ok(_), true) => format!("{}\n", json!({ "supported": true, "unsupported": [] })),
                    (Err(Error::Unsupported(report)), true) => {
                        format!("{}\n", json!({ "supported": false, "unsupported": report.obstacles() }))
                    }
                    (Ok(ready), false) => {
                        let mut account = self.options.account();
                        account.add_conversion(ready, None);
                        describe::tensors(&ready.interface())
                            + &account.details()
                            + "every operator is supported\n"
                    }
                    (Err(_), _) => String::new(),
                };
                outcome?;
            }
            Command::Verify { source, engine: Some(engine), .. } => {
                out.results = self.with_final_kernels(source, engine, |runner| {
                    let verification = runner.verify(&self.prepare(source)?)?;
                    let tensors = describe::tensors(runner.interface().0);
                    Ok(tensors
                        + &describe::verification(Some(verification), &self.options.account().numerics))
                })?;
            }
            Command::Verify { source, .. } => {
                self.reported(source, |account| self.verify(source, account, out))?
            }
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

    /// Does `work`, and writes any report of it, whether it succeeds or not.
    fn reported(&self, source: &Source, work: impl FnOnce(&mut Account) -> Result<()>) -> Result<()> {
        self.options.check_outputs(Some(&source.model))?;
        let mut account = self.options.account();
        let outcome = work(&mut account).inspect_err(|error| account.add_failure(error));
        let saved = self.options.files.report.iter().try_for_each(|path| account.save(path));
        outcome.and(saved)
    }

    fn accounted<T>(
        &self,
        source: &Source,
        account: &mut Account,
        work: impl FnOnce(&Conversion) -> Result<(T, Option<Verification>)>,
    ) -> Result<T> {
        self.options.accounted(
            self.host,
            || Model::load(self.host, &source.model),
            self.samples()?,
            account,
            work,
        )
    }

    fn convert(&self, source: &Source, account: &mut Account, out: &mut Output) -> Result<()> {
        let output = self.output();
        let name = output.to_string_lossy();
        let builder = self.options.for_builder();
        let save_scales = |conversion: &Conversion| {
            self.options.files.save_scales.iter().try_for_each(|path| conversion.save_scales(path))
        };
        let modules = |account: &Account| {
            if self.options.files.per_module { module_table(account) } else { String::new() }
        };
        if self.options.writes_onnx() {
            let saved = self.accounted(source, account, |conversion| {
                let program = conversion.compile()?;
                interrupt::finish_first();
                let saved = tch2trt_onnx::save(&program, output)?;
                save_scales(conversion).map(|()| (saved, program.verification))
            })?;
            out.results = describe::file("onnx", &name, &saved.manifest)
                + &account.details()
                + &modules(account)
                + &summary::next_steps(&saved, output, &builder);
            return Ok(());
        }
        self.options.check_can_build()?;
        let engine = self.accounted(source, account, |conversion| {
            let engine = tch2trt_driver::build(conversion, &builder)?;
            interrupt::finish_first();
            engine.save(output)?;
            let verification = engine.manifest().verification;
            save_scales(conversion).map(|()| (engine, verification))
        })?;
        account.add_engine(&engine);
        out.results =
            describe::file("engine", &name, engine.manifest()) + &account.details() + &modules(account);
        out.make_room_for(summary::stats(&engine));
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
        out.results = outputs
            .iter()
            .map(|(engine, path)| describe::file("engine", &path.to_string_lossy(), engine.manifest()))
            .collect();
        out.make_room_for(summary::stats(&engines[0]));
        Ok(())
    }

    /// The parser requires it of each subcommand that asks.
    fn output(&self) -> &Path {
        self.options.files.output.as_deref().unwrap_or(Path::new(""))
    }

    fn verify(&self, source: &Source, account: &mut Account, out: &mut Output) -> Result<()> {
        let numerics = account.numerics.clone();
        let mut losses = String::new();
        let verdict = self.accounted(source, account, |conversion| {
            // The figures are most wanted when the verdict is against.
            let verdict = conversion.verify();
            let errors = differences(&conversion.output_errors()?);
            out.results = describe::tensors(&conversion.interface())
                + &describe::differences("output", &errors, &numerics);
            if self.options.files.per_module || conversion.precision() != Precision::Fp32 {
                losses = summary::losses(&conversion.diagnose()?.losses, conversion.precision());
            }
            verdict.map(|verification| (verification, Some(verification)))
        });
        if self.options.files.per_module {
            out.results += &module_table(account);
        }
        out.results += &(losses + &account.details());
        out.results += &describe::verification(Some(verdict?), &numerics);
        Ok(())
    }

    fn prepare(&self, source: &Source) -> Result<Conversion> {
        self.options.check_outputs(Some(&source.model))?;
        self.options.prepare(self.host, || Model::load(self.host, &source.model), self.samples()?)
    }

    fn samples(&self) -> Result<Samples> {
        Ok(Samples::Named(tensor_files::load_all(self.host, &self.options.files.samples)?))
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
}

fn module_table(account: &Account) -> String {
    describe::differences("module", account.module_errors.as_deref().unwrap_or_default(), &account.precision)
}
