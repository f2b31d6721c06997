//! The plugins: their kernels, their library, and their use in a conversion.

use std::path::{Path, PathBuf};
use std::process::Command;

use tch::Kind;
use tch2trt::network::Layer;
use tch2trt::plugin::{Creator, DType, Weights};
use tch2trt::{Conversion, Precision};

use crate::command::Folder;
use crate::support::{Case, agree, root};

/// Each row's every operator becomes a plugin.
pub const ROWS: &[(&str, &str)] = &[
    ("1..3x700 ()", "torch.leaky_relu(a, 0.2), torch.leaky_relu(b), torch.leaky_relu(a, -3)"),
    (
        "1..2x2x3..9",
        "torch.upsample_nearest1d(a, [7]), torch._upsample_nearest_exact1d(a, None, [1.5]), torch.upsample_linear1d(a, [1], True)",
    ),
    (
        "1..2x2x3..9x5",
        "torch.upsample_nearest2d(a, None, [2.0, 1.7]), torch._upsample_nearest_exact2d(a, [4, 11]), torch.upsample_nearest2d(a, None, [0.5, 1.3])",
    ),
    (
        "1..2x2x3..9x5",
        "[torch.upsample_bilinear2d(a, [7, 4], align) for align in [True, False]], torch.upsample_bilinear2d(a, None, False, [2.5, 1.1])",
    ),
    (
        "1..2x2x3..9x5",
        "[torch.upsample_bicubic2d(a, [a.size(2) + 2, 1], align) for align in [True, False]], torch.upsample_bicubic2d(a, None, False, [0.5, 1.1])",
    ),
    (
        "1x2x2..4x1x5",
        "[torch.upsample_trilinear3d(a, [3, 2, 8], align) for align in [True, False]], torch.upsample_nearest3d(a, [5, 3, 2])",
    ),
    (
        "1x2x3..9x5:f16",
        "torch.leaky_relu(a * 1e-4, 0.2), torch.upsample_bilinear2d(a, [7, 4], False), torch.upsample_nearest2d(a, [7, 4])",
    ),
];

pub fn with_plugins(case: &Case, precision: Precision) -> Conversion {
    case.options().plugins(true).precision(precision).prepare(case.file.path(), &case.inputs(0.4)).unwrap()
}

fn plugin_types(conversion: &Conversion) -> Vec<DType> {
    let plugins = conversion.network().nodes().iter().filter(|node| matches!(node.layer, Layer::Plugin(_)));
    plugins.map(|node| node.outputs[0].dtype()).collect()
}

pub fn library() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_tch2trt")).with_file_name("libtch2trt_plugins.so")
}

#[test]
fn the_kernels_match_pytorch_on_the_host() {
    for (shapes, body) in ROWS {
        let case = Case::new(shapes, body);
        let conversion = with_plugins(&case, Precision::Fp32);
        assert_eq!(plugin_types(&conversion).len(), 3, "{body}");
        case.compare(&conversion).unwrap_or_else(|why| panic!("{body}: {why}"));
    }
}

#[test]
fn the_hosts_fp16_rounds_as_pytorch_does() {
    let every_half: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_ne_bytes).collect();
    let x = tch::Tensor::from_data_size(&every_half, &[1 << 16], Kind::Half);
    for slope in [0.3_f32, 7.0] {
        let call = tch2trt::converter::PluginCall::new("tch2trt_LReLU", "1")
            .field("negative_slope", tch2trt::plugin::Field::F32(vec![slope]));
        let plugin = Creator::find(&(&call).into()).unwrap().create(&call.fields).unwrap();
        let y = plugin
            .run_on_host(&[Weights::new(DType::F16, &[1 << 16], every_half.clone()).unwrap()], &[])
            .unwrap();
        let got = tch::Tensor::from_data_size(y[0].bytes(), &[1 << 16], Kind::Half);
        let expected =
            x.where_self(&x.gt(0), &(x.to_kind(Kind::Float) * f64::from(slope)).to_kind(Kind::Half));
        assert!(got.allclose(&expected, 0.0, 0.0, true));
    }
}

#[test]
fn nvrtc_compiles_every_kernel_for_every_architecture() {
    assert_eq!(Creator::all().count(), 2);
    for creator in Creator::all() {
        for architecture in [75, 80, 86, 87, 89, 90, 100, 120] {
            let cubin = creator.compile(architecture).unwrap();
            assert!(cubin.starts_with(b"\x7fELF") && cubin.windows(4).any(|name| name == b"_f16"));
        }
    }
}

