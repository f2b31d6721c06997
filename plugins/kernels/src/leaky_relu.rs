//! The LReLU plugin.

use tch2trt_tensorrt::plugin::{
    Argument, DType, Description, Dim, Field, Fields, Launch, Plugin, Result, Weights, ensure,
};

/// `x` where it is positive, and `negative_slope * x` elsewhere. The slope defaults to 0.01.
#[derive(Debug)]
pub struct LeakyRelu {
    slope: f32,
}

impl Plugin for LeakyRelu {
    const NAME: &str = "tch2trt_LReLU";
    const FIELDS: &[(&str, Field)] = &[("negative_slope", Field::F32(Vec::new()))];
    const SOURCE: &str = concat!(include_str!("../cuda/common.cu"), include_str!("../cuda/leaky_relu.cu"));

    fn new(fields: &Fields) -> Result<Self> {
        let slopes = fields.floats("negative_slope")?;
        ensure!(slopes.len() <= 1, "`negative_slope` must be one number");
        Ok(Self { slope: slopes.first().map_or(0.01, |slope| *slope as f32) })
    }

    fn output_types(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        crate::same_float(inputs)
    }

    fn output_shapes(&self, inputs: &[Vec<Dim>], _: &[Dim]) -> Result<Vec<Vec<Dim>>> {
        Ok(inputs.to_vec())
    }

    fn launches(&self, inputs: &[Description], outputs: &[Description]) -> Result<Vec<Launch>> {
        ensure!(inputs.len() == 1 && inputs == outputs, "{inputs:?} cannot give {outputs:?}");
        let count = inputs[0].count();
        let kernel = format!("leaky_relu_{}", inputs[0].dtype);
        let arguments =
            [Argument::Input(0), Argument::Output(0), Argument::I64(count as i64), Argument::F32(self.slope)];
        Ok(vec![Launch::over(count, &kernel, arguments)])
    }

    fn run_on_host(&self, inputs: &[Weights], outputs: &[Description]) -> Result<Vec<Weights>> {
        crate::host::run(self, inputs, outputs)
    }
}
