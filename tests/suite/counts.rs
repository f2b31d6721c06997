//! Capacities, counts and the status, as an engine's user meets them.

use tch::Tensor;
use tch2trt::tensorrt::triton::write_entry;
use tch2trt::{Engine, Precision};

use crate::support::Case;

fn floats(values: &[f32]) -> [Tensor; 1] {
    [Tensor::from_slice(values)]
}

#[test]
fn the_manifest_and_triton_have_the_counts() {
    let folder = tempfile::tempdir().unwrap();
    let conversion = Case::new("1..6x2", "a[a[:, 0] > 0].t(), a").prepare(Precision::Fp32).unwrap();
    conversion.build().unwrap().save(folder.path().join("e")).unwrap();
    let engine = Engine::load(folder.path().join("e")).unwrap();
    let outputs: Vec<_> =
        engine.manifest().outputs.iter().map(|spec| format!("{} {spec}", spec.name)).collect();
    assert_eq!(outputs, ["output.0 f32[2, 6]", "output.1 f32[1..6, 2]", "output.0.count.1 i64[]"]);
    let count = &engine.manifest().padding.counts[0];
    assert_eq!((&*count.output, count.axis, &*count.count), ("output.0", 1, "output.0.count.1"));

    let entry = write_entry(&engine, folder.path(), "m", &Default::default()).unwrap();
    let config = std::fs::read_to_string(folder.path().join("m/config.pbtxt")).unwrap();
    assert!(
        entry.max_batch_size == 0
            && config.contains("name: \"output.0.count.1\"\n  data_type: TYPE_INT64\n  dims: [1]")
    );
}

#[test]
fn padding_is_zeros_and_trimming_removes_it() {
    let conversion = Case::new("4", "a[a > 0] + 1").prepare(Precision::Fp32).unwrap();
    let feed = floats(&[-1.0, 2.0, -3.0, 4.0]);
    let raw = tch2trt::__private::evaluate(conversion.network(), &feed).unwrap();
    assert_eq!(raw, [Tensor::from_slice(&[3.0_f32, 5.0, 0.0, 0.0]), Tensor::from(2_i64)]);
    assert_eq!(conversion.evaluate(&feed).unwrap(), [("output".into(), Tensor::from_slice(&[3.0_f32, 5.0]))]);
    assert_eq!(conversion.evaluate(&floats(&[-1.0; 4])).unwrap()[0].1.size(), [0]);
}

#[test]
fn exceeding_a_capacity_is_reported() {
    let case = Case::new("4", "a[a > 0]");
    let conversion =
        case.options().capacity(2).prepare(case.file.path(), &floats(&[1.0, -1.0, -1.0, 1.0])).unwrap();
    assert_eq!(conversion.build().unwrap().manifest().outputs[0].to_string(), "f32[2]");
    let error = conversion.evaluate(&floats(&[1.0, 1.0, -1.0, 1.0])).unwrap_err();
    assert!(matches!(error, tch2trt::Error::TensorRt(tch2trt::tensorrt::Error::Check(_))));
    assert!(
        error.to_string().contains("aten::index in forward: a size exceeds the capacity of 2"),
        "{error}"
    );
}

#[test]
fn a_size_with_no_bound_needs_the_option() {
    let case = Case::new("4", "torch.arange(int(a.abs().sum())) * a[0]");
    assert!(case.refusal().to_string().contains("give a limit with --capacity"));
    let conversion = case.options().capacity(8).prepare(case.file.path(), &case.inputs(0.4)).unwrap();
    case.compare(&conversion).unwrap();
    conversion.build().unwrap();
}

#[test]
fn counts_that_must_be_equal_are_checked() {
    let case = Case::new("4", "a[a > 0] + a[a < 0]");
    let conversion = case.options().prepare(case.file.path(), &floats(&[1.0, -1.0, -2.0, 3.0])).unwrap();
    conversion.verify().unwrap();
    assert!(
        conversion
            .evaluate(&floats(&[1.0, 1.0, 1.0, -1.0]))
            .unwrap_err()
            .to_string()
            .contains("sizes do not fit")
    );
}

#[test]
fn a_layer_that_would_read_the_padding_is_refused() {
    let report = Case::new("1x1x9", "torch.upsample_linear1d(a[:, :, a[0, 0] > -1], [4], False)")
        .refusal()
        .to_string();
    assert!(
        report.contains("aten::upsample_linear1d") && report.contains("whose size depends on the data"),
        "{report}"
    );
}

#[test]
fn weights_are_cropped_along_any_axis() {
    let all = tch2trt::network::Weights::from_values(tch2trt::DType::I32, &[2, 3], 0..6).unwrap();
    let values = |axis, length| {
        all.cropped(axis, length).unwrap().values().map(|value| value.to_i64()).collect::<Vec<_>>()
    };
    assert_eq!([values(0, 1), values(1, 2), values(1, 0)], [vec![0, 1, 2], vec![0, 1, 3, 4], vec![]]);
    assert!(all.cropped(1, 4).is_err());
}
