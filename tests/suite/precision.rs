//! fp16 and bf16, and what verification makes of them.

use tch::{CModule, IValue, Kind, Tensor};
use tch2trt::network::Layer;
use tch2trt::{Conversion, DType, Error, Options, PinReason, Precision};

use crate::command::Folder;
use crate::support::{Case, tensors};

/// The types of the layers that `wanted` picks.
fn types(conversion: &Conversion, wanted: fn(&Layer) -> bool) -> Vec<DType> {
    let nodes = conversion.network().nodes().iter().filter(|node| wanted(&node.layer));
    nodes.map(|node| node.outputs[0].dtype()).collect()
}

fn products(conversion: &Conversion) -> Vec<DType> {
    types(conversion, |layer| matches!(layer, Layer::MatMul { .. } | Layer::Convolution { .. }))
}

fn half(case: &Case) -> Options {
    case.options().precision(Precision::Fp16)
}

fn reasons(conversion: &Conversion) -> Vec<PinReason> {
    conversion.pins().iter().map(|pin| pin.reason).collect()
}

/// The first outputs of the conversion and of libtorch.
fn results(case: &Case, conversion: &Conversion, feed: &[Tensor]) -> [Tensor; 2] {
    let inputs: Vec<_> = feed.iter().map(|x| IValue::Tensor(x.copy())).collect();
    let expected = CModule::load(case.file.path()).unwrap().forward_is(&inputs).unwrap();
    [conversion.evaluate(feed).unwrap().swap_remove(0).1, tensors(expected).swap_remove(0)]
}

/// The largest difference from libtorch on `feed`, as a share of the largest value. It is NaN if any value is.
fn error_on(case: &Case, conversion: &Conversion, feed: &[Tensor]) -> f64 {
    let [got, expected] = results(case, conversion, feed);
    ((got - &expected).abs().max() / expected.abs().max()).double_value(&[])
}

#[test]
fn the_weights_are_halved_and_the_interface_is_not() {
    let body = "torch.linear(torch.embedding(self.w([2000, 1000]), a), self.w([1000, 2000]).t()).relu()";
    let case = Case::new("2x4:i64", body);
    let size = |precision| {
        // These weights nearly cancel, which costs bf16 more than the default limit.
        let options = case.options().precision(precision).max_error(0.5);
        let engine = options.convert(case.file.path(), &case.inputs(0.4)).unwrap();
        assert_eq!(engine.manifest().outputs[0].dtype, DType::F32);
        engine.plan().len() as f64
    };
    let full = size(Precision::Fp32);
    assert!(size(Precision::Fp16) < 0.52 * full && size(Precision::Bf16) < 0.52 * full);
}

#[test]
fn statistics_stay_in_fp32() {
    let body = "x = torch.linear(a, self.w([8, 8]))\nreturn torch.layer_norm(x, [8]).relu(), x.mean([1])";
    let conversion = Case::new("2x8", body).prepare(Precision::Fp16).unwrap();
    assert_eq!(
        types(&conversion, |layer| matches!(layer, Layer::MatMul { .. } | Layer::Activation(_))),
        [DType::F16; 2]
    );
    assert_eq!(
        types(&conversion, |layer| matches!(layer, Layer::Normalization { .. } | Layer::Reduce { .. })),
        [DType::F32; 2]
    );
}

#[test]
fn what_overflows_on_the_samples_stays_in_fp32() {
    let case = Case::new("2x8", "w = self.w([8, 8])\nreturn (a @ w * 1e5) @ w / 1e6 @ w");
    let products = |precision| {
        let options = case.options().precision(precision).max_error(0.5);
        products(&options.prepare(case.file.path(), &case.inputs(0.4)).unwrap())
    };
    assert_eq!(products(Precision::Fp16), [DType::F16, DType::F32, DType::F16]);
    assert_eq!(products(Precision::Bf16), [DType::BF16; 3]);
    let verification = case.prepare(Precision::Fp16).unwrap().verify().unwrap();
    assert!((1e-5..1e-2).contains(&verification.reduced_error.unwrap()), "{verification:?}");
}

