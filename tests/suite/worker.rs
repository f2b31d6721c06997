//! A Python process that answers requests. Importing PyTorch takes seconds, so one serves a whole run.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{python, root};

pub struct Worker {
    process: Option<(Child, BufReader<ChildStdout>)>,
    folder: TempDir,
    script: &'static str,
}

impl Worker {
    /// `script` is a path within `tests/suite`.
    pub fn new(script: &'static str) -> Self {
        Self { script, process: None, folder: tempfile::tempdir().unwrap() }
    }

    /// A file in the folder that the process works in.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The error is the name of Python's exception. If the process dies, the next request starts another.
    pub fn ask(&mut self, request: &Value) -> Result<(), String> {
        let (mut child, mut replies) = self.process.take().unwrap_or_else(|| self.start());
        let sent = writeln!(child.stdin.as_ref().unwrap(), "{request}");
        let Some(reply) = sent.ok().and_then(|()| read(&mut replies)) else {
            return Err(format!("Python ended with {}", child.wait().unwrap()));
        };
        self.process = Some((child, replies));
        if reply == "ok" { Ok(()) } else { Err(reply) }
    }

    fn start(&self) -> (Child, BufReader<ChildStdout>) {
        let mut child = Command::new(python())
            .arg(root().join("tests/suite").join(self.script))
            .env("PYTHONPATH", root().join("python"))
            .current_dir(self.folder.path())
            // PyTorch walks sets of symbols, and a seed must give the same file each time.
            .env("PYTHONHASHSEED", "0")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("run `make python-tools` first");
        let mut replies = BufReader::new(child.stdout.take().unwrap());
        assert_eq!(read(&mut replies).as_deref(), Some("ok"), "the worker did not start");
        (child, replies)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.process {
            // This closes its input, at which it ends.
            child.wait().ok();
        }
    }
}

fn read(replies: &mut impl BufRead) -> Option<String> {
    replies.lines().next()?.ok()
}
