//! Comparing outputs whose rows depend on the data, such as detections, as sets.
//!
//! Rounding can swap two rows with nearly equal scores, or move one across a threshold and shift all that follow.
//! Outputs that share a count are the columns of one table, so each row is paired with the nearest in the other.

use tch2trt_network::program::Padding;
use tch2trt_network::{DType, Network};

use super::Difference;
use super::parts::scales;
use crate::host::{self, Data, Tensor};

type Outcome<T> = Result<T, host::Error>;

/// Two rows whose error is above this are different rows.
const FURTHEST_MATCH: f64 = 0.05;
/// The most elements of one output's row that are used to recognise it.
const KEY_ELEMENTS: i64 = 64;
/// Tables with more pairs of rows than this are compared in order.
const MOST_PAIRS: i64 = 1 << 24;

/// A network's outputs, with their rows in the order of the expected ones.
pub(crate) struct Aligned {
    /// Where an expected row has no match, this has the expected row itself.
    pub(crate) got: Vec<Tensor>,
    /// For each output, how many rows of the longer table have no match, and of how many.
    unmatched: Vec<(i64, i64)>,
}

/// One output of a table, with its rows along the first axis.
struct Column {
    output: usize,
    axis: i64,
    got: Tensor,
    expected: Tensor,
}

impl Aligned {
    pub(crate) fn new(
        network: &Network,
        padding: &Padding,
        got: &[Tensor],
        expected: &[Tensor],
    ) -> Outcome<Self> {
        let mut aligned = Self { got: got.to_vec(), unmatched: vec![(0, 0); got.len()] };
        let position = |name: &str| network.outputs().iter().position(|port| port.name == name);
        let mut tables = Vec::<(_, Vec<Column>)>::new();
        for count in &padding.counts {
            let (Some(output), Some(counter)) = (position(&count.output), position(&count.count)) else {
                continue;
            };
            let got = &got[output];
            let expected = &expected[output];
            // A NaN must not pass for one more row without a match.
            if got.dim() != expected.dim()
                || got.dtype() != expected.dtype()
                || expected.ty().is_none()
                || (is_finite(expected)? && !is_finite(got)?)
            {
                continue;
            }
            let axis = count.axis as i64;
            if padding.counts.iter().filter(|other| other.output == count.output).count() > 1 {
                let got = aligned.got[output].movedim(axis, 0)?;
                let column = Column { output, axis, got, expected: expected.movedim(axis, 0)? };
                aligned.fit(&column)?;
                continue;
            }
            let column =
                Column { output, axis, got: got.movedim(axis, 0)?, expected: expected.movedim(axis, 0)? };
            if column.got.size()[1..] != column.expected.size()[1..] {
                continue;
            }
            let key = (network.outputs()[counter].tensor.id(), column.lengths());
            match tables.iter_mut().find(|(known, _)| *known == key) {
                Some((_, columns)) => columns.push(column),
                None => tables.push((key, vec![column])),
            }
        }
        for (_, columns) in &tables {
            let (ours, theirs): (Vec<_>, Vec<_>) = pairs(columns)?.into_iter().unzip();
            for column in columns {
                let rows = column.got.index_select(0, &Tensor::indices(column.got.host(), &ours)?)?;
                let ordered =
                    column.expected.index_copy(0, &Tensor::indices(column.got.host(), &theirs)?, &rows)?;
                aligned.got[column.output] = ordered.movedim(0, column.axis)?;
                let longer = column.lengths().into_iter().fold(0, i64::max);
                aligned.unmatched[column.output] = (longer - ours.len() as i64, longer);
            }
        }
        Ok(aligned)
    }

