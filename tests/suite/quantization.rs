//! Quantization: our own, and that of models which come with it.

use std::fs;

use tch::{CModule, Tensor};
use tch2trt::network::{Layer, Network};
use tch2trt::{Conversion, DType, Error, Gpu, Options, Precision, Samples, Scheme, tensor_files};

use crate::command::Folder;
use crate::round_trip::round_trip;
use crate::support::{Case, agree, fixture, randn};

const SCHEMES: [Scheme; 4] = [Scheme::Int8, Scheme::Fp8, Scheme::Int8Weights, Scheme::Int4Weights];
const PICTURE: [i64; 3] = [3, 8, 8];

fn pictures(rows: i64) -> Tensor {
    randn(&[&[rows], &PICTURE[..]].concat())
}

fn calibrated(scheme: Scheme) -> Options {
    let batches = || (0..5).map(|_| Samples::from(&[pictures(12)]));
    Options::new().shape("1..8x3x8x8".parse().unwrap()).quantize(scheme).calibration_from(batches)
}

fn prepare(options: Options) -> Conversion {
    options.prepare(fixture("quantizable.pt"), &[pictures(4)]).unwrap()
}

fn count(network: &Network, is_wanted: fn(&Layer) -> bool) -> usize {
    network.nodes().iter().filter(|node| is_wanted(&node.layer)).count()
}

fn decibels(conversion: &Conversion, name: &str, x: Tensor) -> f64 {
    let expected = CModule::load(fixture(name)).unwrap().forward_ts(&[&x]).unwrap();
    let got = conversion.evaluate(&[x]).unwrap().remove(0).1;
    20.0 * (expected.norm() / (got - &expected).norm()).log10().double_value(&[])
}

/// One for each scheme.
pub fn networks() -> Vec<Network> {
    SCHEMES.map(|scheme| prepare(calibrated(scheme)).network().clone()).into()
}

#[test]
fn each_scheme_is_as_good_as_its_type() {
    for (scheme, least) in SCHEMES.into_iter().zip([30.0, 20.0, 35.0, 14.0]) {
        for precision in [Precision::Fp32, Precision::Fp16] {
            let conversion = prepare(calibrated(scheme).precision(precision));
            let measured = decibels(&conversion, "quantizable.pt", pictures(8));
            let report = conversion.quantization().unwrap();
            assert!((least..60.0).contains(&measured), "{scheme} in {precision}: {measured}");
            round_trip(conversion.network()).unwrap();
            assert_eq!(conversion.build().unwrap().manifest().quantization.as_ref(), Some(report));
        }
    }
}

#[test]
fn the_report_is_of_the_batch_that_was_held_out() {
    let folder = tempfile::tempdir().unwrap();
    let last = pictures(8);
    for (name, x) in [("0.safetensors", pictures(8)), ("1.safetensors", last.copy())] {
        tensor_files::save(folder.path().join(name), &[("x".into(), x)]).unwrap();
    }
    let options = Options::new().shape("1..8x3x8x8".parse().unwrap()).calibration(folder.path());
    let conversion = prepare(options.quantize(Scheme::Int8));
    let report = conversion.quantization().unwrap();
    let measured = decibels(&conversion, "quantizable.pt", last);
    assert!((report.decibels - measured).abs() < 0.1 && report.is_held_out, "{report:?}: {measured}");
}

#[test]
fn a_bias_takes_out_the_shift_that_rounded_weights_give() {
    for (shape, body) in [
        ("8x64", "torch.linear(a, self.w([16, 64]), self.w([16]))"),
        ("8x4x4x4", "torch.conv2d(a, self.w([6, 2, 3, 3]), None, [1, 1], [0, 0], [1, 1], 2)"),
    ] {
        let case = Case::new(shape, body);
        let x = case.inputs(0.0).remove(0) / 100 + 1;
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("a.safetensors");
        tensor_files::save(&file, &[("a".into(), x.copy())]).unwrap();
        let plain = Options::new().quantize(Scheme::Int8Weights).max_error(1.0);
        let [plain, corrected] = [plain.clone(), plain.calibration(&file)]
            .map(|options| options.prepare(case.file.path(), &[x.copy()]).unwrap())
            .map(|conversion| conversion.quantization().unwrap().decibels);
        assert!(corrected > plain + 20.0, "{body}: {plain} and {corrected}");
    }
}

