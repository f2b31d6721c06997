//! Each rewrite for a target: that it happens for the right targets, and that the result matches libtorch.

use tch2trt::network::{DType, Dim, Layer, Network, TensorType, if_conversion};
use tch2trt::tensorrt::__private::build_or_rewrite;
use tch2trt::tensorrt::Flavor;
use tch2trt::{Conversion, Error, Gpu, HardwareCompatibility, Options, Precision, Scheme, Target};

use crate::command::Folder;
use crate::support::{Case, agree};

const NESTED: &str = "a.exp() if a.sum() > 0 else a if a.min() < -1.9 else -a";
const VOLUME: &str = "torch.grid_sampler(a, a, 0, 0, False)";

fn target(name: &str) -> Target {
    name.parse().unwrap()
}

fn prepare(case: &Case, options: Options) -> tch2trt::Result<Conversion> {
    options.prepare(case.file.path(), &case.inputs(0.4))
}

/// The conversion for a target, once it has been compared with libtorch over the whole of the ranges.
fn compared(case: &Case, name: &str) -> Conversion {
    let conversion = prepare(case, case.options().target(target(name))).unwrap();
    case.compare(&conversion).unwrap_or_else(|why| panic!("{name}: {why}"));
    conversion
}

/// The layers whose names start so.
fn count(network: &Network, kind: &str) -> usize {
    network.nodes().iter().filter(|node| format!("{:?}", node.layer).starts_with(kind)).count()
}

#[test]
fn a_cumulative_sum_is_composed_before_10_8() {
    let case = Case::new("2x1..9x3 1..5:i64", "a.cumsum(1), a.cumsum(2), b.cumsum(0)");
    for (name, layers) in [("10.3", 0), ("10.7", 0), ("10.8", 3), ("11.4", 3), ("rtx", 3)] {
        assert_eq!(count(compared(&case, name).network(), "CumulativeSum"), layers, "{name}");
    }
    // TensorRT-RTX stands in for the older builder, as it has all that one's layers.
    tch2trt::tensorrt::build(&compared(&case, "10.3").network().clone().into(), &Default::default()).unwrap();
}

#[test]
fn attention_is_a_layer_only_where_that_is_leaner() {
    let attend = "torch.scaled_dot_product_attention(a, b, b";
    for rest in ["", ", is_causal=True", ", a @ a.mT", ", (a @ a.mT) > 0"] {
        let case = Case::new("2x4x1..9x8 2x2x1..9x8", &format!("{attend}{rest}, enable_gqa=True)"));
        let on_rtx = usize::from(rest.contains("is_causal"));
        for (name, layers) in [("10.3", 0), ("10.13", 0), ("10.14", 1), ("11.4", 1), ("rtx", on_rtx)] {
            let half =
                prepare(&case, case.options().target(target(name)).precision(Precision::Fp16)).unwrap();
            assert_eq!(count(half.network(), "Attention"), layers, "{name}: {rest}");
            assert!(half.verify().unwrap().reduced_error.unwrap() < 0.02, "{name}: {rest}");
            if name == "10.3" {
                tch2trt::tensorrt::build(&half.network().clone().into(), &Default::default()).unwrap();
            }
        }
        assert_eq!(count(compared(&case, "11.4").network(), "Attention"), 0, "{rest}");
    }
}

#[test]
fn a_volume_is_sampled_only_by_11_4_and_rtx() {
    let case = Case::new("1x2x3x3x3", VOLUME);
    for name in ["10.3", "11.1"] {
        let Err(Error::Unsupported(report)) = prepare(&case, case.options().target(target(name))) else {
            panic!("{name} did not refuse it")
        };
        let message = report.to_string();
        assert!(["aten::grid_sampler", "11.2", name].iter().all(|part| message.contains(part)), "{message}");
    }
    for name in ["11.2", "11.9", "rtx"] {
        assert_eq!(count(compared(&case, name).network(), "GridSample"), 1, "{name}");
    }
}

#[test]
fn a_top_k_along_an_early_axis_suits_every_target() {
    let case = Case::new("3..6x2x3x1x2x2", "a.topk(2, 0)");
    for name in ["10.3", "11.4", "rtx"] {
        let conversion = compared(&case, name);
        let nodes = conversion.network().nodes();
        assert!(nodes.iter().any(|node| matches!(node.layer, Layer::TopK { axis: 5, .. })), "{name}");
    }
}

