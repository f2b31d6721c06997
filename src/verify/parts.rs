//! What each element's error is measured against: the largest magnitude in its part of the output.
//!
//! Scores beside box coordinates are a part of their own, and must not be measured against the coordinates. A logit
//! that happens to be near zero is not, and carries the same noise as the others. Only the values tell the two
//! apart, so the fewer of them there are, the more they must stand apart to count as a part.

use tch::{Kind, TchError, Tensor};

use super::largest_finite;

type Outcome<T = Tensor> = Result<T, TchError>;

/// An output that is smaller than this everywhere is measured against this.
const SMALLEST_OUTPUT: f64 = 1e-2;
/// A column, channel or row with this many elements shows its own magnitude.
const ENOUGH_ELEMENTS: i64 = 8;
/// The least that such a slice is measured against.
const SMALLEST_SLICE: f64 = 0.1;
/// An axis up to this long is taken for fields, each with its own meaning.
const MOST_FIELDS: i64 = 16;
/// The ratio that sets slices of a longer axis apart.
const SLICE_GAP: f64 = 8.0;
/// The ratio that sets even a single value apart.
const VALUE_GAP: f64 = 16.0;
/// The least that a value which is set apart in that way, or as one of a run, is measured against.
const SMALLEST_VALUE: f64 = 1.0;
/// How many times smaller than the output a run of neighbours must be to be a part.
const RUN_GAP: f64 = 100.0;
/// Magnitudes that cover this ratio with no gap are a continuum, and all that is smaller is its tail.
const CONTINUUM: f64 = 64.0;
/// Magnitudes are sorted into bins, with this many to a factor of two.
const BINS_PER_OCTAVE: f64 = 4.0;

/// What the output as a whole is measured against.
pub(super) fn whole_scale(expected: &Tensor) -> Outcome<f64> {
    Ok(largest_finite(expected)?.max(SMALLEST_OUTPUT))
}

/// The scale of each element of `expected`, in fp32. None is above [`whole_scale`].
pub(crate) fn scales(expected: &Tensor) -> Outcome {
    let values = expected.f_to_kind(Kind::Float)?.f_nan_to_num(0.0, 0.0, 0.0)?;
    let whole = whole_scale(&values)?;
    let mut scales = values.f_full_like(whole)?;
    if whole <= SMALLEST_SLICE {
        return Ok(scales);
    }
    if whole > SMALLEST_VALUE {
        let apart = group_peaks(&values.f_abs()?, VALUE_GAP)?;
        scales = scales.f_minimum(&apart.f_clamp_min(SMALLEST_VALUE)?)?;
    }
    let sizes = values.size();
    for axis in (0..sizes.len()).filter(|axis| sizes[*axis] > 1) {
        let mut shape = vec![1; sizes.len()];
        shape[axis] = sizes[axis];
        let slices = values.f_movedim(axis as i64, 0)?.f_reshape([sizes[axis], -1])?;
        scales = scales.f_minimum(&slice_scales(&slices, whole)?.f_reshape(shape)?)?;
    }
    Ok(scales)
}

/// The scale of each row of `slices`, which are those of one axis.
fn slice_scales(slices: &Tensor, whole: f64) -> Outcome {
    let (count, elements) = slices.size2()?;
    let low = slices.f_amin(1, false)?.f_to_kind(Kind::Double)?;
    let high = slices.f_amax(1, false)?.f_to_kind(Kind::Double)?;
    let peaks = high.f_maximum(&low.f_neg()?)?;
    let apart = group_peaks(&peaks, VALUE_GAP)?.f_minimum(&run_peaks(&peaks, whole)?)?;
    let mut scales = apart.f_clamp_min(SMALLEST_VALUE)?;

    let spreads = high.f_sub(&low)?;
    let widest = largest_finite(&spreads)?;
    if elements >= ENOUGH_ELEMENTS && widest > 0.0 {
        // Similar inputs give similar rows, and then a whole column can be near zero by chance. Such a column still
        // varies as much as the others do.
        let sizes = peaks.f_maximum(&spreads.f_mul_scalar(whole / widest)?)?;
        let sizes = if count <= MOST_FIELDS { sizes } else { group_peaks(&sizes, SLICE_GAP)? };
        scales = scales.f_minimum(&sizes.f_clamp_min(SMALLEST_SLICE)?)?;
    }
    scales.f_to_kind(Kind::Float)
}

/// For each magnitude, the largest in its group. A group ends where the next magnitude is `gap` times smaller.
fn group_peaks(magnitudes: &Tensor, gap: f64) -> Outcome {
    let width = |ratio: f64| (ratio.log2() * BINS_PER_OCTAVE) as usize;
    let largest = largest_finite(magnitudes)?;
    let mut peaks = magnitudes.f_full_like(largest)?;
    if largest == 0.0 {
        return Ok(peaks);
    }
    // Zeros go to a last bin, which starts no group.
    let zeros = width(f32::MAX.into()) * 3;
    let bins = magnitudes.f_log2()?.f_sub_scalar(largest.log2())?.f_mul_scalar(-BINS_PER_OCTAVE)?;
    let bins = bins.f_clamp(0.0, zeros as f64)?.f_to_kind(Kind::Int)?;
    let counts = Vec::<i64>::try_from(bins.f_reshape(-1)?.f_bincount(None::<Tensor>, 0)?)?;
    let mut first = 0;
    let mut last = 0;
    for bin in (0..counts.len().min(zeros)).filter(|bin| counts[*bin] > 0) {
        if last - first > width(CONTINUUM) {
            break;
        }
        if bin - last >= width(gap) {
            first = bin;
            let peak = largest_finite(&magnitudes.f_masked_fill(&bins.f_lt(bin as i64)?, 0.0)?)?;
            peaks = peaks.f_masked_fill(&bins.f_ge(bin as i64)?, peak)?;
        }
        last = bin;
    }
    Ok(peaks)
}

/// For each of `peaks`, the largest in a run of far smaller ones around it, or else `whole`. This finds the scores
/// that follow flattened boxes. Zeros make no run, because a ReLU leaves many in a row.
fn run_peaks(peaks: &Tensor, whole: f64) -> Outcome {
    if peaks.size1()? < ENOUGH_ELEMENTS {
        return peaks.f_full_like(whole);
    }
    let nonzero = peaks.f_masked_fill(&peaks.f_eq(0.0)?, whole)?;
    let runs = nonzero.f_unfold(0, ENOUGH_ELEMENTS, 1)?.f_amax(1, false)?;
    let runs = runs.f_masked_fill(&runs.f_gt(whole / RUN_GAP)?, whole)?;
    let padded = runs.f_pad([ENOUGH_ELEMENTS - 1; 2], "constant", whole)?;
    padded.f_unfold(0, ENOUGH_ELEMENTS, 1)?.f_amin(1, false)
}
