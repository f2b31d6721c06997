//! The `tch2trt` command, over any [`Host`]. The `tch2trt` crate and the Python package both offer it.

mod arguments;
mod calls;
mod commands;
mod doctor;
mod engines;
mod flags;
mod interrupt;
mod summary;
mod terminal;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};

pub use doctor::examine;
pub use interrupt::exit;
pub use summary::stats;
use tch2trt_core::Error;
use tch2trt_core::host::Host;

const FAILED: u8 = 1;
const UNSUPPORTED: u8 = 3;

/// Runs the command, and gives its exit status. `arguments` start with the program's name.
///
/// `advice` replaces the help that ends a report of unsupported operators, as [`Report::with_advice`] does.
///
/// [`Report::with_advice`]: tch2trt_core::Report::with_advice
///
/// It takes over the process: it installs a logger and a handler of Ctrl-C, and exits on a usage error.
pub fn run(
    host: &'static dyn Host,
    arguments: impl IntoIterator<Item = OsString>,
    advice: Option<&str>,
) -> u8 {
    let (cli, matches) = arguments::Cli::read(arguments);
    let terminal = terminal::Terminal::open(cli.verbose);
    interrupt::handle(terminal.clone());
    let mut output = commands::Output::default();
    let mut invocation =
        commands::Invocation { host, options: terminal.options(), loading: Default::default() };
    flags::read(&matches, &mut invocation.options, &mut invocation.loading);
    let outcome = invocation.run(&cli.command, &mut output);
    terminal.close();

    let _ = io::stderr().write_all(output.messages.as_bytes());
    let printed = io::stdout().write_all(output.results.as_bytes()).and_then(|()| io::stdout().flush());
    let (status, message) = match (outcome, printed) {
        (Err(Error::Unsupported(report)), _) => {
            (UNSUPPORTED, advice.map_or_else(|| report.to_string(), |advice| report.with_advice(advice)))
        }
        (Err(error), _) => (FAILED, error.to_string()),
        (Ok(()), Err(error)) if error.kind() != ErrorKind::BrokenPipe => {
            (FAILED, format!("cannot print the result: {error}"))
        }
        (Ok(()), _) => return 0,
    };
    let _ = writeln!(io::stderr(), "error: {message}");
    status
}
