//! Writing an ONNX file and building it, as a user does.

use std::fs;

use tch2trt::{Engine, Options, Precision, Target};

use super::{OnnxRuntime, TARGETS};
use crate::command::Folder;
use crate::support::{Case, agree, randn};

const LINEAR: &str = "torch.linear(a, self.w([5, 4])).relu()";
const NO_TENSORRT: [(&str, &str); 1] = [("TENSORRT_LIB_DIR", ".")];

fn build_line(summary: &str) -> &str {
    summary.lines().find_map(|line| line.strip_prefix("build   ")).unwrap()
}

#[test]
fn it_is_written_with_no_tensorrt_and_the_summary_has_the_command_that_builds_it() {
    let folder = Folder::with("2x4", LINEAR);
    let convert = |rest: &str| {
        let outcome =
            folder.run_with(&format!("convert model.pt --tensorrt 10.3 -o m.onnx {rest}"), &NO_TENSORRT);
        build_line(outcome.succeeds()).to_owned()
    };
    let start = "trtexec --onnx=m.onnx --saveEngine=m.engine --stronglyTyped";
    assert_eq!(convert("--shape 2x4"), format!("{start} --noTF32"));
    assert_eq!(folder.files(), ["m.onnx", "model.pt"]);
    assert_eq!(
        convert("--shape 1..2..8x4 --tf32 --workspace 1M --gpu sm87"),
        format!(
            "{start} --minShapes=a:1x4 --optShapes=a:2x4 --maxShapes=a:8x4 --memPoolSize=workspace:1048576B"
        )
    );
    assert_eq!(
        convert("--shape 2..3..8x4 --profile 1x4 --input-names x;$y"),
        format!(
            "{start} --noTF32 --profile=0 --minShapes='x;$y:2x4' --optShapes='x;$y:3x4' --maxShapes='x;$y:8x4' \
             --profile=1 --minShapes='x;$y:1x4' --optShapes='x;$y:1x4' --maxShapes='x;$y:1x4'"
        )
    );
}

#[test]
fn building_it_gives_the_manifest_of_a_direct_engine_and_a_plan_that_triton_takes() {
    let folder = Folder::with("2x4", "a[a > 0], a.sum()");
    let shapes = "--shape 2..8x4 --profile 1x4";
    folder.run(&format!("convert model.pt {shapes} -o direct.engine")).succeeds();
    folder.run(&format!("convert model.pt {shapes} -o m.onnx")).succeeds();
    fs::remove_file(folder.path("model.pt")).unwrap();
    assert!(folder.run("build m.onnx -o m.engine").succeeds().contains("against PyTorch"));
    let [direct, built] = ["direct.engine", "m.engine"].map(|name| Engine::load(folder.path(name)).unwrap());
    let mut expected = direct.manifest().clone();
    expected.plan = built.manifest().plan;
    assert_eq!(*built.manifest(), expected);
    folder.run("triton m.engine --repository models").succeeds();
    assert!(
        folder
            .run("build m.onnx -o m.engine --stats --gpu sm86")
            .succeeds()
            .starts_with("{\"activation_bytes")
    );
    assert_eq!(Engine::load(folder.path("m.engine")).unwrap().manifest().gpus, ["sm86"]);
}

