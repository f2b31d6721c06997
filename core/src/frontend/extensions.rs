//! Operators that libtorch does not come with: loaded from a library, supplied by us, or only declared.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::host::{self, Extension, Host};
use crate::{Error, Result};

/// The operators that have a declaration and no code, each with its schema. `None` is for a stand-in that
/// takes any arguments.
static DECLARED: Mutex<BTreeMap<String, Option<String>>> = Mutex::new(BTreeMap::new());

/// torchvision's operators, which run as our own TorchScript unless its library is loaded.
const TORCHVISION: [&str; 3] = [
    "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    "torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, \
     int sampling_ratio, bool aligned) -> Tensor",
    "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, int stride_h, \
     int stride_w, int pad_h, int pad_w, int dilation_h, int dilation_w, int groups, int offset_groups, \
     bool use_mask) -> Tensor",
];

/// The operators of quantized models that Python defines: PyTorch's own, and Model Optimizer's.
const QUANTIZATION: [&str; 6] = [
    "quantized_decomposed::quantize_per_tensor(Tensor input, float scale, int zero_point, int quant_min, \
     int quant_max, ScalarType dtype) -> Tensor",
    "quantized_decomposed::dequantize_per_tensor(Tensor input, float scale, int zero_point, int quant_min, \
     int quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
    "quantized_decomposed::quantize_per_channel(Tensor input, Tensor scales, Tensor zero_points, int axis, \
     int quant_min, int quant_max, ScalarType dtype) -> Tensor",
    "quantized_decomposed::dequantize_per_channel(Tensor input, Tensor scales, Tensor? zero_points, int axis, \
     int quant_min, int quant_max, ScalarType dtype, *, ScalarType? out_dtype=None) -> Tensor",
    "quantized_decomposed::dequantize_per_channel_group(Tensor input, Tensor scales, Tensor? zero_points, \
     int quant_min, int quant_max, ScalarType dtype, int group_size, ScalarType output_dtype) -> Tensor",
    "tensorrt::quantize_op(Tensor input, Tensor amax, int num_bits, int exponent_bits, bool unsigned, \
     bool narrow_range, str? trt_high_precision_dtype=None, int? block_size=None, int? axis=None) -> Tensor",
];

/// The operators that we can run ourselves, with the TorchScript that defines them.
const SUPPLIED: [(&[&str], &str); 2] = [
    (&TORCHVISION, include_str!("torchvision.torchscript")),
    (&QUANTIZATION, include_str!("quantization.torchscript")),
];

/// Loads a library of custom operators, in place of any declarations of them.
pub fn load_operator_library(host: &dyn Host, path: &Path) -> Result<()> {
    let failed = |reason: host::Error| {
        Error::Model(format!("cannot load the operator library {}: {reason}", path.display()))
    };
    let file = path.canonicalize().map_err(|error| failed(error.to_string().into()))?;
    let mut declared = declared();
    // A declaration would hide the real operator. Those that the library does not supply are put back.
    let earlier = std::mem::take(&mut *declared);
    earlier
        .iter()
        .try_for_each(|(name, schema)| host.extend(Extension::Retract(&schema_of(name, schema))))
        .map_err(failed)?;
    let loaded = host.extend(Extension::Library(&file));
    for (name, schema) in earlier {
        if declare(host, &schema_of(&name, &schema)).is_ok() {
            declared.insert(name, schema);
        }
    }
    loaded.map_err(failed)
}

/// Declares a custom operator by its schema, so that a model that uses it can be loaded, though not run.
pub fn declare_operator(host: &dyn Host, schema: &str) -> Result<()> {
    let failed = |reason: host::Error| Error::Model(format!("cannot declare `{schema}`: {reason}"));
    let name = schema.split('(').next().unwrap_or_default().trim();
    let mut declared = declared();
    match declared.get(name) {
        Some(Some(same)) if same == schema => return Ok(()),
        Some(None) => {
            host.extend(Extension::Retract(&schema_of(name, &None))).map_err(failed)?;
            declared.remove(name);
        }
        _ => {}
    }
    declare(host, schema).map_err(failed)?;
    declared.insert(name.to_owned(), Some(schema.to_owned()));
    Ok(())
}

/// Undoes every declaration and stand-in, so that the host's user is free to define those operators.
///
/// No model that was loaded with one of them may still be in use.
pub fn retract_declarations(host: &dyn Host) -> Result<()> {
    let mut declared = declared();
    while let Some((name, schema)) = declared.pop_first() {
        host.extend(Extension::Retract(&schema_of(&name, &schema)))?;
    }
    Ok(())
}

/// Lets a model load with an operator that nobody has told us about.
pub(super) fn stand_in_for(host: &dyn Host, name: &str) -> host::Result<()> {
    let mut declared = declared();
    if !declared.contains_key(name) {
        let schema = supplied(name).map(str::to_owned);
        declare(host, &schema_of(name, &schema))?;
        declared.insert(name.to_owned(), schema);
    }
    Ok(())
}

/// The schema of an operator that we can run ourselves.
pub(super) fn supplied(name: &str) -> Option<&'static str> {
    SUPPLIED
        .iter()
        .flat_map(|(schemas, _)| *schemas)
        .copied()
        .find(|schema| schema.split('(').next() == Some(name))
}

fn declare(host: &dyn Host, schema: &str) -> host::Result<()> {
    let source = SUPPLIED.iter().find(|(schemas, _)| schemas.contains(&schema)).map(|(_, source)| *source);
    host.extend(Extension::Declare { schema, source })
}

pub(super) fn is_only_declared(name: &str, overload: &str) -> bool {
    let declared = declared();
    !declared.is_empty() && declared.contains_key(format!("{name}.{overload}").trim_end_matches('.'))
}

fn schema_of(name: &str, schema: &Option<String>) -> String {
    schema.clone().unwrap_or_else(|| format!("{name}(...) -> Tensor"))
}

fn declared() -> MutexGuard<'static, BTreeMap<String, Option<String>>> {
    DECLARED.lock().unwrap_or_else(PoisonError::into_inner)
}