#[test]
fn a_skip_connection_shares_the_quantizer_of_its_block() {
    let conversion = prepare(calibrated(Scheme::Int8).max_error(1.0));
    let network = conversion.network();
    assert_eq!(count(network, |layer| matches!(layer, Layer::Quantize { .. })), 5);
    let is_rounded =
        |x| network.producer(x).is_some_and(|node| matches!(node.layer, Layer::Dequantize { .. }));
    let mut additions = network.nodes().iter().filter(|node| node.origin.op == "aten::add");
    assert!(additions.any(|node| node.inputs.iter().any(is_rounded)), "{network}");
}

#[test]
fn smoothing_saves_a_product_from_an_outlying_channel() {
    let outlying = |rows| {
        randn(&[rows, 64])
            * Tensor::arange(64, tch::kind::FLOAT_CPU).eq(0).multiply_scalar(300).g_add_scalar(1)
    };
    let options = Options::new().quantize(Scheme::Int8).max_error(1.0);
    let options = options.calibration_from(move || [Samples::from(&[outlying(512)])]);
    let conversion = options.prepare(fixture("outlying.pt"), &[outlying(64)]).unwrap();
    assert!(decibels(&conversion, "outlying.pt", outlying(64)) > 30.0);
}

#[test]
fn the_costliest_layers_are_kept_until_the_limit_holds() {
    let all = prepare(calibrated(Scheme::Int8).max_error(1.0)).quantization().unwrap().clone();
    assert_eq!((all.share, all.kept.len()), (1.0, 0));
    let limit = all.error / 3.0;
    let some = prepare(calibrated(Scheme::Int8).max_error(limit)).quantization().unwrap().clone();
    assert!(some.error <= limit && !some.kept.is_empty() && some.share < 1.0, "{some:?}");
}

#[test]
fn fp8_is_only_for_the_gpus_that_have_it() {
    assert_eq!(prepare(calibrated(Scheme::Fp8)).build().unwrap().manifest().gpus, ["sm89", "sm120", "sm121"]);
    let old = calibrated(Scheme::Fp8).gpus([Gpu::Sm86]).prepare(fixture("quantizable.pt"), &[pictures(4)]);
    assert!(old.unwrap_err().to_string().contains("sm86 has no fp8"));
}

#[test]
fn fake_quantization_keeps_its_scales_unless_it_has_a_zero_point() {
    let weights = "torch.fake_quantize_per_channel_affine(self.w([4, 6]), self.w([4]).abs() / 50, torch.zeros([4], dtype=3), 0, -127, 127)";
    for (zero, range, quantizers) in
        [(0, "-128, 127", 1), (128, "0, 255", 1), (0, "-7, 7", 1), (30, "0, 255", 0)]
    {
        let body = format!(
            "torch.linear(torch.fake_quantize_per_tensor_affine(a, 0.125, {zero}, {range}), {weights})"
        );
        let case = Case::new("1..4x6", &body);
        case.check().unwrap();
        let network = case.prepare(Precision::Fp32).unwrap().network().clone();
        assert_eq!(count(&network, |layer| matches!(layer, Layer::Quantize { .. })), quantizers, "{network}");
        let constants = network.nodes().iter().filter(|node| node.inputs.is_empty());
        assert_eq!(constants.filter(|node| node.outputs[0].dtype() == DType::I8).count(), 1, "{network}");
    }
}

fn folder() -> Folder {
    let folder = Folder(tempfile::tempdir().unwrap());
    fs::copy(fixture("quantizable.pt"), folder.path("model.pt")).unwrap();
    fs::create_dir(folder.path("data")).unwrap();
    for name in ["a", "b"] {
        tensor_files::save(folder.path(&format!("data/{name}.safetensors")), &[("x".into(), pictures(6))])
            .unwrap();
    }
    tensor_files::save(folder.path("feed"), &[("x".into(), pictures(4))]).unwrap();
    folder
}

