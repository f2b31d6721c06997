//! Converters that a user adds or overrides, good and bad.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use downstream::convert;
use tch2trt::Error::{Mismatch, Operator, Unsupported};
use tch2trt::converter::*;

static OVERRIDE_RAN: AtomicBool = AtomicBool::new(false);

/// Right to within verification's tolerance.
#[tensorrt_converter("aten::nextafter")]
fn nextafter(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let towards = args.tensor("other")?;
    let gap = ctx.sub(towards, x)?;
    let step = ctx.mul(gap, f64::from(f32::EPSILON))?;
    ctx.add(x, step)
}

#[tensorrt_converter("aten::relu", override)]
fn relu(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    OVERRIDE_RAN.store(true, Ordering::Relaxed);
    ctx.max(args.tensor("self")?, 0)
}

#[tensorrt_converter("aten::sin", override)]
fn wrong(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.unary(Unary::Cos, args.tensor("self")?)
}

#[tensorrt_converter("aten::gelu", override)]
fn careless(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    ctx.activation(args.tensor("self")?, Activation::GeluErf)
}

#[tensorrt_converter("aten::tan", override)]
fn panicking(_: &mut Context, _: &Args) -> Result<Tensor> {
    panic!("a converter's bug")
}

/// Right for the sample's size alone.
#[tensorrt_converter("aten::mean", override)]
fn baked(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let sum = ctx.reduce(Reduce::Sum, args.tensor("self")?, &[0, 1])?;
    let sum = ctx.reshape(&sum, &[])?;
    ctx.div(sum, 12)
}

/// Right for the sample's size and for 1, which is the smallest.
#[tensorrt_converter("aten::flip", override)]
fn fitted(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("self")?;
    let _ = args.ints("dims")?;
    let rows = x.size(0).at_most(3);
    let head = ctx.slice(x, 0, &rows - 1, &rows, -1)?;
    let tail = ctx.slice(x, 0, &rows, x.size(0) - &rows, 1)?;
    ctx.concat(&[head, tail], 0)
}

#[test]
fn a_new_converter_is_listed_used_and_verified() {
    assert_eq!(Registry::global().unwrap().find("aten::nextafter", "").unwrap().module(), "extend");
    let engine = convert(|x| x.nextafter(&-x)).unwrap();
    assert!(engine.manifest().verification.unwrap().error < 1e-5);
}

#[test]
fn an_override_replaces_the_built_in_converter_even_in_place() {
    let listed = Registry::global().unwrap().iter().filter(|converter| converter.op() == "aten::relu");
    assert_eq!(listed.map(Converter::module).collect::<Vec<_>>(), ["extend"]);
    convert(|x| x.neg().relu_()).unwrap();
    assert!(OVERRIDE_RAN.load(Ordering::Relaxed));
}

const WAVES: &str = "\
import torch
class Wave(torch.nn.Module):
    def forward(self, x):
        return x.sin()
model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Sequential(Wave(), torch.nn.Tanh()), Wave())
torch.jit.trace(model.eval(), torch.ones(2)).save('waves.pt')
";

#[test]
fn verification_names_the_first_wrong_node_with_its_place_and_both_values() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(folder.join("waves.py"), WAVES).unwrap();
    let mut python = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.deps/venv/bin/python"));
    assert!(python.args(["-Wignore", "waves.py"]).current_dir(folder).status().unwrap().success());
    let error =
        tch2trt::convert(folder.join("waves.pt"), &[tch::Tensor::from_slice(&[1_f32, -2.0])]).unwrap_err();
    let Mismatch { origin: Some(origin), detail, .. } = &error else { panic!("{error}") };
    assert_eq!(origin.to_string(), "aten::sin in 1.0 (waves.py:4)");
    let (_, first) = detail.split_once("the first difference is at aten::sin in 1.0 (waves.py:4): ").unwrap();
    assert_eq!(
        first,
        "the error is 1.19e0 of its largest value; at [1] the network has 1.0 and PyTorch has 0.0"
    );
}

#[test]
fn verification_catches_a_size_that_was_taken_for_a_constant() {
    let samples = [tch::Tensor::arange(12, tch::kind::FLOAT_CPU).reshape([3, 4])];
    let variables = tch::nn::VarStore::new(tch::Device::Cpu);
    let check = |function: fn(&tch::Tensor) -> tch::Tensor, op: &str, shapes: &str| {
        let model = tch2trt::Model::trace(&variables, &samples, |x| vec![function(&x[0])]).unwrap();
        tch2trt::convert(&model, &samples).unwrap();
        let outcome = tch2trt::Options::new().shape("1..8x4".parse().unwrap()).convert(model, &samples);
        let Err(Mismatch { origin, detail, .. }) = outcome else { panic!("no mismatch") };
        assert_eq!(origin.unwrap().op, op);
        assert!(detail.contains(shapes), "{detail}");
    };
    check(|x| x.mean(None), "aten::mean", "at the shapes [[1, 4]]");
    check(|x| x.flip([0]), "aten::flip", "at the shapes [[4, 4]]");
}

#[test]
fn an_argument_that_is_never_read_is_refused_unless_it_has_its_default() {
    convert(|x| x.gelu("none")).unwrap();
    let Err(Unsupported(report)) = convert(|x| x.gelu("tanh")) else { panic!("no refusal") };
    assert_eq!(report.obstacles()[0].reason.as_deref(), Some("`approximate` = \"tanh\" is not handled"));
}

#[test]
fn a_panic_in_a_converter_is_an_error() {
    let Err(Operator { origin, message, .. }) = convert(|x| x.tan()) else { panic!("no error") };
    assert_eq!((&*origin.op, &*message), ("aten::tan", "its converter, in `extend`, panicked"));
}
