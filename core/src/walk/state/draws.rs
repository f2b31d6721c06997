//! The inputs that stand for the model's draws of random numbers.

use std::collections::HashSet;

use tch2trt_network::program::{Distribution, Noise};
use tch2trt_network::{Layer, Network, Tensor};

/// A walk learns only at its end which draws nothing reads. It then starts again, and gives those no input.
#[derive(Default)]
pub(crate) struct Draws {
    unread: HashSet<usize>,
    count: usize,
    /// Each with its position among all the draws.
    inputs: Vec<(usize, Noise, Tensor)>,
}

impl Draws {
    /// Counts a draw, and says whether it needs an input.
    pub(crate) fn begin(&mut self) -> bool {
        self.count += 1;
        !self.unread.contains(&self.count)
    }

    /// A name for the next input, which none in `network` has.
    pub(crate) fn free_name(&self, network: &Network) -> String {
        let mut name = format!("noise_{}", self.inputs.len());
        while network.inputs().iter().any(|port| port.name == name) {
            name.push('_');
        }
        name
    }

    pub(crate) fn add(&mut self, name: &str, distribution: Distribution, input: Tensor) {
        self.inputs.push((self.count, Noise::new(name, distribution), input));
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&Noise, &Tensor)> {
        self.inputs.iter().map(|(_, noise, input)| (noise, input))
    }

    /// The state for another walk, if `network` has an input for a draw that it never reads.
    pub(crate) fn without_unread(&self, network: &Network) -> Option<Self> {
        if self.inputs.is_empty() {
            return None;
        }
        let mut read: HashSet<_> = network.outputs().iter().map(|port| port.tensor.id()).collect();
        for node in network.nodes().iter().rev() {
            let is_kept = matches!(node.layer, Layer::Count(_) | Layer::Check(_));
            if is_kept || node.outputs.iter().any(|x| read.contains(&x.id())) {
                read.extend(node.inputs.iter().map(Tensor::id));
            }
        }
        let idle = self.inputs.iter().filter(|(.., input)| !read.contains(&input.id()));
        let unread: HashSet<_> =
            idle.map(|(position, ..)| *position).chain(self.unread.iter().copied()).collect();
        (unread.len() > self.unread.len()).then(|| Self { unread, ..Self::default() })
    }
}
