//! The `tch2trt` command.

mod arguments;
mod commands;
mod doctor;
mod engines;
mod files;
mod interrupt;
mod precision;
mod summary;
mod terminal;

use std::io::{self, ErrorKind, Write};

use clap::Parser;
use tch2trt::Error;

const FAILED: u8 = 1;
const UNSUPPORTED: u8 = 3;

#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn _exit(status: i32) -> !;
}

fn main() {
    // Everything has been written by now, and libtorch's destructors would take another 0.2 s.
    _exit(run().into())
}

fn run() -> u8 {
    let cli = arguments::Cli::parse();
    let terminal = terminal::Terminal::open(cli.verbose);
    interrupt::handle(terminal.clone());
    let mut output = commands::Output::default();
    let outcome = commands::run(&cli.command, terminal.options(), &mut output);
    terminal.close();

    let _ = io::stderr().write_all(output.messages.as_bytes());
    let printed = io::stdout().write_all(output.results.as_bytes()).and_then(|()| io::stdout().flush());
    let (status, message) = match (outcome, printed) {
        (Err(error @ Error::Unsupported(_)), _) => (UNSUPPORTED, error.to_string()),
        (Err(error), _) => (FAILED, error.to_string()),
        (Ok(()), Err(error)) if error.kind() != ErrorKind::BrokenPipe => {
            (FAILED, format!("cannot print the result: {error}"))
        }
        (Ok(()), _) => return 0,
    };
    let _ = writeln!(io::stderr(), "error: {message}");
    status
}
