//! Making models from TorchScript source, and judging conversions without the product's own verification.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tch::kind::FLOAT_CPU;
use tch::{CModule, IValue, Kind, Tensor};
use tch2trt::{Conversion, Error, Options, Precision, Report};
use tempfile::NamedTempFile;
use zip::write::SimpleFileOptions;

/// A saved module with the given `forward`. In its body, `torch.name` is `aten::name`, and `self.w(shape)`
/// is a constant of varied values.
pub fn script(parameters: &str, body: &str) -> NamedTempFile {
    let body: String = body.lines().map(|line| format!("    {line}\n")).collect();
    let code = format!(
        "class M(Module):\n  __parameters__ = []\n  __buffers__ = []\n  training : bool\n  \
         def w(self: __torch__.M, shape: List[int]) -> Tensor:\n    \
         return torch.arange(torch.ones(shape).numel()).mul(1.7).add(0.5).sin().reshape(shape)\n  \
         def forward(self: __torch__.M, {parameters}):\n{body}"
    );
    let files: [(_, &[u8]); 4] = [
        ("code/__torch__.py", code.as_bytes()),
        ("data.pkl", b"\x80\x02c__torch__\nM\n)\x81}(X\x08\x00\x00\x00training\x89ub."),
        ("constants.pkl", b"\x80\x02)."),
        ("version", b"10\n"),
    ];
    let mut archive = zip::ZipWriter::new(NamedTempFile::new().unwrap());
    for (name, bytes) in files {
        let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(format!("m/{name}"), stored).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap()
}

/// A file that `tests/fixtures.py` writes.
pub fn fixture(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures");
        let status = Command::new(python()).arg(root().join("tests/fixtures.py")).arg(&folder).status();
        assert!(status.expect("run `make python-tools` first").success());
        folder
    });
    FOLDER.join(name)
}

/// The first line of `tests/fixtures.py` that holds `text`.
pub fn line_of(text: &str) -> usize {
    include_str!("../fixtures.py").lines().position(|line| line.contains(text)).unwrap() + 1
}

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn python() -> PathBuf {
    root().join(".deps/venv/bin/python")
}

pub fn randn(shape: &[i64]) -> Tensor {
    Tensor::randn(shape, FLOAT_CPU)
}

/// How far through their ranges a [`Case`]'s dynamic sizes are: for the samples, and then for each comparison.
pub const SHARES: [f64; 4] = [0.4, 0.0, 0.7, 1.0];

/// A model whose tensor arguments are `a`, `b`, ..., with shapes in the command's syntax.
pub struct Case {
    pub file: NamedTempFile,
    shapes: Vec<String>,
}

impl Case {
    /// `body` is an expression, or lines that end in a `return`.
    pub fn new(shapes: &str, body: &str) -> Self {
        let shapes: Vec<_> = shapes.split(' ').map(|shape| shape.replace("()", "")).collect();
        let parameters: Vec<_> = ('a'..).zip(&shapes).map(|(name, _)| format!("{name}: Tensor")).collect();
        let body = if body.contains("return ") { body.to_owned() } else { format!("return {body}") };
        Self { file: script(&parameters.join(", "), &body), shapes }
    }

    /// Repeatable inputs, with each dynamic size `share` of the way through its range. Floats are in -2..2,
    /// `i64` in 0..3 to serve as indices, and `i32` in -9..9 without 0.
    pub fn inputs(&self, share: f64) -> Vec<Tensor> {
        let mut random = fastrand::Rng::with_seed(share.to_bits());
        let input = |shape: &String| {
            let (dims, dtype) = shape.split_once(':').unwrap_or((shape, "f32"));
            let size = |axis: &str| {
                let ends: Vec<f64> = axis.split("..").map(|end| end.parse().unwrap()).collect();
                (ends[0] + share * (ends[ends.len() - 1] - ends[0])).round() as i64
            };
            let sizes: Vec<_> = dims.split('x').filter(|axis| !axis.is_empty()).map(size).collect();
            let values: Vec<_> = (0..sizes.iter().product()).map(|_: i64| random.f32()).collect();
            let unit = Tensor::from_slice(&values).reshape(sizes);
            match dtype {
                "i64" => (unit * 3).to_kind(Kind::Int64),
                "i32" => (&unit * 18_i64 - 9_i64).floor().to_kind(Kind::Int) + unit.ge(0.5),
                "u8" => (unit * 256).to_kind(Kind::Uint8),
                "i8" => (unit * 255_i64 - 128_i64).to_kind(Kind::Int8),
                "bool" => unit.gt(0.5),
                "f16" => (unit * 4_i64 - 2_i64).to_kind(Kind::Half),
                _ => unit * 4 - 2,
            }
        };
        self.shapes.iter().map(input).collect()
    }

