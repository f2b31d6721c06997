//! The guards of exported programs: an engine takes the sizes that they allow, and no others.

use tch::{IValue, Kind, Tensor};
use tch2trt::{Assumption, Conversion, Options, Samples};

use crate::exported::{check, failure, file, names, prepare, ranges};
use crate::support::randn;

fn takes(conversion: &Conversion, shapes: &[&[i64]]) -> bool {
    let feed = names(conversion.inputs()).into_iter().zip(shapes.iter().map(|shape| randn(shape)));
    conversion.evaluate(Samples::named(feed)).is_ok()
}

fn says(conversion: &Conversion, text: &str) -> bool {
    conversion.assumptions().iter().any(|assumption| assumption.to_string().contains(text))
}

#[test]
fn guards_reach_keyword_variadic_and_dataclass_arguments() {
    let conversion = check("keywords", &[], 1);
    assert_eq!(ranges(&conversion), [[1, 8], [2, 9], [1, 8]]);
    assert!(takes(&conversion, &[&[7], &[8], &[7]]));
    assert!(!takes(&conversion, &[&[7], &[7], &[7]]));
}

#[test]
fn an_ordering_holds_as_written_at_a_size_of_one() {
    for name in ["ordered", "ordered_strictly"] {
        let conversion = check(name, &[], 3);
        assert!(takes(&conversion, &[&[1], &[1]]) && !takes(&conversion, &[&[1], &[2]]));
        let message = failure(name, &["1..8", "2..7"]);
        assert!(message.contains("x.size(0) >= y.size(0)"), "{message}");
        assert!(message.contains("at their minimum, where x.size(0) is 1 and y.size(0) is 2"), "{message}");
    }
}

#[test]
fn stored_ranges_move_inwards_until_their_ends_meet_the_guards() {
    let even = check("even", &[], 3);
    assert_eq!(ranges(&even), [[2, 8]]);
    assert!(!takes(&even, &[&[5]]));
    assert!(says(&even, "x.size(0) is limited to 2..8, because the ends of a range must meet"));
    assert!(failure("even", &["1..8"]).contains("(x.size(0) % 2) != 1"));
}

#[test]
fn only_the_size_that_fails_at_one_starts_at_two() {
    let conversion = check("squeezed", &[], 2);
    assert_eq!(ranges(&conversion), [[2, 8], [1, 8]]);
    assert!(says(&conversion, "x.size(0) is limited to 2..8, because a size of 1 fails: aten::squeeze"));
    let assumed = conversion.assumptions().iter().filter_map(|assumption| match assumption {
        Assumption::SizeOfOne { size, .. } => Some(size),
        _ => None,
    });
    assert_eq!(assumed.collect::<Vec<_>>(), ["y.size(0)"]);
    assert!(says(&prepare("from_two", &[]).unwrap(), "no branch for x.size(0) below 2"));
    assert!(!says(&prepare("from_two", &["2..8x4"]).unwrap(), "no branch"));
}

#[test]
fn a_size_that_python_would_divide_by_zero_at_is_left_out() {
    assert_eq!(ranges(&check("reciprocal", &[], 2)), [[2, 8]]);
}

#[test]
fn a_size_may_be_the_sum_of_others_or_bounded_by_it() {
    let exact = check("step", &[], 3);
    assert_eq!(ranges(&exact), [[1, 8], [2, 16], [1, 8]]);
    assert!(!takes(&exact, &[&[2], &[6], &[3]]));
    assert!(exact.tried_sizes().unwrap().points.iter().any(|point| point[0] % 2 == 0 && point[0] < 8));

    for mask in ["1..99", "9", "4..12"] {
        let implied = check("step", &["1..8", mask, "1..8"], 3);
        assert!(says(&implied, "y.size(0) is limited to 2..16, because it follows from other sizes"));
    }

    let within = check("step_within", &["1..3..8", "4..9..20", "3..6..8"], 3);
    assert!(takes(&within, &[&[1], &[4], &[3]]));
    assert!(!takes(&within, &[&[2], &[4], &[3]]));
}

