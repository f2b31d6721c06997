//! A conversion is called as its model was, and gives the model's result or an error.

use tch::{CModule, IValue, Kind, Tensor};
use tch2trt::{Error, Options, Precision};

use crate::support::{Case, agree, fixture, randn, script};

#[test]
fn a_write_to_an_argument_reaches_the_callers_tensor() {
    let case = Case::new("1..4x3 1..4x3", "b[:, 1:].add_(a[:, :2])\nreturn b * 2");
    let conversion = case.prepare(Precision::Fp32).unwrap();
    let feed = [randn(&[2, 3]), randn(&[2, 3])];
    let copies = feed.each_ref().map(Tensor::copy);
    let expected = CModule::load(case.file.path()).unwrap().forward_ts(&copies).unwrap();
    let outputs: Vec<_> = conversion.evaluate(&feed).unwrap().into_iter().map(|(_, x)| x).collect();
    agree(&outputs, &[expected]).unwrap();
    agree(&feed, &copies).unwrap();

    let error = conversion.evaluate(&[feed[0].shallow_clone(), feed[0].shallow_clone()]).unwrap_err();
    assert!(error.to_string().contains("share memory"), "{error}");
    assert_eq!(conversion.build().unwrap().manifest().calling.writes["b"], "written.b");
}

#[test]
fn an_argument_that_was_fixed_at_another_value_than_its_default_cannot_be_left_out() {
    let model = script("x: Tensor, scale: float = 1.0", "return x * scale");
    let x = || IValue::Tensor(randn(&[2]));
    let prepare = |scale| Options::new().prepare(model.path(), &[x(), IValue::Double(scale)]).unwrap();
    prepare(1.0).evaluate(&[x()]).unwrap();
    let error = prepare(2.0).evaluate(&[x()]).unwrap_err();
    assert!(error.to_string().contains("`scale` is missing"), "{error}");
}

#[test]
fn a_tensor_that_is_left_in_the_callers_list_is_refused() {
    let model = script("xs: List[Tensor]", "xs.append(xs[0] * 2)\nreturn torch.stack(xs)");
    let error = Options::new().prepare(model.path(), &[IValue::TensorList(vec![randn(&[2])])]).unwrap_err();
    assert!(error.to_string().contains("it stores a tensor in `xs`"), "{error}");
}

#[test]
fn the_hooks_of_the_outermost_module_are_part_of_the_model() {
    let x = randn(&[2, 3]);
    let conversion = Options::new().prepare(fixture("hooked.pt"), &[x.copy()]).unwrap();
    conversion.verify().unwrap();
    agree(&[conversion.evaluate(&[x.copy()]).unwrap().remove(0).1], &[(x / 255).relu() + 1]).unwrap();
}

#[test]
fn a_check_on_values_fails_the_run_where_the_model_would_raise() {
    let case =
        Case::new("3", "if bool(a.sum() > 100):\n  ops.prim.RaiseException('too bright')\nreturn a * 2");
    let conversion = case.prepare(Precision::Fp32).unwrap();
    case.compare(&conversion).unwrap();
    assert!(conversion.evaluate(&[randn(&[3]) + 100]).is_err());
}

#[test]
fn float64_is_compared_before_it_is_narrowed() {
    let model = script("t: Tensor", "return (t[1:] - t[:-1]).float()");
    let times = |start: f64| Tensor::arange(5, (Kind::Double, tch::Device::Cpu)) + start;
    let verify = |start| Options::new().prepare(model.path(), &[times(start)]).unwrap().verify();
    verify(0.5).unwrap();
    assert!(matches!(verify(1.7e9), Err(Error::Mismatch { .. })));
}
