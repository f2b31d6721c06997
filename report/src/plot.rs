//! The error along the model, as an SVG picture.

use maud::{Markup, html};

use crate::account::Difference;

const WIDTH: f64 = 960.0;
const HEIGHT: f64 = 250.0;
/// The margins hold the labels.
const LEFT: f64 = 48.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = HEIGHT - 26.0;
/// Errors are drawn within these, so that 0 and infinity have a place on a logarithmic axis.
const LEAST: f64 = 1e-8;
const GREATEST: f64 = 10.0;
/// With more modules than this, their points would merge.
const MOST_POINTS: usize = 300;

/// `modules` are in the order in which they run. `precision` names their reduced errors.
pub(crate) fn plot(modules: &[&Difference], precision: &str) -> Markup {
    let exponent = |error: f64| if error.is_nan() { GREATEST } else { error.clamp(LEAST, GREATEST) }.log10();
    let errors = || modules.iter().flat_map(|module| [module.error, module.effective()]).map(exponent);
    let low = errors().fold(f64::MAX, f64::min).floor();
    let high = errors().fold(low + 1.0, f64::max).ceil();
    let x = |position: usize| LEFT + (WIDTH - LEFT - 12.0) * (position as f64 + 0.5) / modules.len() as f64;
    let height_of = |exponent: f64| BOTTOM - (BOTTOM - TOP) * (exponent - low) / (high - low);
    let y = |error: f64| height_of(exponent(error));
    let points = |error_of: fn(&Difference) -> f64| -> String {
        modules
            .iter()
            .enumerate()
            .map(|(at, module)| format!("{:.1},{:.1} ", x(at), y(error_of(module))))
            .collect()
    };
    let is_reduced = modules.iter().any(|module| module.reduced_error.is_some());
    html! {
        svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label="The error after each module" {
            @for decade in low as i32..=high as i32 {
                @let level = height_of(decade.into());
                line.grid x1=(LEFT) x2=(WIDTH) y1=(level) y2=(level) {}
                text x=(LEFT - 6.0) y=(level + 4.0) text-anchor="end" { "1e" (decade) }
            }
            @if is_reduced {
                polyline.exact points=(points(|module| module.error)) {}
            }
            polyline.engine points=(points(Difference::effective)) {}
            @for (at, module) in modules.iter().enumerate().filter(|_| modules.len() <= MOST_POINTS) {
                circle cx=(x(at)) cy=(y(module.effective())) r="3" {
                    title { (module.name) ": " (format!("{:.1e}", module.effective())) }
                }
            }
            @if let Some(at) = largest_jump(modules) {
                @let is_on_the_right = x(at) > WIDTH / 2.0;
                line.jump x1=(x(at)) x2=(x(at)) y1="4" y2=(BOTTOM) {}
                text.jump x=(x(at) + if is_on_the_right { -6.0 } else { 6.0 }) y="15"
                    text-anchor=(if is_on_the_right { "end" } else { "start" }) {
                    "largest jump: " (modules[at].name) (format!(", to {:.1e}", modules[at].effective()))
                }
            }
            text x=(LEFT) y=(HEIGHT - 6.0) { "modules, in the order in which they run" }
            @if is_reduced {
                text x=(WIDTH) y=(HEIGHT - 6.0) text-anchor="end" {
                    tspan.engine { "\u{2501} " (precision) } " \u{a0} " tspan.exact { "\u{2501} the model's own types" }
                }
            }
        }
    }
}

/// The module at which the error most exceeds all that came before it.
fn largest_jump(modules: &[&Difference]) -> Option<usize> {
    let mut so_far = 0.0;
    let mut largest = (0.0, None);
    for (at, module) in modules.iter().enumerate() {
        let error = module.effective();
        if error - so_far > largest.0 {
            largest = (error - so_far, Some(at));
        }
        so_far = error.max(so_far);
    }
    largest.1
}
