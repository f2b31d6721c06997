//! Programs from `torch.export`, against what the eager model computed in Python.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tch::{Kind, Tensor};
use tch2trt::tensorrt::manifest::{Size, TensorSpec};
use tch2trt::{Conversion, Error, Options, Precision, Samples, tensor_files};

use crate::support::{agree, python, randn, root};

/// A file that `tests/exported.py` writes.
pub fn file(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("exported");
        let status = Command::new(python()).arg(root().join("tests/exported.py")).arg(&folder).status();
        assert!(status.expect("run `make python-tools` first").success());
        folder
    });
    FOLDER.join(name)
}

pub fn prepare(name: &str, shapes: &[&str]) -> tch2trt::Result<Conversion> {
    let options = shapes.iter().fold(Options::new(), |options, shape| options.shape(shape.parse().unwrap()));
    options.prepare(file(&format!("{name}.pt2")), Samples::generated())
}

pub fn failure(name: &str, shapes: &[&str]) -> String {
    prepare(name, shapes).unwrap_err().to_string()
}

fn in_order(name: &str) -> Vec<Tensor> {
    let mut tensors = tensor_files::load(file(name)).unwrap();
    tensors.sort_by_key(|(position, _)| position.parse::<usize>().unwrap());
    tensors.into_iter().map(|(_, x)| x).collect()
}

/// Converts and builds a program, and compares it on the first `calls` that were recorded.
#[track_caller]
pub fn check(name: &str, shapes: &[&str], calls: usize) -> Conversion {
    let conversion = prepare(name, shapes).unwrap();
    for call in 0..calls {
        let feed = names(conversion.inputs()).into_iter().zip(in_order(&format!("{name}.{call}.feed")));
        let got: Vec<_> =
            conversion.evaluate(Samples::named(feed)).unwrap().into_iter().map(|(_, x)| x).collect();
        if let Err(why) = agree(&got, &in_order(&format!("{name}.{call}.expected"))) {
            panic!("{name}, call {call}: {why}");
        }
    }
    conversion.build().unwrap();
    conversion
}

pub fn names(tensors: Vec<TensorSpec>) -> Vec<String> {
    tensors.into_iter().map(|spec| spec.name).collect()
}

/// The smallest and largest size of each axis of each input.
pub fn ranges(conversion: &Conversion) -> Vec<[i64; 2]> {
    let range = |size| match size {
        Size::Fixed(size) => [size; 2],
        Size::Dynamic { min, max, .. } => [min, max],
    };
    conversion.inputs().into_iter().flat_map(|spec| spec.shape).map(range).collect()
}

/// Its name also makes a first entry of the length that confuses a search for the archive's start.
#[test]
fn parameters_buffers_and_constants_are_read() {
    check("stateful", &[], 3);
}

#[test]
fn keyword_and_nested_arguments_keep_their_names() {
    let conversion = check("nested", &[], 2);
    assert_eq!(names(conversion.inputs()), ["pair.0", "pair.1.0", "table.gain", "shift"]);
    assert_eq!(names(conversion.outputs()), ["output.sum", "output.parts.0", "output.parts.1.0"]);
}

#[test]
fn the_stored_samples_serve_when_none_are_given() {
    // Only the stored sample is large enough to overflow fp16.
    let overflows = |samples: Samples| {
        Options::new()
            .precision(Precision::Fp16)
            .prepare(file("large.pt2"), samples)
            .unwrap()
            .overflows()
            .len()
    };
    assert_eq!([overflows(Samples::generated()), overflows((&[randn(&[2, 4])]).into())], [1, 0]);
}

#[test]
fn bounded_ranges_are_the_default_and_take_a_batch_of_one() {
    assert_eq!(ranges(&check("from_two", &[], 3)), [[1, 8], [4, 4]]);
    assert_eq!(ranges(&check("from_three", &[], 1)), [[3, 8], [4, 4]]);
    assert_eq!(ranges(&check("from_two", &["2..5x4"], 1)), [[2, 5], [4, 4]]);
}

#[test]
fn an_unbounded_size_is_fixed_unless_it_is_given_a_range() {
    assert_eq!(ranges(&check("unbounded", &[], 1)), [[3, 3], [4, 4]]);
    assert_eq!(ranges(&check("unbounded", &["1..100x4"], 3)), [[1, 100], [4, 4]]);
}