#[test]
fn what_would_make_a_value_non_finite_stays_in_fp32() {
    // The two products differ by less than fp16 can show.
    let case = Case::new(
        "2x8",
        "w = self.w([8, 8]).sign()\nx = a.sign()\nreturn 1 / ((x * 1.0001) @ w.abs().triu()[:, :1] - x[:, :1])",
    );
    let conversion = case.prepare(Precision::Fp16).unwrap();
    assert_eq!(reasons(&conversion), [PinReason::Error]);
    assert!(conversion.verify().unwrap().reduced_error.unwrap() < 0.02);
}

#[test]
fn the_tolerance_decides_and_verification_can_be_skipped() {
    // Folding the shift into the convolution changes where the sum is rounded.
    let case = Case::new("1x3x6x6", "torch.conv2d(a, self.w([4, 3, 3, 3])) * self.w([4, 1, 1])");
    let strict = case.options().tolerance(0.0);
    let samples = case.inputs(0.0);
    assert!(matches!(strict.convert(case.file.path(), &samples), Err(Error::Mismatch { .. })));
    assert_eq!(
        strict.verify(false).convert(case.file.path(), &samples).unwrap().manifest().verification,
        None
    );
}

/// Boxes of up to 640, and scores that fp16 gets wrong by up to 0.4.
const BOXES_AND_SCORES: &str = "y = a @ self.w([8, 8])\nboxes = (y[:, :4] / 4).sigmoid() * 640\n\
                                scores = ((y[:, 4:] / 4 + 4000) - 4000).sigmoid()";

#[test]
fn boxes_do_not_hide_the_scores_beside_them() {
    for (shape, result) in [
        ("64x8", "torch.cat([boxes, scores], 1)"),
        ("64x8", "torch.cat([boxes, scores], 0)"),
        ("64x8", "torch.cat([boxes, scores[:, :1]], 1).t().reshape(1, 5, 8, 8)"),
        ("64x8", "torch.cat([boxes] + [scores / 20 for _ in range(20)], 1)"),
        ("64x8", "torch.stack([boxes, scores], 2)"),
        ("64x8", "torch.cat([boxes.flatten(), scores.flatten()])"),
        ("64x8", "torch.cat([boxes, boxes / 4, boxes / 16, scores], 1)"),
        ("64x8", "torch.cat([boxes / 640 + 10000, scores], 1)"),
        ("64x8", "scores.masked_fill(a[:, :4] > 0, -1e9)"),
        ("1x8", "torch.cat([boxes, scores], 1)"),
    ] {
        let case = Case::new(shape, &format!("{BOXES_AND_SCORES}\nreturn {result}"));
        let conversion = case.prepare(Precision::Fp16).unwrap();
        assert_eq!(reasons(&conversion), [PinReason::Error], "{result}");
        let [got, expected] = results(&case, &conversion, &case.inputs(0.4));
        assert!(got.allclose(&expected, 0.02, 0.02, false), "{result}");
    }
}

#[test]
fn values_that_are_near_zero_by_chance_are_no_part_of_their_own() {
    let logits = "y = (a @ self.w([32, 32]).pow(3)).tanh() @ (self.w([32, 500]) * 99).sin()";
    for shape in ["1x32", "2x32", "16x32"] {
        for result in
            ["y", "y * 100", "y.relu() * 100", "y.softmax(1)", "y.sigmoid()", "y[:1].expand(16, -1)"]
        {
            let conversion =
                Case::new(shape, &format!("{logits}\nreturn {result}")).prepare(Precision::Fp16).unwrap();
            assert_eq!(conversion.pins(), [], "{result} on {shape}");
        }
    }
}

#[test]
fn in_fp32_a_part_that_is_only_rounding_does_not_fail() {
    // Folding the scale into the convolution rounds differently, and the second part is nothing but that rounding.
    let body = "k, s = self.w([4, 3, 3, 3]), self.w([4, 1, 1]) * 1e4\nx = torch.conv2d(a, k) * s\n\
                return torch.cat([x, x - torch.conv2d(a * 3, k) / 3 * s], 1)";
    let verification = Case::new("1x3x8x8", body).prepare(Precision::Fp32).unwrap().verify().unwrap();
    assert!(verification.error > 0.0 && verification.error < 1e-5, "{verification:?}");
}

