//! Lets the evaluator find libtorch.

fn main() {
    println!("cargo::rustc-link-arg-bins=-Wl,-rpath,{}", std::env::var("DEP_TCH2TRT_RPATH").unwrap());
}
