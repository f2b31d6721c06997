//! The attention layer, a block of queries at a time.

use super::blocks::{SCORES, blocks_of, store_block};
use super::{Outcome, largest_finite};
use crate::host::Tensor;

pub(super) fn attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
    causal: bool,
) -> Outcome {
    let value = for_each_head(value, query)?;
    let positions = |length: i64| Tensor::arange(query.host(), length);
    let mut whole = None;
    let attend = |start: i64, mut scores: Tensor| {
        let [rows, columns] = [2, 3].map(|axis| scores.size()[axis]);
        let visible = match mask {
            Some(mask) if mask.size()[2] == 1 => Some(mask.clone()),
            Some(mask) => Some(mask.narrow(2, start, rows)?),
            None if causal => {
                Some(positions(rows)?.add(start + 1)?.reshape(&[rows, 1])?.gt(&positions(columns)?)?)
            }
            None => None,
        };
        match visible {
            Some(bias) if bias.is_floating_point() => scores = scores.add(&bias)?,
            Some(visible) => scores = scores.masked_fill(&visible.logical_not()?, f64::NEG_INFINITY)?,
            None => {}
        }
        store_block(&mut whole, query.size()[2], start, &scores.softmax(-1)?.matmul(&value)?)
    };
    for_each_block(query, key, attend)?;
    Ok(whole.expect("there is always a block"))
}

/// The largest finite magnitude among the scores, before any mask.
pub(crate) fn largest_score(query: &Tensor, key: &Tensor) -> Outcome<f64> {
    Ok(for_each_block(query, key, |_, scores| largest_finite(&scores))?.into_iter().fold(0.0, f64::max))
}

/// What `work` makes of each block of scores, given its first row.
fn for_each_block<T>(
    query: &Tensor,
    key: &Tensor,
    mut work: impl FnMut(i64, Tensor) -> Outcome<T>,
) -> Outcome<Vec<T>> {
    let keys = for_each_head(key, query)?.transpose(-1, -2)?;
    let queries = query.size();
    let scores = queries[..3].iter().product::<i64>() * key.size()[2];
    blocks_of(queries[2], scores, SCORES)
        .map(|(start, rows)| work(start, query.narrow(2, start, rows)?.matmul(&keys)?))
        .collect()
}

fn for_each_head(x: &Tensor, query: &Tensor) -> Outcome {
    match query.size()[1] / x.size()[1].max(1) {
        1 => x.contiguous(),
        copies => x.repeat_interleave(copies, 1),
    }
}