/// Ten layers, and a branch of its own whose rounding a sine magnifies.
const ONE_TOUCHY_PRODUCT: &str = "x = a\nfor i in range(10):\n  x = (x @ self.w([8, 8]).roll(i) / 8).tanh() + x\n\
                                  return x, (torch.linear(a, self.w([4, 8])) * 500).sin()";

#[test]
fn the_fewest_operators_that_meet_the_limit_stay_in_fp32() {
    let case = Case::new("4x8", ONE_TOUCHY_PRODUCT);
    for (precision, dtype) in [(Precision::Fp16, DType::F16), (Precision::Bf16, DType::BF16)] {
        let conversion = case.prepare(precision).unwrap();
        let pins: Vec<_> = conversion.pins().iter().map(|pin| &*pin.origin.op).collect();
        assert_eq!(pins, ["aten::linear"]);
        assert_eq!(products(&conversion), [vec![dtype; 10], vec![DType::F32]].concat());
        assert!(conversion.verify().unwrap().reduced_error.unwrap() < 0.02);
    }
    let with_limit =
        |share| half(&case).max_error(share).prepare(case.file.path(), &case.inputs(0.4)).unwrap();
    assert!(with_limit(1e-4).verify().unwrap().reduced_error.unwrap() <= 1e-4);
    assert_eq!(with_limit(1e-4).network().to_string(), with_limit(1e-4).network().to_string());
}

#[test]
fn a_limit_that_cannot_be_met_fails() {
    let case = Case::new("1x3x6x6", "torch.conv2d(a, self.w([4, 3, 3, 3])) * self.w([4, 1, 1])");
    for options in [half(&case), half(&case).verify(false), case.options()] {
        let error = options.max_error(1e-9).convert(case.file.path(), &case.inputs(0.0)).unwrap_err();
        assert!(matches!(error, Error::TooInexact { limit: 1e-9, .. }), "{error}");
    }
    for nonsense in [-0.1, 2.0, f64::NAN] {
        let error = half(&case).max_error(nonsense).prepare(case.file.path(), &case.inputs(0.0)).unwrap_err();
        assert!(matches!(error, Error::Inputs(_)), "{error}");
    }
}

#[test]
fn the_command_takes_a_limit_and_lists_what_it_keeps() {
    let folder = Folder::with("4x8", ONE_TOUCHY_PRODUCT);
    let run = |command: &str| folder.run(&format!("{command} model.pt --shape 4x8 --precision fp16"));
    run("convert -o m --max-error 1e-9").fails(1, "cannot be brought within the limit of 1.0e-9");
    for nonsense in ["2", "-1", "nan", "2%%", "much"] {
        run(&format!("verify --max-error {nonsense}")).fails(2, "such as 0.02 or 2%");
    }
    assert_eq!(folder.files(), ["model.pt"]);
    for command in ["convert -o m", "verify --max-error 1%", "convert -o m --no-verify --max-error 0.01"] {
        let outcome = run(command);
        assert!(
            outcome.succeeds().contains("kept in fp32, to limit the error: aten::linear"),
            "{}",
            outcome.stdout
        );
    }
}

#[test]
fn a_near_tie_that_rounding_would_flip_stays_in_fp32() {
    // The columns differ by less than fp16 can show.
    let scores = "y = (a @ self.w([8, 8])).tanh() @ (self.w([8, 1]) + self.w([8, 6]) * 1e-4)";
    for result in
        ["y.argmax(1)", "a.gather(1, y.topk(3)[1]) * 2", "torch.where(y[:, 0] > y[:, 1], a[:, 0], a[:, 1])"]
    {
        let case = Case::new("64x8", &format!("{scores}\nreturn {result}"));
        let conversion = case.prepare(Precision::Fp16).unwrap();
        assert!(reasons(&conversion).contains(&PinReason::Error), "{result}");
        assert!(conversion.verify().unwrap().reduced_error.unwrap() <= 0.02, "{result}");
    }
    let no_tie = Case::new("64x8", "((a @ self.w([8, 8]) / 4 + 4000) - 4000) > 0.3");
    assert_eq!(reasons(&no_tie.prepare(Precision::Fp16).unwrap()), [PinReason::Error]);
}

