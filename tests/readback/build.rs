//! Compiles `describe.cpp` against the headers that the product is compiled against.

fn main() {
    println!("cargo::rerun-if-changed=describe.cpp");
    println!("cargo::rerun-if-env-changed=TENSORRT_INCLUDE_DIR");
    let headers = format!("-isystem{}", std::env::var("TENSORRT_INCLUDE_DIR").expect("run `make setup`"));
    let mut compiler = cc::Build::new();
    compiler.cpp(true).std("c++17").opt_level(0).flag(headers).include("include");
    compiler.flag("-Wno-deprecated-declarations").file("describe.cpp").compile("describe");
}
