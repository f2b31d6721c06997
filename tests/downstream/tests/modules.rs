//! Converters for a whole module or function.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tch2trt::converter::*;
use tch2trt::{Options, Samples};

/// `linalg_pinv` has no converter, so a model with a `Whiten` converts only if this takes over.
#[tensorrt_converter("layers.Whiten")]
fn whiten(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let scaled = ctx.div(args.tensor("0")?, args.tensor("self.inner.weight")?)?;
    ctx.add(scaled, args.tensor("self.inner.bias")?)
}

#[tensorrt_converter("layers.spread")]
fn spread(ctx: &mut Context, args: &Args) -> Result<(Tensor, Tensor)> {
    let x = args.tensor("x")?;
    match args.int("by")? {
        1 => Ok((ctx.sub(x, 1)?, ctx.add(x, 1)?)),
        2 => Ok((x.clone(), x.clone())),
        3 => unsupported!("`by` is 3"),
        by => decline!("`by` is {by}"),
    }
}

fn prepare(name: &str) -> tch2trt::Result<tch2trt::Conversion> {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let mut python = Command::new(here.join("../../.deps/venv/bin/python"));
        assert!(
            python
                .current_dir(here)
                .args(["-Bc", "import layers; layers.save_all()"])
                .arg(folder)
                .status()
                .unwrap()
                .success()
        );
        folder.into()
    });
    Options::new().shape("1..4x3".parse()?).prepare(FOLDER.join(name), Samples::generated())
}

fn ops(name: &str) -> Vec<String> {
    let conversion = prepare(name).unwrap();
    conversion.build().unwrap();
    let mut ops: Vec<_> = conversion.network().nodes().iter().map(|node| node.origin.op.clone()).collect();
    ops.dedup();
    ops
}

#[test]
fn a_class_is_replaced_in_a_script_and_in_a_trace() {
    assert_eq!([ops("whiten_script.pt"), ops("whiten_trace.pt")], [["layers.Whiten"]; 2]);
}

#[test]
fn a_function_is_replaced_unless_its_converter_declines() {
    assert_eq!(ops("spread_1.pt"), ["layers.spread", "aten::mul"]);
    assert_eq!(ops("spread_4.pt"), ["aten::sub", "aten::add", "aten::mul"]);
}

#[test]
fn a_wrong_one_is_named_and_a_refusal_is_reported() {
    let wrong = prepare("spread_2.pt").unwrap().verify().unwrap_err().to_string();
    assert!(wrong.contains("the first difference is at layers.spread in forward (layers.py:"), "{wrong}");
    let refusal = prepare("spread_3.pt").unwrap_err().to_string();
    assert!(refusal.contains("layers.spread") && refusal.contains("`by` is 3"), "{refusal}");
}
