//! The command, run as a user runs it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tch2trt::tensor_files;
use tempfile::TempDir;

use crate::support::{Case, agree, randn};

/// A folder that holds `model.pt`.
pub struct Folder(pub TempDir);

pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn with(shapes: &str, body: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::copy(Case::new(shapes, body).file, folder.path().join("model.pt")).unwrap();
        Self(folder)
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        self.run_with(arguments, &[])
    }

    /// Runs the command with no environment variable but `variables`.
    pub fn run_with(&self, arguments: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tch2trt"));
        self.finish(command.env_clear().envs(variables.iter().copied()), arguments)
    }

    /// Runs the command with 2 GB for data and 30 seconds of a processor.
    pub fn run_capped(&self, arguments: &str) -> Outcome {
        self.run_under("ulimit -d 2000000; ulimit -t 30; exec", arguments)
    }

    /// Runs the command in a shell, after `prefix`.
    pub fn run_under(&self, prefix: &str, arguments: &str) -> Outcome {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{prefix} \"$@\""), "sh", env!("CARGO_BIN_EXE_tch2trt")]);
        // Each thread's stack counts as data.
        self.finish(shell.env("OMP_NUM_THREADS", "1"), arguments)
    }

    fn finish(&self, command: &mut Command, arguments: &str) -> Outcome {
        let output = command.args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            status: output.status.code().unwrap_or(-1),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub fn files(&self) -> Vec<String> {
        let mut names: Vec<_> = fs::read_dir(&self.0)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

impl Outcome {
    #[track_caller]
    pub fn fails(&self, status: i32, expected: &str) {
        assert!(
            self.status == status && self.stderr.contains(expected),
            "expected {expected:?}, and got status {}: {}",
            self.status,
            self.stderr
        );
    }

    #[track_caller]
    pub fn succeeds(&self) -> &str {
        assert_eq!(self.status, 0, "{}", self.stderr);
        &self.stdout
    }
}

const LINEAR: &str = "torch.linear(a, self.w([5, 4])).relu()";

#[test]
fn convert_writes_a_plan_and_a_manifest_and_sums_up() {
    let folder = Folder::with("2x4", LINEAR);
    let outcome = folder
        .run("convert model.pt --shape 1..8x4 --precision fp16 --gpu sm86,89 --workspace 1G -o m.engine");
    let lines: Vec<_> = outcome.succeeds().lines().collect();
    assert!(
        lines[0].starts_with("engine  m.engine  (") && lines[0].ends_with("fp16, TensorRT-RTX 1.7.1)"),
        "{}",
        lines[0]
    );
    assert_eq!(lines[1..3], ["input   a       f32[1..8, 4]", "output  output  f32[1..8, 5]"]);
    assert!(lines[3].starts_with("error   ") && lines[3].ends_with("in fp16"));
    assert_eq!(outcome.stderr, "");
    assert_eq!(folder.files(), ["m.engine", "m.engine.json", "model.pt"]);
    assert_eq!(&fs::read(folder.path("m.engine")).unwrap()[1..4], b"trt");
}

#[test]
fn stats_are_the_only_thing_on_standard_output() {
    let folder = Folder::with("2x4", LINEAR);
    let stats: Value =
        serde_json::from_str(folder.run("convert model.pt --shape 2x4 -o m.engine --stats").succeeds())
            .unwrap();
    assert_eq!(stats["plan_bytes"], fs::metadata(folder.path("m.engine")).unwrap().len());
    assert!(
        stats["build_seconds"].as_f64() > Some(0.0)
            && stats["kernels"].as_u64() > Some(0)
            && stats["activation_bytes"].is_u64()
    );
}

#[test]
fn eval_computes_the_feed_and_not_the_samples() {
    let folder = Folder::with("2x4", "a.exp(), {'b': -a}");
    let feed = randn(&[3, 4]);
    tensor_files::save(folder.path("in"), &[("0".into(), feed.copy())]).unwrap();
    folder.run("eval model.pt --shape 1..8x4 --feed in --save out").succeeds();
    let (names, outputs): (Vec<_>, Vec<_>) =
        tensor_files::load(folder.path("out")).unwrap().into_iter().unzip();
    assert_eq!(names, ["output.0", "output.1.b"]);
    agree(&outputs, &[feed.exp(), -feed]).unwrap();
    folder
        .run("eval model.pt --shape 1..2x4 --feed in --save out")
        .fails(1, "`a` is f32[3, 4], and must be f32[1..2, 4]");
}

#[test]
fn an_unsupported_model_has_status_3_and_writes_nothing() {
    let folder = Folder::with("2x4", "torch.special_airy_ai(a)");
    for command in ["convert model.pt -o m.engine", "check model.pt", "verify model.pt"] {
        folder
            .run(&format!("{command} --shape 2x4"))
            .fails(3, "error: 1 operator has no converter\n  aten::special_airy_ai");
    }
    assert_eq!(folder.files(), ["model.pt"]);
    let report: Value =
        serde_json::from_str(&folder.run("check model.pt --shape 2x4 --json").stdout).unwrap();
    let entry = json!({"op": "aten::special_airy_ai", "reason": null, "count": 1, "module": "", "source": null, "inputs": ["f32[2, 4]"]});
    assert_eq!(report, json!({"supported": false, "unsupported": [entry]}));
}

#[test]
fn check_and_ops_answer_in_json() {
    let folder = Folder::with("2x4", LINEAR);
    assert_eq!(
        folder.run("check model.pt --shape 2x4 --json").succeeds(),
        "{\"supported\":true,\"unsupported\":[]}\n"
    );
    let ops: Vec<String> = serde_json::from_str(folder.run("ops --json").succeeds()).unwrap();
    assert!(ops.contains(&"aten::conv2d".into()));
    assert_eq!(folder.run("ops").succeeds().lines().collect::<Vec<_>>(), ops);
}

#[test]
fn a_failed_conversion_leaves_an_old_engine_alone() {
    let folder = Folder::with("1x3x6x6", "torch.conv2d(a, self.w([4, 3, 3, 3])) * self.w([4, 1, 1])");
    folder.run("convert model.pt --shape 1x3x8x8 -o m.engine").succeeds();
    let old = fs::read(folder.path("m.engine")).unwrap();
    folder
        .run("convert model.pt --shape 1x3x6x6 -o m.engine --tolerance 0")
        .fails(1, "the network disagrees with PyTorch");
    assert_eq!(fs::read(folder.path("m.engine")).unwrap(), old);
    fs::create_dir(folder.path("n.engine.json")).unwrap();
    folder.run("convert model.pt --shape 1x3x6x6 -o n.engine").fails(1, "cannot write n.engine.json");
    assert_eq!(folder.files(), ["m.engine", "m.engine.json", "model.pt", "n.engine.json"]);
}

#[test]
fn mistakes_get_a_message_and_the_right_status() {
    let folder = Folder::with("2x4", LINEAR);
    for (arguments, status, expected) in [
        ("convert model.pt -o m", 1, "`a` needs a sample or a shape"),
        ("convert model.pt --shape 2by4 -o m", 2, "a shape reads like"),
        ("convert model.pt --shape 2x4 -o m --precision int8", 2, "use fp32, fp16 or bf16"),
        ("convert model.pt --shape 2x4 -o m --gpu sm91", 2, "the known ones are current, sm70"),
        ("convert model.pt --shape 2x4 -o m --tolerance nan", 2, "expected a number"),
        ("convert model.pt --shape 2x4 -o ./model.pt", 1, "is an input; write"),
        ("convert model.pt --shape 2x4 -o no/m", 1, "there is no folder no"),
        (
            "convert model.pt --shape 2x5 -o m",
            1,
            "aten::linear in forward: sizes do not fit: 5 must equal 4\nPyTorch cannot run",
        ),
        ("check model.pt --samples model.pt", 1, "it is not from `numpy.savez`"),
    ] {
        folder.run(arguments).fails(status, expected);
    }
    assert_eq!(folder.files(), ["model.pt"]);
}

#[test]
fn a_missing_or_mismatched_tensorrt_is_explained_and_only_when_needed() {
    let folder = Folder::with("2x4", LINEAR);
    let elsewhere = [("TENSORRT_LIB_DIR", ".")];
    folder.run_with("verify model.pt --shape 2x4", &elsewhere).succeeds();
    let convert = || folder.run_with("convert model.pt --shape 2x4 -o m", &elsewhere);
    convert().fails(1, "the target is TensorRT-RTX 1.7: cannot load TensorRT-RTX: ");
    convert().fails(1, "Set TENSORRT_LIB_DIR");

    // A library of another version may be asked only for its version.
    fs::write(folder.path("other.c"), "int getInferLibVersion(void) { return 10400; }").unwrap();
    let compiled = Command::new("cc")
        .args(["-shared", "other.c", "-o", "libtensorrt_rtx.so.1"])
        .current_dir(&folder.0)
        .status();
    assert!(compiled.unwrap().success());
    convert().fails(1, "is TensorRT 1.4.0, but this program was compiled for TensorRT-RTX 1.7.1");
}

#[test]
fn doctor_says_what_it_finds_and_what_to_do() {
    let doctor = |folder: Option<&str>| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tch2trt"));
        let output =
            command.arg("doctor").envs(folder.map(|folder| ("TENSORRT_LIB_DIR", folder))).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (status, report) = doctor(None);
    assert_eq!(status, Some(0));
    for part in ["libtorch  2.15.0, from /", "libtensorrt_rtx.so", "\ndriver    ", "\nGPU       "] {
        assert!(report.contains(part), "{report}");
    }
    let (status, report) = doctor(Some("/nowhere"));
    assert!(
        status == Some(1)
            && report.contains("TensorRT  missing: ")
            && report.contains("Set TENSORRT_LIB_DIR"),
        "{report}"
    );
}
