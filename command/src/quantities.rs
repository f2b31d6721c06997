//! Shares and sizes, as users type them.

/// Reads `0.001` or `0.1%`.
pub fn share(text: &str) -> Result<f64, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    share
        .ok()
        .filter(|share| share.is_finite() && *share >= 0.0)
        .ok_or("expected a number such as 0.001, or 0.1%")
}

/// Reads a [`share`] that is at most 1.
pub fn max_error(text: &str) -> Result<f64, &'static str> {
    share(text).ok().filter(|share| *share <= 1.0).ok_or("expected a share from 0 to 1, such as 0.02 or 2%")
}

/// Reads `1048576`, `512M` or `2GiB`.
pub fn bytes(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = unit.trim().to_uppercase();
    let power = ["", "K", "M", "G"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('B').trim_end_matches('I'));
    let size = number
        .parse::<usize>()
        .ok()
        .zip(power)
        .and_then(|(number, power)| number.checked_mul(1 << (10 * power)));
    size.ok_or("expected a size such as 1048576, 512M or 2G")
}
