//! The same thing, as different people type it or save it.

use std::fs;

use tch::{Kind, Tensor};
use tch2trt::{Shape, tensor_files};

use crate::command::Folder;
use crate::support::{agree, fixture};

#[test]
fn shapes_and_types_mean_the_same_however_they_are_typed() {
    for (canonical, spellings) in [
        (
            "1x3x224x224",
            &["1,3,224,224", "[1, 3, 224, 224]", "1X3X224X224", "(1, 3, 224, 224)", "1 x 3 x 224 x 224"][..],
        ),
        ("1x3x224", &["torch.Size([1, 3, 224])", "1×3×224", "1*3*224", " 1x3x224\r", "1 3 224", "[1 3 224]"]),
        ("3", &["(3,)", "[3]"]),
        (
            "x=1..8x3:f16",
            &["x=[1..8, 3]:half", "x = 1 .. 8, 3 : float16", "x=1..8x3:torch.float16", "x=1..8X3:FP16"],
        ),
        ("2:i64", &["2:long", "2:int64", "2:np.int64"]),
        ("2:bf16", &["2:bfloat16"]),
        ("2:u8", &["2:uint8", "2:byte"]),
        ("2:f32", &["2:float", "2:float32"]),
    ] {
        for spelling in spellings {
            assert_eq!(spelling.parse::<Shape>().unwrap().to_string(), canonical);
        }
    }
}

#[test]
fn other_tools_ways_to_write_a_dynamic_size_get_ours() {
    for text in ["-1x3", "?x3", "Nx3", "[None, 3]", "1-8x3"] {
        let error = text.parse::<Shape>().unwrap_err().to_string();
        assert!(error.contains("`min..max`"), "{error}");
    }
    let error = "input:1x3x224x224".parse::<Shape>().unwrap_err().to_string();
    assert!(error.contains("write `input=1x3x224x224`"), "{error}");
}

#[test]
fn paths_may_have_spaces_and_accents() {
    let folder = Folder::with("2x3", "-a");
    let inner = folder.path("mes modèles (2)");
    fs::create_dir(&inner).unwrap();
    fs::copy(fixture("c.npy"), inner.join("entrée 1.npy")).unwrap();
    for (source, name) in
        [(folder.path("model.pt"), "réseau 模型.pt"), (fixture("exported.pt2"), "réseau 模型.pt2")]
    {
        fs::copy(source, inner.join(name)).unwrap();
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tch2trt"));
        command.arg("convert").arg(inner.join(name)).arg("--samples").arg(inner.join("entrée 1.npy"));
        let engine = inner.join(format!("{name} é.engine"));
        let output = command.arg("-o").arg(&engine).env_clear().output().unwrap();
        assert!(output.status.success(), "{output:?}");
        tch2trt::Engine::load(engine).unwrap();
    }
}

/// What `tests/fixtures.py` saves in each form.
fn counting() -> Tensor {
    Tensor::arange(6, tch::kind::FLOAT_CPU).reshape([2, 3])
}

#[test]
fn numpys_files_are_read_in_every_layout() {
    for name in ["c.npy", "fortran.npy", "big_endian.npy", "version_2.npy", "unnamed.npz", "compressed.npz"] {
        let (key, x) = tensor_files::load(fixture(name)).unwrap().remove(0);
        assert_eq!(key, "0", "{name}");
        agree(&[x], &[counting()]).unwrap();
    }
    let all =
        tensor_files::load(fixture("types.npz")).unwrap().into_iter().map(|(_, x)| x).collect::<Vec<_>>();
    let kinds = [Kind::Half, Kind::Double, Kind::Int64, Kind::Int, Kind::Int8, Kind::Uint8, Kind::Bool];
    let mut expected = Vec::from(kinds.map(|kind| counting().to_kind(kind)));
    expected.extend([Tensor::from(5_i64), counting().narrow(0, 0, 0)]);
    agree(&all, &expected).unwrap();
}

#[test]
fn samples_that_cannot_be_read_say_why() {
    for (name, expected) in [
        ("objects.npy", "an array of Python objects"),
        ("short.npy", "cut short"),
        ("weights.pt", "use `safetensors.torch.save_file`"),
        ("dates.npy", "of the type `<M8[D]`"),
    ] {
        let error = tensor_files::load(fixture(name)).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(expected), "{error}");
    }
}

#[test]
fn numpys_files_serve_as_samples_and_feeds() {
    let folder = Folder::with("2x3 2x3", "a - 2 * b");
    for name in ["c.npy", "double.npy", "named.npz"] {
        fs::copy(fixture(name), folder.path(name)).unwrap();
    }
    let eval = |files: &str| {
        let outcome = folder.run(&format!("eval model.pt {files} --save out"));
        outcome.succeeds();
        tensor_files::load(folder.path("out")).unwrap().remove(0).1
    };
    let by_name = eval("--samples c.npy --samples c.npy --feed named.npz");
    let in_order = eval("--samples named.npz --feed c.npy --feed double.npy");
    agree(&[by_name, in_order], &[counting() * -19, counting() * -19]).unwrap();
}

#[test]
fn f64_inputs_are_narrowed_and_f64_weights_are_refused() {
    let folder = Folder::with("2", "-a");
    let outcome = folder.run("check model.pt --shape 2:float64");
    assert!(outcome.succeeds().contains("the input `a`"), "{}", outcome.stdout);
    assert!(outcome.stdout.starts_with("input   a       f32[2]"), "{}", outcome.stdout);
    fs::copy(fixture("double.pt"), folder.path("model.pt")).unwrap();
    folder.run("check model.pt --shape 2x4").fails(3, "call `model.float()` before saving it");
}
