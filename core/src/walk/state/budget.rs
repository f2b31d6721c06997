//! The limits on how much work and memory a walk may take.

use tch2trt_network::Origin;

use super::builder::Builder;
use crate::limits::{self, FOLDED_BYTES};
use crate::walk::stop::{Result, Stop};

/// What a walk has used so far.
#[derive(Default)]
pub(crate) struct Budget {
    nodes: usize,
    /// The bytes by which the results of folding have outgrown its inputs.
    folded_bytes: usize,
}

impl Budget {
    /// Counts one more node, and checks the number of layers so far.
    pub(crate) fn count_node(&mut self, builder: &Builder) -> Result<()> {
        self.nodes += 1;
        let limit = if self.nodes > limits::NODES {
            format!("{} nodes", limits::NODES)
        } else if builder.network().nodes().len() > limits::LAYERS {
            format!("{} layers", limits::LAYERS)
        } else {
            return Ok(());
        };
        let what =
            format!("with its loops unrolled, the model is still going in {}", builder.origin().place());
        Err(Stop::Failed(limits::exceeded(what, limit).into()))
    }

    pub(crate) fn count_folded(&mut self, bytes: usize, origin: &Origin) -> Result<()> {
        self.folded_bytes += bytes;
        if self.folded_bytes <= FOLDED_BYTES[1] {
            return Ok(());
        }
        let what = format!("up to {origin}, the model makes {} bytes of constants", self.folded_bytes);
        Err(too_much_folded(what, FOLDED_BYTES[1]))
    }
}

pub(crate) fn too_much_folded(what: String, bytes: usize) -> Stop {
    Stop::Failed(limits::exceeded(what, format!("{} GiB of folded constants", bytes >> 30)).into())
}
