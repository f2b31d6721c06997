//! Finds TensorRT's headers, compiles the shim against them and generates its bindings.

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const SET_UP: &str = "Run `eval \"$(python3 scripts/setup.py --env)\"` in tch2trt's checkout, or set TENSORRT_INCLUDE_DIR to the folder \
                      that holds your SDK's NvInfer.h.";
const SYSTEM_FOLDERS: [&str; 3] =
    ["/usr/include/x86_64-linux-gnu", "/usr/include/aarch64-linux-gnu", "/usr/include"];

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
    let headers = find_headers()?;
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed={}", headers.join("NvInferVersion.h").display());
    if let Some(folder) = variable("TENSORRT_LIB_DIR") {
        println!("cargo::rustc-env=TCH2TRT_TENSORRT_LIB_DIR={}", folder.display());
    }

    let flags =
        ["-std=c++17".to_owned(), "-Ishim/include".to_owned(), format!("-isystem{}", headers.display())];
    let mut compiler = cc::Build::new();
    compiler.cpp(true).flags(&flags).flag("-Wno-deprecated-declarations").files([
        "shim/builder.cpp",
        "shim/plugin.cpp",
        "shim/runtime.cpp",
    ]);
    compiler
        .try_compile("tch2trt_tensorrt_shim")
        .map_err(|error| format!("cannot compile the shim: {error}"))?;

    let builder = bindgen::Builder::default()
        .header("shim/shim.h")
        .clang_args(flags.iter().map(String::as_str).chain(["-xc++"]))
        .allowlist_function("t2t_.*")
        .allowlist_var("T2T_.*")
        .opaque_type("nvinfer1::(v_1_0::)?I[A-Z].*")
        .default_enum_style(bindgen::EnumVariation::NewType { is_bitfield: false, is_global: false })
        .disable_name_namespacing()
        .generate_comments(false)
        .layout_tests(false)
        .with_codegen_config(
            bindgen::CodegenConfig::FUNCTIONS | bindgen::CodegenConfig::TYPES | bindgen::CodegenConfig::VARS,
        );
    // bindgen panics when it cannot load libclang.
    let bindings = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| builder.generate()))
        .map_err(
            |_| "libclang is missing. Install it (`apt-get install libclang-dev`), or set LIBCLANG_PATH.",
        )?
        .map_err(|error| format!("cannot read TensorRT's headers: {error}"))?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    bindings.write_to_file(out.join("bindings.rs")).map_err(|error| error.to_string())
}

fn find_headers() -> Result<PathBuf, String> {
    let holds_headers = |folder: &Path| folder.join("NvInfer.h").is_file();
    match variable("TENSORRT_INCLUDE_DIR") {
        Some(folder) if holds_headers(&folder) => Ok(folder),
        Some(folder) => Err(format!("there is no NvInfer.h in {}. {SET_UP}", folder.display())),
        None => (SYSTEM_FOLDERS.iter().map(PathBuf::from).find(|folder| holds_headers(folder)))
            .ok_or(format!("TensorRT's headers were not found. {SET_UP}")),
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
