//! Converters that a user adds or overrides, good and bad.

use std::sync::atomic::{AtomicBool, Ordering};

use downstream::convert;
use tch2trt::Error::{Mismatch, Operator, Unsupported};
use tch2trt::converter::*;

static OVERRIDE_RAN: AtomicBool = AtomicBool::new(false);

#[tensorrt_converter("aten::erfc")]
fn erfc(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let erf = ctx.unary(Unary::Erf, args.tensor("self")?)?;
    ctx.sub(1, erf)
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

#[test]
fn a_new_converter_is_listed_used_and_verified() {
    assert_eq!(Registry::global().unwrap().find("aten::erfc", "").unwrap().module(), "extend");
    let engine = convert(|x| x.erfc()).unwrap();
    assert!(engine.manifest().verification.unwrap().error < 1e-5);
}

#[test]
fn an_override_replaces_the_built_in_converter_even_in_place() {
    let listed = Registry::global().unwrap().iter().filter(|converter| converter.op() == "aten::relu");
    assert_eq!(listed.map(Converter::module).collect::<Vec<_>>(), ["extend"]);
    convert(|x| x.neg().relu_()).unwrap();
    assert!(OVERRIDE_RAN.load(Ordering::Relaxed));
}

#[test]
fn verification_names_a_wrong_converter() {
    let Err(Mismatch { origin, .. }) = convert(|x| x.exp().sin().abs()) else { panic!("no mismatch") };
    assert_eq!(origin.unwrap().op, "aten::sin");
}

#[test]
fn verification_catches_a_size_that_was_taken_for_a_constant() {
    let samples = [tch::Tensor::ones([3, 4], tch::kind::FLOAT_CPU)];
    let variables = tch::nn::VarStore::new(tch::Device::Cpu);
    let model = tch2trt::Model::trace(&variables, &samples, |x| vec![x[0].mean(None)]).unwrap();
    let outcome = tch2trt::Options::new().shape("1..8x4".parse().unwrap()).convert(model, &samples);
    let Err(Mismatch { origin, detail, .. }) = outcome else { panic!("no mismatch") };
    assert_eq!(origin.unwrap().op, "aten::mean");
    assert!(detail.contains("at the smallest shapes"), "{detail}");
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
