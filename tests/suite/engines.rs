//! What can be done with an engine short of running it: its files, the runtime's messages, and Triton entries.

use std::fs;

use serde_json::{Value, json};
use tch::{IValue, Kind, Tensor};
use tch2trt::tensorrt::Manifest;
use tch2trt::{Engine, Options, Precision, Runner, tensor_files};

use crate::command::Folder;
use crate::support::{Case, randn, root, script};

fn converted(shapes: &str, body: &str) -> Folder {
    let folder = Folder::with(shapes, body);
    let shapes: String = shapes.split(' ').map(|shape| format!("--shape {shape} ")).collect();
    folder.run(&format!("convert model.pt {shapes}-o m.engine")).succeeds();
    folder
}

fn edit_manifest(folder: &Folder, key: &str, value: Value) {
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(folder.path("m.engine.json")).unwrap()).unwrap();
    manifest[key] = value;
    fs::write(folder.path("m.engine.json"), manifest.to_string()).unwrap();
}

#[test]
fn a_manifest_of_format_1_is_read_whole() {
    let stored: Value =
        serde_json::from_slice(&fs::read(root().join("tests/manifest_v1.json")).unwrap()).unwrap();
    let again = serde_json::to_value(serde_json::from_value::<Manifest>(stored.clone()).unwrap()).unwrap();
    stored.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&again[key], value, "{key}"));
}

#[test]
fn run_names_what_is_wrong_before_it_asks_for_a_gpu() {
    let folder = converted("1..4x3 1..4x3", "a + b");
    let run = |feed: &[(&str, Tensor)], expected| {
        let feed: Vec<_> = feed.iter().map(|(name, x)| (name.to_string(), x.copy())).collect();
        tensor_files::save(folder.path("in"), &feed).unwrap();
        folder
            .run_with("run m.engine --feed in --save out", &[("CUDA_VISIBLE_DEVICES", "")])
            .fails(1, expected);
    };
    let x = || randn(&[2, 3]);
    run(&[("a", x()), ("c", x())], "`c` matches none of the engine's inputs, which are `a`, `b`");
    run(&[("a", x())], "the feed has no `b`");
    run(&[("a", x().to_kind(Kind::Half)), ("b", x())], "`a` is f16[2, 3], and must be f32[1..4, 3]");
    run(&[("a", randn(&[3])), ("b", x())], "`a` is f32[3], and must be");
    run(&[("a", randn(&[5, 3])), ("b", x())], "`a` is f32[5, 3], and must be");
    run(&[("a", randn(&[3, 3])), ("b", x())], "b.size(0) is 2, and must equal a.size(0), which is 3");
    let good = [("0", x()), ("b", x())];
    run(&good, "this needs a GPU, and ");

    edit_manifest(&folder, "plugins", json!([{ "name": "Swish", "version": "2", "namespace": "" }]));
    run(&good, "the plugin Swish version 2 is not registered");
    edit_manifest(&folder, "plugins_embedded", json!(true));
    run(&good, "--allow-host-code");
    edit_manifest(&folder, "tensorrt", json!({ "flavor": "rtx", "version": "1.3.0" }));
    run(&good, "built by TensorRT-RTX 1.3.0, and this program has TensorRT-RTX 1.7.1");
    edit_manifest(&folder, "tensorrt", json!({ "flavor": "standard", "version": "11.4.0" }));
    run(&good, "built by standard TensorRT 11.4.0");

    fs::remove_file(folder.path("m.engine.json")).unwrap();
    run(&good, "this needs a GPU, and ");
    folder.run("run model.pt --feed in --save out").fails(1, "not a TensorRT plan");
    assert_eq!(folder.files(), ["in", "m.engine", "model.pt"]);
}

#[test]
fn the_other_commands_that_need_a_gpu_say_so() {
    let folder = converted("2", "-a");
    for command in ["verify", "bench"] {
        let outcome = folder.run_with(
            &format!("{command} model.pt --shape 2 --engine m.engine"),
            &[("CUDA_VISIBLE_DEVICES", "")],
        );
        outcome.fails(1, "this needs a GPU, and ");
    }
    for option in [
        "--timing-cache t",
        "--version-compatible",
        "--hardware-compatibility ampere-plus",
        "--embed-plugins",
    ] {
        folder
            .run(&format!("convert model.pt --shape 2 -o n.engine {option}"))
            .fails(1, "needs standard TensorRT");
    }
}

#[test]
fn the_current_gpu_cannot_be_named_beside_others() {
    let folder = Folder::with("2", "-a");
    folder
        .run("convert model.pt --shape 2 --gpu current,sm86 -o m.engine")
        .fails(1, "`current` must be the only GPU");
    for unlisted in ["sm87", "sm90", "sm100"] {
        folder
            .run(&format!("convert model.pt --shape 2 --gpu {unlisted} -o m.engine"))
            .fails(1, "cannot build for");
    }
}

