//! Every row of the converters' tables, as an ONNX file for ONNX Runtime and NVIDIA's parser.

use tch2trt::{Error, Target};

use super::{OnnxRuntime, TARGETS};
use crate::support::{Case, SHARES};

/// ONNX does not say what the maximum of a NaN and a number is, and ONNX Runtime gives either.
const MAXIMUM_OF_NAN: &str = "torch.adaptive_max_pool2d((a + 1.8).log(), [5, 4]), ";

fn check(runtime: &mut OnnxRuntime, case: &Case, target: &Target) -> Result<(), String> {
    let options = case.options().target(target.clone()).verify(false);
    let conversion = match options.prepare(case.file.path(), &case.inputs(SHARES[0])) {
        Err(Error::Unsupported(report)) if report.to_string().contains("sampling a volume") => return Ok(()),
        other => other.map_err(|error| error.to_string())?,
    };
    runtime.load(&conversion, target)?;
    case.compare_with(|inputs| runtime.evaluate(inputs))?;
    if runtime.parses() { Ok(()) } else { Err(format!("{:?}", runtime.build().err())) }
}

fn check_all(target: &str) {
    let mut runtime = OnnxRuntime::new();
    let target = target.parse().unwrap();
    let failure = |(shapes, body): (&str, &str)| {
        let why =
            check(&mut runtime, &Case::new(shapes, &body.replace(MAXIMUM_OF_NAN, "")), &target).err()?;
        Some(format!("{body} on {shapes}:\n    {why:.600}"))
    };
    let rows = crate::converters::rows().into_iter().chain(crate::round_trip::DATA_DEPENDENT);
    let failures: Vec<_> = rows.filter_map(failure).collect();
    assert!(failures.is_empty(), "{} rows fail\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn for_the_oldest_target() {
    check_all(TARGETS[0]);
}

#[test]
fn for_the_newest_target() {
    check_all(TARGETS[1]);
}
