//! Each rewrite: that it happens, that it holds back where it must, and that the result matches libtorch.

use tch2trt::network::Network;
use tch2trt::{Conversion, Precision};

use crate::support::{Case, check_all};

pub fn converted(shapes: &str, body: &str, precision: Precision) -> Conversion {
    let case = Case::new(shapes, body);
    case.check().unwrap_or_else(|why| panic!("{body}: {why}"));
    case.prepare(precision).unwrap()
}

/// The layers whose names start with the given text.
pub fn count(network: &Network, kind: &str) -> usize {
    network.nodes().iter().filter(|node| format!("{:?}", node.layer).starts_with(kind)).count()
}

#[test]
fn shuffles_cancel_only_where_the_order_comes_back() {
    let cases = [
        ("a.permute(2, 0, 1).reshape(4, -1).t().view(-1, 3, 4).exp()", 0),
        ("a.transpose(0, 1).transpose(1, 2).exp()", 1),
        ("a.transpose(1, 2).reshape(-1, 3, 4).transpose(1, 2).exp()", 2),
        ("a.transpose(0, 1)[1:].transpose(0, 1).exp()", 2),
        (
            "torch.linear(a.transpose(0, 1).reshape(-1, 4), self.w([2, 4]), self.w([2])).view(3, -1, 2).transpose(0, 1)",
            0,
        ),
        ("torch.linear(a.transpose(1, 2), self.w([2, 3])).transpose(1, 2)", 2),
    ];
    for (body, transposes) in cases {
        assert_eq!(
            count(converted("1..5x3x4", body, Precision::Fp32).network(), "Transpose"),
            transposes,
            "{body}"
        );
    }
}

#[test]
fn a_common_subexpression_is_computed_once() {
    let conversion = converted(
        "4",
        "(a * 2).exp() + (a * 2).exp(), (a * 3).exp(), (a * 0.0).exp(), (a * -0.0).exp()",
        Precision::Fp32,
    );
    assert_eq!(count(conversion.network(), "Unary(Exp)"), 4);
}

#[test]
fn a_scale_folds_into_a_convolution_that_nothing_else_reads() {
    let start =
        "x = torch.conv2d(a, self.w([3, 2, 1, 1]))\ny = x * self.w([3, 1, 1]) + self.w([3, 1, 1])\nreturn";
    for (results, left) in [("y", 0), ("y, x", 2)] {
        assert_eq!(
            count(converted("1x2x3x3", &format!("{start} {results}"), Precision::Fp32).network(), "Binary"),
            left
        );
    }
}

#[test]
fn a_gather_that_is_transposed_reshaped_and_read_twice_builds() {
    let body = "x = a.index_select(0, torch.tensor([1, 0])).transpose(1, 2).reshape([6, 4])\nreturn torch.where(x > 0, 9.0, x)";
    Case::new("2x4x3", body).check().unwrap();
}

#[test]
fn a_dynamic_concatenation_builds_as_an_output_beside_a_branch() {
    check_all(&[
        ("4 1..5x2", "a + 1 if bool(a.sum() > 0) else a - 1, torch.cat([b, b])"),
        ("4 1..5:i64", "b.roll([-2], [0]), b + 1 if b.size(0) > 2 else b - 1"),
    ]);
}

#[test]
fn conditionals_that_the_builder_fails_on_become_selects() {
    check_all(&[
        (
            "4x4x2..6 ():i64",
            "x = a.clamp(-1, 1)\ny = x + 1 if int(b) > 1 else x - 1\n\
             return torch.upsample_nearest1d(y.softmax(2).abs(), None, [2.])",
        ),
        (
            "0..5x1..4x1..7x3",
            "x = a + 3\ny = torch.max_pool2d(x, [2], [2], [1])\n\
             return y, x + 1 if x.size(0) // 2 >= max(y.size(0) - 2, 1) else x - 1",
        ),
    ]);
}

