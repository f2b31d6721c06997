//! Generates the types of `onnx.proto`. It needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=onnx.proto");
    let descriptors = protox::compile(["onnx.proto"], ["."])?;
    Ok(prost_build::Config::new().bytes(["."]).compile_fds(descriptors)?)
}