    pub fn options(&self) -> Options {
        self.shapes.iter().fold(Options::new(), |options, shape| options.shape(shape.parse().unwrap()))
    }

    pub fn prepare(&self, precision: Precision) -> tch2trt::Result<Conversion> {
        self.options().precision(precision).prepare(self.file.path(), &self.inputs(SHARES[0]))
    }

    /// Compares `compute` with libtorch on other values, and at both ends of the ranges.
    pub fn compare_with(
        &self,
        mut compute: impl FnMut(&Vec<Tensor>) -> tch2trt::Result<Vec<(String, Tensor)>>,
    ) -> Result<(), String> {
        let module = CModule::load(self.file.path()).unwrap();
        for &share in &SHARES[1..] {
            let got = compute(&self.inputs(share)).map_err(|error| error.to_string())?;
            let inputs: Vec<_> = self.inputs(share).into_iter().map(IValue::Tensor).collect();
            let expected = tensors(module.forward_is(&inputs).map_err(|error| error.to_string())?);
            agree(&got.into_iter().map(|(_, tensor)| tensor).collect::<Vec<_>>(), &expected)?;
        }
        Ok(())
    }

    pub fn compare(&self, conversion: &Conversion) -> Result<(), String> {
        self.compare_with(|inputs| conversion.evaluate(inputs))
    }

    /// Compares it with libtorch, and builds it in fp32 and fp16.
    pub fn check(&self) -> Result<(), String> {
        let conversion = self.prepare(Precision::Fp32).map_err(|error| error.to_string())?;
        self.compare(&conversion)?;
        crate::round_trip::round_trip(conversion.network())?;
        conversion.build().map_err(|error| error.to_string())?;
        self.prepare(Precision::Fp16)
            .and_then(|half| half.build())
            .map(drop)
            .map_err(|error| format!("fp16: {error}"))
    }

    pub fn refusal(&self) -> Report {
        match self.prepare(Precision::Fp32) {
            Err(Error::Unsupported(report)) => report,
            other => panic!("expected a refusal, got {other:?}"),
        }
    }
}

/// Checks every `(shapes, body)`, and reports all that fail.
pub fn check_all(cases: &[(&str, &str)]) {
    let failure = |(shapes, body): &(&str, &str)| {
        Case::new(shapes, body).check().err().map(|why| format!("{body} on {shapes}:\n    {why}"))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

pub fn agree(got: &[Tensor], expected: &[Tensor]) -> Result<(), String> {
    if got.len() != expected.len() {
        return Err(format!("{} outputs, expected {}", got.len(), expected.len()));
    }
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        let tolerance = if expected.kind() == Kind::Half { 4e-3 } else { 2e-5 };
        let alike = (got.kind(), got.size()) == (expected.kind(), expected.size());
        let wide = if expected.is_complex() { Kind::ComplexDouble } else { Kind::Double };
        if !alike || !got.to_kind(wide).allclose(&expected.to_kind(wide), tolerance, tolerance, true) {
            let shown = |x: &Tensor| if x.is_complex() { x.resolve_conj().view_as_real() } else { x.copy() };
            return Err(format!("output {index} is\n{}\nexpected\n{}", shown(got), shown(expected)));
        }
    }
    Ok(())
}

pub fn tensors(value: IValue) -> Vec<Tensor> {
    match value {
        IValue::Tensor(tensor) => vec![tensor],
        IValue::TensorList(tensors) => tensors,
        IValue::Tuple(items) | IValue::GenericList(items) => items.into_iter().flat_map(tensors).collect(),
        IValue::GenericDict(entries) => entries.into_iter().flat_map(|(_, item)| tensors(item)).collect(),
        _ => Vec::new(),
    }
}
