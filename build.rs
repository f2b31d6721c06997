//! Compiles the TorchScript bridge against the libtorch that `tch` found, and lets binaries find it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

const TORCH_VERSION: &str = "2.15.0";
const SET_UP: &str = "Run `eval \"$(python3 scripts/setup.py --env)\"` in tch2trt's checkout, or point LIBTORCH at libtorch 2.15.0, or \
                      set LIBTORCH_USE_PYTORCH=1 with torch 2.15.0 installed.";

fn main() -> ExitCode {
    build().map_or_else(
        |message| {
            println!("cargo::error={}", message.replace('\n', " "));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn build() -> Result<(), String> {
    for file in ["bridge.cpp", "noise.h", "ties.h", "traced_numbers.h"] {
        println!("cargo::rerun-if-changed=src/host/{file}");
    }
    let lib = env::var_os("DEP_TCH_LIBTORCH_LIB").ok_or(format!("libtorch was not found. {SET_UP}"))?;
    let lib = fs::canonicalize(&lib).map_err(|error| format!("{}: {error}. {SET_UP}", lib.display()))?;
    let include = variable("LIBTORCH_INCLUDE")
        .map_or(lib.with_file_name("include"), |root| PathBuf::from(root).join("include"));

    // torch-sys checks the version only where it finds a `build-version` file, which wheels lack.
    let header = fs::read_to_string(include.join("torch/headeronly/version.h")).unwrap_or_default();
    if !header.contains(&format!("\"{TORCH_VERSION}")) && variable("LIBTORCH_BYPASS_VERSION_CHECK").is_none()
    {
        return Err(format!(
            "{} does not hold the headers of libtorch {TORCH_VERSION}. {SET_UP}",
            include.display()
        ));
    }

    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .opt_level(1)
        .debug(false)
        .flag(format!("-isystem{}", include.display()))
        .flag(format!("-isystem{}", include.join("torch/csrc/api/include").display()))
        .define("_GLIBCXX_USE_CXX11_ABI", variable("LIBTORCH_CXX11_ABI").as_deref().unwrap_or("1"))
        .define("GLOG_USE_GLOG_EXPORT", None)
        .file("src/host/bridge.cpp")
        .try_compile("tch2trt_torchscript_bridge")
        .map_err(|error| format!("cannot compile the TorchScript bridge: {error}"))?;

    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
    println!("cargo::rustc-env=TCH2TRT_TORCH_VERSION={TORCH_VERSION}");
    println!("cargo::metadata=rpath={}", lib.display());
    Ok(())
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}