    /// An output with several counts has no rows to speak of, so it is cropped or padded to the expected length.
    fn fit(&mut self, column: &Column) -> Outcome<()> {
        let [ours, theirs] = column.lengths();
        if ours == theirs {
            return Ok(());
        }
        let mut amounts = vec![0; 2 * column.got.dim() - 1];
        amounts.push(theirs - ours);
        self.got[column.output] = column.got.pad(&amounts, 0.0)?.movedim(0, column.axis)?;
        self.unmatched[column.output] = ((ours - theirs).abs(), ours.max(theirs));
        Ok(())
    }

    /// Makes each output's error at least the share of its rows that have no match.
    pub(crate) fn count_unmatched(&self, differences: &mut [Difference]) {
        for (difference, &(unmatched, rows)) in differences.iter_mut().zip(&self.unmatched) {
            if unmatched > 0 && difference.error.is_finite() {
                difference.error = difference.error.max(unmatched as f64 / rows as f64);
                difference.detail = format!(
                    "{unmatched} of its {rows} rows have no match, and in the others {}",
                    difference.detail
                );
            }
        }
    }
}

impl Column {
    /// How many rows the network has, and how many it should have.
    fn lengths(&self) -> [i64; 2] {
        [&self.got, &self.expected].map(|x| x.size()[0])
    }

    fn width(&self) -> i64 {
        self.expected.size()[1..].iter().product()
    }

    /// Both tables as matrices, scaled so that the difference between two elements is their error.
    fn keys(&self) -> Outcome<[Tensor; 2]> {
        let step = (self.width() + KEY_ELEMENTS - 1) / KEY_ELEMENTS;
        let matrix =
            |x: &Tensor| x.reshape(&[-1, self.width()])?.slice(1, None, None, step)?.to_dtype(DType::F64);
        let scale = if self.expected.is_floating_point() {
            Data::Tensor(matrix(&scales(&self.expected)?)?.amax(&[0], true)?)
        } else {
            Data::Float(1.0)
        };
        let beyond = f64::from(f32::MAX);
        let key = |x: &Tensor| matrix(x)?.div(scale.clone())?.nan_to_num(beyond / 2.0, beyond, -beyond);
        Ok([key(&self.got)?, key(&self.expected)?])
    }
}

/// The rows that match, each as its place in the network's table and in the expected one.
fn pairs(columns: &[Column]) -> Outcome<Vec<(i64, i64)>> {
    let [ours, theirs] = columns[0].lengths();
    // Boxes and scores identify a row better than a mask does.
    let has_narrow = columns.iter().any(|column| (1..=KEY_ELEMENTS).contains(&column.width()));
    let widths = 1..=if has_narrow { KEY_ELEMENTS } else { i64::MAX };
    let keyed: Vec<_> = columns.iter().filter(|column| widths.contains(&column.width())).collect();
    if keyed.is_empty() || !(1..=MOST_PAIRS).contains(&ours.saturating_mul(theirs)) {
        return Ok((0..ours.min(theirs)).map(|row| (row, row)).collect());
    }
    let keys = keyed.into_iter().map(Column::keys).collect::<Outcome<Vec<_>>>()?;
    let side = |side: usize| Tensor::cat(&keys.iter().map(|both| both[side].clone()).collect::<Vec<_>>(), 1);
    let distances = side(0)?.cdist(&side(1)?, f64::INFINITY)?.to_dtype(DType::F32)?;

    // The surest rows choose first.
    let (_, order) = distances.amin(&[1], false)?.sort(true, 0, false)?;
    let mut taken = vec![false; theirs as usize];
    let mut pairs = Vec::new();
    for row in order.to_i64s()? {
        let distances = distances.select(0, row)?.to_f64s()?;
        let free = (0..taken.len()).filter(|other| !taken[*other] && distances[*other] <= FURTHEST_MATCH);
        if let Some(nearest) = free.min_by(|a, b| distances[*a].total_cmp(&distances[*b])) {
            taken[nearest] = true;
            pairs.push((row, nearest as i64));
        }
    }
    Ok(pairs)
}

fn is_finite(x: &Tensor) -> Outcome<bool> {
    x.isfinite()?.all()?.is_nonzero()
}
