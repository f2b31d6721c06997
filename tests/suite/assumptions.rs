//! What a conversion says that it assumed, and the sizes that it was verified at.

use tch::nn::VarStore;
use tch::{Device, Tensor};
use tch2trt::{Assumption, Model, Options, Precision, Samples};

use crate::command::Folder;
use crate::exported::file;
use crate::support::{Case, fixture, randn};

/// What may have been a size in a trace of 12 rows, or `None` if there is no warning.
fn suspects(shape: &str, forward: fn(&Tensor, f64) -> Tensor) -> Option<Vec<String>> {
    let samples = [randn(&[12, 5])];
    let trace = |x: &[Tensor]| vec![forward(&x[0], x[0].size()[0] as f64)];
    let model = Model::trace(&VarStore::new(Device::Cpu), &samples, trace).unwrap();
    let conversion = Options::new().shape(shape.parse().unwrap()).prepare(model, &samples).unwrap();
    conversion.assumptions().iter().find_map(|assumption| match assumption {
        Assumption::TracedSizes { suspects, .. } => {
            Some(suspects.iter().map(|each| each.formula.clone()).collect())
        }
        _ => None,
    })
}

#[test]
fn the_constants_of_a_trace_that_follow_from_a_size_are_pointed_at() {
    type Row = (fn(&Tensor, f64) -> Tensor, &'static str);
    let rows: [Row; 6] = [
        (|x, n| x / n, "N"),
        (|x, n| x * (1.0 / n) + 3.5, "1 / N"),
        (|x, n| x / n.sqrt(), "sqrt(N)"),
        (|x, n| x / (n - 1.0), "N - 1"),
        (|x, n| x * (0.5 / n), "0.5 / N"),
        (|x, n| x.sum(None) / (n * 5.0), "5 * N"),
    ];
    for (forward, formula) in rows {
        let found = suspects("1..40x5", forward).unwrap();
        assert!(found.len() == 1 && formula.split('N').all(|part| found[0].contains(part)), "{found:?}");
        assert!(found[0].contains(".size(0)"));
    }
    assert_eq!(suspects("1..40x5", |x, _| x.softmax(1, None) * 3.5), Some(Vec::new()));
    assert_eq!(suspects("12x5", |x, n| x / n), None);
}

#[test]
fn the_command_warns_of_a_trace_and_not_of_a_script() {
    let folder = Folder::with("4", "a / len(a)");
    std::fs::copy(fixture("length.pt"), folder.path("length.pt")).unwrap();
    let traced = folder.run("check length.pt --shape 1..12..40");
    assert!(traced.stderr.contains("12 at aten::div in forward (fixtures.py:"), "{}", traced.stderr);
    assert!(traced.stderr.contains("torch.export") && traced.succeeds().contains("assumed the trace"));
    let scripted = folder.run("check model.pt --shape 1..12..40");
    assert_eq!((scripted.status, &*scripted.stderr), (0, ""));
}

#[test]
fn the_summary_says_what_was_frozen_generated_narrowed_and_tried() {
    let folder = Folder::with("4", "a * (len(a) / 3)");
    let summary = folder.run("convert model.pt --shape 1..6..9:f64 -o engine").succeeds().to_owned();
    for line in [
        "samples samples were generated for `a`",
        "types   the input `a` is narrowed from f64 to f32",
        "types   Python's arithmetic on floats, as for aten::mul",
        "tried   a.size(0) = 6, 1, 4, 5, 9",
    ] {
        assert!(summary.contains(line), "{summary}");
    }
    std::fs::copy(file("unbounded.pt2"), folder.path("unbounded.pt2")).unwrap();
    let summary = folder.run("convert unbounded.pt2 -o engine").succeeds().to_owned();
    assert!(
        summary.contains("x.size(0) is frozen at 3, because it was exported with no maximum"),
        "{summary}"
    );
    assert!(!summary.contains("generated") && !summary.contains("tried"), "{summary}");
}

#[test]
fn stored_samples_are_cropped_or_repeated_for_a_shape() {
    for shape in [None, Some("1x4"), Some("1..50x4")] {
        let options = Options::new().precision(Precision::Fp16);
        let options = shape.into_iter().fold(options, |options, shape| options.shape(shape.parse().unwrap()));
        let conversion = options.prepare(file("large_dynamic.pt2"), Samples::generated()).unwrap();
        // Only the stored sample is large enough to overflow fp16.
        assert_eq!(conversion.overflows().len(), 1);
        let is_resized = |each: &Assumption| matches!(each, Assumption::ResizedSamples { .. });
        assert_eq!(conversion.assumptions().iter().any(is_resized), shape.is_some());
    }
}

#[test]
fn samples_are_generated_if_cropping_the_stored_ones_spoils_them() {
    let options = Options::new().shape("2..5".parse().unwrap());
    let conversion = options.prepare(file("indexed.pt2"), Samples::generated()).unwrap();
    conversion.verify().unwrap();
    assert_eq!(conversion.assumptions()[0].to_string(), "samples were generated for `x`, `y`");
}

#[test]
fn verification_tries_odd_and_even_sizes_and_the_largest_if_that_is_quick() {
    let tried = |shapes: &str, body: &str| {
        let case = Case::new(shapes, body);
        let conversion = case.options().prepare(case.file.path(), &case.inputs(0.0001)).unwrap();
        conversion.verify().unwrap();
        conversion.tried_sizes().unwrap()
    };
    let small = tried("4..40x4..40", "a.t() * 2");
    for parities in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        let has = |point: &Vec<i64>| [point[0] % 2, point[1] % 2] == parities && point[0] != point[1];
        assert!(small.points.iter().any(has), "{small}");
    }
    assert!(small.points.contains(&vec![40, 40]) && !small.lacks_largest);

    let large = tried("1..100000x8", "(a @ a.t()).sum(1)");
    assert!(large.lacks_largest && large.points.iter().all(|point| point[0] < 100_000), "{large}");

    let even = tried("4..40", "a.view([2, -1])");
    assert!(even.points.len() > 3 && even.points.iter().all(|point| point[0] % 2 == 0), "{even}");
}
