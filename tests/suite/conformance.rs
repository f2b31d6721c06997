//! The evaluator against NVIDIA and ONNX, with no part taken by our converters.
//!
//! NVIDIA's parser turns ONNX's conformance cases into layers. Read back and evaluated, they must give ONNX's
//! expected outputs. A layer that we had misread in both a converter and the evaluator would show here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use readback::{DIRECT, live_nodes};
use tch::Kind;
use tch2trt::__private::evaluate;
use tch2trt::network::layer::{Binary, Window};
use tch2trt::network::{DType, Error, Layer, Network, Node};
use tch2trt::{Precision, tensor_files};
use wildmatch::WildMatch;

use crate::host_evaluation::checked_networks;
use crate::round_trip::{DATA_DEPENDENT, definition};
use crate::support::{Case, python, root};

/// Cases that parse and do not match, by a pattern for their names, each with its cause.
#[rustfmt::skip]
const MISMATCHES: &[(&str, &str)] = &[
    // The layers that the parser makes do not compute the operator.
    ("test_attention_*_nonpad_*", "the parser drops `nonpad_kv_seqlen`"),
    ("test_attention_*_window", "the parser drops the window's sizes"),
    ("test_*_batchwise", "the parser drops a recurrent layer's `layout`"),
    ("test_spacetodepth_crd_*", "the parser drops `mode`"),
    ("test_triu*", "the parser takes `upper` to be 0 unless it is given"),
    ("test_hammingwindow*", "the parser uses 25/46 for the window's 0.54"),
    ("test_globallppool_*", "the parser takes no absolute value before an odd power"),
    ("test_clip_min_greater_than_max", "TensorRT's clip applies the minimum last, and ONNX's the maximum"),
    ("test_negative_pad_wrap", "the parser wraps before it crops"),
    // They do, but lose to rounding.
    ("test_logsoftmax_large_finite_gap", "the parser takes the logarithm of a softmax, which underflows"),
    ("test_reduce_log_sum_exp_float16_large_sum", "the parser sums in fp16, which overflows"),
    ("test_stft*", "the parser's convolution in fp32 is not exact enough where the result is 0"),
    // The evaluator refuses or leaves undefined what converters must not rely on.
    ("test_*_negative_indices", "the evaluator refuses a negative index"),
    ("test_center_crop_pad_crop_negative_axes_hwc_expanded", "the evaluator refuses a negative index"),
    ("test_attention_*_fullymasked_*", "the evaluator gives NaN for a query that attends to nothing"),
    ("gap_*_cubic_beyond_border", "ONNX clamps the position, the evaluator each tap, and NVIDIA does not say"),
];

enum Outcome {
    NotParsed,
    /// It has a layer or a mode that no network has.
    Foreign(String),
    Mismatch(String),
    Match(Box<Network>),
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
            let dump = model.with_extension("txt");
            std::fs::write(&dump, format!("{network}\ngives\n{got}\nand should give\n{expected}\n")).unwrap();
            return Outcome::Mismatch(format!("`{}` differs; see {}", port.name, dump.display()));
        }
    }
    Outcome::Match(network.into())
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
        let strided = window.stride.iter().any(|step| *step > 1);
        let dilated = window.dilation.iter().any(|step| *step > 1);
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
        Layer::Quantize { axis, .. } | Layer::Dequantize { axis } => {
            let levels =
                if let Layer::Quantize { to, .. } = node.layer { to } else { node.inputs[0].dtype() };
            let is_blocked = node.inputs[1].rank() > 1;
            let sharing = flags(&[(is_blocked, "blocks"), (axis.is_some() && !is_blocked, "channels")]);
            (format!("{} {levels}", words[0]), sharing)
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
    let written = Command::new(python()).arg(root().join("tests/conformance.py")).arg(&folder).status();
    assert!(written.expect("run `make python-tools` first").success());
    let files: BTreeSet<_> = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut tally = BTreeMap::<_, usize>::new();
    let mut covered = BTreeSet::new();
    let mut surprises = Vec::new();
    let mut known_mismatches = BTreeSet::new();
    for model in files.iter().filter(|path| path.extension().is_some_and(|extension| extension == "onnx")) {
        let name = model.file_stem().unwrap().to_str().unwrap();
        let verdict = match judge(model) {
            Outcome::NotParsed => "not parsed".into(),
            Outcome::Foreign(what) => format!("never ours: {what}"),
            Outcome::Mismatch(why) => {
                match MISMATCHES.iter().find(|(pattern, _)| WildMatch::new(pattern).matches(name)) {
                    Some(known) => {
                        println!("{name}: {}", known.1);
                        known_mismatches.insert(known);
                    }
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
    covered.extend(checked_networks().iter().flat_map(Network::nodes).flat_map(modes));
    let mut made = BTreeSet::new();
    for (shapes, body) in crate::converters::rows().into_iter().chain(DATA_DEPENDENT) {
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
    made.extend(
        crate::quantization::networks()
            .iter()
            .flat_map(Network::nodes)
            .filter(|node| modes(node)[0].contains("uantize"))
            .flat_map(modes),
    );
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    let stale: Vec<_> = MISMATCHES.iter().filter(|known| !known_mismatches.contains(known)).collect();
    assert!(stale.is_empty(), "these match now: {stale:?}");
    assert!(tally["match"] >= 1000);
    assert_eq!(
        made.difference(&covered).collect::<Vec<_>>(),
        [""; 0],
        "add cases for these to tests/conformance.py, or to host_evaluation.rs"
    );
}
