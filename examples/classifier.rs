//! An image classifier as an fp16 engine with a dynamic batch.
//!
//! ```sh
//! .deps/venv/bin/python examples/models.py resnet18 resnet18.pt
//! cargo run --release --example classifier resnet18.pt
//! ```

use tch::kind::FLOAT_CPU;
use tch::{CModule, Tensor};
use tch2trt::{Options, Precision};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = CModule::load(std::env::args().nth(1).ok_or("usage: classifier MODEL.pt")?)?;
    let engine = Options::new()
        .precision(Precision::Fp16)
        .shape("1..8x3x224x224".parse()?)
        .input_names(["image"])
        .output_names(["logits"])
        .convert(&model, &[Tensor::randn([2, 3, 224, 224], FLOAT_CPU)])?;
    engine.save("classifier.engine")?;

    println!("classifier.engine: {} bytes", engine.plan().len());
    if let Some(error) = engine.manifest().verification.and_then(|checked| checked.reduced_error) {
        println!("fp16 is within {error:.1e} of PyTorch");
    }
    Ok(())
}
