//! The one line that lets a dependent's binaries find libtorch.

fn main() {
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", std::env::var("DEP_TCH2TRT_RPATH").unwrap());
}
