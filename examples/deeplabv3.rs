//! DeepLabV3, whose dict of outputs needs no wrapper, for images of any size in a range.
//!
//! ```sh
//! .deps/venv/bin/python examples/models.py deeplabv3 deeplabv3.pt
//! cargo run --release --example deeplabv3 deeplabv3.pt
//! ```

use tch::Tensor;
use tch::kind::FLOAT_CPU;
use tch2trt::Options;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: deeplabv3 MODEL.pt")?;
    let options = Options::new().shape("1x3x128..1024x128..1024".parse()?);
    let conversion = options.prepare(path, &[Tensor::randn([1, 3, 240, 320], FLOAT_CPU)])?;

    // What the engine will compute, here for another size, with no GPU.
    for (name, scores) in conversion.evaluate(&[Tensor::randn([1, 3, 161, 129], FLOAT_CPU)])? {
        println!("{name}: {:?}", scores.size());
    }
    conversion.build()?.save("deeplabv3.engine")?;
    Ok(())
}
