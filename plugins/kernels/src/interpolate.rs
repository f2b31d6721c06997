//! The interpolate plugin.

use tch2trt_tensorrt::plugin::{
    Argument, DType, Description, Dim, Field, Fields, Launch, Plugin, Result, Weights, ensure, unsupported,
};

/// `torch.nn.functional.interpolate`, with its arguments as fields.
///
/// The result's size comes from the shape input, or else from `size`, or else from `scale_factor`. A
/// `scale_factor` beside a size still places the samples, as PyTorch's operators do.
#[derive(Debug)]
pub struct Interpolate {
    mode: Mode,
    /// The number of spatial axes, if the mode's name says.
    axes: Option<usize>,
    align_corners: bool,
    size: Vec<i64>,
    scale_factor: Vec<f64>,
}

/// Repeated in `interpolate.cu`.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Nearest,
    NearestExact,
    Linear,
    Cubic,
}

impl Plugin for Interpolate {
    const NAME: &str = "tch2trt_Interpolate";
    const FIELDS: &[(&str, Field)] = &[
        ("mode", Field::Text(String::new())),
        ("align_corners", Field::I32(Vec::new())),
        ("size", Field::I64(Vec::new())),
        ("scale_factor", Field::F64(Vec::new())),
    ];
    const SOURCE: &str = concat!(include_str!("../cuda/common.cu"), include_str!("../cuda/interpolate.cu"));

    fn new(fields: &Fields) -> Result<Self> {
        let (mode, axes) = match fields.text("mode")?.unwrap_or("nearest") {
            "nearest" => (Mode::Nearest, None),
            "nearest-exact" => (Mode::NearestExact, None),
            "linear" => (Mode::Linear, Some(1)),
            "bilinear" => (Mode::Linear, Some(2)),
            "trilinear" => (Mode::Linear, Some(3)),
            "bicubic" => (Mode::Cubic, Some(2)),
            other => unsupported!("`mode` = {other:?} is not handled"),
        };
        let align_corners = fields.ints("align_corners")?.iter().any(|&value| value != 0);
        let size = fields.ints("size")?;
        let scale_factor = fields.floats("scale_factor")?;
        ensure!(!align_corners || axes.is_some(), "`align_corners` does not go with a nearest mode");
        ensure!(size.iter().all(|&size| size > 0), "`size` must be positive");
        ensure!(
            scale_factor.iter().all(|factor| factor.is_finite() && *factor > 0.0),
            "`scale_factor` must be positive"
        );
        Ok(Self { mode, axes, align_corners, size, scale_factor })
    }

    fn output_types(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        crate::same_float(inputs)
    }

    fn output_shapes(&self, inputs: &[Vec<Dim>], sizes: &[Dim]) -> Result<Vec<Vec<Dim>>> {
        let (leading, spatial) = inputs[0].split_at(self.check_rank(inputs[0].len())?);
        let sizes = match (sizes, &self.size[..]) {
            ([], []) => spatial
                .iter()
                .enumerate()
                .map(|(axis, from)| self.scaled(axis, from))
                .collect::<Result<_>>()?,
            ([], [size]) => vec![Dim::from(*size); spatial.len()],
            ([], each) => each.iter().copied().map(Dim::from).collect(),
            _ => sizes.to_vec(),
        };
        ensure!(sizes.len() == spatial.len(), "there are {} sizes for {} axes", sizes.len(), spatial.len());
        Ok(vec![[leading, &sizes].concat()])
    }

    fn launches(&self, inputs: &[Description], outputs: &[Description]) -> Result<Vec<Launch>> {
        let x = &inputs[0];
        let y = &outputs[0];
        let first = self.check_rank(x.shape.len())?;
        let alike =
            x.dtype == y.dtype && x.shape.len() == y.shape.len() && x.shape[..first] == y.shape[..first];
        let indexable =
            x.shape[first..].iter().chain(&y.shape[first..]).all(|size| (1..=i32::MAX.into()).contains(size));
        ensure!(alike && indexable, "{x:?} cannot give {y:?}");
        let mut arguments = vec![Argument::Input(0), Argument::Output(0), Argument::I64(y.count() as i64)];
        arguments.extend([self.mode as i32, (!self.align_corners).into()].map(Argument::I32));
        let given = x.shape[first..].iter().zip(&y.shape[first..]).enumerate();
        let is_small_picture = matches!(y.shape[first..], [height, width] if height + width <= 128);
        let given =
            given.map(|(axis, (&from, &to))| (from, to, self.scale(axis, from, to, is_small_picture)));
        for (from, to, scale) in std::iter::repeat_n((1, 1, 1.0), 5 - x.shape.len()).chain(given) {
            arguments.extend([Argument::I32(from as i32), Argument::I32(to as i32), Argument::F32(scale)]);
        }
        Ok(vec![Launch::over(y.count(), &format!("interpolate_{}", x.dtype), arguments)])
    }

    fn run_on_host(&self, inputs: &[Weights], outputs: &[Description]) -> Result<Vec<Weights>> {
        crate::host::run(self, inputs, outputs)
    }
}

impl Interpolate {
    /// Returns the first spatial axis.
    fn check_rank(&self, rank: usize) -> Result<usize> {
        let fits = (3..=5).contains(&rank) && self.axes.is_none_or(|axes| axes + 2 == rank);
        ensure!(fits, "a tensor of rank {rank} does not suit `mode`");
        ensure!(
            [0, 1, rank - 2].contains(&self.scale_factor.len()),
            "`scale_factor` does not suit rank {rank}"
        );
        Ok(2)
    }

    fn factor(&self, axis: usize) -> Option<f64> {
        self.scale_factor.get(axis).or(self.scale_factor.first()).copied()
    }

    /// `floor(from * scale_factor)`. Integers reproduce that for all sizes only if the factor is a short
    /// binary fraction.
    fn scaled(&self, axis: usize, from: &Dim) -> Result<Dim> {
        const UNIT: i64 = 1 << 10;
        match (self.factor(axis), from.constant()) {
            (None, _) => unsupported!("it needs `size`, `scale_factor` or a shape input"),
            (Some(factor), Some(from)) => Ok(((from as f64 * factor) as i64).into()),
            (Some(factor), _) if (factor * UNIT as f64).fract() == 0.0 => {
                Ok((from * (factor * UNIT as f64) as i64).floor_div(UNIT))
            }
            (Some(factor), _) => {
                unsupported!("`scale_factor` = {factor} on a dynamic axis needs a shape input")
            }
        }
    }

    /// The step in the input from one output element to the next, in single precision as PyTorch has it. Its
    /// linear kernels ignore the factor of an axis whose size stays, and so does its nearest kernel for small
    /// pictures, if the size stays or doubles.
    fn scale(&self, axis: usize, from: i64, to: i64, is_small_picture: bool) -> f32 {
        let has_shortcuts = self.mode == Mode::Nearest && is_small_picture;
        match self.factor(axis) {
            _ if (self.mode == Mode::Linear || has_shortcuts) && to == from => 1.0,
            _ if has_shortcuts && to == 2 * from => 0.5,
            _ if self.align_corners => (from - 1) as f32 / (to - 1).max(1) as f32,
            Some(factor) => (1.0 / factor) as f32,
            None => from as f32 / to as f32,
        }
    }
}
