//! Standard error: log messages, and a progress line when it is a terminal.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use log::{Level, LevelFilter, Log, Metadata, Record};
use tch2trt_core::Stage;
use tch2trt_driver::Options;

const ACTIVITY: &str = "{spinner} {msg} ({elapsed})";
const COUNT: &str = "{spinner} {msg} {pos} ({elapsed})";
const BAR: &str = "{spinner} {msg} {bar:30} {pos}/{len} ({elapsed})";

#[derive(Clone)]
pub struct Terminal(ProgressBar);

/// Keeps log lines from tearing the progress line.
struct Logger(env_logger::Logger, ProgressBar);

impl Terminal {
    /// Also installs the process's logger.
    pub fn open(verbose: u8) -> Self {
        let bar = ProgressBar::new_spinner().with_style(style(ACTIVITY));
        let level = [LevelFilter::Warn, LevelFilter::Debug, LevelFilter::Trace][usize::from(verbose.min(2))];
        let mut builder = env_logger::Builder::new();
        builder.filter_level(level).parse_default_env().format(|out, record| {
            let label = if record.level() == Level::Warn {
                "warning".into()
            } else {
                record.level().as_str().to_lowercase()
            };
            let source = if record.target() == "tensorrt" { "TensorRT: " } else { "" };
            writeln!(out, "{label}: {source}{}", record.args())
        });
        let logger = builder.build();
        log::set_max_level(logger.filter());
        let _ = log::set_boxed_logger(Box::new(Logger(logger, bar.clone())));
        Self(bar)
    }

    /// Default options that show their progress here.
    pub fn options(&self) -> Options {
        let terminal = self.clone();
        let report = move |stage: Stage| terminal.show(stage.to_string());
        let bar = self.0.clone();
        let count = move |done: usize, total: Option<usize>| {
            bar.set_style(style(if total.is_some() { BAR } else { COUNT }));
            bar.set_length(total.unwrap_or(done) as u64);
            bar.set_position(done as u64);
        };
        let mut options = Options::default();
        options.compiler.progress = Some(Arc::new(report));
        options.compiler.count_progress = Some(Arc::new(count));
        options
    }

    pub fn show(&self, activity: impl Into<std::borrow::Cow<'static, str>>) {
        self.0.set_style(style(ACTIVITY));
        self.0.set_message(activity);
        self.0.enable_steady_tick(Duration::from_millis(100));
    }

    pub fn close(&self) {
        self.0.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_spinner())
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record) {
        // TensorRT's first error comes back in ours, and the rest follow from it.
        let repeated = record.target() == "tensorrt" && record.level() == Level::Error;
        if self.0.matches(record) && (!repeated || log::max_level() > Level::Warn) {
            self.1.suspend(|| self.0.log(record));
        }
    }

    fn flush(&self) {}
}
