//! Mistakes that people really make. Each gets its cause and its fix, soon, and an old engine stays as it is.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use tch2trt::tensor_files;

use crate::command::Folder;
use crate::support::{fixture, randn, script};

const HOW_TO_EXPORT: &str =
    "program = torch.export.export(model.eval(), (sample,))\n    torch.export.save(program, \"model.pt2\")";

/// The files of an engine, by their names.
static OLD_ENGINE: LazyLock<[(&str, Vec<u8>); 2]> = LazyLock::new(|| {
    let folder = Folder::with("3", "a + 1");
    folder.run("convert model.pt --shape 3 -o m.engine").succeeds();
    ["m.engine", "m.engine.json"].map(|name| (name, fs::read(folder.path(name)).unwrap()))
});

/// A folder with a model, and with an engine from before.
fn used_folder(body: &str) -> Folder {
    let folder = Folder::with("2x4", body);
    OLD_ENGINE.iter().for_each(|(name, bytes)| fs::write(folder.path(name), bytes).unwrap());
    folder
}

#[track_caller]
fn assert_untouched(folder: &Folder) {
    for (name, bytes) in &*OLD_ENGINE {
        assert_eq!(&fs::read(folder.path(name)).unwrap(), bytes);
    }
    assert!(folder.files().iter().all(|name| !name.starts_with('.')), "{:?}", folder.files());
}

#[track_caller]
fn refuses(folder: &Folder, inputs: &str, status: i32, expected: &[&str]) {
    let outcome = folder.run_capped(&format!("convert model.pt {inputs} -o m.engine"));
    expected.iter().for_each(|text| outcome.fails(status, text));
    assert_untouched(folder);
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let folder = used_folder("a");
    let saved = |name| fs::read(fixture(name)).unwrap();
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 12345\n";
    for (bytes, cause, fix) in [
        (saved("weights.pt"), "a state dict from `torch.save`", HOW_TO_EXPORT),
        (saved("checkpoint.pt"), "a state dict from `torch.save`", HOW_TO_EXPORT),
        (saved("legacy.pt"), "a pickle, as from `torch.save`", HOW_TO_EXPORT),
        (saved("pickled.pt"), "a whole module pickled by `torch.save`", HOW_TO_EXPORT),
        (saved("float.safetensors"), "a safetensors file", HOW_TO_EXPORT),
        (saved("relu.onnx"), "an ONNX file", HOW_TO_EXPORT),
        ("\n<!DOCTYPE html><title>Sign in</title>".into(), "an HTML page", "fetch the raw file"),
        ("\u{feff}{\"error\": \"not found\"}".into(), "it is JSON", "fetch the raw file"),
        (pointer.into(), "a Git LFS pointer", "git lfs pull"),
        (Vec::new(), "the file is empty", "download or save it again"),
        (saved("truncated.pt"), "cut short", "download or save it again"),
        (saved("exported.pt2")[..2000].into(), "cut short", "download or save it again"),
        (saved("newer.pt"), "from a newer PyTorch", "upgrade tch2trt"),
        (saved("newer.pt2"), "it has schema version 99", "upgrade tch2trt"),
    ] {
        fs::write(folder.path("model.pt"), bytes).unwrap();
        refuses(&folder, "--shape 2x4", 1, &["error: cannot load model.pt: ", cause, fix]);
    }
}

#[test]
fn a_model_that_was_saved_unready_is_told_what_it_needs() {
    let folder = used_folder("a");
    for (name, expected) in [
        ("dropout.training.pt", ["aten::dropout", "model.eval()"]),
        ("dropout.training.pt2", ["aten::dropout", "model.eval()"]),
        ("norm.training.pt", ["training", "model.eval()"]),
        ("norm.training.pt2", ["training", "model.eval()"]),
        ("foreign.pt", ["mine::twice", "--load-library"]),
        ("foreign.pt2", ["mine::twice", "--load-library"]),
    ] {
        fs::copy(fixture(name), folder.path("model.pt")).unwrap();
        refuses(&folder, "--shape 2x4", 3, &expected);
    }
}

