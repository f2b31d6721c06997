//! What TensorRT-RTX says of a plan's fitness for the GPU, in words.

use tch2trt_network::program::{Error, Result};

use crate::shim::sys::t2t_validity as Validity;

/// Fails if the plan cannot run here, and warns if it will run slowly.
pub(super) fn judge(validity: &Validity) -> Result<()> {
    if validity.is_suboptimal {
        log::warn!("the plan may run slowly on this GPU; convert the model again with `--gpu current`");
    }
    if !validity.is_invalid {
        return Ok(());
    }
    let reasons = [
        (validity.other_version, "another version of TensorRT-RTX built it, so convert the model again"),
        (
            validity.other_gpu,
            "it was not built for this kind of GPU, so name that with --gpu, or use standard TensorRT for one \
             that TensorRT-RTX does not list, such as an H100 or a Jetson",
        ),
        (validity.old_driver, "NVIDIA's driver is too old"),
        (validity.old_cuda_runtime, "the CUDA runtime is too old"),
        (validity.too_little_memory, "the GPU has too little memory for its weights"),
        (validity.is_malformed, "it is damaged"),
        (validity.cuda_failed, "CUDA or its driver is not installed properly"),
    ];
    let reasons: Vec<_> = reasons.iter().filter(|(holds, _)| *holds).map(|(_, reason)| *reason).collect();
    let why = if reasons.is_empty() { "TensorRT-RTX gives no reason".into() } else { reasons.join("; ") };
    Err(Error::Runtime(format!("the plan cannot run here: {why}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: Validity = Validity {
        is_invalid: false,
        is_suboptimal: false,
        other_version: false,
        other_gpu: false,
        old_driver: false,
        old_cuda_runtime: false,
        too_little_memory: false,
        is_malformed: false,
        cuda_failed: false,
    };

    #[test]
    fn only_an_invalid_plan_is_refused_and_each_reason_is_given() {
        judge(&VALID).unwrap();
        judge(&Validity { is_suboptimal: true, ..VALID }).unwrap();
        let invalid = Validity { is_invalid: true, ..VALID };
        assert!(judge(&invalid).unwrap_err().to_string().ends_with("gives no reason"));
        let message =
            judge(&Validity { other_gpu: true, old_driver: true, ..invalid }).unwrap_err().to_string();
        assert!(message.contains("--gpu") && message.ends_with("; NVIDIA's driver is too old"), "{message}");
    }
}
