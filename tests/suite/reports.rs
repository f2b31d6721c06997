//! `inspect`, and the HTML report. `tests/browser` shows the page in a browser.

use std::fs;

use serde_json::Value;
use tch2trt::{Options, Precision};

use crate::command::Folder;
use crate::support::{fixture, randn};

#[test]
fn inspect_describes_a_plan_and_an_onnx_file() {
    let folder = Folder::with("2..8", "a.view([-1, 2]).sum(1)");
    for (file, target) in [("m.engine", "TensorRT-RTX"), ("m.onnx", "TensorRT 10.3")] {
        let options = if file == "m.onnx" { " --tensorrt 10.3" } else { "" };
        folder
            .run(&format!("convert model.pt --shape 2..4 --profile 6..8 --precision fp16 -o {file}{options}"))
            .succeeds();
        let outcome = folder.run(&format!("inspect {file}"));
        for expected in
            [target, "input   a       f32[2..8]", "profile a=6..8..8", "sizes   a.size(0)", "against PyTorch"]
        {
            assert!(outcome.succeeds().contains(expected), "{expected}: {}", outcome.stdout);
        }
        let json: Value =
            serde_json::from_str(folder.run(&format!("inspect {file} --json")).succeeds()).unwrap();
        assert_eq!(json["inputs"][0]["shape"][0]["max"], 8);
    }
    fs::remove_file(folder.path("m.engine.json")).unwrap();
    folder.run("inspect m.engine").fails(1, "m.engine.json");
}

#[test]
fn a_report_has_each_modules_error_and_traffic_and_replaces_only_a_report() {
    let folder = Folder(tempfile::tempdir().unwrap());
    fs::copy(fixture("touchy.pt"), folder.path("model.pt")).unwrap();
    let convert = "convert model.pt --shape 4x8 --precision fp16 --stats -o m.engine --report";
    for _ in 0..2 {
        folder.run(&format!("{convert} m.html")).succeeds();
    }
    let page = fs::read_to_string(folder.path("m.html")).unwrap();
    for expected in [
        "The network matches PyTorch",
        "title=\"stem.0\"",
        "stays in fp32, as it reaches",
        "largest jump",
        "traffic",
    ] {
        assert!(page.contains(expected), "{expected}");
    }
    fs::write(folder.path("mine.html"), "<!DOCTYPE html><html>").unwrap();
    folder.run(&format!("{convert} mine.html")).fails(1, "not a report that tch2trt wrote");
}

#[test]
fn a_report_is_written_when_the_conversion_fails() {
    let folder = Folder::with("3x3", "torch.linalg_eigvalsh(a)");
    folder.run("convert model.pt --shape 3x3 -o m.engine --report m.html").fails(3, "linalg_eigvalsh");
    let page = fs::read_to_string(folder.path("m.html")).unwrap();
    assert!(
        page.contains("The conversion failed") && page.contains("aten::linalg_eigvalsh: it has no converter")
    );
}

#[test]
fn a_conversion_in_rust_saves_its_report() {
    let conversion = Options::new()
        .precision(Precision::Bf16)
        .prepare(fixture("two_layers.pt"), &[randn(&[2, 4])])
        .unwrap();
    let folder = tempfile::tempdir().unwrap();
    conversion.save_report(folder.path().join("m.html")).unwrap();
    assert!(fs::read_to_string(folder.path().join("m.html")).unwrap().contains("title=\"second\""));
}
