//! Several optimization profiles in one engine.

use serde_json::{Value, json};
use tch2trt::{Options, Precision, Shape};

use crate::command::Folder;
use crate::support::{Case, randn};

fn shapes(all: &str) -> Vec<Shape> {
    all.split(';').map(|shape| shape.parse().unwrap()).collect()
}

fn options(first: &str, further: &[&str]) -> Options {
    let options = shapes(first).into_iter().fold(Options::new(), Options::shape);
    further.iter().copied().map(shapes).fold(options, Options::profile)
}

#[test]
fn one_network_serves_every_profile() {
    let case = Case::new("1..16x2x3..40x8", "torch.scaled_dot_product_attention(a, a.cos(), a).flatten(1)");
    let options = options("1x2x3..5..9x8", &["2..4..16x2x8..40x8", "4x2x6x8"]);
    let sample = [randn(&[1, 2, 5, 8])];
    let conversion = options.prepare(case.file.path(), &sample).unwrap();
    case.compare(&conversion).unwrap();
    let engine = conversion.build().unwrap();
    let ranges =
        |size| engine.manifest().profiles.iter().map(|each| each.get(size).unwrap()).collect::<Vec<_>>();
    assert_eq!(ranges("a.size(0)"), [[1, 1, 1], [2, 4, 16], [4, 4, 4]]);
    assert_eq!(ranges("a.size(2)"), [[3, 5, 9], [8, 40, 40], [6, 6, 6]]);
    options.precision(Precision::Fp16).convert(case.file.path(), &sample).unwrap();
}

#[test]
fn each_profile_reaches_the_plan() {
    let case = Case::new("1..64x8", "torch.linear(a, self.w([8, 8])).relu()");
    let bytes = |options: Options| options.convert(case.file.path(), &[randn(&[2, 8])]).unwrap().plan().len();
    assert!(bytes(options("1..4x8", &["5..64x8"])) > bytes(options("1..64x8", &[])));
}

#[test]
fn the_command_takes_shapes_joined_by_semicolons() {
    let folder = Folder::with("2x4 2x1", "a * b");
    let outcome =
        folder.run("convert model.pt --shape 1..2x4 --shape 1..2x1 --profile b=3..9x1;a=3..9x4 -o m.engine");
    assert_eq!(outcome.status, 0, "{}", outcome.stderr);
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(folder.path("m.engine.json")).unwrap()).unwrap();
    assert_eq!(manifest["profiles"][1], json!({"a.size(0)": [3, 9, 9]}));
    assert_eq!(manifest["inputs"][1]["shape"][0]["max"], 9);
}

#[test]
fn a_profile_that_does_not_fit_is_named() {
    let case = Case::new("2x4 2x4", "a + b");
    for (profile, expected) in [
        ("3..9x4x1", "a profile cannot make it `3..9x4x1`"),
        ("c=3..9x4", "matches none of the engine's inputs"),
        ("3..5x4;6..9x4", "a profile keeps them apart"),
    ] {
        let outcome = options("1..2x4;1..2x4", &[profile]).prepare(case.file.path(), &case.inputs(0.0));
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(expected), "{profile}: {message}");
    }
}

#[test]
fn a_second_profile_does_not_store_the_weights_again() {
    for body in [
        "torch.linear(a, self.w([1024, 512])).relu() * torch.linear(a, self.w([1024, 512]).cos(), self.w([1024]))",
        "b, c = torch.linear(a, self.w([2048, 512]), self.w([2048])).chunk(2, -1)\nreturn b.relu() * c",
        "torch.addmm(self.w([2048]), a[0], self.w([512, 2048]))",
        "b = self.w([2049, 512])\nreturn torch.linear(a + torch.embedding(b, (a[:, :, 0] > 0).long()), b)",
    ] {
        let case = Case::new("1x1..8x512", body);
        let options = options("1x2..8x512", &["1x1x512"]);
        let sample = [randn(&[1, 4, 512])];
        case.compare(&options.prepare(case.file.path(), &sample).unwrap()).unwrap();
        let options = options.precision(Precision::Fp16).max_error(1.0);
        let bytes = options.convert(case.file.path(), &sample).unwrap().plan().len();
        assert!(bytes < 2 * (2 * 2048 * 512), "{body}: {bytes}");
    }
}
