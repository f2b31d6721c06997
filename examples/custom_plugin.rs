//! A custom TorchScript operator, mapped to a plugin that is written in Rust and CUDA.
//!
//! ```sh
//! .deps/venv/bin/python examples/models.py swish swish.pt
//! cargo run --release --example custom_plugin swish.pt [LIBRARY]
//! ```
//!
//! With the operator's own library, the plugin is verified against it. Without, its schema is declared.

use tch::Tensor as Sample;
use tch::kind::FLOAT_CPU;
use tch2trt::converter::{Args, Context, PluginCall, Tensor, tensorrt_converter};
use tch2trt::plugin::{
    Argument, DType, Description, Dim, Field, Fields, Launch, Plugin, Result, Weights, ensure,
};
use tch2trt::tensorrt::{FLAVOR, Flavor};

/// `x * sigmoid(beta * x)`.
struct Swish {
    beta: f64,
}

impl Plugin for Swish {
    const NAME: &str = "Swish";
    const FIELDS: &[(&str, Field)] = &[("beta", Field::F32(Vec::new()))];
    const SOURCE: &str = r#"
        extern "C" __global__ void swish(float const* x, float* y, long long count, float beta) {
            long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
            if (i < count) y[i] = x[i] / (1 + expf(-beta * x[i]));
        }"#;

    fn new(fields: &Fields) -> Result<Self> {
        Ok(Self { beta: fields.floats("beta")?.first().copied().unwrap_or(1.0) })
    }

    fn output_types(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(inputs == [DType::F32], "Swish takes f32");
        Ok(inputs.to_vec())
    }

    fn output_shapes(&self, inputs: &[Vec<Dim>], _: &[Dim]) -> Result<Vec<Vec<Dim>>> {
        Ok(inputs.to_vec())
    }

    fn launches(&self, inputs: &[Description], _: &[Description]) -> Result<Vec<Launch>> {
        let count = inputs[0].count();
        let arguments = [
            Argument::Input(0),
            Argument::Output(0),
            Argument::I64(count as i64),
            Argument::F32(self.beta as f32),
        ];
        Ok(vec![Launch::over(count, "swish", arguments)])
    }

    fn run_on_host(&self, inputs: &[Weights], _: &[Description]) -> Result<Vec<Weights>> {
        let values = inputs[0].values().map(|x| x.to_f64() / (1.0 + (-self.beta * x.to_f64()).exp()));
        Ok(vec![Weights::from_values(DType::F32, inputs[0].shape(), values)?])
    }
}

tch2trt::register_plugin!(Swish);

#[tensorrt_converter("mine::swish")]
fn swish(ctx: &mut Context, args: &Args) -> Result<Tensor> {
    let x = args.tensor("x")?;
    let beta = args.float("beta")?;
    let call =
        PluginCall::new("Swish", "1").field("beta", Field::F32(vec![beta as f32])).output(x.ty().clone());
    Ok(ctx.plugin(call, &[x])?.remove(0))
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = arguments.next().ok_or("usage: custom_plugin MODEL.pt [LIBRARY]")?;
    let library = arguments.next();
    match &library {
        Some(library) => tch2trt::load_operator_library(library)?,
        None => tch2trt::declare_operator("mine::swish(Tensor x, float beta) -> Tensor")?,
    }
    let samples = [Sample::randn([2, 4], FLOAT_CPU)];
    let conversion = tch2trt::Options::new().verify(library.is_some()).prepare(model, &samples)?;
    println!("through the host version:\n{}", conversion.evaluate(&samples)?[0].1);
    if library.is_some() {
        println!("{:?}", conversion.verify()?);
    }
    if FLAVOR == Flavor::Standard {
        conversion.build()?.save("swish.engine")?;
    } else {
        println!("no engine was built, because {FLAVOR} has no plugin layers");
    }
    Ok(())
}
