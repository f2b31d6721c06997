//! What passes between the build of a plan, the simulated runtime and the evaluator's process.
#![allow(missing_docs)]

use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use readback::Definition;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tch2trt_network::DType;
use tch2trt_network::program::PlanDigest;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/simulated");

/// The minimum, optimum and maximum shape of each dynamic input.
pub type Profile = HashMap<String, [Vec<i64>; 3]>;

/// What the builder was told beside the network.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    pub profiles: Vec<Profile>,
    /// Empty for TensorRT's default.
    pub capabilities: Vec<i32>,
}

/// All that went into a plan.
#[derive(Serialize, Deserialize)]
pub struct Recording {
    pub definition: Definition,
    pub settings: Settings,
}

impl Recording {
    pub fn path(plan: &[u8]) -> PathBuf {
        let PlanDigest { bytes, crc32 } = PlanDigest::of(plan);
        Path::new(FOLDER).join(format!("plans/{bytes}-{crc32:08x}"))
    }
}

/// An input or an output. A dynamic size is -1.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<i64>,
}

/// What the runtime knows of a plan.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    pub recording: PathBuf,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The names of each input and output that must have one address.
    pub aliases: Vec<[String; 2]>,
    pub has_control_flow: bool,
    pub settings: Settings,
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// The answer is a [`Plan`].
    Load,
    /// The answer is the outputs' shapes.
    Infer(Vec<Vec<i64>>),
    /// The answer is the outputs' bytes.
    Run(Vec<(Vec<i64>, ByteBuf)>),
}

pub fn send(mut sink: impl Write, message: &impl Serialize) {
    let mut sink = BufWriter::new(&mut sink);
    rmp_serde::encode::write_named(&mut sink, message).unwrap();
    sink.flush().unwrap();
}

/// The evaluator's process, which starts with the first question. It alone needs libtorch.
#[derive(Default)]
pub(crate) struct Evaluator(Option<(Child, BufReader<ChildStdout>)>);

impl Evaluator {
    pub(crate) fn ask<T: DeserializeOwned>(
        &mut self,
        recording: &Path,
        question: Question,
    ) -> Result<T, String> {
        #[allow(clippy::zombie_processes, reason = "it ends with its input, when this process does")]
        let (child, answers) = self.0.get_or_insert_with(|| {
            let mut command = Command::new(Path::new(FOLDER).join("evaluator"));
            command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn().expect("run `make test-simulated`");
            let answers = BufReader::new(child.stdout.take().unwrap());
            (child, answers)
        });
        send(child.stdin.as_ref().unwrap(), &(recording, question));
        rmp_serde::from_read(answers).expect("the evaluator answers")
    }
}