#[test]
fn a_choice_between_equal_constants_is_dropped() {
    for (shapes, body, selects) in [
        ("3x2", "torch.where(a > 0, torch.arange(2), torch.arange(2))", 0),
        ("1..3x2", "torch.where(a > 0, torch.ones([2]) > 0, torch.ones([2]) > 0)", 0),
        ("3x2", "torch.where(a > 0, torch.arange(2), torch.arange(2) + 1)", 1),
    ] {
        assert_eq!(count(converted(shapes, body, Precision::Fp32).network(), "Select"), selects, "{body}");
    }
}

#[test]
fn identities_are_dropped_unless_they_broadcast() {
    for (body, left) in [
        ("(a * 1.0 / 1.0).exp(), (a > 0) & (torch.ones([3]) > 0)", 1),
        ("torch.where(torch.ones([2, 3]) > 0, a, a.exp())", 0),
        ("a * torch.ones([4, 2, 3])", 1),
        ("a * torch.tensor([1.0, 1.0, 2.0])", 1),
    ] {
        let conversion = converted("2x3", body, Precision::Fp32);
        assert_eq!(
            count(conversion.network(), "Binary") + count(conversion.network(), "Select"),
            left,
            "{body}"
        );
    }
}

#[test]
fn a_gelu_that_is_spelled_out_is_recognised() {
    for (body, found) in [
        ("0.5 * a * (1.0 + torch.tanh(0.7978845608 * (a + 0.044715 * torch.pow(a, 3.0))))", "GeluTanh"),
        ("a * 0.5 * (1.0 + torch.tanh(0.79788456 * a * (1 + 0.044715 * a * a)))", "GeluTanh"),
        ("a * (0.5 * (torch.erf(a / 1.41421356) + 1))", "GeluErf"),
        ("a * (1 + torch.erf(a * 0.70710678)) / 2", "GeluErf"),
        ("0.5 * a * (1.0 + torch.tanh(0.7978845608 * (a + 0.045 * a * a * a)))", "Tanh"),
        ("0.5 * a * (1.0 + torch.tanh(0.7978845608 * (a + 0.044715 * a * a * a + a * a * a * a)))", "Tanh"),
        ("0.5 * a * (1.0 + torch.tanh(0.7978845608 * (b + 0.044715 * b * b * b)))", "Tanh"),
    ] {
        let conversion = converted("1..4x8 1x8", body, Precision::Fp32);
        assert_eq!(count(conversion.network(), &format!("Activation({found})")), 1, "{body}");
    }
}

#[test]
fn a_layer_norm_that_is_spelled_out_is_recognised() {
    let centred = |axis| format!("c = a - a.mean([{axis}], True)\nreturn");
    for (axis, body, layers) in [
        (2, "c / (c.pow(2).mean([2], True) + 1e-5).sqrt() * self.w([8])", 1),
        (2, "c * (a.var([2], False, True) + 1e-5).rsqrt()", 1),
        (2, "c * (a.var([2], True, True) + 1e-5).rsqrt()", 0),
        (2, "c / (c.pow(2).mean([2], True).sqrt() + 1e-5)", 0),
        (1, "c / (c.pow(2).mean([2], True) + 1e-5).sqrt()", 0),
        (1, "c / (c.pow(2).mean([1], True) + 1e-5).sqrt()", 0),
    ] {
        let conversion = converted("1..4x3x8", &format!("{} {body}", centred(axis)), Precision::Fp32);
        assert_eq!(count(conversion.network(), "Normalization"), layers, "{body}");
    }
}

#[test]
fn an_activation_fuses_into_a_linear_layer_of_any_rank() {
    let kernels = |shape: &str, view: &str| {
        let body =
            format!("torch.gelu(torch.linear(a, self.w([64, 32]) / 9, self.w([64])){view}).view(-1, 64)");
        let case = Case::new(shape, &body);
        case.check().unwrap();
        let options = case.options().precision(Precision::Fp16).half_io(true).stats(true);
        let engine = options.convert(case.file.path(), &case.inputs(0.4)).unwrap();
        engine.stats().unwrap().kernels
    };
    assert_eq!([kernels("2x4x8x32", ""), kernels("64x32", ".view(2, 32, 64)")], [1, 1]);
}
