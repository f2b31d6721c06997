//! The attention layer.

use tch::{Kind, Tensor};

use super::Outcome;

pub(super) fn attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    mask: Option<&Tensor>,
    causal: bool,
) -> Outcome {
    let mut scores = scores(query, key)?;
    let lower_left = causal.then(|| scores.f_ones_like()?.f_to_kind(Kind::Bool)?.f_tril(0)).transpose()?;
    if let Some(mask) = mask.or(lower_left.as_ref()) {
        scores = if mask.is_floating_point() {
            scores.f_add(mask)?
        } else {
            scores.f_masked_fill(&mask.f_logical_not()?, f64::NEG_INFINITY)?
        };
    }
    scores.f_softmax(-1, None)?.f_matmul(&for_each_head(value, query)?)
}

/// Before any mask.
pub(crate) fn scores(query: &Tensor, key: &Tensor) -> Outcome {
    query.f_matmul(&for_each_head(key, query)?.f_transpose(-1, -2)?)
}

fn for_each_head(x: &Tensor, query: &Tensor) -> Outcome {
    x.f_repeat_interleave_self_int(query.size()[1] / x.size()[1].max(1), 1, None)
}
