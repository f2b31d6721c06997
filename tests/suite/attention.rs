//! The rewrites of attention and of its masks: that each happens, holds back where it must, and matches libtorch.

use tch2trt::network::{DType, Layer, Node};
use tch2trt::{Conversion, Options, Precision};

use crate::passes::{converted, count};
use crate::support::Case;

/// The network in fp16 for a target that keeps the attention layer, once that is verified.
fn with_layer(shapes: &str, body: &str) -> Conversion {
    let case = Case::new(shapes, body);
    case.check().unwrap_or_else(|why| panic!("{body}: {why}"));
    let options = case.options().precision(Precision::Fp16).target("11.4".parse().unwrap());
    let conversion = options.prepare(case.file.path(), &case.inputs(0.4)).unwrap();
    conversion.verify().unwrap_or_else(|why| panic!("{body}: {why}"));
    conversion
}

fn attention_layer(conversion: &Conversion) -> &Node {
    conversion.network().nodes().iter().find(|node| matches!(node.layer, Layer::Attention { .. })).unwrap()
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
        let conversion = with_layer("4x3x5x8 4x3x7x8 4x3x7x8", &format!("{scores}\nreturn {body}"));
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
        assert_eq!(count(with_layer("1..3x2..7x8", &body).network(), "Transpose"), transposes, "{start}");
    }
}

const BLOCK: &str = "q, k, v = torch.linear(a, self.w([192, 64]) / 9, self.w([192])).view(2, -1, 3, 2, 32).permute(2, 0, 3, 1, 4).unbind(0)\n\
    x = (((q * 0.2) @ k.transpose(-1, -2)).softmax(-1) @ v).transpose(1, 2).flatten(2)\n\
    return torch.linear(torch.gelu(torch.linear(x, self.w([64, 64]) / 9)), self.w([64, 64]) / 9)";