#[test]
fn arguments_that_do_not_fit_are_shown_beside_the_signature() {
    let folder = used_folder("a");
    fs::copy(script("xs: List[Tensor], k: int", "return xs[0] * k"), folder.path("model.pt")).unwrap();
    let x = || randn(&[2]);
    let k = || tch::Tensor::from(3_i64);
    for (samples, cause) in [
        (vec![("xs", x()), ("k", k())], "whose tensors have names like `xs.0`"),
        (vec![("xs.0", x())], "`k` needs a sample"),
        (vec![("xs.0", x()), ("k", k()), ("mask", x())], "no argument matches the name `mask`"),
        (vec![("xs.0", x()), ("k", x())], "`k` does not fit"),
        (vec![("xs.0", x()), ("k", tch::Tensor::from(2.5))], "`k` does not fit"),
    ] {
        let samples: Vec<_> = samples.into_iter().map(|(name, x)| (name.to_owned(), x)).collect();
        tensor_files::save(folder.path("samples"), &samples).unwrap();
        refuses(&folder, "--samples samples", 1, &[cause, "the model takes (xs: List[Tensor], k: int)"]);
    }
}

#[test]
fn samples_and_ranges_that_cannot_work_are_explained() {
    let folder = used_folder("torch.linear(a, self.w([5, 4]))");
    refuses(&folder, "--shape 2x3", 1, &["aten::linear", "PyTorch cannot run", "cannot be multiplied"]);
    refuses(&folder, "--shape 2x4:i64", 1, &["PyTorch cannot run", "dtype"]);
    refuses(&folder, "--shape 2x4 --shape 2x4", 1, &["the model takes (a: Tensor)"]);
    refuses(
        &folder,
        "--shape 2x2..4",
        1,
        &["aten::linear in forward: a.size(1) must equal 4", "narrow the ranges"],
    );
    refuses(&folder, "--shape 8..1x4", 2, &["the range 8..1 is backwards; write 1..8"]);
}

#[test]
fn a_disk_that_fills_up_while_writing_is_explained() {
    let folder = used_folder("-a");
    // A limit on files' sizes fails a write part of the way, as a full disk does, and needs no privilege.
    let outcome =
        folder.run_under("trap '' XFSZ; ulimit -f 1; exec", "convert model.pt --shape 2x4 -o m.engine");
    outcome.fails(1, "cannot write m.engine");
    outcome.fails(1, "free some space");
    assert_untouched(&folder);
}

#[test]
fn a_folder_that_cannot_be_written_to_is_explained_before_the_model_is_read() {
    let folder = used_folder("-a");
    fs::set_permissions(&folder.0, Permissions::from_mode(0o555)).unwrap();
    let is_root = tempfile::tempfile_in(&folder.0).is_ok();
    let unprivileged = if is_root { "exec setpriv --bounding-set -dac_override" } else { "exec" };
    let outcome = folder.run_under(unprivileged, "convert absent.pt --shape 2x4 -o m.engine");
    fs::set_permissions(&folder.0, Permissions::from_mode(0o755)).unwrap();
    outcome.fails(1, "cannot write m.engine: Permission denied");
    outcome.fails(1, "choose a folder that you can write to");
    assert_untouched(&folder);
}

#[test]
fn ctrl_c_during_a_build_stops_it_at_once() {
    let folder = used_folder("for i in range(2000):\n  a = (a @ self.w([4, 4])).softmax(1)\nreturn a");
    let mut command = Command::new(env!("CARGO_BIN_EXE_tch2trt"));
    command
        .args("convert model.pt --shape 2x4 -o m.engine --no-verify -vv".split(' '))
        .current_dir(&folder.0);
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut messages = BufReader::new(child.stderr.take().unwrap());
    assert!(messages.by_ref().lines().any(|line| line.unwrap().contains("TensorRT: ")));
    assert!(
        Command::new("sh").arg("-c").arg(format!("kill -INT {}", child.id())).status().unwrap().success()
    );
    let rest = std::io::read_to_string(messages).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(rest.contains("error: interrupted before any result was written"));
    assert_untouched(&folder);
}