#[test]
fn mistakes_are_named_and_no_file_is_lost() {
    let folder = Folder::with("2x4", "torch.leaky_relu(a) * self.w([2, 4])");
    folder.run("convert model.pt --shape 2x4 -o m.onnx").succeeds();
    folder.run("convert model.pt --shape 2x4 --plugins --tensorrt 10.3 -o plugin.onnx").succeeds();
    let whole = fs::read(folder.path("m.onnx")).unwrap();
    let mut changed = whole.clone();
    *changed.last_mut().unwrap() ^= 1;
    let foreign = b"\x08\x09\x12\x07pytorch\x3a\x00";
    for (name, content) in
        [("short.onnx", &whole[..whole.len() - 3]), ("changed.onnx", &changed), ("theirs.onnx", foreign)]
    {
        fs::write(folder.path(name), content).unwrap();
    }
    let files = folder.files();
    for (arguments, expected) in [
        ("convert model.pt --shape 2x4 -o theirs.onnx", "not an ONNX file that tch2trt wrote"),
        ("convert model.pt --shape 2x4 -o no/m.onnx", "there is no folder"),
        ("convert model.pt --shape 2x4 -o n.onnx --stats", "builds nothing"),
        ("build short.onnx -o m.engine", "cut short"),
        ("build changed.onnx -o m.engine", "changed since"),
        ("build theirs.onnx -o m.engine", "holds no manifest"),
        ("build model.pt -o m.engine", "not an ONNX file"),
        ("build missing.onnx -o m.engine", "missing.onnx"),
        ("build plugin.onnx -o m.engine", "no plugin layers"),
        ("build m.onnx -o m.onnx", "is an input"),
        ("build m.onnx -o n.onnx", "a plan is not ONNX"),
        ("triton m.onnx --repository models", "tch2trt build"),
    ] {
        folder.run(arguments).fails(1, expected);
    }
    folder.run("convert model.pt --shape 2x4 --plugins -o n.onnx").fails(3, "a plugin layer needs");
    assert_eq!(folder.files(), files);
    assert_eq!(fs::read(folder.path("theirs.onnx")).unwrap(), foreign);
}

#[test]
fn a_file_is_not_given_to_a_parser_that_predates_its_opset() {
    let folder = Folder::with("2x4", LINEAR);
    folder.run("convert model.pt --shape 2x4 --precision bf16 --tensorrt 11.5 -o m.onnx").succeeds();
    folder.run("build m.onnx --tensorrt 10.3 -o m.engine").fails(1, "has opset 22");
    folder.run("build m.onnx -o m.engine").succeeds();
}

#[test]
fn a_requirement_on_sizes_fails_the_run() {
    // Nothing but the requirement stands in the way of an odd length here.
    let case = Case::new("2..10x3", "assert a.size(0) % 2 == 0\nreturn a + 1, (a > 0).to(0)");
    let mut runtime = OnnxRuntime::new();
    let conversion = case.options().prepare(case.file.path(), &[randn(&[4, 3])]).unwrap();
    assert_eq!(conversion.network().requirements().len(), 1);
    runtime.load(&conversion, &Target::default()).unwrap();
    runtime.build().unwrap();
    let even = randn(&[6, 3]);
    agree(&[runtime.evaluate(&[even.copy()]).unwrap().remove(0).1], &[even + 1]).unwrap();
    let failure = runtime.evaluate(&[randn(&[5, 3])]).unwrap_err().to_string();
    assert!(failure.contains("must meet the requirements"), "{failure}");
}

#[test]
fn bicubic_sampling_keeps_its_old_name_for_the_first_parsers() {
    let case = Case::new(
        "1x2x5x2",
        "torch.gelu(torch.grid_sampler(a, a, 2, 0, False)), torch.gelu(a, approximate='tanh'), a.isinf()",
    );
    let mut runtime = OnnxRuntime::new();
    for (target, is_old) in TARGETS.into_iter().zip([true, false]) {
        let target: Target = target.parse().unwrap();
        let conversion =
            case.options().target(target.clone()).prepare(case.file.path(), &case.inputs(0.4)).unwrap();
        runtime.load(&conversion, &target).unwrap();
        case.compare_with(|inputs| runtime.evaluate(inputs)).unwrap();
        let content = fs::read(runtime.0.path("model.onnx")).unwrap();
        assert_eq!(content.windows(7).any(|word| word == b"bicubic"), is_old);
    }
}

#[test]
fn rust_saves_either_format_by_the_name() {
    let folder = Folder::with("2x4", LINEAR);
    let conversion = Options::new()
        .precision(Precision::Fp16)
        .prepare(folder.path("model.pt"), &[randn(&[2, 4])])
        .unwrap();
    assert!(conversion.save(folder.path("m.onnx")).unwrap().unwrap().starts_with("trtexec --onnx=m.onnx "));
    assert_eq!(conversion.save(folder.path("m.engine")).unwrap(), None);
    assert_eq!(folder.files(), ["m.engine", "m.engine.json", "m.onnx", "model.pt"]);
    let engine = Options::new().build_onnx(folder.path("m.onnx")).unwrap();
    assert_eq!(engine.manifest().precision, Precision::Fp16);
    assert!(engine.save(folder.path("plan.onnx")).unwrap_err().to_string().contains("a plan is not ONNX"));
}
