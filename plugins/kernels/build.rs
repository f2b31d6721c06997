//! Compiles the CUDA kernels for the host.

fn main() {
    println!("cargo::rerun-if-changed=cuda");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .file("cuda/host.cpp")
        .compile("tch2trt_host_kernels");
}
