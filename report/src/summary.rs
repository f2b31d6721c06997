//! The lines that the command prints, and that an engine prints as in Python.

use indicatif::HumanBytes;
use tch2trt_network::program::{Interface, Manifest, Profile, Quantization, Size, TensorSpec, Verification};

use crate::account::{Account, Difference};

/// How many lines of one kind are shown, where the rest are in the manifest or the report.
const SHOWN: usize = 5;
const LONGEST_REQUIREMENT: usize = 200;

/// A line with its topic. Control characters in a user's names are spelled out.
fn line(topic: &str, text: &str) -> String {
    let printable = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    let topic = if topic.is_empty() { String::new() } else { format!("{topic:7} ") };
    format!("{topic}{}\n", text.chars().map(printable).collect::<String>())
}

/// The first few of `lines`, and then how many more there are.
fn at_most(topic: &str, lines: &[String], more: impl FnOnce(usize) -> String) -> String {
    let rest = (lines.len() > SHOWN).then(|| more(lines.len() - SHOWN));
    lines.iter().take(SHOWN).chain(&rest).map(|text| line(topic, text)).collect()
}

/// The inputs, the outputs, the state and the swappable weights.
pub fn tensors(interface: &Interface) -> String {
    let inputs = interface.call_inputs();
    let outputs = interface.call_outputs();
    let Interface { state, weights, .. } = interface;
    let names = inputs.iter().chain(&outputs).map(|spec| &spec.name);
    let width =
        names.chain(state.iter().take(SHOWN).map(|state| &state.name)).map(String::len).max().unwrap_or(0);
    let passed = |topic, specs: &[TensorSpec]| -> String {
        specs.iter().map(|spec| line(topic, &format!("{:width$}  {spec}", spec.name))).collect()
    };
    let carried = state.iter().map(|state| {
        let how = if state.in_place { ", updated in place" } else { "" };
        format!("{:width$}  {}{:?}{how}", state.name, state.dtype, state.shape)
    });
    let swappable =
        weights.first().map(|first| format!("{} are swappable, such as {}", weights.len(), first.name));
    passed("input", &inputs)
        + &passed("output", &outputs)
        + &at_most("state", &carried.collect::<Vec<_>>(), |more| {
            format!("and {more} more, which the manifest lists")
        })
        + &swappable.map(|text| line("weights", &text)).unwrap_or_default()
}

/// How it compared with PyTorch. `numerics` is what it computes in.
pub fn verification(verification: Option<Verification>, numerics: &str) -> String {
    line("error", &verdict(verification, numerics))
}

pub(crate) fn verdict(verification: Option<Verification>, numerics: &str) -> String {
    let Some(Verification { error, tolerance, reduced_error, .. }) = verification else {
        return "not verified".into();
    };
    let reduced = reduced_error.map(|error| format!("; {error:.1e} in {numerics}")).unwrap_or_default();
    format!("{error:.1e} against PyTorch (tolerance {tolerance:.1e}){reduced}")
}

/// A table of the errors of outputs or of modules.
pub fn differences(heading: &str, differences: &[Difference], numerics: &str) -> String {
    let Some(first) = differences.first() else { return String::new() };
    let names: Vec<_> =
        differences.iter().map(|difference| difference.name.escape_debug().to_string()).collect();
    let width = names.iter().map(String::len).fold(heading.len(), usize::max);
    let reduced = first.reduced_error.map(|_| format!("  in {numerics}")).unwrap_or_default();
    let row = |(name, difference): (&String, &Difference)| {
        let reduced = difference.reduced_error.map(|error| format!("  {error:7.1e}")).unwrap_or_default();
        format!("{name:width$}  {:7.1e}{reduced}\n", difference.error)
    };
    format!(
        "\n{heading:width$}    error{reduced}\n{}\n",
        names.iter().zip(differences).map(row).collect::<String>()
    )
}

/// What a plan or an ONNX file is, how it is called, and its error. `kind` is `engine` or `onnx`, and `name` may be empty.
pub fn file(kind: &str, name: &str, manifest: &Manifest) -> String {
    let scheme = manifest.quantization.as_ref().map(|quantization| format!("{} and ", quantization.scheme));
    let numerics = format!("{}{}", scheme.unwrap_or_default(), manifest.precision);
    let headline =
        format!("{name}  ({}, {numerics}, {})", HumanBytes(manifest.plan.bytes), manifest.tensorrt);
    let tf32 =
        manifest.tf32.then(|| line("tf32", "allowed; only `verify --engine` on a GPU shows what it costs"));
    line(kind, headline.trim_start())
        + &tensors(manifest)
        + &verification(manifest.verification, &numerics)
        + &tf32.unwrap_or_default()
}

