//! Limits that turn a hang or an exhausted machine into an error. `docs/usage.md` lists them.

use sysinfo::System;
use tch2trt_network::Network;

use crate::Error;

/// The bytes in one sample, or in one file of samples.
pub(crate) const SAMPLE_BYTES: u64 = 2 << 30;
/// Levels of lists, tuples and dicts in an argument or a result.
pub(crate) const NESTING: usize = 32;
/// The nodes that are walked, with loops unrolled and each call counted.
pub(crate) const NODES: usize = 1_000_000;
/// The layers that those nodes become.
pub(crate) const LAYERS: usize = 250_000;
/// The iterations of one `while` loop in the evaluator.
pub(crate) const ITERATIONS: usize = 1_000_000;
/// The elements of one list, or the bytes of one string, that the model computes.
pub(crate) const LIST_LENGTH: usize = 1_000_000;
/// How much larger than four times its inputs one folded constant may be, and then all of them together.
pub(crate) const FOLDED_BYTES: [usize; 2] = [1 << 30, 4 << 30];

pub(crate) fn exceeded(what: impl std::fmt::Display, limit: impl std::fmt::Display) -> Error {
    Error::Limit(format!("{what}, and the limit is {limit}"))
}

pub(crate) fn check_sample_bytes(what: impl std::fmt::Display, bytes: u64) -> Result<(), Error> {
    if bytes <= SAMPLE_BYTES {
        return Ok(());
    }
    Err(exceeded(format!("{what} takes {bytes} bytes"), format!("{} GiB for samples", SAMPLE_BYTES >> 30)))
}

/// Fails if `what` takes more `bytes` than this machine or its container has, swap included.
pub(crate) fn check_memory(what: &str, bytes: u64) -> Result<(), Error> {
    let mut system = System::new();
    system.refresh_memory();
    let own = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    let memory = own.saturating_add(system.total_swap());
    if bytes <= memory || own == 0 {
        return Ok(());
    }
    let gigabytes = |bytes: u64| format!("{:.1} GB", bytes as f64 / 1e9);
    Err(exceeded(
        format!("{what} takes at least {}", gigabytes(bytes)),
        format!("this machine's {}", gigabytes(memory)),
    ))
}

/// Fails if this machine cannot hold the network's weights together with TensorRT's own copy of them.
pub fn check_memory_for_build(network: &Network) -> Result<(), Error> {
    let weights = network.nodes().iter().filter_map(|node| node.outputs[0].weights());
    let bytes: usize = weights.map(|weights| weights.bytes().len()).sum();
    check_memory("building the engine, which ONNX output leaves to another machine,", 2 * bytes as u64)
}

pub(crate) fn too_deep(what: &str) -> Error {
    exceeded(format!("{what} is nested too deeply"), format!("{NESTING} levels"))
}
