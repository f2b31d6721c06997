//! Ctrl-C: it stops the command at once, unless the results are already being written.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use crate::terminal::Terminal;

/// As a shell reports a command that SIGINT ended.
const INTERRUPTED: u8 = 130;

static IS_WRITING: Mutex<bool> = Mutex::new(false);

pub fn handle(terminal: Terminal) {
    let stop = move || {
        let is_writing = IS_WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_writing {
            terminal.close();
            let _ = writeln!(
                std::io::stderr(),
                "error: interrupted before any result was written; run the command again"
            );
            exit(INTERRUPTED);
        }
    };
    if let Err(error) = ctrlc::set_handler(stop) {
        log::debug!("Ctrl-C is not handled: {error}");
    }
}

/// From now on the command runs to its end, so that no temporary file is left behind.
pub fn finish_first() {
    *IS_WRITING.lock().unwrap_or_else(PoisonError::into_inner) = true;
}

/// Ends the process at once, with no destructor run.
pub fn exit(status: u8) -> ! {
    #[allow(unsafe_code)]
    unsafe extern "C" {
        safe fn _exit(status: i32) -> !;
    }
    _exit(status.into())
}
