//! Programs that older versions of PyTorch saved, from `tests/versions/write.py`.

use tch::Tensor;
use tch::kind::FLOAT_CPU;
use tch2trt::{Assumption, Conversion, Options, Samples};

use crate::exported::names;
use crate::support::{agree, root};

fn prepare(version: &str, options: Options) -> Conversion {
    options.prepare(root().join(format!("tests/versions/{version}.pt2")), Samples::generated()).unwrap()
}

fn with_batches() -> Options {
    Options::new().shape("x=2..8x3".parse().unwrap())
}

#[test]
fn pickled_weights_constants_and_samples_are_read() {
    let x = Tensor::arange(15, FLOAT_CPU).view([5, 3]);
    let shift = Tensor::from_slice(&[1_f32, 2.0, 3.0]);
    let weight = Tensor::arange(9, FLOAT_CPU).view([3, 3]);
    let strided = Tensor::arange(12, FLOAT_CPU).view([3, 4]).tr().narrow(0, 1, 3);
    let expected = [
        x.matmul(&weight).matmul(&strided).matmul(&weight) * Tensor::from_slice(&[0.5_f32, -2.0, 3.0]),
        Tensor::from_slice(&[1.0, f32::NEG_INFINITY, 3.0]),
    ];
    let inputs = [x, shift];
    for version in ["2.6", "2.7", "2.8"] {
        let conversion = prepare(version, with_batches());
        assert_eq!(names(conversion.inputs()), ["x", "shift"]);
        assert_eq!(names(conversion.outputs()), ["output.y", "output.masked"]);
        let is_generated = |each: &Assumption| matches!(each, Assumption::GeneratedSamples { .. });
        assert!(!conversion.assumptions().iter().any(is_generated), "{version}");
        let got: Vec<_> = conversion.evaluate(&inputs).unwrap().into_iter().map(|(_, y)| y).collect();
        agree(&got, &expected).unwrap();
        conversion.build().unwrap();
    }
}

#[test]
fn a_size_that_may_have_had_guards_is_an_assumption() {
    let unguarded = |version: &str, options: Options| -> Vec<String> {
        let size = |assumption: &Assumption| match assumption {
            Assumption::UnrecordedGuards { size, .. } => Some(size.clone()),
            _ => None,
        };
        prepare(version, options).assumptions().iter().filter_map(size).collect()
    };
    for version in ["2.6", "2.8"] {
        assert_eq!(unguarded(version, with_batches()), ["x.size(0)"]);
        // With no range, the size is frozen at the one that was traced.
        assert!(unguarded(version, Options::new()).is_empty());
    }
    // This one has a named `Dim`.
    assert!(unguarded("2.7", with_batches()).is_empty());
}
