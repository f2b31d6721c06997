//! Each rewrite: that it happens, that it holds back where it must, and that the result matches libtorch.

use tch2trt::network::{DType, Layer, Network};
use tch2trt::{Conversion, Options, Precision};

use crate::support::{Case, check_all};

fn converted(shapes: &str, body: &str, precision: Precision) -> Conversion {
    let case = Case::new(shapes, body);
    case.check().unwrap_or_else(|why| panic!("{body}: {why}"));
    case.prepare(precision).unwrap()
}

/// The layers whose names start with the given text.
fn count(network: &Network, kind: &str) -> usize {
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
fn attention_that_is_spelled_out_is_recognised() {
    let scores = "s = a @ b.transpose(-1, -2)";
    let cases = [
        ("(s / 4.0).softmax(-1) @ c", 1),
        ("(self.w([5, 7]) + 0.3 * s).masked_fill(self.w([7]) > 0.5, -float('inf')).softmax(-1) @ c", 1),
        ("((s.view(-1, 2, 3, 5, 7) + self.w([2, 1, 5, 7])).view(-1, 3, 5, 7)).softmax(-1) @ c", 1),
        ("torch.bmm(torch.bmm(a[0], b[0].transpose(1, 2)).softmax(2), c[0])", 1),
        ("torch.where(self.w([7]) < 0.5, s, -float('inf')).softmax(-1) @ c", 1),
        ("s.softmax(-2) @ c", 0),
        ("((s + self.w([7])) * 0.5).softmax(-1) @ c", 0),
        ("s.masked_fill(self.w([7]) > 0.5, -2.0).softmax(-1) @ c", 0),
        ("[w @ c + w.sum() for w in [s.softmax(-1)]]", 0),
    ];
    for (body, layers) in cases {
        let conversion =
            converted("4x3x5x8 4x3x7x8 4x3x7x8", &format!("{scores}\nreturn {body}"), Precision::Fp16);
        assert_eq!(count(conversion.network(), "Attention"), layers, "{body}");
    }
}

#[test]
fn projections_of_one_tensor_become_one_product() {
    let apart = |inputs: &str| {
        format!(
            "q, k, v = [torch.linear([{inputs}][i], self.w([8, 8]).roll(i) / 4, self.w([8]) * i).view(len(a), -1, 2, 4).transpose(1, 2) for i in range(3)]"
        )
    };
    let packed = "p = a @ (self.w([8, 24]) / 4) + self.w([24])\nq, k, v = ";
    let cases = [
        (apart("a, a, a"), 1),
        (apart("a, a.cos(), a"), 3),
        (format!("{packed}p.view(len(a), -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)"), 1),
        (
            format!(
                "{packed}[x.reshape(len(a), -1, 4).transpose(0, 1).reshape(-1, 2, len(a), 4) for x in p.chunk(3, -1)]"
            ),
            1,
        ),
        (format!("{packed}[x.view(len(a), -1, 2, 4).transpose(1, 2) for x in p.chunk(3, -1)[::-1]]"), 1),
    ];
    for (start, transposes) in cases {
        let body = format!("{start}\nreturn torch.scaled_dot_product_attention(q * 0.5, k, v)");
        assert_eq!(
            count(converted("1..3x2..7x8", &body, Precision::Fp16).network(), "Transpose"),
            transposes,
            "{start}"
        );
    }
}

const BLOCK: &str = "q, k, v = torch.linear(a, self.w([192, 64]) / 9, self.w([192])).view(2, -1, 3, 2, 32).permute(2, 0, 3, 1, 4).unbind(0)\n\
    x = (((q * 0.2) @ k.transpose(-1, -2)).softmax(-1) @ v).transpose(1, 2).flatten(2)\n\
    return torch.linear(torch.gelu(torch.linear(x, self.w([64, 64]) / 9)), self.w([64, 64]) / 9)";

#[test]
fn an_odd_length_costs_no_kernels_and_half_precision_fuses_attention() {
    let kernels = |shape, options: Options| {
        let case = Case::new(shape, BLOCK);
        options.convert(case.file.path(), &case.inputs(0.4)).unwrap().stats().unwrap().kernels
    };
    assert!(kernels("2x49x64", Options::new()) <= kernels("2x48x64", Options::new()));
    // A cast at each end, three linear layers, and attention with a shuffle on either side.
    assert_eq!(kernels("2x49x64", Options::new().precision(Precision::Fp16)), 8);
}

#[test]
fn half_precision_casts_only_at_the_ends() {
    let conversion = Case::new("2x49x64", BLOCK).prepare(Precision::Fp16).unwrap();
    let casts = conversion
        .network()
        .nodes()
        .iter()
        .filter_map(|node| if let Layer::Cast(to) = node.layer { Some(to) } else { None });
    assert_eq!(casts.collect::<Vec<_>>(), [DType::F16, DType::F32]);
}

#[test]
fn a_pinned_operator_is_not_fused_away() {
    let case = Case::new("2x49x64", BLOCK);
    let conversion = case
        .options()
        .precision(Precision::Fp16)
        .keep_fp32("softmax")
        .prepare(case.file.path(), &case.inputs(0.4))
        .unwrap();
    let softmaxes =
        conversion.network().nodes().iter().filter(|node| matches!(node.layer, Layer::Softmax { .. }));
    assert_eq!(softmaxes.map(|node| node.outputs[0].dtype()).collect::<Vec<_>>(), [DType::F32]);
}

#[test]
fn attention_in_fp32_is_right_when_long_masked_or_odd() {
    let attend = "torch.scaled_dot_product_attention(a, b, b";
    for rest in [", c > 1.5)", ", c)", ", None, 0.0, True)", ")"] {
        let conversion = converted("2x4x5x2 2x4x7x2 2x4x5x7", &format!("{attend}{rest}"), Precision::Fp32);
        assert_eq!(count(conversion.network(), "MatMul"), 4, "{rest}");
    }
    let guarded = converted("2x3x5x8 2x3x6x8 2x1x5x6", &format!("{attend}, c > 1.5)"), Precision::Fp32);
    assert_eq!(["MatMul", "Reduce"].map(|kind| count(guarded.network(), kind)), [2, 0]);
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
