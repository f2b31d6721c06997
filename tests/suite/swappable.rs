//! Weights that are replaced after the build. `python/tests/test_swappable.py` has more kinds of them.

use tch::{CModule, Tensor};
use tch2trt::{Conversion, Engine, Options, Precision};

use crate::support::{agree, fixture, randn};

pub fn prepared(options: Options) -> Conversion {
    options.swappable("second.*").prepare(fixture("two_layers.pt"), &[randn(&[2, 4])]).unwrap()
}

/// New values for the second layer, and what the model then gives for `x`.
pub fn other_weights(x: &Tensor) -> (Vec<(String, Tensor)>, Tensor) {
    let module = CModule::load(fixture("two_layers.pt")).unwrap();
    let mut weights = module.named_parameters().unwrap();
    weights.retain(|(name, _)| name.starts_with("second."));
    for (_, weight) in &mut weights {
        tch::no_grad(|| weight.copy_(&weight.randn_like()));
    }
    (weights, module.forward_ts(&[x]).unwrap())
}

#[test]
fn new_weights_are_evaluated_and_saved_and_wrong_ones_change_nothing() {
    let conversion = prepared(Options::new().shape("1..8x4".parse().unwrap()));
    let x = [randn(&[3, 4])];
    let (weights, expected) = other_weights(&x[0]);
    conversion.set_weights(&weights).unwrap();
    for (name, value, reason) in [
        ("first.bias", randn(&[4]), "no swappable weight `first.bias`"),
        ("second.bias", randn(&[4]), "must be f32[3]"),
        ("second.bias", randn(&[3]).to_kind(tch::Kind::Half), "must be f32[3]"),
    ] {
        let error = conversion.set_weights(&[("second.weight".into(), randn(&[3, 4])), (name.into(), value)]);
        assert!(error.unwrap_err().to_string().contains(reason));
    }
    agree(&[conversion.evaluate(&x).unwrap().remove(0).1], &[expected]).unwrap();

    let folder = tempfile::tempdir().unwrap();
    conversion.save(folder.path().join("m.engine")).unwrap();
    let engine = Engine::load(folder.path().join("m.engine")).unwrap();
    let saved = engine.manifest().weights[1].value().unwrap();
    let saved: Vec<_> = saved.values().map(|value| value.to_f64() as f32).collect();
    assert_eq!(Tensor::from_slice(&saved), weights[1].1);
    assert_eq!(engine.manifest().batching.as_ref().unwrap().obstacle, None);
}

#[test]
fn they_keep_the_models_type_and_a_pattern_must_match() {
    let engine = prepared(Options::new().precision(Precision::Fp16).half_io(true)).build().unwrap();
    let types: Vec<_> = engine.manifest().inputs.iter().map(ToString::to_string).collect();
    assert_eq!(types, ["f16[2, 4]", "f32[3, 4]", "f32[3]"]);
    let error = Options::new().swappable("third.*").prepare(fixture("two_layers.pt"), &[randn(&[2, 4])]);
    assert!(error.unwrap_err().to_string().contains("their names are like `first.weight`"));
}
