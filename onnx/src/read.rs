//! Reading back a file that we wrote, to build it or to evaluate it.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use tch2trt_network::files::{self, failed};
use tch2trt_network::program::{Manifest, PlanDigest, Result};

use crate::proto::{DataType, ModelProto, TensorProto};
use crate::{PRODUCER, widen};

/// An ONNX file that tch2trt wrote, and that is still as it was verified.
#[derive(Debug, Clone)]
pub struct OnnxFile {
    path: PathBuf,
    manifest: Manifest,
    opset: i64,
    has_fp8: bool,
}

impl OnnxFile {
    /// Reads the manifest, and checks the nodes and the weights against it.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let _lock = files::lock_for_reading(path);
        Self::checked(&files::destination(path)).map_err(failed("read", path))
    }

    fn checked(path: &Path) -> io::Result<Self> {
        let model = decode(path)?;
        let Some(json) = model.metadata_props.iter().find(|entry| entry.key == PRODUCER) else {
            return Err(invalid("it holds no manifest, so tch2trt did not write it; build it with trtexec"));
        };
        let manifest = Manifest::from_json(json.value.as_bytes())?;
        if digest(&model, path)? != manifest.plan {
            return Err(invalid(
                "its nodes or weights have changed since tch2trt wrote it, so its manifest no longer holds; copy or \
                 convert it again, or build it with trtexec",
            ));
        }
        let tensors = || model.graph.iter().flat_map(|graph| &graph.initializer);
        let own_opset = model.opset_import.iter().find(|opset| opset.domain().is_empty());
        Ok(Self {
            path: path.to_owned(),
            manifest,
            opset: own_opset.map_or(0, |opset| opset.version),
            has_fp8: tensors().any(|tensor| tensor.data_type() == DataType::Float8e4m3fn),
        })
    }

    /// Where it is, with links followed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its inputs and outputs, its target, and how it compared with PyTorch.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The version of ONNX's operators that it uses.
    pub fn opset(&self) -> i64 {
        self.opset
    }

    /// Whether it quantizes anything to fp8.
    pub fn has_fp8(&self) -> bool {
        self.has_fp8
    }

    /// The encoded model, with fp32 in place of bf16, in which ONNX Runtime computes next to nothing on a CPU. Any external
    /// data stays where it is.
    pub fn without_bf16(&self) -> Result<Vec<u8>> {
        let mut model = decode(&self.path).map_err(failed("read", &self.path))?;
        model.graph.iter_mut().for_each(widen::bf16_to_fp32);
        Ok(model.encode_to_vec())
    }
}

fn decode(path: &Path) -> io::Result<ModelProto> {
    let model = ModelProto::decode(Bytes::from(fs::read(path)?)).ok().filter(|model| model.graph.is_some());
    model.ok_or_else(|| invalid("it is not an ONNX file, or it is cut short or damaged"))
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// Identifies the nodes and the weights of the model at `path`, however a tool has laid them out.
pub(crate) fn digest(model: &ModelProto, path: &Path) -> io::Result<PlanDigest> {
    let mut hasher = crc32fast::Hasher::new();
    let mut bytes = 0;
    let mut add = |part: &[u8]| {
        hasher.update(part);
        bytes += part.len() as u64;
    };
    if let Some(graph) = &model.graph {
        graph.node.iter().for_each(|node| add(&node.encode_to_vec()));
        for tensor in &graph.initializer {
            match data_file(tensor, path) {
                Some(file) => add(&read_external(tensor, &file).map_err(|error| named(&file, &error))?),
                None => add(tensor.raw_data()),
            }
        }
    }
    Ok(PlanDigest { bytes, crc32: hasher.finalize() })
}

fn external<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
}

fn data_file(tensor: &TensorProto, model: &Path) -> Option<PathBuf> {
    Some(model.parent()?.join(external(tensor, "location")?))
}

fn read_external(tensor: &TensorProto, place: &Path) -> io::Result<Vec<u8>> {
    let number = |key| external(tensor, key).and_then(|text| text.parse().ok());
    if !fs::metadata(place)?.is_file() {
        return Err(invalid("it is not a regular file"));
    }
    let mut file = File::open(place)?;
    file.seek(SeekFrom::Start(number("offset").unwrap_or(0)))?;
    let mut bytes = Vec::new();
    file.take(number("length").unwrap_or(u64::MAX)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn named(place: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("its weights are in {}: {error}", place.display()))
}
