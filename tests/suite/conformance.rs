//! The evaluator against NVIDIA and ONNX, with no part taken by our converters.
//!
//! NVIDIA's parser turns ONNX's conformance cases into layers. Read back and evaluated, they must give ONNX's
//! expected outputs. A layer that we had misread in both a converter and the evaluator would show here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use readback::{DIRECT, Definition, live_nodes};
use tch::{Kind, Tensor};
use tch2trt::__private::evaluate;
use tch2trt::network::layer::{Binary, Window};
use tch2trt::network::{DType, Error, Layer, Network, Node, Symbol};
use tch2trt::tensorrt::__private::with_definition;
use tch2trt::{Precision, tensor_files};

use crate::support::{Case, python, root};

/// Cases that parse and do not match, by a part of their names, each with its cause.
const MISMATCHES: &[(&str, &str)] = &[];

#[allow(unsafe_code)]
fn definition(network: Option<&Network>, onnx: Option<&[u8]>) -> Option<Definition> {
    // SAFETY: both pointers are alive during the call.
    with_definition(network, |network, logger| unsafe { Definition::copy(network, logger, onnx) }).unwrap()
}

/// Lowers `network` and reads it back, and fails unless that is the same network.
pub fn round_trip(network: &Network) -> Result<(), String> {
    let symbols: Vec<Symbol> = network
        .inputs()
        .iter()
        .flat_map(|port| port.tensor.shape())
        .filter_map(|dim| dim.symbol().cloned())
        .collect();
    let constant =
        |_: &Network, x: &tch2trt::network::Tensor| Err(Error::Invalid(format!("{x:?} is no size")));
    let again = readback::read(&definition(Some(network), None).unwrap(), &symbols, &constant)
        .map_err(|error| format!("reading back: {error}"))?;
    let [ours, theirs] = [network, &again].map(readback::canonical);
    let only = |one: &[String], other: &[String]| {
        one.iter().filter(|line| !other.contains(line)).take(4).cloned().collect::<Vec<_>>()
    };
    if ours == theirs {
        Ok(())
    } else {
        Err(format!("{:#?} came back as {:#?}", only(&ours, &theirs), only(&theirs, &ours)))
    }
}

enum Outcome {
    NotParsed,
    /// It has a layer or a mode that no network has.
    Foreign(String),
    Mismatch(String),
    Match(Network),
}

fn judge(model: &Path) -> Outcome {
    let Some(definition) = definition(None, Some(&std::fs::read(model).unwrap())) else {
        return Outcome::NotParsed;
    };
    let mut expected: BTreeMap<_, _> =
        tensor_files::load(model.with_extension("safetensors")).unwrap().into_iter().collect();
    let inputs: Vec<_> = expected.remove("input").into_iter().collect();
    let oracle = |network: &Network, x: &tch2trt::network::Tensor| {
        let mut network = network.clone();
        network.add_output("#", x)?;
        let value =
            evaluate(&network, &inputs).map_err(|error| Error::Invalid(error.to_string()))?.pop().unwrap();
        Ok(Vec::try_from(value.to_kind(Kind::Int64).reshape([-1])).unwrap())
    };
    let network = match readback::read(&definition, &[], &oracle) {
        Ok(network) => network,
        Err(Error::Unsupported(what)) => return Outcome::Foreign(what),
        Err(error) => return Outcome::Mismatch(error.to_string()),
    };
    let outputs = match evaluate(&network, &inputs) {
        Ok(outputs) => outputs,
        Err(error) => return Outcome::Mismatch(error.to_string()),
    };
    for (port, got) in network.outputs().iter().zip(outputs) {
        let expected = &expected[&format!("output.{}", port.name)];
        // ONNX's own relative tolerance, or for half precision two of its last digits.
        let (relative, absolute) = match expected.kind() {
            Kind::Half => (2e-3, 1e-3),
            Kind::BFloat16 => (16e-3, 8e-3),
            Kind::Float => (1e-3, 1e-5),
            _ => (0.0, 0.0),
        };
        let alike = (got.size(), got.kind()) == (expected.size(), expected.kind());
        if !alike
            || !got.to_kind(Kind::Double).allclose(&expected.to_kind(Kind::Double), relative, absolute, true)
        {
            return Outcome::Mismatch(format!("`{}` is {got:?}, and should be {expected:?}", port.name));
        }
    }
    Outcome::Match(network)
}

