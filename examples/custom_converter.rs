//! Teaching tch2trt an operator that it lacks.
//!
//! ```sh
//! cargo run --release --example custom_converter
//! ```

use tch::kind::FLOAT_CPU;
use tch::nn::VarStore;
use tch::{Device, Tensor as Sample};
use tch2trt::Model;
use tch2trt::converter::{Args, Context, Result, Tensor, Unary, tensorrt_converter};

/// `sqrt(self² + other²)`. With `override`, this stays valid if a later release has its own.
#[tensorrt_converter("aten::hypot", override)]
fn hypot(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let a = args.tensor("self")?;
    let b = args.tensor("other")?;
    let a_squared = ctx.mul(a, a)?;
    let b_squared = ctx.mul(b, b)?;
    let sum = ctx.add(a_squared, b_squared)?;
    ctx.unary(Unary::Sqrt, &sum)
}

fn main() -> tch2trt::Result<()> {
    let samples = [Sample::randn([4, 8], FLOAT_CPU), Sample::randn([8], FLOAT_CPU)];
    let model = Model::trace(&VarStore::new(Device::Cpu), &samples, |x| vec![x[0].hypot(&x[1])])?;

    // Verification covers the new converter like any other.
    let engine = tch2trt::convert(&model, &samples)?;
    println!("{:?}", engine.manifest().verification);
    Ok(engine.save("hypot.engine")?)
}