#[test]
fn a_plan_is_detailed_only_when_its_kernels_are_counted() {
    let folder = Folder::with("2x4", "a.softmax(1)");
    let lists_kernels = |flags: &str| {
        let outcome = folder.run(&format!("convert model.pt --shape 2x4 -o m.engine {flags}"));
        outcome.succeeds();
        outcome.stderr.contains("LayerType: ")
    };
    assert!(lists_kernels("-vv --stats"));
    assert!(!lists_kernels("-vv"));

    let engine = |options: Options| options.convert(folder.path("model.pt"), &[randn(&[2, 4])]).unwrap();
    let by_default = engine(Options::new());
    let detailed = engine(Options::new().stats(true));
    assert!(detailed.plan() != by_default.plan());
    assert_eq!(by_default.stats(), None);
    let stats = detailed.stats().unwrap();
    assert_eq!((stats.kernels, stats.traffic_bytes), (1, Some(2 * 8 * 4)));
    assert!(stats.activation_bytes.is_some());
    let printed = folder.run("convert model.pt --shape 2x4 -o m.engine --stats");
    assert!(printed.succeeds().contains("\"traffic_bytes\":64"), "{}", printed.stdout);
    let printed = folder.run("convert model.pt --shape 1..2x4 -o m.engine --stats");
    assert!(printed.succeeds().contains("\"traffic_bytes\":null"), "{}", printed.stdout);
}

#[test]
fn tf32_reaches_the_builder_and_the_manifest_only_on_request() {
    let folder = Folder::with("64x64", "a @ self.w([64, 64])");
    let engine = |flags: &str| {
        folder.run(&format!("convert model.pt --shape 64x64 -o m.engine{flags}")).succeeds();
        Engine::load(folder.path("m.engine")).unwrap()
    };
    let [exact, rounded] = ["", " --tf32"].map(engine);
    assert!(!exact.manifest().tf32 && rounded.manifest().tf32);
    assert!(exact.plan() != rounded.plan());
}

#[test]
fn a_call_must_repeat_what_the_conversion_fixed() {
    let model = script("xs: List[Tensor], k: int = 2", "return xs[0] * k + xs[1]");
    let list = |count| IValue::TensorList((0..count).map(|_| randn(&[2])).collect());
    let engine = Options::new().convert(model.path(), &[list(2)]).unwrap();
    Runner::check(&engine, &[list(2)]).unwrap();
    Runner::check(&engine, &[list(2), IValue::Int(2)]).unwrap();
    for wrong in [vec![list(3)], vec![list(2), IValue::Int(3)], vec![IValue::Tensor(randn(&[2]))]] {
        assert!(
            Runner::check(&engine, &wrong)
                .unwrap_err()
                .to_string()
                .contains("must be what it was in the conversion")
        );
    }
}

#[test]
fn batching_is_proved_or_blamed_on_an_operator() {
    let obstacle = |shapes: &str, body: &str| {
        let conversion = Case::new(shapes, body).prepare(Precision::Fp32).unwrap();
        let network = conversion.network();
        network
            .batch()
            .map(|batch| network.first_to_mix(batch).map_or(String::new(), |node| node.origin.op.clone()))
    };
    let rows = [
        ("1..8x3x4x4", "torch.conv2d(a, self.w([2, 3, 3, 3])).flatten(1).softmax(1)", Some("")),
        (
            "1..8x3x4",
            "torch.linear(a.reshape([-1, 4]), self.w([2, 4])).view([-1, 3, 2]).transpose(0, 1).sum(0)",
            Some(""),
        ),
        (
            "1..8x3x4",
            "torch.cat([self.w([1, 1, 4]).expand([len(a), -1, -1]), a @ a.transpose(1, 2) @ a], 1)",
            Some(""),
        ),
        ("1..8x3", "a - a.mean([0])", Some("aten::mean")),
        ("1..8x3", "a.softmax(0)", Some("aten::softmax")),
        ("1..8x3", "a.flip([0])", Some("aten::flip")),
        ("1..8x3", "a / len(a)", Some("aten::div")),
        ("1..8x3", "a + torch.arange(len(a))[:, None]", Some("aten::arange")),
        ("1..8x3", "a.t().reshape([-1, 3])", Some("aten::reshape")),
        ("1..8x3 1..8x2", "a.sum(1), b.softmax(1)", Some("")),
        ("1..8x3 1..8x3", "a * b[torch.arange(len(a))[:, None], torch.arange(3)[None]]", Some("")),
        ("1..8x3x2 1..8:i64", "a[torch.arange(len(a)), b]", Some("")),
        ("1..8x3", "a + self.w([4, 3])[torch.zeros([len(a)], dtype=4)]", Some("")),
        ("1..8x3 1..8x3", "a + b.sum(0)", Some("aten::sum")),
        ("1..8x3 1..8x3", "a * len(b)", Some("aten::mul")),
        ("1..8x3 2..8x3", "-a, -b", None),
        ("2..8x3", "-a", None),
        ("1..8x3", "a.sum()", None),
        ("1..8x3", "a @ a.t()", None),
        ("1..8x3 3", "a + b", None),
    ];
    for (shapes, body, expected) in rows {
        assert_eq!(obstacle(shapes, body).as_deref(), expected, "{body}");
    }
}

