//! What a plugin asks the GPU to do, as plain data.

pub use tch2trt_network::program::Description;
use tch2trt_network::{Error, Result};

/// One argument of a kernel.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Argument {
    /// A pointer to the input with this index.
    Input(usize),
    /// A pointer to the output with this index.
    Output(usize),
    /// An `int`.
    I32(i32),
    /// A `long long`.
    I64(i64),
    /// A `float`.
    F32(f32),
}

/// One launch of a kernel.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel's name in the plugin's source.
    pub kernel: String,
    /// The number of blocks along each axis.
    pub grid: [u32; 3],
    /// The number of threads in a block along each axis.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// The kernel's arguments, in order.
    pub arguments: Vec<Argument>,
}

impl Launch {
    /// A launch with at least one thread for each of `count` elements, in blocks of 256. Change the fields
    /// for any other geometry.
    pub fn over(count: usize, kernel: &str, arguments: impl Into<Vec<Argument>>) -> Self {
        let blocks = count.div_ceil(256).min(i32::MAX as usize) as u32;
        Self {
            kernel: kernel.to_owned(),
            grid: [blocks, 1, 1],
            block: [256, 1, 1],
            shared_bytes: 0,
            arguments: arguments.into(),
        }
    }

    /// Each argument in the first bytes of a word, given the tensors' addresses.
    pub fn values(&self, inputs: &[u64], outputs: &[u64]) -> Result<Vec<u64>> {
        let short = |[a, b, c, d]: [u8; 4]| Some(u64::from_ne_bytes([a, b, c, d, 0, 0, 0, 0]));
        let value = |argument: &Argument| match *argument {
            Argument::Input(index) => inputs.get(index).copied(),
            Argument::Output(index) => outputs.get(index).copied(),
            Argument::I32(value) => short(value.to_ne_bytes()),
            Argument::I64(value) => Some(value as u64),
            Argument::F32(value) => short(value.to_ne_bytes()),
        };
        let values = self.arguments.iter().map(value).collect::<Option<_>>();
        values.ok_or_else(|| {
            Error::Invalid(format!("{} is given a tensor that the plugin does not have", self.kernel))
        })
    }
}
