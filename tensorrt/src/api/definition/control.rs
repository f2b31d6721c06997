//! The boundaries of loops and conditionals.

use std::marker::PhantomData;

use tch2trt_network::layer::Along;
use tch2trt_network::program::Result;

use super::{Definition, Layer, Tensor};
use crate::shim::sys;

#[derive(Clone, Copy)]
pub(crate) struct Loop<'a>(*mut sys::ILoop, PhantomData<&'a Definition>);

#[derive(Clone, Copy)]
pub(crate) struct Conditional<'a>(*mut sys::IIfConditional, PhantomData<&'a Definition>);

impl Definition {
    pub(crate) fn open_loop(&self) -> Result<Loop<'_>> {
        // SAFETY: the network is alive, and owns the loop.
        let opened = unsafe { self.shim().t2t_loop(self.network.get()) };
        Ok(Loop(self.listener.non_null(opened)?, PhantomData))
    }

    pub(crate) fn limit(&self, within: Loop, limit: Tensor, kind: sys::TripLimit) -> Result<Layer<'_>> {
        // SAFETY: the loop and the tensor are this network's.
        self.layer(unsafe { self.shim().t2t_loop_limit(within.0, limit.0, kind) })
    }

    pub(crate) fn iterator(&self, within: Loop, x: Tensor, along: Along) -> Result<Layer<'_>> {
        // SAFETY: the loop and the tensor are this network's, and TensorRT checks the axis.
        self.layer(unsafe { self.shim().t2t_loop_iterator(within.0, x.0, along.axis as i32, along.reverse) })
    }

    pub(crate) fn recurrence(&self, within: Loop, initial: Tensor) -> Result<Layer<'_>> {
        // SAFETY: the loop and the tensor are this network's.
        self.layer(unsafe { self.shim().t2t_loop_recurrence(within.0, initial.0) })
    }

    /// The values of `x` stacked, or without `along` the last value of a recurrence.
    pub(crate) fn loop_output(&self, within: Loop, x: Tensor, along: Option<Along>) -> Result<Layer<'_>> {
        let (kind, axis) = match along {
            Some(Along { axis, reverse: true }) => (sys::LoopOutput::kREVERSE, axis),
            Some(Along { axis, .. }) => (sys::LoopOutput::kCONCATENATE, axis),
            None => (sys::LoopOutput::kLAST_VALUE, 0),
        };
        // SAFETY: the loop and the tensor are this network's, and TensorRT checks the axis.
        self.layer(unsafe { self.shim().t2t_loop_output(within.0, x.0, kind, axis as i32) })
    }

    pub(crate) fn conditional(&self, condition: Tensor) -> Result<Conditional<'_>> {
        // SAFETY: the tensor is this network's, which owns the conditional.
        let opened = unsafe { self.shim().t2t_conditional(self.network.get(), condition.0) };
        Ok(Conditional(self.listener.non_null(opened)?, PhantomData))
    }

    pub(crate) fn branch_input(&self, within: Conditional, x: Tensor) -> Result<Layer<'_>> {
        // SAFETY: the conditional and the tensor are this network's.
        self.layer(unsafe { self.shim().t2t_conditional_input(within.0, x.0) })
    }

    pub(crate) fn branch_output(
        &self,
        within: Conditional,
        then: Tensor,
        otherwise: Tensor,
    ) -> Result<Layer<'_>> {
        // SAFETY: the conditional and the tensors are this network's.
        self.layer(unsafe { self.shim().t2t_conditional_output(within.0, then.0, otherwise.0) })
    }
}