#[test]
fn a_deep_model_keeps_as_much_in_fp32_as_the_default_limit_takes() {
    let body = "x = a\nfor i in range(20):\n  x = (x @ self.w([8, 8]).roll(i) / 8).tanh() + x\nreturn (x * 3000).sin()";
    let errors = |body: &str| {
        let conversion = Case::new("16x8", body).prepare(Precision::Fp16).unwrap();
        (conversion.pins().len(), conversion.verify().unwrap().reduced_error.unwrap())
    };
    assert!(matches!(errors(body), (20, ..0.02)), "{:?}", errors(body));
    let longer = body.replace("tanh()", "tanh().relu()");
    assert!(matches!(errors(&format!("{longer}.argmax(1)")), (1.., ..0.02)));
}

#[test]
fn rows_that_depend_on_the_data_are_matched_as_sets() {
    let scores = "s = (a @ self.w([8, 1]) / 1e4 + 0.5)[:, 0]\nboxes = a[:, :4] * 300";
    let error = |kept: &str| {
        let case = Case::new("64x8", &format!("{scores}\nkept = {kept}\nreturn boxes[kept], s[kept]"));
        let conversion = half(&case).max_error(0.9).prepare(case.file.path(), &case.inputs(0.4)).unwrap();
        let [got, expected] = results(&case, &conversion, &case.inputs(0.4));
        assert!(got != expected, "{kept}");
        (conversion.verify().unwrap().reduced_error.unwrap(), got.size()[0] as f64, expected.size()[0] as f64)
    };
    let (reordered, ..) = error("s.argsort()[:int((a > -9).all(1).sum())]");
    assert!(reordered < 2e-3, "{reordered}");
    let (lost, got, expected) = error("(s > 0.5).nonzero()[:, 0]");
    assert!(got < expected && lost == (expected - got) / expected, "{lost}");
}

#[test]
fn a_row_that_is_all_hidden_is_right_though_the_samples_hide_nothing() {
    let start =
        "q = a @ self.w([8, 8]) / 2\nkeep = (b[:, :, None] * b[:, None])[:, None]\nzeros = torch.zeros([1])";
    let fused = "torch.scaled_dot_product_attention(q, q, q, MASK)";
    let spelled = "(q @ q.transpose(-1, -2) + MASK).softmax(-1) @ q";
    let weights = "(q @ q.transpose(-1, -2) + MASK).softmax(-1)";
    let filled = "(q @ q.transpose(-1, -2)).masked_fill(keep == 0, VALUE).softmax(-1) @ q";
    let multiplied = "(1 - keep.float()) * VALUE";
    let selected = "torch.where(keep > 0, zeros, zeros + VALUE)";
    let forms = [
        (fused, multiplied, "i64", DType::F16),
        (fused, multiplied, "f32", DType::F16),
        (fused, selected, "i64", DType::F16),
        (spelled, multiplied, "i64", DType::F16),
        (spelled, selected, "f32", DType::F16),
        (weights, multiplied, "i64", DType::F32),
        (weights, selected, "i64", DType::F32),
        (filled, "", "i64", DType::F16),
    ];
    for (attention, mask, kind, softmax) in forms {
        for (value, precision) in
            [("-1e4", Precision::Fp16), ("-1e9", Precision::Fp16), ("-3.4028234e38", Precision::Bf16)]
        {
            let body = format!("{start}\nreturn {attention}").replace("MASK", mask).replace("VALUE", value);
            let case = Case::new(&format!("1x2x4x8 1x4:{kind}"), &body);
            let mut inputs = case.inputs(0.4);
            inputs[1] = inputs[1].ones_like();
            let conversion = case.options().precision(precision).prepare(case.file.path(), &inputs).unwrap();
            inputs[1] = Tensor::from_slice(&[1, 1, 0, 0]).view([1, 4]).to_kind(inputs[1].kind());
            let error = error_on(&case, &conversion, &inputs);
            assert!(error < if precision == Precision::Fp16 { 0.01 } else { 0.05 }, "{error} for {body}");
            if precision == Precision::Fp16 {
                assert_eq!(
                    types(&conversion, |layer| matches!(layer, Layer::Softmax { .. })),
                    [softmax],
                    "{body}"
                );
            }
            if value == "-1e9" {
                conversion.build().unwrap();
            }
        }
    }
}

