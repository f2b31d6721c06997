//! Models as they come: saved from a GPU, in half precision, frozen, or written in Rust.

use tch::nn::{self, Module};
use tch::{CModule, Device, Kind};
use tch2trt::{DType, Model, Options, Samples, tensor_files};

use crate::support::{agree, fixture, randn};

/// Builds the model, and compares it with what it computed in Python.
fn check(name: &str, expected: &str, dtype: DType) {
    let options = Options::new().shape("1..4x3x8x8".parse().unwrap());
    let conversion = options.prepare(fixture(name), Samples::generated()).unwrap();
    let engine = conversion.build().unwrap();
    assert_eq!([engine.manifest().inputs[0].dtype, engine.manifest().outputs[0].dtype], [dtype; 2]);
    let mut saved = tensor_files::load(fixture(expected)).unwrap().into_iter().map(|(_, tensor)| tensor);
    let input = saved.next().unwrap();
    let output = saved.next().unwrap();
    agree(&[conversion.evaluate(&[input]).unwrap().remove(0).1], &[output]).unwrap();
}

#[test]
fn models_saved_from_a_gpu_convert_without_one() {
    assert!(tch::Cuda::is_available() || CModule::load(fixture("cuda.trace.pt")).is_err());
    for form in ["trace", "script"] {
        check(&format!("cuda.{form}.pt"), "float.safetensors", DType::F32);
        check(&format!("cuda_half.{form}.pt"), "half.safetensors", DType::F16);
    }
}

#[test]
fn frozen_models_and_those_left_in_training_mode_convert() {
    check("frozen.pt", "float.safetensors", DType::F32);
    check("training.pt", "float.safetensors", DType::F32);
}

#[test]
fn scripted_helpers_caches_and_contexts_convert() {
    tch2trt::convert(fixture("idioms.pt"), &[randn(&[2, 4])]).unwrap();
}

#[test]
fn a_rust_model_is_traced_and_left_trainable() {
    let variables = nn::VarStore::new(Device::Cpu);
    let layer = nn::linear(variables.root(), 4, 3, Default::default());
    let samples = [randn(&[2, 4])];
    assert!(Model::trace(&variables, &samples, |x| vec![layer.forward(&x[0].tr())]).is_err());
    let model =
        Model::trace(&variables, &samples, |x| vec![layer.forward(&x[0]).softmax(1, Kind::Float)]).unwrap();
    assert!(layer.ws.requires_grad());

    let conversion = Options::new().shape("1..9x4".parse().unwrap()).prepare(&model, &samples).unwrap();
    conversion.build().unwrap();
    let feed = randn(&[7, 4]);
    agree(
        &[conversion.evaluate(&[&feed]).unwrap().remove(0).1],
        &[layer.forward(&feed).softmax(1, Kind::Float)],
    )
    .unwrap();
}

#[test]
fn a_model_loads_whatever_the_length_of_its_name() {
    // PyTorch puts the name in the archive, and so it moves everything after it.
    for length in 1..=24 {
        for ending in ["pt", "pt2"] {
            Model::load(fixture(&format!("names/{}.{ending}", "m".repeat(length)))).unwrap();
        }
    }
}

#[test]
fn other_files_are_explained() {
    for (name, expected) in [
        ("absent.pt", "No such file"),
        ("", "it is not a regular file"),
        ("named.npz", "not one that PyTorch wrote"),
        ("c.npy", "neither TorchScript nor a `torch.export` archive"),
        ("no_forward.pt", "it has no `forward` method"),
    ] {
        let error = Model::load(fixture(name)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