/// [`file()`], and all else that a manifest says which a reader may want.
pub fn inspection(kind: &str, name: &str, manifest: &Manifest) -> String {
    let mut text = file(kind, name, manifest);
    text.extend(manifest.profiles.iter().map(|profile| line("profile", &ranges_in(profile, manifest))));
    text.extend(manifest.requirements.iter().map(|requirement| line("sizes", requirement)));
    text.extend(manifest.padding.failures.iter().map(|failure| line("fails", &format!("if {failure}"))));
    text.extend(manifest.quantization.iter().map(quantization));
    text.extend(manifest.plugins.iter().map(|plugin| line("plugin", &plugin.to_string())));
    if !manifest.gpus.is_empty() {
        text += &line("gpus", &manifest.gpus.join(", "));
    }
    if let Some(batching) = manifest.batching.as_ref().filter(|batching| batching.obstacle.is_none()) {
        text += &line(
            "batch",
            &format!("the rows are independent, so a server may batch up to {}", batching.max_size),
        );
    }
    text + &line("made", &format!("by {}", manifest.producer))
}

fn ranges_in(profile: &Profile, interface: &Interface) -> String {
    let range = |size: &Size| match size.range_in(profile) {
        [min, _, max] if min == max => min.to_string(),
        [min, opt, max] => format!("{min}..{opt}..{max}"),
    };
    let shape = |spec: &TensorSpec| {
        format!("{}={}", spec.name, spec.shape.iter().map(range).collect::<Vec<_>>().join("x"))
    };
    interface.call_inputs().iter().map(shape).collect::<Vec<_>>().join("; ")
}

/// How much was quantized, what that cost, and the layers that were spared.
fn quantization(quantization: &Quantization) -> String {
    let kept: Vec<_> = quantization
        .kept
        .iter()
        .map(|origin| format!("not quantized, to limit the error: {origin}"))
        .collect();
    line(&quantization.scheme.to_string(), &quantization_cost(quantization))
        + &at_most("", &kept, |more| format!("not quantized: {more} more layers, which the manifest lists"))
}

pub(crate) fn quantization_cost(
    Quantization { share, error, decibels, is_held_out, .. }: &Quantization,
) -> String {
    let inputs = if *is_held_out {
        "inputs that calibration did not use"
    } else {
        "the samples that it was calibrated on"
    };
    format!(
        "{:.1}% of the quantizable weights; error {error:.1e}, at {decibels:.1} dB, on {inputs}",
        share * 100.0
    )
}

impl Account {
    /// The whole summary of a conversion that has built nothing.
    pub fn summary(&self) -> String {
        line("network", &format!("(not built, {}, for {})", self.numerics, self.target))
            + &self.interface.iter().map(tensors).collect::<String>()
            + &verification(self.verification, &self.numerics)
            + &self.details()
    }

    /// What the engine requires of its sizes, what was assumed, and what keeps a wider type than the rest.
    pub fn details(&self) -> String {
        let mut brief = self.requirements.clone();
        brief.retain(|text| text.len() <= LONGEST_REQUIREMENT);
        brief.truncate(SHOWN);
        if brief.len() < self.requirements.len() {
            brief.push(format!("`tch2trt inspect` lists all {} requirements", self.requirements.len()));
        }
        let mut text: String = brief.iter().map(|requirement| line("sizes", requirement)).collect();
        text.extend(self.notes.iter().map(|note| line(note.topic, &note.text)));
        text.extend(self.quantization.iter().map(quantization));
        for same in self.kept.chunk_by(|a, b| a.reason == b.reason) {
            let reason = &same[0].reason;
            let lines: Vec<_> =
                same.iter().map(|kept| format!("kept in fp32, {}: {}", kept.why(), kept.origin)).collect();
            text += &at_most("", &lines, |more| {
                format!("kept in fp32, {reason}: {more} more operators, which a report lists")
            });
        }
        text
    }
}