#[test]
fn an_additive_mask_that_is_an_input_may_hide_a_row() {
    let case = Case::new("1x2x4x8 1x1x4x4", "torch.scaled_dot_product_attention(a, a, a, b)");
    let mut inputs = case.inputs(0.4);
    inputs[1] = inputs[1].zeros_like();
    let conversion = half(&case).prepare(case.file.path(), &inputs).unwrap();
    for value in [-1e4, -1e9, f64::NEG_INFINITY] {
        inputs[1] = inputs[1].full_like(value).tril(1);
        assert!(error_on(&case, &conversion, &inputs) < 0.01, "{value}");
    }
}

#[test]
fn a_sum_may_be_far_longer_than_on_the_samples() {
    let start = "w = self.w([4, 4])\nx = (a @ w * 8).relu()";
    for (result, last) in [
        ("x.t() @ x / a.size(0)", DType::F32),
        ("x.sum([0], True) @ w", DType::F32),
        ("x.cumsum(0) @ w", DType::F32),
        ("(x.t() @ x / a.size(0)) @ w", DType::F16),
        ("x.mean([0], True) @ w", DType::F16),
        ("(x.sum([0], True) / a.size(0)) @ w", DType::F16),
        ("torch.layer_norm(x.sum([0], True), [4]) @ w", DType::F16),
        ("(a > 0).float().sum([0], True) * 8 @ w", DType::F32),
    ] {
        let case = Case::new("1..20000x4", &format!("{start}\nreturn {result}"));
        let conversion = half(&case).prepare(case.file.path(), &case.inputs(0.0004)).unwrap();
        assert!(error_on(&case, &conversion, &case.inputs(1.0)) < 0.02, "{result}");
        assert_eq!(products(&conversion).last(), Some(&last), "{result}");
    }
    for result in ["y.t() @ y", "y.sum([0], True) @ w"] {
        let case = Case::new("20000x4 20000", &format!("{start}\ny = x[b > 1.999]\nreturn {result}"));
        let mut inputs = case.inputs(0.4);
        let conversion = half(&case).prepare(case.file.path(), &inputs).unwrap();
        inputs[1] = inputs[1].full_like(2);
        assert!(error_on(&case, &conversion, &inputs) < 0.02, "{result}");
        assert_eq!(reasons(&conversion), [PinReason::LongAxis], "{result}");
    }
}

#[test]
fn integers_that_become_features_keep_their_magnitude_and_their_digits() {
    let difference = "torch.tensor([[1.0], [-1.0]])";
    for (result, precision) in [
        ("(a.float() @ self.w([2, 8])).relu() @ self.w([8, 2])".into(), Precision::Fp16),
        ("torch.cat([b, a.float() / 2], 1) @ self.w([4, 2])".into(), Precision::Fp16),
        ("(b @ self.w([2, 2]) + a) @ self.w([2, 2])".into(), Precision::Fp16),
        (format!("a.float() @ {difference}"), Precision::Fp16),
        (format!("a.float() @ {difference}"), Precision::Bf16),
    ] {
        let case = Case::new("1x2:i64 1x2", &result);
        let mut inputs = case.inputs(0.4);
        inputs[0] = Tensor::from_slice(&[0_i64, 1]).view([1, 2]);
        let conversion = case.options().precision(precision).prepare(case.file.path(), &inputs).unwrap();
        inputs[0] = Tensor::from_slice(&[700_001_i64, 700_000]).view([1, 2]);
        assert!(error_on(&case, &conversion, &inputs) < 0.01, "{result}");
        assert!(reasons(&conversion).contains(&PinReason::Integers), "{result}");
    }
    let positions = Case::new("1..5000", "(torch.arange(a.size(0)).float()[:, None] @ self.w([1, 4])).sin()");
    let conversion = half(&positions).prepare(positions.file.path(), &positions.inputs(0.001)).unwrap();
    assert!(error_on(&positions, &conversion, &positions.inputs(1.0)) < 0.01);
}

