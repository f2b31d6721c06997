//! A custom operator, from unknown to declared to loaded, in one process.

use std::path::Path;
use std::process::Command;

use tch2trt::converter::{Args, Context, Result, Tensor, tensorrt_converter};
use tch2trt::{Error, Options};

const LIBRARY: &str = r#"
#include <ATen/core/Tensor.h>
#include <torch/library.h>
TORCH_LIBRARY(mine, m) {
    m.def("swish(Tensor x, float beta) -> Tensor", [](at::Tensor const& x, double beta) { return x.mul(x.mul(beta).sigmoid()); });
}"#;

#[tensorrt_converter("mine::swish")]
fn swish(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let scaled = ctx.mul(args.tensor("x")?, args.float("beta")?)?;
    let gate = ctx.activation(&scaled, tch2trt::converter::Activation::Sigmoid)?;
    ctx.mul(args.tensor("x")?, gate)
}

#[test]
fn a_declaration_converts_and_a_library_verifies() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let model = scratch.join("swish.pt");
    let library = scratch.join("libswish.so");
    let torch = Path::new(env!("LIBTORCH"));
    let mut python = Command::new(root.join(".deps/venv/bin/python"));
    assert!(python.arg(root.join("examples/models.py")).arg("swish").arg(&model).status().unwrap().success());
    std::fs::write(scratch.join("swish.cpp"), LIBRARY).unwrap();
    let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
    compiler
        .args(["-std=c++20", "-shared", "-fPIC", "swish.cpp", "-olibswish.so", "-I"])
        .arg(torch.join("include"));
    assert!(compiler.current_dir(scratch).status().unwrap().success());
    let prepare = || Options::new().prepare(&model, &[tch::Tensor::randn([2, 4], tch::kind::FLOAT_CPU)]);

    assert!(matches!(prepare(), Err(Error::Unsupported(_))));
    assert!(
        tch2trt::declare_operator("mine::swish(Tensor")
            .unwrap_err()
            .to_string()
            .starts_with("cannot declare")
    );
    tch2trt::declare_operator("mine::swish(Tensor x, float beta) -> Tensor").unwrap();
    let declared = prepare().unwrap();
    assert!(declared.verify().unwrap_err().to_string().contains("the library of mine::swish is not loaded"));

    assert!(
        tch2trt::load_operator_library(&model)
            .unwrap_err()
            .to_string()
            .starts_with("cannot load the operator library")
    );
    tch2trt::load_operator_library(&library).unwrap();
    assert!(prepare().unwrap().verify().unwrap().error < 1e-6);
}
