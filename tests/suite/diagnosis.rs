//! Finding where an error comes from: by output, by module, by operator, and in the network itself.

use std::fs;

use tch2trt::network::Layer;
use tch2trt::{DType, Options, Precision, Samples};

use crate::command::Folder;
use crate::support::{fixture, line_of};

/// `Touchy` in `tests/fixtures.py`: its `gain` overflows fp16, and its `wave` magnifies rounding.
fn touchy() -> Folder {
    let folder = Folder::with("1", "a");
    fs::copy(fixture("touchy.pt"), folder.path("model.pt")).unwrap();
    folder
}

/// A limit so loose that nothing is kept in fp32 to meet it.
const LOOSE: &str = "--precision fp16 --max-error 100%";

/// The errors in the row of a table.
fn row(text: &str, name: &str) -> Vec<f64> {
    let figures =
        |line: &str| line.strip_prefix(name)?.split_whitespace().map(|word| word.parse().ok()).collect();
    text.lines().find_map(figures).unwrap_or_else(|| panic!("no row for {name} in\n{text}"))
}

#[test]
fn verify_gives_the_error_of_each_output_and_on_request_of_each_module() {
    let folder = touchy();
    let plain = folder.run("verify model.pt --shape 4x8");
    assert!(
        row(plain.succeeds(), "output.0 ")[0] < 1e-3 && !plain.stdout.contains("module"),
        "{}",
        plain.stdout
    );

    let outcome = folder.run(&format!("verify model.pt --shape 4x8 {LOOSE} --per-module"));
    let reduced = |name| row(outcome.succeeds(), name)[1];
    assert!(
        reduced("output.0 ") > 1e-2 && (1e-5..2e-3).contains(&reduced("output.1 ")),
        "{}",
        outcome.stdout
    );
    assert!(reduced("stem ") < 2e-3 && reduced("wave ") > 1e-2, "{}", outcome.stdout);
}

#[test]
fn verify_names_what_overflows_in_fp16_and_what_loses_most() {
    let outcome = touchy().run(&format!("verify model.pt --shape 4x8 {LOOSE}"));
    let first = |start| outcome.succeeds().lines().find(|line| line.starts_with(start)).unwrap_or_default();
    let gain = line_of("x * 1e6");
    let wave = line_of(".sin()");
    assert!(
        first("kept in fp32").ends_with(&format!("aten::mul in gain (fixtures.py:{gain})")),
        "{}",
        outcome.stdout
    );
    assert!(
        first("fp16 loses").ends_with(&format!("aten::sin in wave (fixtures.py:{wave})")),
        "{}",
        outcome.stdout
    );
}

#[test]
fn the_diagnosis_is_of_the_network_with_its_pins() {
    let outcome = touchy().run("verify model.pt --shape 4x8 --precision fp16 --per-module");
    assert!(row(outcome.succeeds(), "wave ")[1] < 1e-2, "{}", outcome.stdout);
    assert!(outcome.stdout.contains("to limit the error: aten::linear in stem.0"), "{}", outcome.stdout);
}

#[test]
fn a_pattern_keeps_modules_or_operators_in_fp32() {
    let prepare = |pattern: &str| {
        let options = Options::new().shape("4x8".parse().unwrap()).precision(Precision::Fp16).max_error(1.0);
        options.keep_fp32(pattern).prepare(fixture("touchy.pt"), Samples::generated())
    };
    let half = DType::F16;
    let full = DType::F32;
    for (pattern, expected) in [
        ("stem", [full, full, half]),
        ("stem.2", [half, full, half]),
        ("*.0", [full, half, half]),
        ("linear", [full; 3]),
        ("aten::linear", [full; 3]),
    ] {
        let conversion = prepare(pattern).unwrap();
        let products =
            conversion.network().nodes().iter().filter(|node| matches!(node.layer, Layer::MatMul { .. }));
        assert_eq!(products.map(|node| node.outputs[0].dtype()).collect::<Vec<_>>(), expected, "{pattern}");
    }
    assert!(prepare("ste").unwrap_err().to_string().contains("`ste` matches no module and no operator"));

    let cured = touchy().run("verify model.pt --shape 4x8 --precision fp16 --keep-fp32 stem");
    assert!(row(cured.succeeds(), "output.0 ")[1] < 1e-3 && cured.stderr.is_empty(), "{}", cured.stdout);
}

#[test]
fn the_network_is_dumped_as_text_or_for_graphviz() {
    let folder = Folder::with("2x4", "a.relu() * 2");
    let dump = |name: &str| {
        folder
            .run(&format!("check model.pt --shape 1..8x4 --input-names x\"y --dump-network {name}"))
            .succeeds();
        fs::read_to_string(folder.path(name)).unwrap()
    };
    let text = dump("net.txt");
    for line in
        ["= Activation(Relu) %0  # aten::relu in forward\n", "= Constant([2.0])", "output \"output\" = %"]
    {
        assert!(text.contains(line), "{text}");
    }
    let dot = dump("net.dot");
    assert!(
        dot.starts_with("digraph network {") && dot.contains("n0 [label=\"x\\\"y\", shape=ellipse]"),
        "{dot}"
    );
    assert_eq!((dot.matches(" -> ").count(), dump("net.gv")), (4, dot));
    folder.run("check model.pt --shape 2x4 --dump-network model.pt").fails(1, "is an input; write");
}

#[test]
fn the_network_is_dumped_even_when_verification_fails() {
    let folder = Folder::with("1x3x6x6", "torch.conv2d(a, self.w([4, 3, 3, 3])) * self.w([4, 1, 1])");
    folder
        .run("convert model.pt --shape 1x3x6x6 -o m --tolerance 0 --dump-network net")
        .fails(1, "disagrees");
    assert!(fs::read_to_string(folder.path("net")).unwrap().contains("Convolution"));
}