#[test]
fn a_nested_conditional_is_a_select_only_for_rtx_with_dynamic_shapes() {
    for (shape, name, conditionals) in [("1..4x3", "rtx", 1), ("4x3", "rtx", 2), ("1..4x3", "11.4", 2)] {
        let conversion = compared(&Case::new(shape, NESTED), name);
        assert_eq!(count(conversion.network(), "Conditional"), conditionals, "{name} at {shape}");
    }
}

#[test]
fn the_builder_converts_nested_conditionals_of_a_raw_network() {
    let conversion = compared(&Case::new("1..4x3", NESTED), "11.4");
    let (_, rewritten) =
        build_or_rewrite(&conversion.network().clone().into(), &Default::default(), None).unwrap();
    assert_eq!(count(&rewritten.unwrap(), "Conditional"), 1);
}

#[test]
fn a_branch_that_is_computed_but_not_taken_does_no_harm() {
    // With `b` at 0, 1 or 2, the inner branch would read past the end, divide by zero, or loop for ever.
    for branch in [
        "x = a.index_select(1, b + 3)",
        "x = a.scatter(1, (b + 3).expand(len(a), 1), 5.0)",
        "x = a * torch.div(b, b // 3, rounding_mode='floor')",
        "x = a * 1\n    while bool(b >= 0):\n      x = x + 1\n      b = b + 1",
    ] {
        let other = if branch.contains("index_select") { "a[:, :1]" } else { "a" };
        let body = format!(
            "if bool(b < 9):\n  if bool(b < 0):\n    {branch}\n  else:\n    x = -{other}\nelse:\n  x = {other} + 1\nreturn x"
        );
        let conversion = compared(&Case::new("1..4x3 1:i64", &body), "rtx");
        assert_eq!(count(conversion.network(), "Conditional"), 1, "{branch}");
        conversion.build().unwrap();
    }
}

#[test]
fn converting_every_conditional_keeps_the_values() {
    let case = Case::new("1..4x3", NESTED);
    let conversion = compared(&case, "11.4");
    let flat = if_conversion::all(conversion.network()).unwrap().unwrap();
    assert_eq!(count(&flat, "Conditional"), 0);
    // Each of these takes another branch.
    for value in [1.0, -1.0, -3.0] {
        let inputs = [tch::Tensor::full([2, 3], value, tch::kind::FLOAT_CPU)];
        let run = |network| tch2trt::__private::evaluate(network, &inputs).unwrap();
        agree(&run(&flat), &run(conversion.network())).unwrap();
    }
}

#[test]
fn views_are_computed_only_for_the_builder_that_fails_on_them() {
    for (shapes, body) in [
        ("4 1..5x2", "a + 1 if bool(a.sum() > 0) else a * 2, torch.cat([b, b])"),
        ("1..4x3", "x = a.abs() + 1\nwhile bool(x.sum() < 99):\n  x = x * 2\nreturn x"),
        (
            "2x4x3",
            "x = a.index_select(0, torch.tensor([1, 0])).transpose(1, 2).reshape([6, 4])\nreturn torch.where(x > 0, 9.0, x)",
        ),
    ] {
        let case = Case::new(shapes, body);
        let [rtx, standard] = ["rtx", "11.4"].map(|name| compared(&case, name));
        assert!(count(rtx.network(), "Binary(Sub)") > count(standard.network(), "Binary(Sub)"), "{body}");
        // The rewrite is enough: the builder need not fall back on computing both branches.
        let (_, rewritten) =
            build_or_rewrite(&rtx.network().clone().into(), &Default::default(), None).unwrap();
        assert!(rewritten.is_none(), "{body}");
    }
}

#[test]
fn a_named_target_judges_options_and_types() {
    let case = Case::new("2x8", "torch.linear(torch.linear(a, self.w([8, 8])).relu(), self.w([8, 8]))");
    let judge = |options: Options| {
        prepare(&case, options.max_error(1.0)).map(drop).map_err(|error| error.to_string())
    };
    let on = |name| case.options().target(target(name));
    let same_capability = |name| on(name).hardware_compatibility(HardwareCompatibility::SameCapability);
    judge(same_capability("10.9")).unwrap();
    assert!(judge(same_capability("10.8")).unwrap_err().contains("needs TensorRT 10.9"));
    assert!(judge(on("rtx").timing_cache("t")).unwrap_err().contains("the target is TensorRT-RTX"));
    judge(on("10.3").gpus([Gpu::Sm87, Gpu::Sm90])).unwrap();
    assert!(
        judge(on("10.3").gpus([Gpu::Sm87]).quantize(Scheme::Fp8)).unwrap_err().contains("sm87 has no fp8")
    );

    let bf16 = |gpu| case.options().target(target("10.3").for_gpus([gpu])).precision(Precision::Bf16);
    judge(bf16(87)).unwrap();
    assert!(judge(bf16(75)).unwrap_err().contains("has no bf16"));
    assert!(
        judge(on("rtx").gpus([Gpu::Sm75]).precision(Precision::Bf16)).unwrap_err().contains("has no bf16")
    );
}

