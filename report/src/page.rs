//! The account as one HTML page. It has no script and loads nothing, and `maud` escapes all text.

use std::path::Path;

use indicatif::{HumanBytes, HumanCount};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tch2trt_network::files::{check_replaceable, head, write_atomically};
use tch2trt_network::program::{Interface, Obstacle, Result, TensorSpec};

use crate::account::Account;
use crate::plot::plot;
use crate::summary::{quantization_cost, verdict};
use crate::tree::{Module, Tree, parent};

/// How every page begins.
const MARK: &str = r#"<!DOCTYPE html><html lang="en" data-generator="tch2trt">"#;

/// Fails if `path` cannot be written, or holds anything but an earlier report.
pub fn check_destination(path: &Path) -> Result<()> {
    check_replaceable(path, "a report", || head(path, MARK.len() as u64) == MARK.as_bytes())
}

impl Account {
    /// Writes the page.
    pub fn save(&self, path: &Path) -> Result<()> {
        check_destination(path)?;
        write_atomically(&[(path, self.page().into_string().as_bytes())])
    }

    fn page(&self) -> Markup {
        let tree = Tree::new(self);
        let measured = self.module_errors.iter().flatten();
        let leaves: Vec<_> = measured.filter(|module| tree.is_leaf(&module.name)).collect();
        html! {
            (DOCTYPE)
            html lang="en" data-generator="tch2trt" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { "tch2trt: " (self.headline()) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    (self.verdict())
                    @if let Some(interface) = &self.interface { (self.ports(interface)) }
                    (self.assumptions())
                    @if !leaves.is_empty() {
                        h2 { "Error along the model" }
                        (plot(&leaves, &self.precision))
                    }
                    (self.modules(&tree))
                }
            }
        }
    }

    fn headline(&self) -> &'static str {
        match (&self.failure, self.verification) {
            (Some(_), _) => "The conversion failed",
            (None, Some(_)) => "The network matches PyTorch",
            (None, None) => "The model was converted, and not verified",
        }
    }

    fn verdict(&self) -> Markup {
        let is_failed = self.failure.is_some();
        html! {
            h1 .bad[is_failed] .good[!is_failed && self.verification.is_some()] { (self.headline()) }
            p.faint { (self.numerics) " for " (self.target) ", by tch2trt " (env!("CARGO_PKG_VERSION")) }
            @if let Some(failure) = &self.failure { pre { (failure) } }
            @if self.verification.is_some() {
                p { "Error, computed on the CPU: " (verdict(self.verification, &self.numerics)) "." }
            }
            @if let Some(quantization) = &self.quantization {
                p { "Quantized to " (quantization.scheme) ": " (quantization_cost(quantization)) "." }
                (folded(format!("{} layers are not quantized, to limit the error.", quantization.kept.len()), &quantization.kept))
            }
            @let kept: Vec<_> = self.kept.iter().map(|kept| format!("{}, {}", kept.origin, kept.why())).collect();
            (folded(format!("Operators that stay in fp32: {}.", kept.len()), &kept))
        }
    }

    fn ports(&self, interface: &Interface) -> Markup {
        let passed = |kind: &str, specs: Vec<TensorSpec>| {
            html! {
                @for spec in specs {
                    @let error = self.output_errors.iter().find(|output| kind == "output" && output.name == spec.name);
                    tr {
                        th { (kind) } td { (spec.name) } td { (spec) }
                        td { @if let Some(error) = error { (format!("error {:.1e}", error.effective())) } }
                    }
                }
            }
        };
        let state =
            interface.state.iter().map(|state| format!("{}: {}{:?}", state.name, state.dtype, state.shape));
        let weights = interface.weights.iter().map(|weight| weight.name.clone());
        html! {
            h2 { "Inputs and outputs" }
            table { (passed("input", interface.call_inputs())) (passed("output", interface.call_outputs())) }
            (folded(format!("Tensors of state: {}.", state.len()), &state.collect::<Vec<_>>()))
            (folded(format!("Swappable weights: {}.", weights.len()), &weights.collect::<Vec<_>>()))
        }
    }

    fn assumptions(&self) -> Markup {
        html! {
            @if !self.notes.is_empty() || !self.requirements.is_empty() {
                h2 { "What was assumed and checked" }
                table { @for note in &self.notes { tr { th { (note.topic) } td { (note.text) } } } }
                (folded(format!("Requirements on sizes, which the engine checks: {}.", self.requirements.len()), &self.requirements))
            }
        }
    }

    fn modules(&self, tree: &Tree) -> Markup {
        html! {
            h2 { "Modules" }
            p.faint {
                "An error is the largest difference from PyTorch, as a share of the largest value. "
                "A module with no precision only moves data, or was folded into another."
                @if !self.traffic.is_empty() {
                    " Traffic is the bytes that kernels read and write, and a fused kernel counts for the module that holds all of it."
                }
            }
            .tree {
                .row.heads {
                    span { "module" } span.types { "precision" } span { "error" } span { "weights" }
                    @if !self.traffic.is_empty() { span { "traffic" } }
                    span.source { "source" }
                }
                (self.module(tree, &tree.modules[0]))
            }
        }
    }

    fn module(&self, tree: &Tree, module: &Module) -> Markup {
        let name = module.path[parent(module.path).len()..].trim_start_matches('.');
        let cells = html! {
            span .bad[module.has_obstacles] title=(module.path) { @if module.path.is_empty() { "the model" } @else { (name) } }
            span.types .wide[!module.kept.is_empty()] { (module.precisions.iter().copied().collect::<Vec<_>>().join(", ")) }
            span { @if let Some(error) = module.error { (format!("{error:.1e}")) } }
            span { @if module.weights > 0 { (count(module.weights)) } }
            @if !self.traffic.is_empty() { span { @if module.traffic > 0 { (HumanBytes(module.traffic)) } } }
            span.source { (module.source.unwrap_or_default()) }
        };
        let notes = html! {
            @for obstacle in &module.obstacles { .note.bad { (in_the_way(obstacle)) } }
            @for kept in &module.kept { .note.wide { (kept.origin.op) " stays in fp32, " (kept.why()) } }
        };
        let has_most_weights = module.weights > tree.modules[0].weights / 2;
        html! {
            @if module.children.is_empty() {
                .row { (cells) }
                @if !notes.0.is_empty() { .within { (notes) } }
            } @else {
                details open[module.path.is_empty() || module.has_obstacles || has_most_weights] {
                    summary.row { (cells) }
                    .within { (notes) @for child in &module.children { (self.module(tree, &tree.modules[*child])) } }
                }
            }
        }
    }
}

/// A list that opens from its heading, or nothing if it is empty.
fn folded(heading: String, items: &[String]) -> Markup {
    html! {
        @if !items.is_empty() {
            details { summary { (heading) } ul { @for item in items { li { code { (item) } } } } }
        }
    }
}

fn in_the_way(Obstacle { op, reason, source, .. }: &Obstacle) -> String {
    let place = source.as_ref().map(|source| format!(" ({source})")).unwrap_or_default();
    format!("{op}{place}: {}", reason.as_deref().unwrap_or("it has no converter"))
}

fn count(weights: u64) -> String {
    match weights {
        ..1_000_000 => HumanCount(weights).to_string(),
        _ => format!("{:.1} M", weights as f64 / 1e6),
    }
}
