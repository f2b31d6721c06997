//! What the summaries say about a reduced precision.

use tch2trt::{Conversion, Loss, Precision};

const SHOWN: usize = 5;

/// The operators that stay in fp32, and why.
pub fn kept(conversion: &Conversion) -> String {
    let overflows = conversion.overflows();
    let mut lines: String = overflows
        .iter()
        .take(SHOWN)
        .map(|kept| format!("kept in fp32, as it reaches {:.1e}: {}\n", kept.peak, kept.origin))
        .collect();
    if overflows.len() > SHOWN {
        lines += &format!("kept in fp32: {} more operators\n", overflows.len() - SHOWN);
    }
    lines
}

/// The operators that add the most error.
pub fn losses(losses: &[Loss], precision: Precision) -> String {
    let line = |loss: &Loss| format!("{precision} loses {:.1e} at {}\n", loss.added_error, loss.origin);
    losses.iter().take(SHOWN).map(line).collect()
}
