//! Nested inputs and outputs, names, and the builder's options.

use tch::{CModule, IValue, Tensor};
use tch2trt::tensorrt::manifest::{Structure, TensorSpec};
use tch2trt::{Engine, Gpu, Options, Precision, Samples, Shape};

use crate::support::{agree, randn, script, tensors};

const PARAMETERS: &str = "images: List[Tensor], extra: Dict[str, Tuple[Tensor, Optional[Tensor]]], \
                          mask: Optional[Tensor], gain: float = 2.0";
const BODY: &str = "y = images[0] + images[1] * gain + extra['k'][0]\n\
                    if mask is not None:\n  y = y * mask\n\
                    return y, [y.relu(), images[0]], {'aux': -y}, None, 3";

fn names(specs: &[TensorSpec]) -> Vec<&str> {
    specs.iter().map(|spec| &*spec.name).collect()
}

fn nested() -> [IValue; 3] {
    let extra = vec![("k".into(), IValue::Tuple(vec![randn(&[2]).into(), IValue::None]))];
    [vec![randn(&[2]), randn(&[2])].into(), IValue::GenericDict(extra), IValue::None]
}

fn named(names: &[&str]) -> Samples {
    Samples::named(names.iter().map(|name| (*name, randn(&[2]))))
}

#[test]
fn nested_values_flatten_to_named_tensors() {
    let engine =
        tch2trt::convert(CModule::load(script(PARAMETERS, BODY).path()).unwrap(), &nested()).unwrap();
    let manifest = engine.manifest();
    assert_eq!(names(&manifest.inputs), ["images.0", "images.1", "extra.k.0"]);
    assert_eq!(names(&manifest.outputs), ["output.0", "output.1.0", "output.1.1", "output.2.aux"]);
    assert_eq!(
        [&manifest.arguments[2].value, &manifest.arguments[3].value],
        [&Structure::None, &Structure::Float(2.0)]
    );
    let Structure::Tuple(result) = &manifest.result else { panic!() };
    assert_eq!(result[3..], [Structure::None, Structure::Int(3)]);
}

#[test]
fn names_nest_by_the_signature() {
    let file = script(
        "images: List[Tensor], mask: Optional[Tensor], gain: float",
        "return images[0] * gain - images[1], mask",
    );
    let a = randn(&[2]);
    let b = randn(&[2]);
    let gain = Tensor::from(3.0);
    let samples = || Samples::named([("0.1", b.copy()), ("images.0", a.copy()), ("gain", gain.copy())]);
    let outputs = Options::new().prepare(file.path(), samples()).unwrap().evaluate(samples()).unwrap();
    let expected =
        CModule::load(&file).unwrap().forward_is(&[vec![a, b].into(), IValue::None, 3.0.into()]).unwrap();
    agree(&[outputs[0].1.copy()], &tensors(expected)).unwrap();
}

#[test]
fn shapes_alone_generate_samples() {
    let file = script(
        "ids: Tensor, scales: List[Tensor]",
        "return torch.embedding(self.w([2, 3]), ids) * scales[0]",
    );
    let options =
        Options::new().shape("1..4x2..8..16:i64".parse().unwrap()).shape(Shape::new([3]).of("scales.0"));
    let engine = options.convert(file.path(), Samples::generated()).unwrap();
    assert_eq!(engine.manifest().outputs[0].to_string(), "f32[1..4, 2..16, 3]");
}

#[test]
fn inputs_that_do_not_fit_are_explained() {
    let file = script(PARAMETERS, BODY);
    let good = ["0.0", "0.1", "1.k.0"];
    let shape = |text: &str| Options::new().shape(text.parse().unwrap());
    for (options, samples, expected) in [
        (
            Options::new(),
            named(&["0.0", "0.1"]),
            "`extra` needs a sample or a shape; the model takes (images: List[Tensor], ",
        ),
        (Options::new(), named(&["0.1", "1.k.0"]), "`images.0` needs a sample or a shape"),
        (
            Options::new(),
            named(&["0", "1.k.0"]),
            "`images` does not fit `images`, a List[Tensor], whose tensors have names like `images.0`",
        ),
        (Options::new(), named(&["image.0"]), "no argument matches the name `image.0`"),
        (Options::new(), named(&["0.0", "images.0"]), "`images.0` is given twice"),
        (Options::new(), (&[randn(&[2])]).into(), "the sample for `images` has another type"),
        (
            shape("0.1=3..4"),
            named(&good),
            "the sample of `images.1` is f32[2], which is not within `0.1=3..4`",
        ),
        (shape("2").shape("images.0=2".parse().unwrap()), named(&good), "`images.0` is given two shapes"),
        (
            shape("nope=2"),
            (&nested()).into(),
            "the shape `nope=2` matches none of the engine's inputs, which are `images.0`, ",
        ),
        (Options::new().input_names(["x"]), named(&good), "there are 1 input names for 3 input tensors"),
        (Options::new().input_names(["x", "y", "x"]), named(&good), "two inputs or outputs are named `x`"),
        (Options::new().output_names(["x"]), named(&good), "there are 1 output names for 4 output tensors"),
        (Options::new().optimization_level(9), named(&good), "the optimization level is 0 to 5, not 9"),
    ] {
        let error = options.prepare(file.path(), samples).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_shape_syntax_round_trips_and_rejects_nonsense() {
    for text in ["1x3x224x224", "0=1..8x2..128:i64", "images.0=3x256..512..800x640", "scale=:f16"] {
        assert_eq!(text.parse::<Shape>().unwrap().to_string(), text);
    }
    for text in ["1x", "8..1", "1..9..4", "-1x3", "1,,3", "1..2..3..4", "3:real", "99999999999"] {
        assert!(text.parse::<Shape>().is_err(), "{text}");
    }
}

#[test]
fn options_reach_the_engine_and_its_files_round_trip() {
    let file = script("x: Tensor, limit: float", "return torch.linear(x, self.w([8, 8])).clamp_max(limit)");
    let options = Options::new()
        .precision(Precision::Fp16)
        .input_names(["in put"])
        .output_names(["y\"z"])
        .workspace_limit(1 << 30)
        .optimization_level(1);
    let build = |gpus: &[Gpu]| {
        options
            .clone()
            .gpus(gpus.to_vec())
            .convert(file.path(), &[randn(&[2, 8]).into(), IValue::Double(f64::INFINITY)])
            .unwrap()
    };
    let engine = build(&[Gpu::Sm86, Gpu::Sm75]);
    assert_eq!(engine.manifest().gpus, ["sm75", "sm86"]);
    assert_ne!(engine.plan(), build(&[Gpu::Sm86]).plan());
    assert_eq!([names(&engine.manifest().inputs), names(&engine.manifest().outputs)], [["in put"], ["y\"z"]]);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.engine");
    engine.save(&path).unwrap();
    let loaded = Engine::load(&path).unwrap();
    assert_eq!((loaded.plan(), &loaded.manifest().arguments), (engine.plan(), &engine.manifest().arguments));
    std::fs::write(&path, build(&[]).plan()).unwrap();
    assert!(Engine::load(&path).unwrap_err().to_string().contains("is not the plan that"));
}