#[test]
fn an_odd_length_costs_no_kernels_and_half_precision_fuses_attention() {
    let kernels = |shape, options: Options| {
        let case = Case::new(shape, BLOCK);
        options.stats(true).convert(case.file.path(), &case.inputs(0.4)).unwrap().stats().unwrap().kernels
    };
    assert!(kernels("2x49x64", Options::new()) <= kernels("2x48x64", Options::new()));
    // A cast at each end, three linear layers, and attention with a kernel for its query.
    assert_eq!(kernels("2x49x64", Options::new().precision(Precision::Fp16)), 7);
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
fn attention_in_fp32_is_right_when_masked_or_odd() {
    let attend = "torch.scaled_dot_product_attention(a, b, b";
    for rest in [", c > 1.5)", ", c)", ", None, 0.0, True)", ")"] {
        let conversion = converted("2x4x5x2 2x4x7x2 2x4x5x7", &format!("{attend}{rest}"), Precision::Fp32);
        assert_eq!(count(conversion.network(), "MatMul"), 2, "{rest}");
    }
}

#[test]
fn only_a_mask_that_is_causal_at_every_size_becomes_the_flag() {
    let start = "n = a.size(2)\ni = torch.arange(n)\nones = torch.ones([n, n])";
    for (mask, is_causal) in [
        ("i[:, None] >= i", true),
        ("ones.tril() > 0", true),
        ("torch.ones([12, 12]).tril()[:n, :n] > 0", true),
        ("torch.full([n, n], -float('inf')).triu(1)", true),
        ("(ones.triu(1) * -1e9).expand(2, 1, n, n)", true),
        ("i[:, None] + 1 >= i", false),
        ("i[:, None] <= i", false),
        ("ones.triu(1) * -5", false),
        // These are causal on the samples, and not at the largest or the smallest size.
        ("(i[:, None] >= i) & (i[:, None] - i < 8)", false),
        ("(i[:, None] >= i) | (i > n * 2 - 6)", false),
        ("torch.ones([12, 12]).tril()[-n:, :n] > 0", false),
        ("(i[:, None] >= i) & (a[:, :1, None, :, 0] > -9)", false),
    ] {
        let body = format!("{start}\nreturn torch.scaled_dot_product_attention(a, a.cos(), a.sin(), {mask})");
        let conversion = with_layer("2x2x2..12x8", &body);
        assert!(
            matches!(attention_layer(&conversion).layer, Layer::Attention { causal } if causal == is_causal),
            "{mask}"
        );
        assert!(!is_causal || count(conversion.network(), "Select") == 0, "{mask}");
    }
}

#[test]
fn a_mask_of_keys_is_never_computed_for_each_query() {
    let start = "n = a.size(2)\nkeys = b[:, None, None].expand(-1, 1, n, n)";
    for mask in [
        "keys > 0",
        "(torch.arange(n)[:, None] >= 0) & (keys > 0)",
        "(1 - keys.clamp(0, 1).float()) * -3.4028234e38",
        "torch.where(keys > 0, 0.0, -3.4028234e38)",
    ] {
        let body = format!("{start}\nreturn torch.scaled_dot_product_attention(a, a.cos(), a.sin(), {mask})");
        let conversion = converted("3x2x1..9x16 3x1..9:i64", &body, Precision::Fp16);
        let is_square = |node: &&Node| {
            let x = &node.outputs[0];
            x.rank() == 4 && x.size(1) == 1 && x.size(2) != 1 && x.size(3) != 1
        };
        assert_eq!(conversion.network().nodes().iter().filter(is_square).count(), 0, "{mask}");
    }
}

#[test]
fn keys_are_shared_only_where_they_are_repeated_in_runs() {
    for (repeated, heads) in [
        ("b[:, :, None].expand(-1, 2, 3, -1, 8).flatten(1, 2)", 2),
        ("b.repeat_interleave(3, 1)", 2),
        ("b.repeat(1, 3, 1, 1)", 6),
    ] {
        let body = format!("k = {repeated}\nreturn (a @ k.transpose(2, 3)).softmax(3) @ k");
        let conversion = with_layer("2x6x5x8 2x2x1..7x8", &body);
        assert_eq!(attention_layer(&conversion).inputs[1].size(1), heads, "{repeated}");
    }
}

/// A transformer's first half, from `x`. Its biases are large, so that losing one shows.
fn layer(x: &str, memory: &str, mask: &str) -> String {
    format!(
        "x = {x}\nm = {memory}\n\
         q, k, v = [torch.linear([x, m, m][i], self.w([64, 64]).roll(i) / 9, self.w([64]).roll(i))\
         .view(len(x), -1, 2, 32).transpose(1, 2) for i in range(3)]\n\
         y = torch.scaled_dot_product_attention(q, k, v, {mask}).transpose(1, 2).flatten(2)\n\
         return x + torch.linear(y, (self.w([64, 64]) * 99).sin() / 9, self.w([64]))"
    )
}

#[test]
fn moving_biases_and_rows_around_attention_changes_no_value() {
    let normalised = "torch.layer_norm(a, [64], self.w([64]), self.w([64]))";
    let rms = "a * (a.pow(2).mean([2], True) + 1e-6).rsqrt() * self.w([64])";
    // About a third of these rows hide every key.
    let mask = "(b[:, None, :, :1] > 0) & (a[:, None, None, :, 0] > -1)";
    let filled = "torch.where(a[:, None, None, :, 0] > 1, self.w([2, 1, 1]), -3.4028234e38)";
    for (x, memory, mask) in [
        (normalised, "x", "None"),
        (normalised, "x", mask),
        (rms, "x", filled),
        ("a", "torch.cat([a, a.cos()], 1)", "None"),
    ] {
        let case = Case::new("1..3x1..9x64 1..3x1..9x1", &layer(x, memory, mask));
        let conversion = case.prepare(Precision::Fp16).unwrap();
        assert_eq!(conversion.pins(), [], "{x} with {mask}");
        // The first figure is of the rewritten network in fp32, at many sizes.
        let verification = conversion.build().unwrap().manifest().verification.unwrap();
        assert!(verification.error < 1e-5 && verification.reduced_error.unwrap() < 5e-3, "{verification:?}");
    }
}

#[test]
fn neither_a_mask_nor_the_keys_and_values_cost_a_copy() {
    let traffic = |mask: &str| {
        let case = Case::new("4x128x64 4x128:bool", &layer("torch.layer_norm(a, [64])", "x", mask));
        let options = case.options().precision(Precision::Fp16).half_io(true);
        let stats =
            options.stats(true).convert(case.file.path(), &case.inputs(0.4)).unwrap().stats().unwrap();
        stats.traffic_bytes.unwrap() as f64 / (4 * 128 * 64 * 2) as f64
    };
    // In activations: 2 for the norm, 4 for the projections, 2 for the query, 4 for attention, 2 for the output
    // projection and 3 for the sum. Weights make up the rest, and a copy would add 2.
    for mask in ["None", "b[:, None, None]", "torch.where(b[:, None, None], 0.0, -3.4028234e38)"] {
        assert!((15.0..18.5).contains(&traffic(mask)), "{} for {mask}", traffic(mask));
    }
}

#[test]
fn a_mask_for_each_window_is_not_tiled_over_the_batch() {
    let body = "s = a @ a.cos().transpose(2, 3) + self.w([2, 5, 5])\n\
                s = (s.view(-1, 3, 2, 5, 5) + self.w([3, 1, 5, 5]) * 3).view(-1, 2, 5, 5)\n\
                return s.softmax(3) @ a.sin()";
    let body = format!("a = a.flatten(0, 1)\n{body}");
    let conversion = converted("1..4x3x2x5x8", &body, Precision::Fp16);
    assert!(conversion.verify().unwrap().reduced_error.unwrap() < 5e-3);
    assert_eq!(count(conversion.network(), "Slice"), 0);
}