#[test]
fn plugins_follow_fp16_and_stay_out_of_bf16() {
    let case = Case::new("1x3x4x4", "torch.leaky_relu(torch.conv2d(a, self.w([2, 3, 1, 1])), 0.1)");
    for (precision, dtype) in [(Precision::Fp16, DType::F16), (Precision::Bf16, DType::F32)] {
        let conversion = with_plugins(&case, precision);
        assert_eq!(plugin_types(&conversion), [dtype]);
        assert!(conversion.verify().unwrap().reduced_error.unwrap() < 0.01);
    }
    assert_eq!(plugin_types(&case.prepare(Precision::Fp32).unwrap()), []);
}

#[test]
fn rtx_refuses_plugins_and_the_evaluator_runs_them() {
    let folder = Folder::with("2x4", "torch.leaky_relu(a, 0.5)");
    folder
        .run("convert model.pt --shape 2x4 --plugins -o m.engine")
        .fails(1, "TensorRT-RTX has no plugin layers");
    let built = with_plugins(&Case::new("2", "torch.leaky_relu(a)"), Precision::Fp32).build();
    assert!(built.unwrap_err().to_string().contains("no plugin layers"));

    let x = crate::support::randn(&[2, 4]);
    tch2trt::tensor_files::save(folder.path("in"), &[("a".into(), x.copy())]).unwrap();
    folder.run("eval model.pt --shape 2x4 --plugins --feed in --save out").succeeds();
    let (_, got) = tch2trt::tensor_files::load(folder.path("out")).unwrap().remove(0);
    agree(&[got], &[x.maximum(&(&x * 0.5))]).unwrap();
}

#[test]
fn the_library_works_through_tensorrts_own_interfaces_however_it_is_loaded() {
    let host = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugin_host");
    let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
    compiler.args(["-std=c++17", "-w", "-isystem", env!("TENSORRT_INCLUDE_DIR"), "-Itensorrt/shim/include"]);
    assert!(
        compiler
            .args(["tests/plugin_host.cpp", "-ldl", "-o"])
            .arg(&host)
            .current_dir(root())
            .status()
            .unwrap()
            .success()
    );
    let run = |how: &str, preload: &Path, copies: &[PathBuf]| {
        let tensorrt = Path::new(env!("TENSORRT_LIB_DIR")).join("libtensorrt_rtx.so.1");
        let output = Command::new(&host)
            .arg(tensorrt)
            .arg(library())
            .arg(how)
            .args(copies)
            .env("LD_PRELOAD", preload)
            .output()
            .unwrap();
        assert!(output.status.success(), "{how}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let formats = "| f32 1 f16 1 mixed 0 i32 0 hwc 0 |";
    let expected = format!(
        "tch2trt_LReLU: ~2 3 {formats} tch2trt_LReLU ~2 3 negative_slope=0.25\n\
         tch2trt_Interpolate: ~2 3 7 9 {formats} tch2trt_Interpolate ~2 3 7 9 mode=bicubic size\n\
         tch2trt_Interpolate: 1 3 ~7 8 {formats} tch2trt_Interpolate 1 3 ~7 8 scale_factor=1.5\n\
         tch2trt_Interpolate: 1 3 ~11 {formats} counted: f16 1 mixed 0 float sizes 0 | tch2trt_Interpolate 1 3 ~11 mode=linear\n\
         tch2trt_Interpolate: not created\n"
    );
    let none = Path::new("");
    assert!(run("nothing", none, &[]).starts_with("tch2trt_LReLU: not registered"));
    for (how, preload) in [("dlopen", none), ("loadLibrary", none), ("both", none), ("nothing", &library())] {
        assert_eq!(run(how, preload, &[]), expected, "{how}");
    }

    // A plan that embeds the library loads a copy, whose plugins a program may have registered already.
    let folder = tempfile::tempdir().unwrap();
    let copies = ["first.so", "second.so"].map(|name| folder.path().join(name));
    for copy in &copies {
        std::fs::copy(library(), copy).unwrap();
    }
    for how in ["dlopen", "loadLibrary"] {
        assert_eq!(run(how, none, &copies), expected, "{how}");
    }
}

#[test]
fn the_library_needs_no_libtorch() {
    let listing = String::from_utf8(Command::new("ldd").arg(library()).output().unwrap().stdout).unwrap();
    // Only the names count. The rest of a line is a path and a random address, which may spell anything.
    let needed: Vec<_> = listing.lines().filter_map(|line| line.split_whitespace().next()).collect();
    let needs = |prefix| needed.iter().any(|name| name.starts_with(prefix));
    assert!(needs("libc.so") && !needs("libtorch") && !needs("libc10"), "{listing}");
}
