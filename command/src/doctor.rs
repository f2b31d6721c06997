//! What this machine has of all that the command uses.

use tch2trt_core::host::Host;
use tch2trt_tensorrt::{self as tensorrt, Flavor};

/// The report, and the error that would stop a conversion, if there is one.
pub fn examine(host: &dyn Host) -> (String, tch2trt_core::Result<()>) {
    let library = tensorrt::version();
    let tensorrt = match &library {
        Ok(version) => format!("{version}{}", place(&["libtensorrt_rtx.so", "libnvinfer.so"])),
        Err(error) => format!("missing: {error}"),
    };
    let without = match tensorrt::default_target().flavor() {
        Flavor::Rtx => "All but `run`, `bench` and `verify --engine` work without one",
        _ => "`check`, `verify` and `eval` work without one",
    };
    let driver = match tensorrt::driver_version() {
        Some((major, minor)) => format!("for CUDA {major}.{minor}"),
        None => "missing: install NVIDIA's driver, or start the container with `--gpus all`".into(),
    };
    let gpus = match tensorrt::gpu_names() {
        Ok(names) => names
            .iter()
            .enumerate()
            .map(|(index, name)| format!("{index}: {name}"))
            .collect::<Vec<_>>()
            .join(", "),
        Err(_) => format!("none: see whether `nvidia-smi` lists one, and CUDA_VISIBLE_DEVICES. {without}"),
    };
    let libtorch = format!("{}{}", host.version(), place(&["libtorch_cpu.so"]));
    let known: Vec<_> = tensorrt::compiled_versions().iter().map(ToString::to_string).collect();
    let known = known.join(", ");
    let plugins = match tensorrt::find_plugin_library() {
        Some(path) => path.display().to_string(),
        None => "none: only `--embed-plugins` and serving a plan with plugins need the library".into(),
    };
    let nvrtc = if tensorrt::has_nvrtc() {
        format!("found{}", place(&["libnvrtc.so"]))
    } else {
        "none: only plugins need it. Set NVRTC_LIB_DIR to the folder that holds libnvrtc.so".into()
    };
    let report = format!(
        "libtorch  {libtorch}\nTensorRT  {tensorrt}\n          this program can use {known}\n\
         plugins   {plugins}\nNVRTC     {nvrtc}\ndriver    {driver}\nGPU       {gpus}\n"
    );
    (report, tch2trt_driver::Options::default().check_can_build())
}

/// Where the first of these libraries was loaded from.
fn place(names: &[&str]) -> String {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    paths
        .find(|path| names.iter().any(|name| path.contains(name)))
        .map(|path| format!(", from {path}"))
        .unwrap_or_default()
}