#[test]
fn standard_tensorrt_gets_no_transposed_convolution_in_bf16() {
    let case = Case::new("1x4x5x5", "torch.conv_transpose2d(a, self.w([4, 3, 2, 2]), self.w([3]), [2, 2])");
    for (name, dtype) in [("10.3", DType::F32), ("rtx", DType::BF16)] {
        let options = case.options().target(target(name)).precision(Precision::Bf16);
        let conversion = prepare(&case, options).unwrap();
        conversion.verify().unwrap();
        let nodes = conversion.network().nodes().iter();
        let types: Vec<_> = nodes
            .filter(|node| matches!(node.layer, Layer::Deconvolution { .. }))
            .map(|node| node.outputs[0].dtype())
            .collect();
        assert_eq!(types, [dtype], "{name}");
    }
}

#[test]
fn fp8_leaves_out_convolutions_that_have_few_channels_or_many_taps() {
    for (kernel, dequantizations) in [("16, 16, 3, 3", 3), ("8, 16, 3, 3", 2), ("16, 16, 7, 7", 2)] {
        let body = format!("torch.conv2d(a, self.w([{kernel}])), torch.linear(a, self.w([16, 16]))");
        let case = Case::new("2x16x8x16", &body);
        let options = case.options().target(target("10.3")).quantize(Scheme::Fp8).max_error(1.0);
        assert_eq!(
            count(prepare(&case, options).unwrap().network(), "Dequantize"),
            dequantizations,
            "{kernel}"
        );
    }
}

#[test]
fn the_builder_takes_the_gpus_of_the_target() {
    let mut network = Network::default();
    let x = network.add_input("x", TensorType { dtype: DType::F32, shape: vec![Dim::from(2)] }).unwrap();
    network.add_output("y", &x).unwrap();
    let build = |gpu| {
        let mut options = tch2trt::tensorrt::BuildOptions::default();
        options.target = Some(target("rtx").for_gpus([gpu]));
        tch2trt::tensorrt::build(&network.clone().into(), &options)
    };
    assert_eq!(build(86).unwrap().manifest().gpus, ["sm86"]);
    assert!(build(90).unwrap_err().to_string().contains("cannot build for `sm90`"));
}

#[test]
fn the_command_judges_by_the_target_with_no_library() {
    let folder = Folder::with("1x2x3x3x3", &format!("torch.leaky_relu({VOLUME})"));
    let run = |command: &str, rest: &str| {
        let arguments = format!("{command} model.pt --shape 1x2x3x3x3 --tensorrt {rest}");
        folder.run_with(&arguments, &[("TENSORRT_LIB_DIR", ".")])
    };
    run("check", "11.4 --plugins").succeeds();
    run("verify", "11.4").succeeds();
    run("check", "rtx").succeeds();
    run("check", "rtx --plugins").fails(3, "a plugin layer needs standard TensorRT");
    run("check", "10.3").fails(3, "sampling a volume");
    run("check", "9.1").fails(2, "the known ones are rtx, 10.3, ");
    run("convert", "10.4 -o m.engine").fails(1, "standard TensorRT 10.4");
    assert_eq!(folder.files(), ["model.pt"]);
}

#[test]
fn each_shim_leads_to_its_own_library() {
    let known = tch2trt::tensorrt::compiled_versions();
    assert_eq!(known[0].flavor, tch2trt::tensorrt::FLAVOR);
    let folder = Folder::with("2", "-a");
    for tensorrt in &known {
        let (name, file) = match tensorrt.version.rsplit_once('.').unwrap() {
            _ if tensorrt.flavor == Flavor::Rtx => ("rtx", "./libtensorrt_rtx.so."),
            (major_and_minor, _) => (major_and_minor, "./libnvinfer.so."),
        };
        let convert = format!("convert model.pt --shape 2 -o m.engine --tensorrt {name}");
        folder.run_with(&convert, &[("TENSORRT_LIB_DIR", ".")]).fails(1, file);
    }
    // No registry that set-up uses has the headers of 10.4.
    let listed: Vec<_> = known.iter().map(ToString::to_string).collect();
    folder.run("convert model.pt --shape 2 -o m.engine --tensorrt 10.4").fails(1, &listed.join(", "));
}