#[test]
fn masks_bytes_and_bounded_integers_hold_nothing_in_fp32() {
    for (shapes, result) in [
        ("4x8 4x1:i64", "((a @ w) * b.float()) @ w"),
        ("4x8 4x1:i64", "(((a @ w) * b).sum([0], True) / b.sum([0], True).clamp(1)) @ w"),
        ("4x8 4x4:i64", "(b.float() @ (a @ w)) @ w"),
        ("4x7 4x1:bool", "torch.cat([a, b.float()], 1) @ w @ w"),
        ("4x8:u8", "(a.float() - 128) @ w @ w"),
        ("4x8:i64", "(a % 7).float() @ w @ w"),
        ("4x8:i64", "a.clamp(0, 9).float() @ w @ w"),
        ("4x8:i64", "a.float().log1p() @ w @ w"),
        ("1x1x4x8 1x1x4x8:i64", "torch.conv2d(torch.cat([a, b.float()], 1), self.w([2, 2, 1, 1])) @ w"),
    ] {
        let case = Case::new(shapes, &format!("w = self.w([8, 8]) / 2\nreturn {result}"));
        let is_mask = |x: &Tensor| x.kind() == Kind::Int64;
        let inputs: Vec<_> =
            case.inputs(0.4).into_iter().map(|x| if is_mask(&x) { x.clamp(0, 1) } else { x }).collect();
        let conversion = half(&case).prepare(case.file.path(), &inputs).unwrap();
        assert_eq!(products(&conversion).last(), Some(&DType::F16), "{result}");
    }
}

#[test]
fn an_rms_norm_and_a_tiny_bias_leave_no_island_of_fp32() {
    for between in ["x * (x.pow(2).mean([1], True) + 1e-6).rsqrt() * self.w([8])", "x + self.w([8]) * 1e-6"] {
        let body = format!("x = a @ self.w([8, 8])\nreturn ({between}).relu() @ self.w([8, 8])");
        let conversion = Case::new("4x8", &body).prepare(Precision::Fp16).unwrap();
        assert_eq!(
            types(&conversion, |layer| matches!(layer, Layer::Activation(_))),
            [DType::F16],
            "{between}"
        );
    }
}

#[test]
fn half_precision_ports_need_no_cast_and_are_verified() {
    let case = Case::new("1..4x8 1..4:i64", "(a @ self.w([8, 8])).relu(), b + 1, a");
    let samples = case.inputs(0.4);
    for (precision, dtype, kind) in
        [(Precision::Fp16, DType::F16, Kind::Half), (Precision::Bf16, DType::BF16, Kind::BFloat16)]
    {
        let conversion =
            case.options().precision(precision).half_io(true).prepare(case.file.path(), &samples).unwrap();
        assert_eq!(types(&conversion, |layer| matches!(layer, Layer::Cast(_))), []);
        let engine = conversion.build().unwrap();
        let manifest = engine.manifest();
        let ports: Vec<_> = manifest.inputs.iter().chain(&manifest.outputs).map(|spec| spec.dtype).collect();
        assert_eq!(ports, [dtype, DType::I64, dtype, DType::I64, dtype]);
        assert!((1e-5..2e-2).contains(&manifest.verification.unwrap().reduced_error.unwrap()));
        let got = conversion.evaluate(&[samples[0].to_kind(kind), samples[1].copy()]).unwrap();
        assert_eq!(got[2].1, samples[0].to_kind(kind));
        assert!(conversion.evaluate(&samples).unwrap_err().to_string().contains("`a` is f32"));
    }
}

#[test]
fn half_precision_ports_are_refused_where_they_cannot_do() {
    let refusal = |body: &str, options: fn(Options) -> Options| {
        let case = Case::new("4x8", body);
        options(half(&case).half_io(true))
            .prepare(case.file.path(), &case.inputs(0.4))
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("-a", |options| options.precision(Precision::Fp32)).contains("need the precision fp16"));
    assert!(refusal("a * 1e5", |options| options).contains("`output` reaches 2.0e5"));
    assert!(refusal("(a * 999).sin()", |options| options.max_error(0.01)).contains("within the limit"));
}
