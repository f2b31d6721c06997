//! A model that is written in Rust with `tch::nn`, converted by tracing.
//!
//! ```sh
//! cargo run --release --example tch_nn
//! ```

use tch::kind::FLOAT_CPU;
use tch::nn::{self, ModuleT};
use tch::{Device, Tensor};
use tch2trt::{Model, Options};

fn main() -> tch2trt::Result<()> {
    let variables = nn::VarStore::new(Device::Cpu);
    let root = variables.root();
    let network = nn::seq_t()
        .add(nn::conv2d(&root / "conv", 1, 8, 3, Default::default()))
        .add(nn::batch_norm2d(&root / "norm", 8, Default::default()))
        // `flatten` keeps the batch dynamic, where a `view` with sizes read in Rust would fix it.
        .add_fn(|x| x.relu().max_pool2d_default(2).flatten(1, -1))
        .add(nn::linear(&root / "head", 8 * 13 * 13, 10, Default::default()));

    let samples = [Tensor::randn([2, 1, 28, 28], FLOAT_CPU)];
    let model = Model::trace(&variables, &samples, |x| vec![network.forward_t(&x[0], false)])?;
    let options = Options::new().shape("1..64x1x28x28".parse()?).input_names(["digits"]);
    let engine = options.convert(&model, &samples)?;

    for tensor in engine.manifest().inputs.iter().chain(&engine.manifest().outputs) {
        println!("{}: {tensor}", tensor.name);
    }
    Ok(engine.save("digits.engine")?)
}