const INT8: &str = "model.pt --shape 4x3x8x8 --precision fp16 --quantize int8";

#[test]
fn saved_scales_give_the_same_network() {
    let folder = folder();
    let outcome = folder.run(&format!("convert {INT8} --calibration data --save-scales scales -o e"));
    let summary = outcome.succeeds();
    assert!(
        summary.contains("% of the quantizable weights") && summary.contains("calibration did not use"),
        "{summary}"
    );
    folder.run(&format!("eval {INT8} --calibration data --feed feed --save first")).succeeds();
    folder.run(&format!("eval {INT8} --scales scales --feed feed --save second")).succeeds();
    let [first, second] =
        ["first", "second"].map(|name| tensor_files::load(folder.path(name)).unwrap().remove(0).1);
    agree(&[first], &[second]).unwrap();
    let other =
        folder.run("eval model.pt --shape 4x3x8x8 --quantize fp8 --scales scales --feed feed --save third");
    assert!(other.stderr.contains("holds no scales for fp8"), "{}", other.stderr);

    // Format 1 is the same file without the weights' fingerprints.
    let mut old = tensor_files::load(folder.path("scales")).unwrap();
    old.retain(|(name, _)| !name.ends_with(":fingerprint"));
    old.iter_mut().filter(|(name, _)| name == "int8").for_each(|(_, format)| *format = Tensor::from(1_i64));
    tensor_files::save(folder.path("old"), &old).unwrap();
    folder.run(&format!("eval {INT8} --scales old --feed feed --save third")).succeeds();
    assert_eq!(fs::read(folder.path("third")).unwrap(), fs::read(folder.path("second")).unwrap());
}

#[test]
fn a_quantization_that_is_mostly_noise_fails_unless_a_limit_allows_it() {
    let weights = "(self.w([128, 128]) * 1e3).sin() / 8";
    let folder = Folder::with("8x128", &format!("(torch.linear(a, {weights}) * 100).sin()"));
    let convert = "convert model.pt --shape 8x128 --quantize int4-weights -o e";
    folder.run(convert).fails(1, "where 12 dB are needed");
    assert_eq!(folder.files(), ["model.pt"]);
    folder.run(&format!("{convert} --max-error 50%")).fails(0, "so none is quantized");
}

#[test]
fn bad_calibration_data_is_named() {
    let folder = folder();
    fs::create_dir(folder.path("nothing")).unwrap();
    fs::write(folder.path("blank"), "").unwrap();
    let files = [
        ("wide", randn(&[4, 3, 8, 9])),
        ("none", pictures(0)),
        ("few", pictures(3)),
        ("nan", pictures(4).log()),
    ];
    for (name, x) in files {
        tensor_files::save(folder.path(name), &[("x".into(), x)]).unwrap();
    }
    for (name, cause) in [
        ("nothing", "holds no"),
        ("missing", "cannot read"),
        ("blank", "cannot read"),
        ("wide", "must be f32[4, 3, 8, 8]"),
        ("none", "is empty"),
        ("few", "too few rows"),
        ("nan", "NaN"),
    ] {
        let outcome = folder.run(&format!("convert {INT8} --calibration {name} -o e"));
        assert!(
            outcome.status == 1 && outcome.stderr.contains(name) && outcome.stderr.contains(cause),
            "{}",
            outcome.stderr
        );
    }
    assert!(folder.run(&format!("convert {INT8} -o e")).stderr.contains("the samples are generated"));
}

#[test]
fn a_model_with_nothing_to_quantize_is_an_error() {
    let case = Case::new("2x3", "a.relu()");
    let outcome = case.options().quantize(Scheme::Int4Weights).prepare(case.file.path(), &case.inputs(0.0));
    assert!(matches!(outcome, Err(Error::Inputs(message)) if message.contains("nothing to quantize")));
}
