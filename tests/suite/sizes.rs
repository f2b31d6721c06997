//! Dynamic sizes, and folding what is constant.

use tch2trt::Precision;
use tch2trt::network::Layer;

use crate::support::{Case, check_all, randn};

fn prepared(shapes: &str, body: &str) -> tch2trt::Conversion {
    Case::new(shapes, body).prepare(Precision::Fp32).unwrap()
}

#[test]
fn arithmetic_on_sizes_stays_symbolic() {
    check_all(&[
        ("4..40", "a[:int(len(a) * 0.3)], a[:torch.ceil(len(a) / 7)], a[:max(len(a) - 10, 2)]"),
        ("1..9", "a / torch.sqrt(len(a)), a * (len(a) > 3), a + float(a.numel()) / 3"),
        (
            "4..40",
            "n = ops.prim.NumToTensor(a.size(0))\nreturn a[:int((n.to(6) * 0.5).floor())], a[int(n.floor_divide(3)):], a * (n - 1)",
        ),
        ("1..40", "a + self.w([50])[:len(a)]"),
        ("0..5x4", "torch.adaptive_avg_pool1d(a, [2]), torch.max_pool1d(a[:, None], [2])"),
        ("1..7", "a[-2:][::2] + self.w([8]), a[1:].log_softmax(0)"),
    ]);
}

#[test]
fn floats_bits_and_powers_of_sizes_are_pythons() {
    check_all(&[
        ("1..100", "a[:int(len(a) * 0.29)], a[:int(torch.sqrt(len(a)))], a[:int(torch.round(len(a) / 2))]"),
        ("1..20", "n = ops.prim.NumToTensor(a.size(0)).to(7)\nreturn torch.arange(int(n.floor_divide(.1)))"),
        ("1..20", "a[:len(a) & 6], a[:len(a) >> 1], a * (len(a) ^ 5 | 8), a * (len(a) / 2 % 1.5)"),
        ("2..20", "torch.pad(a, [0, int(2 ** torch.ceil(torch.log(len(a)) / .693)) - len(a)])"),
    ]);
}

#[test]
fn a_long_chain_of_halvings_builds() {
    let step = "a = torch.avg_pool2d(torch.pad(a, [0, a.size(3) % 2, 0, a.size(2) % 2]), [2, 2])\n";
    check_all(&[("1x1x1..9x4097..9000", &format!("{}return a.flatten(1)", step.repeat(14)))]);
}

#[test]
fn arithmetic_on_numbers_from_the_data_is_pythons() {
    check_all(&[
        ("4 4:i32", "n = int(b[0])\nreturn a * (n % 4), a * (n % -3), a * (-7 % n), a * (float(a[0]) % .7)"),
        ("4", "x = float(a[0]) * 3\nreturn a * torch.floor(x), a * torch.ceil(x), a * torch.sqrt(abs(x))"),
        (
            "4 4:i32",
            "t = abs(int(b[0])) / 10\nreturn a * t ** .5, a * t ** 2, a * t ** 1.5, a * torch.exp(-t)",
        ),
        ("4 4:i32", "for i in range(int(b[0]), 5, 2):\n  a = a.sin() + i\nreturn a"),
        ("4 4:i32", "for i in range(4, int(b[1]), -3):\n  a = a.sin() + i\nreturn a"),
    ]);
}

#[test]
fn long_formulas_on_scalars_that_reach_a_normalization_build() {
    check_all(&[
        ("6x2..6x1..5 2:i64", "torch.layer_norm(a + int(int(b[0]) / 3) % 7, [a.size(-1)])"),
        ("6x2..6x1..5 2:i64", "(a + (float(b[0]) + .5) % 2 + a).var([-2], False, False)"),
        ("6x2..6x5 2:i64", "torch.layer_norm(a + (b[0].to(6) % .3 % .07 % .011).floor_divide(.003), [5])"),
        ("6x4x5 2:i64", "torch.layer_norm(a * (int(b[0]) / 3 * .7 > .3), [5])"),
    ]);
}

#[test]
fn a_wildcard_keeps_its_static_size() {
    let conversion = prepared("1..8x2..128x768", "a.view([a.size(0), a.size(1), -1, 64])");
    assert_eq!(conversion.outputs()[0].to_string(), "f32[1..8, 2..128, 12, 64]");
}

#[test]
fn inputs_that_must_agree_share_one_size() {
    let conversion = prepared("1..8x6 1..8x1 1..8", "(b * a).view([len(b), -1, 2]), c");
    let [a, b, c] = &conversion.inputs()[..] else { panic!() };
    assert!(a.shape[0] == b.shape[0] && a.shape[0] != c.shape[0]);
    assert_eq!(conversion.outputs()[0].to_string(), "f32[1..8, 3, 2]");
    let error = conversion.evaluate(&[randn(&[2, 6]), randn(&[3, 1]), randn(&[5])]).unwrap_err();
    assert_eq!(error.to_string(), "b.size(0) is 3, and must equal a.size(0), which is 2");
}

#[test]
fn a_size_in_the_result_becomes_an_output() {
    let conversion = prepared("1..8", "a, len(a) * 2, 7");
    conversion.build().unwrap();
    let outputs = conversion.evaluate(&[randn(&[5])]).unwrap();
    assert_eq!((outputs.len(), &*outputs[1].0, outputs[1].1.int64_value(&[])), (2, "output.1", 10));
}

#[test]
fn a_range_that_the_model_cannot_take_names_the_node() {
    for (shapes, body, expected) in [
        (
            "1..8x4",
            "a.view([4, 4])",
            "aten::view in forward: 4 * a.size(0) must equal 16, but at the minimum",
        ),
        (
            "1x1x2..9x5",
            "torch.conv2d(a, self.w([1, 1, 3, 3]))",
            "aten::conv2d in forward: a.size(2) must be at least 3, but at the minimum",
        ),
        ("1..9", "a + self.w([5])[:len(a)]", "but at the maximum of the shape ranges these are 9 and 5"),
    ] {
        let error = Case::new(shapes, body).prepare(Precision::Fp32).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_sample_that_is_made_longer_for_verification_gets_no_ties() {
    prepared("1..40", "a.topk(len(a))").verify().unwrap();
}

#[test]
fn constants_need_no_converter() {
    let conversion = prepared(
        "3x3",
        "a * torch.linalg_inv(self.w([3, 3]) + torch.eye(3)) + torch.fft_rfft(self.w([4])).abs()",
    );
    conversion.build().unwrap();
    let layers = conversion.network().nodes().iter().filter(|node| !matches!(node.layer, Layer::Constant(_)));
    assert_eq!(layers.count(), 2);
}

#[test]
fn what_would_crash_or_fool_tensorrt_is_an_error() {
    for (body, expected) in [
        ("a.floor_divide(0)", "integer division by zero"),
        ("torch.zeros_like(a) + a[torch.tensor([7])]", "3 must be at least 8"),
    ] {
        let error = Case::new("3:i64", body).prepare(Precision::Fp32).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