#[test]
fn the_sizes_of_all_layers_move_together_in_verification() {
    let shapes = [&["1..3..8", "2..9..40"][..], &["1..6..32"; 24]].concat();
    let tried = check("step_of_layers", &shapes, 2).tried_sizes().unwrap();
    assert!(tried.points.len() > 5, "{tried}");
}

#[test]
fn guards_with_floats_leave_a_picture_any_size() {
    let conversion = check("patches", &["1..3x1x8..16..2000x8..20..2000"], 3);
    assert!(conversion.network().requirements().len() < 5, "{:?}", conversion.network().requirements());
}

#[test]
fn floats_round_as_in_python() {
    // 100 * 0.29 is just under 29, and 23 / 20 is not above 1.15.
    let conversion = check("rounded", &["8..20..300x2..4..100"], 3);
    assert!(takes(&conversion, &[&[24, 20]]));
    assert!(!takes(&conversion, &[&[23, 20]]));
}

#[test]
fn a_guard_may_be_of_any_length() {
    let conversion = prepare("long_guard", &["1..5x4"]).unwrap();
    assert_eq!(ranges(&conversion), [[1, 5], [4, 4]]);
    let message = failure("long_guard", &["1..3..6x4"]);
    assert!(message.contains("x.size(0) % 2 + x.size(0) % 3") && message.len() < 400, "{message}");
}

#[test]
fn a_guard_that_cannot_be_read_fixes_its_sizes() {
    prepare("obscure", &["3x4"]).unwrap();
    let error = failure("obscure", &["1..8x4"]);
    assert!(error.contains("x.size(0) to be 3, for tch2trt cannot check `log("), "{error}");
    let frozen = prepare("obscure_bounded", &[]).unwrap();
    assert!(says(&frozen, "x.size(0) is frozen at 3, because the guard `log(x.size(0)) < 2` cannot be read"));
}

/// The only output for `length` ones and an integer, as a sum.
fn total(conversion: &Conversion, length: i64, integer: i64) -> tch2trt::Result<f64> {
    let ones = Tensor::ones([length], tch::kind::FLOAT_CPU);
    let outputs = conversion.evaluate(&[IValue::Tensor(ones), IValue::Int(integer)])?;
    Ok(outputs[0].1.sum(Kind::Double).double_value(&[]))
}

#[test]
fn a_dynamic_integer_is_an_input_whose_guards_are_checked() {
    let samples = [IValue::Tensor(randn(&[9])), IValue::Int(981)];
    for samples in [Samples::generated(), (&samples).into(), (&samples[..1]).into()] {
        let conversion = Options::new().prepare(file("timestep.pt2"), samples).unwrap();
        conversion.build().unwrap();
        assert_eq!(conversion.inputs()[1].to_string(), "i64[]");
        assert_eq!(total(&conversion, 9, 500).unwrap(), 9.0 * (500.0 + 71.0));
        let message = total(&conversion, 9, 5).unwrap_err().to_string();
        assert!(message.contains("requires y to be at least 6"), "{message}");
    }
}

#[test]
fn a_dynamic_integer_shapes_a_tensor_if_something_bounds_it() {
    let bounded = prepare("bounded_integer", &[]).unwrap();
    bounded.build().unwrap();
    assert_eq!(total(&bounded, 9, 20).unwrap(), 9.0 * 190.0);
    assert!(total(&bounded, 9, 21).is_err());

    let tied = prepare("integer_is_a_size", &["2..30"]).unwrap();
    tied.build().unwrap();
    assert!(tied.tried_sizes().unwrap().points.len() > 3);
    assert_eq!(total(&tied, 5, 5).unwrap(), 10.0);
    assert!(total(&tied, 5, 6).is_err());

    let unbounded = prepare("unbounded_integer", &[]).unwrap();
    assert_eq!(names(unbounded.inputs()), ["x"]);
    assert!(says(&unbounded, "y is frozen at 9") && says(&unbounded, "--capacity"));
    assert!(total(&unbounded, 9, 9).is_ok() && total(&unbounded, 9, 10).is_err());
}
