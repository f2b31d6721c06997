//! What the summaries say about a reduced precision, and about quantisation.

use tch2trt_core::{Conversion, Loss, PinReason};
use tch2trt_tensorrt::manifest::{Precision, Quantization};

const SHOWN: usize = 5;

/// The operators that stay in fp32, and why. Those that the limit on the error asks for are all listed.
pub fn kept(conversion: &Conversion) -> String {
    let precision = conversion.precision();
    let overflows = conversion.overflows().iter();
    let mut text = at_most(
        SHOWN,
        overflows
            .map(|kept| format!("kept in fp32, as it reaches {:.1e}: {}\n", kept.peak, kept.origin))
            .collect(),
    );
    for (reason, why, shown) in [
        (PinReason::Mask, format!("as a mask's value is too large for {precision}"), SHOWN),
        (PinReason::LongAxis, format!("as a longer axis may take it out of {precision}'s range"), SHOWN),
        (PinReason::Integers, format!("as its integers may be too large for {precision}"), SHOWN),
        (PinReason::State, "as its rounding would add up in the state".into(), SHOWN),
        (PinReason::Error, "to limit the error".into(), usize::MAX),
    ] {
        let pins = conversion.pins().iter().filter(|pin| pin.reason == reason);
        text += &at_most(shown, pins.map(|pin| format!("kept in fp32, {why}: {}\n", pin.origin)).collect());
    }
    text
}

fn at_most(shown: usize, mut lines: Vec<String>) -> String {
    if lines.len() > shown {
        let more = lines.split_off(shown).len();
        lines.push(format!("kept in fp32: {more} more operators\n"));
    }
    lines.concat()
}

/// The operators that add the most error.
pub fn losses(losses: &[Loss], precision: Precision) -> String {
    let line = |loss: &Loss| format!("{precision} loses {:.1e} at {}\n", loss.added_error, loss.origin);
    losses.iter().take(SHOWN).map(line).collect()
}

/// How much was quantised, what that cost, and the layers that were spared.
pub fn quantization(conversion: &Conversion) -> String {
    let Some(Quantization { scheme, share, kept, error, decibels, is_held_out, .. }) =
        conversion.quantization()
    else {
        return String::new();
    };
    let inputs = if *is_held_out {
        "inputs that calibration did not use"
    } else {
        "the samples that it was calibrated on"
    };
    let mut text = format!(
        "{scheme:7} {:.1}% of the weights that can be; error {error:.1e}, at {decibels:.1} dB, on {inputs}\n",
        share * 100.0
    );
    for origin in kept.iter().take(SHOWN) {
        text += &format!("not quantised, to limit the error: {origin}\n");
    }
    if kept.len() > SHOWN {
        text += &format!("not quantised: the manifest lists all {}\n", kept.len());
    }
    text
}
