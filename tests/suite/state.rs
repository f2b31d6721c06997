//! Models that change their buffers or attributes. `python/tests/test_state.py` has more kinds of them.

use std::fs;

use tch::{CModule, Tensor};
use tch2trt::network::Layer;
use tch2trt::{Conversion, Engine, Error, Options, Precision, tensor_files};

use crate::command::Folder;
use crate::round_trip::round_trip;
use crate::support::{agree, fixture, randn, root};

fn prepare(name: &str, sample: &[i64], options: Options) -> tch2trt::Result<Conversion> {
    options.prepare(fixture(name), &[randn(sample)])
}

fn values(named: Vec<(String, Tensor)>) -> Vec<Tensor> {
    named.into_iter().map(|(_, value)| value).collect()
}

#[test]
fn buffers_and_attributes_are_carried_until_a_reset() {
    for (name, shape) in
        [("counting_buffer.pt", &[2][..]), ("counting_attribute.pt", &[2]), ("cached.pt", &[1, 2, 2, 4])]
    {
        let conversion = prepare(name, shape, Options::new()).unwrap();
        assert_eq!(conversion.build().unwrap().manifest().format_version, 2);
        for _ in 0..2 {
            let module = CModule::load(fixture(name)).unwrap();
            for _ in 0..4 {
                let x = [randn(shape)];
                agree(&values(conversion.evaluate(&x).unwrap()), &[module.forward_ts(&x).unwrap()]).unwrap();
            }
            conversion.reset();
        }
    }
}

#[test]
fn the_state_can_be_read_and_set() {
    let conversion = prepare("counting_attribute.pt", &[2], Options::new()).unwrap();
    conversion.set_state(&[("calls".into(), Tensor::from(41_i64))]).unwrap();
    let x = [randn(&[2])];
    agree(&values(conversion.evaluate(&x).unwrap()), &[&x[0] * 42]).unwrap();
    agree(&values(conversion.state().unwrap()), &[Tensor::from(42_i64)]).unwrap();
}

#[test]
fn a_cache_update_is_a_layer_only_where_the_target_has_one() {
    for (target, has_layer) in [("rtx", true), ("10.15", true), ("10.14", false)] {
        let options = Options::new().target(target.parse().unwrap()).precision(Precision::Fp16);
        let conversion = prepare("cached.pt", &[1, 2, 2, 4], options).unwrap();
        conversion.verify().unwrap();
        let network = conversion.network();
        assert_eq!(network.nodes().iter().any(|node| matches!(node.layer, Layer::CacheUpdate)), has_layer);
        round_trip(network).unwrap();
    }
}

#[test]
fn what_an_engine_cannot_carry_is_refused_or_caught() {
    for (name, reason) in [
        ("growing_state.pt", "must keep one type and shape"),
        ("lazy_state.pt", "`kept` has no first value"),
        ("tied_state.pt", "shares memory with"),
    ] {
        let Err(Error::Unsupported(report)) = prepare(name, &[2], Options::new()) else { panic!("{name}") };
        assert!(report.to_string().contains(reason), "{report}");
    }
    let flagged = prepare("flagged_state.pt", &[2], Options::new()).unwrap();
    assert!(flagged.verify().unwrap_err().to_string().contains("in call 2"));
}

#[test]
fn eval_carries_state_between_its_calls_and_through_a_file() {
    let folder = Folder(tempfile::tempdir().unwrap());
    fs::copy(fixture("counting_attribute.pt"), folder.path("model.pt")).unwrap();
    let x = randn(&[2]);
    tensor_files::save(folder.path("in"), &[("x".into(), x.copy())]).unwrap();
    folder.run("eval model.pt --shape 2 --feed in --save 1 --feed in --save 2 --state kept").succeeds();
    folder.run("eval model.pt --shape 2 --feed in --save 3 --state kept").succeeds();
    for call in 1..=3_i64 {
        agree(&values(tensor_files::load(folder.path(&call.to_string())).unwrap()), &[&x * call]).unwrap();
    }
    assert_eq!(folder.run("eval model.pt --shape 2 --feed in --save 4 --save 5").status, 1);
}

#[test]
fn a_manifest_of_format_2_is_read_whole() {
    let json = fs::read(root().join("tests/manifest_v2.json")).unwrap();
    let engine = Engine::from_bytes(b"plan".to_vec(), &json).unwrap();
    let written: serde_json::Value = serde_json::from_slice(&json).unwrap();
    assert_eq!(serde_json::json!(engine.manifest()), written);
    let first = engine.manifest().state[0].first_value().unwrap();
    assert_eq!(first.values().map(|value| value.to_f64()).collect::<Vec<_>>(), [1.0, 2.0]);
}
