//! What a user is told about a model that cannot be converted.

use tch2trt::{Error, Options, Precision};

use crate::support::{Case, fixture, line_of, randn};

fn refusal(name: &str) -> String {
    match Options::new().prepare(fixture(name), &[randn(&[1, 3, 8])]) {
        Err(Error::Unsupported(report)) => report.to_string(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

#[test]
fn one_report_names_every_operator_with_its_place() {
    let bessel = line_of("torch.special.bessel_j0");
    let exponential = line_of("torch.linalg.matrix_exp");
    let expected = format!(
        "2 operators have no converter\n  \
         aten::special_bessel_j0  2 nodes, first in encoder.filters.0 (fixtures.py:{bessel})  (f32[1, 3, 8])\n  \
         aten::linalg_matrix_exp  1 node in forward (fixtures.py:{exponential})                    (f32[1, 3, 3])\n\
         help: register one with #[tensorrt_converter(\"aten::special_bessel_j0\")]; see docs/converters.md"
    );
    assert_eq!(refusal("spectral.trace.pt"), expected);
    assert_eq!(refusal("spectral.script.pt"), expected);
}

#[test]
fn an_operator_that_libtorch_lacks_is_reported_with_the_rest() {
    for form in ["trace", "script"] {
        let report = refusal(&format!("extended.{form}.pt"));
        assert!(report.starts_with("2 operators cannot be converted\n  mine::twice"), "{report}");
        assert!(report.contains("aten::special_airy_ai"), "{report}");
    }
}

#[test]
fn nothing_fails_because_an_earlier_node_was_skipped() {
    for (shapes, body, expected) in [
        (
            "1..8x4",
            "(a.igamma(a) + a).view([len(a), 2, 2]).igammac(a.sum())",
            &["aten::igamma", "aten::igammac"][..],
        ),
        (
            "3x3",
            "torch.linalg_cholesky(a * 0)[0].relu().igamma(a)",
            &["aten::linalg_cholesky", "aten::igamma"],
        ),
        ("6", "y = a * 2\ny[1:].igamma_(a[1:])\nreturn y.igammac(a)", &["aten::igamma_", "aten::igammac"]),
    ] {
        let report = Case::new(shapes, body).refusal();
        assert_eq!(
            report.obstacles().iter().map(|obstacle| &*obstacle.op).collect::<Vec<_>>(),
            expected,
            "{report}"
        );
    }
}

#[test]
fn a_refusal_names_the_argument_or_mode() {
    let rows = [
        ("4", "torch.dropout(a, 0.5, True)", "`train` is true: either the model was saved before"),
        ("40x40", "a.inverse()", "must have a fixed number from 1 to 32"),
        ("1x1x1x1x1x1x1x2", "a[None] * 2", "TensorRT's limit is 8"),
        ("1..4x3", "a.squeeze()", "the rank of its result depends on whether a.size(0) is 1"),
        ("1..4x3", "a.unbind()", "the number of its results is a.size(0), and must be fixed"),
        ("1..4x3", "[x * 2 for x in a]", "a list whose length is known only at run time"),
        ("4", "a + torch.randperm(4)", "it is random, and an engine takes only uniform and normal noise"),
    ];
    let surprise = |(shapes, body, expected)| match Case::new(shapes, body).prepare(Precision::Fp32) {
        Err(Error::Unsupported(report)) if report.to_string().contains(expected) => None,
        other => Some(format!("{body}: {other:?}")),
    };
    let surprises: Vec<_> = rows.into_iter().filter_map(surprise).collect();
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

#[test]
fn an_error_in_the_builder_names_our_node() {
    let case = Case::new("2x8", "torch.linear(a.relu().exp(), self.w([8, 8])).sigmoid()");
    let error = case
        .options()
        .gpus([tch2trt::Gpu::Sm75])
        .convert(case.file.path(), &case.inputs(0.0))
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with("TensorRT cannot build aten::linear in forward: ") && error.contains("FP32 GEMM"),
        "{error}"
    );
}
