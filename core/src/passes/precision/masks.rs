//! Additive attention masks, made fit for a fused kernel in half precision.
//!
//! A value such as -1e9 is -inf in fp16, so a row that is all hidden would give NaN, and beside -1e4 no digit of a
//! score is left. But a softmax is the same when a row is shifted, so each row is shifted until its largest value is 0.

use tch2trt_network::converter::Context;
use tch2trt_network::layer::Reduce;
use tch2trt_network::{DType, Tensor};

use crate::passes::rewrite::Built;

/// Added to this in fp32, a score is rounded away, so PyTorch gives every key of such a row the same weight.
const ABSORBING: f64 = -3e7;
/// This hides any score that is allowed in fp16, and the sum of the two is still finite.
const HIDDEN: f64 = -4e4;

/// A mask each of whose rows has 0 as its largest value.
#[derive(Clone)]
pub(super) struct ShiftedMask {
    /// It has the reduced precision.
    pub(super) mask: Tensor,
    /// The rows whose scores count for nothing.
    absorbed: Tensor,
}

impl ShiftedMask {
    pub(super) fn new(ctx: &mut Context, mask: &Tensor, reduced: DType) -> Built<Self> {
        let mask = ctx.cast(mask, DType::F32)?;
        let largest = ctx.reduce(Reduce::Max, &mask, &[mask.rank() - 1])?;
        let shifted = ctx.sub(&mask, &largest)?;
        let bounded = ctx.max(shifted, HIDDEN)?;
        Ok(Self { mask: ctx.cast(bounded, reduced)?, absorbed: ctx.less(largest, ABSORBING)? })
    }

    /// The query to use with this mask.
    pub(super) fn query(&self, ctx: &mut Context, query: &Tensor) -> Built<Tensor> {
        ctx.select(&self.absorbed, 0, query)
    }
}
