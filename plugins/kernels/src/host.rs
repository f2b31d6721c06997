//! Running a plugin's own launches on the CPU.
#![allow(unsafe_code)]

use tch2trt_tensorrt::plugin::{Description, Plugin, Result, Weights, ensure};

unsafe extern "C" {
    fn t2t_launch_on_host(
        name: *const u8,
        length: usize,
        blocks: u32,
        threads: u32,
        arguments: *const u64,
        count: usize,
    ) -> bool;
}

/// For this crate's plugins, which have one input and one output.
pub(crate) fn run(plugin: &impl Plugin, inputs: &[Weights], outputs: &[Description]) -> Result<Vec<Weights>> {
    let ([x], [y]) = (inputs, outputs) else {
        return Err(tch2trt_tensorrt::plugin::Error::Invalid("the plugin takes one tensor".into()));
    };
    let source = words(x.bytes());
    let mut target = vec![0_u32; y.bytes().div_ceil(4)];
    for launch in plugin.launches(&[x.into()], outputs)? {
        let name = &launch.kernel;
        let values = launch.values(&[source.as_ptr() as u64], &[target.as_mut_ptr() as u64])?;
        // SAFETY: both buffers are aligned and hold the tensors described, which our kernels stay within.
        let found = unsafe {
            t2t_launch_on_host(
                name.as_ptr(),
                name.len(),
                launch.grid[0],
                launch.block[0],
                values.as_ptr(),
                values.len(),
            )
        };
        ensure!(found, "there is no kernel {name} with {} arguments", values.len());
    }
    let bytes: Vec<_> = target.into_iter().flat_map(u32::to_ne_bytes).take(y.bytes()).collect();
    Ok(vec![Weights::new(y.dtype, &y.shape, bytes)?])
}

/// An aligned copy.
fn words(bytes: &[u8]) -> Vec<u32> {
    let word =
        |chunk: &[u8]| u32::from_ne_bytes(std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0)));
    bytes.chunks(4).map(word).collect()
}
