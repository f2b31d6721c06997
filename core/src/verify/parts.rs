//! What each element's error is measured against: the largest magnitude in its part of the output.
//!
//! Scores beside box coordinates are a part of their own, and must not be measured against the coordinates. A logit
//! that happens to be near zero is not, and carries the same noise as the others. Only the values tell the two
//! apart, so the fewer of them there are, the more they must stand apart to count as a part.

use tch2trt_network::DType;

use super::largest_finite;
use crate::host::{self, Tensor};

type Outcome<T = Tensor> = Result<T, host::Error>;

/// An output that is zero everywhere is measured against this.
const SMALLEST_OUTPUT: f64 = 1e-30;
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
    let values = expected.to_dtype(DType::F32)?.nan_to_num(0.0, 0.0, 0.0)?;
    let whole = whole_scale(&values)?;
    let sizes = values.size();
    let mut scales = values.new_full(&[], whole)?;
    if whole <= SMALLEST_SLICE {
        return scales.expand(&sizes);
    }
    for axis in (0..sizes.len()).filter(|axis| sizes[*axis] > 1) {
        let mut shape = vec![1; sizes.len()];
        shape[axis] = sizes[axis];
        let slices = values.reshape(&[sizes[..axis].iter().product(), sizes[axis], -1])?;
        scales = scales.minimum(&slice_scales(&slices, whole)?.reshape(&shape)?)?;
    }
    if whole > SMALLEST_VALUE {
        let apart = group_amax(&values.abs_()?, VALUE_GAP)?;
        scales = scales.minimum(&apart.clamp_min(SMALLEST_VALUE)?)?;
    }
    scales.expand(&sizes)
}

/// The scale of each slice along the middle one of three axes.
fn slice_scales(slices: &Tensor, whole: f64) -> Outcome {
    let count = slices.size()[1];
    let elements = slices.numel() as i64 / count;
    let low = slices.amin(&[0, 2], false)?.to_dtype(DType::F64)?;
    let high = slices.amax(&[0, 2], false)?.to_dtype(DType::F64)?;
    let amax = high.maximum(&low.neg()?)?;
    let apart = group_amax(&amax, VALUE_GAP)?.minimum(&run_amax(&amax, whole)?)?;
    let mut scales = apart.clamp_min(SMALLEST_VALUE)?;

    let spreads = high.sub(&low)?;
    let widest = largest_finite(&spreads)?;
    if elements >= ENOUGH_ELEMENTS && widest > 0.0 {
        // Similar inputs give similar rows, and then a whole column can be near zero by chance. Such a column still
        // varies as much as the others do.
        let sizes = amax.maximum(&spreads.mul(whole / widest)?)?;
        let sizes = if count <= MOST_FIELDS { sizes } else { group_amax(&sizes, SLICE_GAP)? };
        scales = scales.minimum(&sizes.clamp_min(SMALLEST_SLICE)?)?;
    }
    scales.to_dtype(DType::F32)
}

/// For each magnitude, the largest in its group, or one number if they are all one group. A group ends where the next
/// magnitude is `gap` times smaller.
fn group_amax(magnitudes: &Tensor, gap: f64) -> Outcome {
    let width = |ratio: f64| (ratio.log2() * BINS_PER_OCTAVE) as usize;
    let largest = largest_finite(magnitudes)?;
    let mut amax = magnitudes.new_full(&[], largest)?;
    if largest == 0.0 {
        return Ok(amax);
    }
    // Zeros go to a last bin, which starts no group.
    let zeros = width(f32::MAX.into()) * 3;
    let bins = magnitudes.log2()?.sub_(largest.log2())?.mul_(-BINS_PER_OCTAVE)?;
    let bins = bins.clamp_(0.0, zeros as f64)?.to_dtype(DType::I32)?;
    let counts = bins.reshape(&[-1])?.bincount()?.to_i64s()?;
    let mut first = 0;
    let mut last = 0;
    for bin in (0..counts.len().min(zeros)).filter(|bin| counts[*bin] > 0) {
        if last - first > width(CONTINUUM) {
            break;
        }
        if bin - last >= width(gap) {
            first = bin;
            let largest = largest_finite(&magnitudes.masked_fill(&bins.lt(bin as i64)?, 0.0)?)?;
            amax = amax.masked_fill(&bins.ge(bin as i64)?, largest)?;
        }
        last = bin;
    }
    Ok(amax)
}

/// For each of `amax`, the largest in a run of far smaller ones around it, or else `whole`. This finds the scores
/// that follow flattened boxes. Zeros make no run, because a ReLU leaves many in a row.
fn run_amax(amax: &Tensor, whole: f64) -> Outcome {
    if amax.size()[0] < ENOUGH_ELEMENTS {
        return amax.full_like(whole);
    }
    let nonzero = amax.masked_fill(&amax.eq(0.0)?, whole)?;
    let runs = nonzero.unfold(0, ENOUGH_ELEMENTS, 1)?.amax(&[1], false)?;
    let runs = runs.masked_fill(&runs.gt(whole / RUN_GAP)?, whole)?;
    let padded = runs.pad(&[ENOUGH_ELEMENTS - 1; 2], whole)?;
    padded.unfold(0, ENOUGH_ELEMENTS, 1)?.amin(&[1], false)
}