#[test]
fn triton_adds_versions_and_overwrites_none() {
    let folder = converted("1..8x3", "a.sum(1)");
    let first = folder.run("triton m.engine --repository it's;mine");
    assert!(
        first.succeeds().contains("back end  Python, because")
            && first.stdout.contains("batching  up to 8 rows")
    );
    assert!(first.stdout.contains("start     tritonserver \"--model-repository=/"), "{}", first.stdout);
    let config = "name: \"m\"\nbackend: \"python\"\nmax_batch_size: 8\n\
                  input {\n  name: \"a\"\n  data_type: TYPE_FP32\n  dims: [3]\n}\n\
                  output {\n  name: \"output\"\n  data_type: TYPE_FP32\n  dims: [1]\n  reshape { shape: [] }\n}\n\
                  dynamic_batching {}\n";
    assert_eq!(fs::read_to_string(folder.path("it's;mine/m/config.pbtxt")).unwrap(), config);
    assert_eq!(
        Engine::load(folder.path("it's;mine/m/1/model.plan")).unwrap().plan(),
        fs::read(folder.path("m.engine")).unwrap()
    );

    assert!(folder.run("triton m.engine --repository it's;mine").succeeds().contains("/m/2\n"));
    folder.run("triton m.engine --repository it's;mine --model-version 1").fails(1, "never overwritten");
    folder.run("triton m.engine --repository it's;mine --name ../m").fails(1, "cannot name a model");
    folder.run("convert model.pt --shape 2x3 -o m.engine").succeeds();
    folder.run("triton m.engine --repository it's;mine").fails(1, "does not describe this engine");
    assert_eq!(fs::read_dir(folder.path("it's;mine/m")).unwrap().count(), 3);
}

#[test]
fn a_standard_plan_gets_its_back_end_and_its_plugins() {
    let folder = converted("1..8x3", "a.softmax(0)");
    edit_manifest(&folder, "tensorrt", json!({ "flavor": "standard", "version": "11.4.0" }));
    edit_manifest(&folder, "plugins", json!([{ "name": "tch2trt_LReLU", "version": "1", "namespace": "" }]));
    let outcome = folder.run("triton m.engine --repository r --name net");
    assert!(outcome.succeeds().contains("off, because aten::softmax in forward may mix rows"));
    assert!(
        outcome.stdout.contains("--backend-config=tensorrt,plugins=/")
            && folder.path("r/net/1/libtch2trt_plugins.so").exists()
    );
    let config = fs::read_to_string(folder.path("r/net/config.pbtxt")).unwrap();
    assert!(
        config.contains("platform: \"tensorrt_plan\"\nmax_batch_size: 0\n")
            && config.contains("dims: [-1, 3]")
    );

    edit_manifest(&folder, "plugins", json!([{ "name": "Swish", "version": "2", "namespace": "" }]));
    folder.run("triton m.engine --repository r").fails(1, "needs the plugin Swish version 2");
}

#[test]
fn a_standard_plan_that_updates_a_cache_in_place_gets_the_python_back_end() {
    for (model, shape, back_end) in [
        ("cached.pt", "1x2x2x4", "cannot update a cache in place"),
        ("counting_buffer.pt", "2", "tensorrt_plan"),
    ] {
        let folder = Folder(tempfile::tempdir().unwrap());
        fs::copy(crate::support::fixture(model), folder.path("model.pt")).unwrap();
        folder.run(&format!("convert model.pt --shape {shape} -o m.engine")).succeeds();
        edit_manifest(&folder, "tensorrt", json!({ "flavor": "standard", "version": "11.4.0" }));
        assert!(folder.run("triton m.engine --repository r").succeeds().contains(back_end));
        assert_eq!(folder.path("r/m/1/model.py").exists(), model == "cached.pt");
    }
}

#[test]
fn scalars_of_every_type_can_be_inputs_and_outputs() {
    Case::new("() ():u8 ():bool ():i64", "a, b, torch.logical_not(c), d + b, b * 3, torch.ones_like(b)")
        .check()
        .unwrap();
}
