//! The attention layer.

use tch2trt_network::DType;

use super::Outcome;
use crate::host::Tensor;

pub(super) fn attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
    causal: bool,
) -> Outcome {
    let mut scores = scores(query, key)?;
    let lower_left = causal.then(|| scores.full_like(1.0)?.to_dtype(DType::Bool)?.tril()).transpose()?;
    if let Some(mask) = mask.or(lower_left.as_ref()) {
        scores = if mask.is_floating_point() {
            scores.add(mask)?
        } else {
            scores.masked_fill(&mask.logical_not()?, f64::NEG_INFINITY)?
        };
    }
    scores.softmax(-1)?.matmul(&for_each_head(value, query)?)
}

/// Before any mask.
pub(crate) fn scores(query: &Tensor, key: &Tensor) -> Outcome {
    query.matmul(&for_each_head(key, query)?.transpose(-1, -2)?)
}

fn for_each_head(x: &Tensor, query: &Tensor) -> Outcome {
    x.repeat_interleave(query.size()[1] / x.size()[1].max(1), 1)
}