#[test]
fn shapes_that_a_program_was_not_exported_for_are_turned_down() {
    for (name, shape, expected) in [
        ("from_two", "1..9x4", "x.size(0) to be at most 8"),
        ("from_three", "2..8x4", "x.size(0) to be at least 3"),
        ("fixed", "1..8x4", "x.size(0) to be 3 (export it with `dynamic_shapes`"),
        ("fixed", "3x4x1", "`x` to have rank 2"),
        ("fixed", "3x4:f16", "the program was exported for f32"),
    ] {
        let message = failure(name, &[shape]);
        assert!(message.contains(expected), "{name} at {shape}: {message}");
    }
}

#[test]
fn sizes_may_follow_from_others() {
    let conversion = check("related", &[], 3);
    assert_eq!(ranges(&conversion), [[1, 6], [4, 9], [2, 12]]);
    assert!(conversion.evaluate(&[randn(&[3, 5]), randn(&[8])]).is_err());
}

#[test]
fn the_branch_that_export_took_limits_the_range() {
    check("branching", &["5..9"], 2);
    let message = failure("branching", &["4..9"]);
    assert!(message.contains("x.size(0) to be at least 5"), "{message}");
}

#[test]
fn an_assertion_on_sizes_holds_for_the_engine() {
    let conversion = check("checked", &["6..12"], 2);
    assert!(conversion.evaluate(&[randn(&[10])]).is_err());
    assert!(failure("checked", &["10"]).contains("the exported program requires"));
}

#[test]
fn no_grad_and_autocast_regions_keep_their_types() {
    for name in ["regions", "regions_decomposed"] {
        let outputs = check(name, &[], 3).evaluate(&[randn(&[2, 4])]).unwrap();
        assert_eq!([outputs[0].1.kind(), outputs[1].1.kind()], [Kind::Half, Kind::Float]);
    }
}

#[test]
fn layers_convert_whole_and_decomposed() {
    check("layers", &["1..8x3x8x8"], 3);
    check("layers_decomposed", &["1..8x3x8x8"], 3);
}

#[test]
fn a_float_is_read_to_its_last_digit() {
    check("lowest", &[], 1);
}

#[test]
fn the_experts_of_the_transformers_library_convert() {
    check("experts", &[], 3);
}

#[test]
fn aliases_convert_under_their_own_names() {
    check("fixed", &[], 2);
}

#[test]
fn as_strided_reads_the_storage_or_is_refused() {
    check("strided", &[], 2);
    let Err(Error::Unsupported(report)) = prepare("strided_part", &[]) else { panic!("it was not refused") };
    assert_eq!(report.obstacles()[0].op, "aten::as_strided");
}

#[test]
fn a_buffer_that_a_program_changes_is_state() {
    for name in ["counting", "counting_decomposed"] {
        let conversion = prepare(name, &[]).unwrap();
        assert_eq!(conversion.build().unwrap().manifest().state[0].name, "calls");
    }
}

#[test]
fn a_refusal_names_the_module_and_the_line() {
    let Err(Error::Unsupported(report)) = prepare("spectral", &[]) else { panic!("it was not refused") };
    let first = &report.obstacles()[0];
    assert_eq!((&*first.op, &*first.module), ("aten::special_bessel_j0", "1"));
    assert!(first.source.as_ref().unwrap().starts_with("exported.py:"), "{first:?}");
}

#[test]
fn an_unknown_schema_version_is_named() {
    let message = failure("future", &[]);
    assert!(message.contains("it has schema version 99.1, and this program reads 8.x"), "{message}");
}

#[test]
fn the_kind_of_file_is_told_from_its_content() {
    std::fs::copy(file("fixed.pt2"), file("misnamed.pt")).unwrap();
    let conversion = Options::new().prepare(file("misnamed.pt"), Samples::generated()).unwrap();
    assert_eq!(ranges(&conversion), [[3, 3], [4, 4]]);
}

#[test]
fn branches_loops_and_sizes_may_depend_on_the_data() {
    check("deciding", &[], 3);
    check("choosing", &[], 3);
}
