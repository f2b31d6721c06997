//! Finds TensorRT's headers, generates the shim's bindings, and compiles the shim against each set of headers.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use bindgen::CodegenConfig;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SET_UP: &str = "Run `eval \"$(python3 scripts/setup.py --env)\"` in tch2trt's checkout, or set TENSORRT_INCLUDE_DIR to the folder \
                      that holds your SDK's NvInfer.h.";
const SYSTEM_FOLDERS: [&str; 3] =
    ["/usr/include/x86_64-linux-gnu", "/usr/include/aarch64-linux-gnu", "/usr/include"];

fn main() -> ExitCode {
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            println!("cargo::error={}", error.to_string().replace('\n', " "));
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let mut header_folders = vec![default_headers()?];
    header_folders.extend(extra_headers()?);
    println!("cargo::rerun-if-changed=shim");
    if let Some(folder) = variable("TENSORRT_LIB_DIR") {
        println!("cargo::rustc-env=TCH2TRT_TENSORRT_LIB_DIR={}", folder.display());
    }

    let bindings = bindings(&header_folders[0])?;
    fs::write(out.join("bindings.h"), lists_for_cpp(&bindings))?;

    let mut objects = Vec::new();
    let mut declarations = String::new();
    let mut references = String::new();
    for (index, headers) in header_folders.iter().enumerate() {
        println!("cargo::rerun-if-changed={}", headers.join("NvInferVersion.h").display());
        let table = format!("T2T_TABLE_{index}");
        objects.push(compile(headers, &table, index > 0, &out)?);
        declarations += &format!("safe static {table}: Shim;");
        references += &format!("&{table},");
    }
    cc::Build::new().cpp(true).objects(objects).try_compile("tch2trt_tensorrt_shim")?;
    let tables =
        format!("unsafe extern \"C\" {{ {declarations} }}\npub static SHIMS: &[&Shim] = &[{references}];");
    fs::write(out.join("bindings.rs"), with_function_table(&bindings) + &tables)?;
    Ok(())
}

fn flags(headers: &Path) -> [String; 3] {
    ["-std=c++17".into(), "-Ishim/include".into(), format!("-isystem{}", headers.display())]
}

/// Compiles one shim, and returns its object file.
///
/// The inline functions of NVIDIA's headers have the same names in every release, and other vtable slots. The linker
/// would keep just one of each, so an `is_private` shim shows it nothing but its `table`. Renaming NVIDIA's namespace
/// would do too, but would change the run-time type names of the plugins that TensorRT is given.
fn compile(headers: &Path, table: &str, is_private: bool, out: &Path) -> Result<PathBuf> {
    let mut compiler = cc::Build::new();
    compiler.cpp(true).flags(flags(headers)).flag("-Wno-deprecated-declarations").include(out);
    compiler.define("T2T_TABLE", table).file("shim/table.cpp").out_dir(out.join(table));
    if is_private {
        compiler.flag("-fno-lto").flag_if_supported("-fno-gnu-unique");
    }
    let object = compiler
        .try_compile_intermediates()
        .map_err(|error| format!("cannot compile the shim against {}: {error}", headers.display()))?
        .remove(0);
    if is_private {
        // The compiler knows the `objcopy` for the machine that it compiles for.
        let asked = compiler.try_get_compiler()?.to_command().arg("-print-prog-name=objcopy").output()?;
        let objcopy = String::from_utf8(asked.stdout)?;
        let arguments = ["--remove-section=.group", "--keep-global-symbol", table];
        if !Command::new(objcopy.trim())
            .args(arguments)
            .arg(&object)
            .status()
            .is_ok_and(|status| status.success())
        {
            return Err("TENSORRT_EXTRA_INCLUDE_DIRS needs `objcopy`, which failed. Install binutils.".into());
        }
    }
    Ok(object)
}

/// The Rust declarations of `shim.h`.
fn bindings(headers: &Path) -> Result<String> {
    let builder = bindgen::Builder::default()
        .header("shim/shim.h")
        .clang_args(flags(headers))
        .clang_arg("-xc++")
        .allowlist_function("t2t_.*")
        .allowlist_var("T2T_.*")
        .opaque_type("nvinfer1::(v_1_0::)?I[A-Z].*")
        .default_enum_style(bindgen::EnumVariation::NewType { is_bitfield: false, is_global: false })
        .disable_name_namespacing()
        .generate_comments(false)
        .layout_tests(false)
        .with_codegen_config(CodegenConfig::FUNCTIONS | CodegenConfig::TYPES | CodegenConfig::VARS);
    // bindgen panics when it cannot load libclang.
    let bindings = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| builder.generate()))
        .map_err(
            |_| "libclang is missing. Install it (`apt-get install libclang-dev`), or set LIBCLANG_PATH.",
        )?
        .map_err(|error| format!("cannot read TensorRT's headers: {error}"))?;
    Ok(bindings.to_string())
}

/// Gathers the functions' declarations, which hold no braces, into one call of `table!` from `src/shim.rs`.
fn with_function_table(bindings: &str) -> String {
    let mut parts = bindings.split("unsafe extern \"C\" {");
    let mut types = parts.next().unwrap_or_default().to_owned();
    let mut functions = String::new();
    for (function, rest) in parts.filter_map(|part| part.split_once('}')) {
        functions += function;
        types += rest;
    }
    format!("{types}\ntable! {{ {functions} }}\n")
}

/// The functions in the order of Rust's table, and each enumerator with the number that Rust has for it, as macros.
fn lists_for_cpp(bindings: &str) -> String {
    let words: Vec<_> = bindings
        .split(|c: char| !(c.is_alphanumeric() || c == '_'))
        .filter(|word| !word.is_empty())
        .collect();
    let mut functions = String::new();
    let mut enumerators = String::new();
    for start in 0..words.len() {
        match words[start..] {
            ["pub", "fn", name, ..] if name.starts_with("t2t_") => functions += &format!(" X({name})"),
            ["pub", "const", name, of, constructor, value, ..] if of == constructor => {
                enumerators += &format!(" X({of}, {name}, {value})");
            }
            _ => {}
        }
    }
    format!("#define T2T_FUNCTIONS(X){functions}\n#define T2T_ENUMERATORS(X){enumerators}\n")
}

fn default_headers() -> Result<PathBuf> {
    match variable("TENSORRT_INCLUDE_DIR") {
        Some(folder) if holds_headers(&folder) => Ok(folder),
        Some(folder) => Err(format!("there is no NvInfer.h in {}. {SET_UP}", folder.display()).into()),
        None => (SYSTEM_FOLDERS.iter().map(PathBuf::from).find(|folder| holds_headers(folder)))
            .ok_or(format!("TensorRT's headers were not found. {SET_UP}").into()),
    }
}

/// A checkout names a folder that set-up fills, so one that is not there must not stop those who bring their own SDK.
fn extra_headers() -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for folder in variable("TENSORRT_EXTRA_INCLUDE_DIRS").iter().flat_map(env::split_paths) {
        if holds_headers(&folder) {
            folders.push(folder);
        } else if folder.exists() {
            return Err(format!(
                "there is no NvInfer.h in {}, which TENSORRT_EXTRA_INCLUDE_DIRS names",
                folder.display()
            )
            .into());
        } else {
            println!(
                "cargo::warning=TENSORRT_EXTRA_INCLUDE_DIRS names {}, which is not there and is left out",
                folder.display()
            );
        }
    }
    Ok(folders)
}

fn holds_headers(folder: &Path) -> bool {
    folder.join("NvInfer.h").is_file()
}

fn variable(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
