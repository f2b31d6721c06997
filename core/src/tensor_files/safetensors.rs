//! The safetensors format.

use std::collections::HashMap;
use std::path::Path;

use ::safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorView};
use tch2trt_network::DType;
use tch2trt_network::files::{check_replaceable, head, write_atomically};

use crate::host::{Host, Tensor};
use crate::{Error, Result};

const TYPES: [(DType, Dtype); 9] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::BF16, Dtype::BF16),
    (DType::F64, Dtype::F64),
    (DType::I64, Dtype::I64),
    (DType::I32, Dtype::I32),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
];

/// The entry of the metadata that marks a file as one of our outputs.
const MARK: [&str; 2] = ["producer", "tch2trt"];
/// No header that we write is longer.
const LONGEST_HEADER: u64 = 16 << 20;

/// Fails now if results cannot be saved to `path`, or would replace anything but earlier results.
pub fn check_destination(path: &Path) -> Result<()> {
    let producer = || header(path)?.metadata().as_ref()?.get(MARK[0]).cloned();
    check_replaceable(path, "a file of results", || producer().is_some_and(|name| name == MARK[1]))
}

/// The names of a file's tensors, or none if it is not a safetensors file.
pub(crate) fn names_in(path: &Path) -> Vec<String> {
    header(path).map(|header| header.offset_keys()).unwrap_or_default()
}

fn header(path: &Path) -> Option<Metadata> {
    let start = head(path, LONGEST_HEADER);
    let (length, rest) = start.split_first_chunk()?;
    serde_json::from_slice(rest.get(..u64::from_le_bytes(*length) as usize)?).ok()
}

/// The tensors, in the order of their names.
pub(super) fn read(host: &dyn Host, bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let failed = Error::Inputs;
    let file = SafeTensors::deserialize(bytes)
        .map_err(|error| failed(format!("it is not a safetensors, .npy or .npz file ({error})")))?;
    let mut views = file.tensors();
    views.sort_by(|a, b| a.0.cmp(&b.0));
    let read = |(name, view): (String, TensorView)| {
        let shape: Vec<_> = view.shape().iter().map(|&size| size as i64).collect();
        if view.dtype() == Dtype::C64 {
            let pairs = super::tensor(host, DType::F32, &[&shape[..], &[2]].concat(), view.data().to_vec())?;
            return Ok((name, pairs.view_as_complex()?));
        }
        let known = TYPES.iter().find(|(_, theirs)| *theirs == view.dtype());
        let (dtype, _) =
            known.ok_or_else(|| failed(format!("`{name}` is {}, which TensorRT lacks", view.dtype())))?;
        Ok((name, super::tensor(host, *dtype, &shape, view.data().to_vec())?))
    };
    views.into_iter().map(read).collect()
}

/// Writes tensors to a safetensors file, which is replaced only once they are all on disk.
pub fn save(path: &Path, named: &[(String, Tensor)]) -> Result<()> {
    let failed = |reason: String| Error::Inputs(format!("cannot write {}: {reason}", path.display()));
    let as_weights = |(_, tensor): &(String, Tensor)| {
        // The format's one complex type has parts of f32.
        let real =
            if tensor.is_complex() { tensor.as_pairs()?.to_dtype(DType::F32)? } else { tensor.clone() };
        real.to_weights().map_err(|error| failed(error.to_string()))
    };
    let weights = named.iter().map(as_weights).collect::<Result<Vec<_>>>()?;
    let views = named.iter().zip(&weights).map(|((_, tensor), weights)| {
        let own = TYPES.iter().find(|(ours, _)| Some(*ours) == tensor.dtype());
        let shape = tensor.size().iter().map(|&size| size as usize).collect();
        TensorView::new(own.map_or(Dtype::C64, |(_, theirs)| *theirs), shape, weights.bytes())
    });
    let mark = HashMap::from([MARK.map(str::to_owned).into()]);
    let bytes = (views.collect::<Result<Vec<_>, _>>())
        .and_then(|views| ::safetensors::serialize(named.iter().map(|(name, _)| name).zip(views), Some(mark)))
        .map_err(|error| failed(error.to_string()))?;
    write_atomically(&[(path, &bytes)])
}