/// The layer's kind, and each of its modes that needs checking on its own.
fn modes(node: &Node) -> Vec<String> {
    let text = format!("{:?}", node.layer);
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let sort = |dtype: DType| {
        if dtype.is_float() {
            "float"
        } else if dtype.is_integer() {
            "integer"
        } else {
            "bool"
        }
    };
    let flags = |all: &[(bool, &str)]| {
        all.iter().filter(|(set, _)| *set).map(|(_, name)| name.to_string()).collect::<Vec<_>>()
    };
    let sliding = |window: &Window, more: &[(bool, &str)]| {
        let (strided, dilated) =
            (window.stride.iter().any(|step| *step > 1), window.dilation.iter().any(|step| *step > 1));
        [
            flags(&[
                (window.stride.len() == 3, "3d"),
                (strided, "strided"),
                (dilated, "dilated"),
                (window.before != window.after, "uneven"),
            ]),
            flags(more),
        ]
        .concat()
    };
    let (kind, details) = match &node.layer {
        Layer::Activation(_) | Layer::Unary(_) => (words[..2].join(" "), Vec::new()),
        Layer::Binary(op @ (Binary::Div | Binary::FloorDiv)) => {
            (format!("Binary {op:?} {}", sort(node.inputs[0].dtype())), Vec::new())
        }
        Layer::Binary(op) => (format!("Binary {op:?}"), Vec::new()),
        Layer::Cast(to) => (format!("Cast {} to {}", sort(node.inputs[0].dtype()), sort(*to)), Vec::new()),
        Layer::Reduce { op, .. } => (format!("Reduce {op:?}"), Vec::new()),
        Layer::Convolution { window, groups } | Layer::Deconvolution { window, groups } => {
            (words[0].into(), sliding(window, &[(*groups > 1, "grouped")]))
        }
        Layer::Pooling { op, window, .. } => (
            format!("Pooling {op:?}"),
            sliding(window, &[(window.before.iter().any(|size| *size > 0), "padded")]),
        ),
        Layer::Resize { mode, coordinates, .. } => (format!("Resize {mode:?} {coordinates:?}"), Vec::new()),
        Layer::GridSample { .. } => (text.clone(), flags(&[(node.inputs[0].rank() == 5, "3d")])),
        Layer::MatMul { .. } => (text.clone(), Vec::new()),
        Layer::Attention { .. } => {
            let mask = node.inputs.get(3).map(|mask| format!("{} mask", sort(mask.dtype())));
            (
                text.clone(),
                [
                    flags(&[(node.inputs[0].size(1) != node.inputs[1].size(1), "grouped")]),
                    mask.into_iter().collect(),
                ]
                .concat(),
            )
        }
        Layer::Slice { stride, outside, .. } => {
            let steps = flags(&[
                (stride.contains(&0), "broadcast"),
                (stride.iter().any(|step| *step < 0), "backwards"),
                (stride.iter().any(|step| *step > 1), "strided"),
            ]);
            (format!("Slice {:?}", outside), steps)
        }
        Layer::TopK { largest, .. } => (format!("TopK {largest}"), Vec::new()),
        Layer::Loop { scans: all, .. } | Layer::LoopEnd { stacks: all } => {
            (words[0].into(), flags(&[(all.iter().any(|along| along.reverse), "reverse")]))
        }
        _ => (words[0].into(), Vec::new()),
    };
    details.iter().map(|detail| format!("{kind}, {detail}")).chain([kind.clone()]).collect()
}

#[test]
fn the_evaluator_gives_onnxs_results_for_every_layer_that_converters_make() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("conformance");
    if std::env::var_os("KEEP").is_none() {
        assert!(
            Command::new(python())
                .arg(root().join("tests/conformance.py"))
                .arg(&folder)
                .status()
                .unwrap()
                .success()
        );
    }
    let files: BTreeSet<_> = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let (mut tally, mut covered, mut surprises, mut excuses) =
        (BTreeMap::<_, usize>::new(), BTreeSet::new(), Vec::new(), BTreeSet::new());
    for model in files.iter().filter(|path| path.extension().is_some_and(|extension| extension == "onnx")) {
        let name = model.file_stem().unwrap().to_str().unwrap();
        std::fs::write("/tmp/current", name).unwrap();
        let verdict = match judge(model) {
            Outcome::NotParsed => "not parsed".into(),
            Outcome::Foreign(what) => format!("never ours: {what}"),
            Outcome::Mismatch(why) => {
                match MISMATCHES.iter().find(|(part, _)| name.contains(part)) {
                    Some(excuse) => drop(excuses.insert(excuse)),
                    None => surprises.push(format!("{name}: {why}")),
                }
                "mismatch".into()
            }
            Outcome::Match(network) => {
                covered.extend(
                    live_nodes(&network).into_iter().filter(|node| node.origin.op == DIRECT).flat_map(modes),
                );
                if name.starts_with("gap_") { "match, of our own cases" } else { "match" }.into()
            }
        };
        *tally.entry(verdict).or_default() += 1;
    }
    println!("{tally:#?}");
    let mut made = BTreeSet::new();
    for (shapes, body) in
        crate::converters::rows().into_iter().filter(|_| std::env::var_os("NOROWS").is_none())
    {
        made.extend(
            Case::new(shapes, body)
                .prepare(Precision::Fp32)
                .unwrap()
                .network()
                .nodes()
                .iter()
                .flat_map(modes),
        );
    }
    println!("{:?}", made.difference(&covered).collect::<Vec<_>>());
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    assert_eq!(excuses.len(), MISMATCHES.len(), "a case on the list of mismatches now matches");
    assert!(tally["match"] >= 1000);
    assert_eq!(
        made.difference(&covered).collect::<Vec<_>>(),
        [""; 0],
        "add cases for these to tests/conformance.py"
    );
}
