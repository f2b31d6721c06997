//! One pass over the calibration data.

use std::collections::HashMap;

use tch2trt_network::{DType, Network, TensorId};

use super::statistics::Statistics;
use crate::Result;
use crate::eval::evaluate_whole;
use crate::host::{self, Host, Tensor};
use crate::passes::quantize::Quantizable;
use crate::trials::Batch;

/// Every so many batches, one is held out to measure the loss on.
const HELD_OUT_PERIOD: usize = 4;
/// Batches are held out until they have this many rows,
const HELD_OUT_ROWS: i64 = 16;
/// or take this much memory.
const HELD_OUT_BYTES: usize = 256 << 20;

pub(super) struct Calibration<'a> {
    host: &'a dyn Host,
    network: &'a Network,
    /// The axis of the channels of each tensor that is quantized.
    inputs: HashMap<TensorId, usize>,
    pub(super) statistics: HashMap<TensorId, Statistics>,
    /// The first batch that was used.
    pub(super) first: Option<Batch>,
    pub(super) held_out: Vec<Batch>,
    /// The latest batch, which waits because it is held out if no other is.
    waiting: Option<Batch>,
    count: usize,
}

impl<'a> Calibration<'a> {
    pub(super) fn new(host: &'a dyn Host, network: &'a Network, layers: &[Quantizable]) -> Self {
        let skips = layers.iter().filter_map(|layer| Some((layer.skip?.1.id(), 1)));
        Self {
            host,
            network,
            inputs: skips
                .chain(layers.iter().map(|layer| (layer.input().id(), layer.channel_axis())))
                .collect(),
            statistics: HashMap::new(),
            first: None,
            held_out: Vec::new(),
            waiting: None,
            count: 0,
        }
    }

    pub(super) fn add(&mut self, batch: Batch) -> Result<()> {
        self.count += 1;
        if self.count.is_multiple_of(HELD_OUT_PERIOD) && has_room(&self.held_out) {
            self.held_out.push(batch);
        } else if self.count == 1 || !self.held_out.is_empty() {
            self.observe(batch)?;
        } else if let Some(earlier) = self.waiting.replace(batch) {
            self.observe(earlier)?;
        }
        Ok(())
    }

    /// This follows the last batch.
    pub(super) fn finish(&mut self) -> Result<()> {
        match self.waiting.take() {
            Some(last) if self.held_out.is_empty() => self.held_out.push(last),
            Some(last) => self.observe(last)?,
            None => {}
        }
        Ok(())
    }

    fn observe(&mut self, batch: Batch) -> Result<()> {
        if !self.inputs.is_empty() {
            evaluate_whole(
                self.host,
                self.network,
                &batch,
                &|tensor| self.inputs.contains_key(&tensor.id()),
                &mut |tensor, value| match self.inputs.get(&tensor.id()) {
                    Some(axis) => self.statistics.entry(tensor.id()).or_default().add(value, *axis),
                    None => Ok(()),
                },
            )?;
        }
        if self.first.is_none() {
            // A batch may be a view of a whole file.
            self.first = Some(batch.iter().map(Tensor::copy).collect::<host::Result<_>>()?);
        }
        Ok(())
    }
}

fn has_room(held_out: &[Batch]) -> bool {
    let rows_of = |batch: &Batch| batch.first().and_then(|x| x.size().first().copied()).unwrap_or(1);
    let bytes: usize = held_out.iter().flatten().map(|x| x.numel() * x.dtype().map_or(1, DType::size)).sum();
    held_out.iter().map(rows_of).sum::<i64>() < HELD_OUT_ROWS && bytes < HELD_OUT_BYTES
}
