//! Writing a model to its file, with no second copy of its weights in memory.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use tch2trt_network::files::{self, Content, check_replaceable, failed, head, write_streams};
use tch2trt_network::program::{Manifest, Program, Result};

use crate::proto::tensor_proto::DataLocation;
use crate::proto::{self, GraphProto, ModelProto};
use crate::read::digest;
use crate::{PRODUCER, graph};

/// Protobuf reads no larger message.
const LARGEST_FILE: usize = i32::MAX as usize;
/// Smaller tensors stay in the model, since runtimes read shapes and axes from there.
const SMALLEST_EXTERNAL: usize = 1024;
/// Each external tensor starts at a multiple of this, so that a runtime can map it.
const PAGE: u64 = 4096;
/// What a file of external data starts with.
const DATA_MARK: &[u8] = b"tch2trt weights\n";

/// Fails now if [`save`] would refuse `path`: if it cannot be written, or holds anything but an earlier file of ours.
pub fn check_destination(path: &Path) -> Result<()> {
    // The producer follows the version of the format, which takes two bytes.
    let producer = ModelProto { producer_name: PRODUCER.into(), ..ModelProto::default() }.encode_to_vec();
    check_replaceable(path, "an ONNX file", || head(path, 2 + producer.len() as u64).ends_with(&producer))
}

/// What [`save`] wrote.
#[derive(Debug, Clone, PartialEq)]
pub struct Saved {
    /// The manifest that the file holds.
    pub manifest: Manifest,
    /// The file of external data, if it needed one.
    pub data: Option<PathBuf>,
}

/// Writes `program` to `path`. Past 2 GB, the weights go to a second file, with `.data` added.
pub fn save(program: &Program, path: &Path) -> Result<Saved> {
    Ok(save_all(&[(program, path)])?.remove(0))
}

/// As [`save`], for programs that are of use only together. All of the files change, or none does.
pub fn save_all(programs: &[(&Program, &Path)]) -> Result<Vec<Saved>> {
    save_within(programs, LARGEST_FILE)
}

fn save_within(programs: &[(&Program, &Path)], largest_file: usize) -> Result<Vec<Saved>> {
    let mut saved = Vec::new();
    let mut contents: Vec<(PathBuf, Content)> = Vec::new();
    for (program, path) in programs {
        check_destination(path)?;
        let mut model = graph::model_of(&program.network, &program.target)?;
        let manifest = Manifest::new(
            program,
            (&program.target).into(),
            digest(&model, path).map_err(failed("write", path))?,
        );
        model.producer_name = PRODUCER.into();
        model.producer_version = env!("CARGO_PKG_VERSION").into();
        model.metadata_props.push(proto::entry(PRODUCER, manifest.to_json().map_err(failed("write", path))?));
        let data = (model.encoded_len() > largest_file)
            .then(|| files::destination(path).with_added_extension("data"));
        if let Some(place) = data.clone() {
            check_replaceable(&place, "a file of weights", || {
                head(&place, DATA_MARK.len() as u64) == DATA_MARK
            })?;
            let tensors = move_out(&mut model, &place);
            contents.push((place, Box::new(move |file| write_data(&tensors, file))));
        }
        contents.push((path.to_path_buf(), Box::new(move |file| write_model(model, file))));
        saved.push(Saved { manifest, data });
    }
    write_streams(contents)?;
    Ok(saved)
}

/// Makes the large tensors refer to `place`, and gives each one's offset there and its bytes.
fn move_out(model: &mut ModelProto, place: &Path) -> Vec<(u64, Bytes)> {
    let name = place.file_name().unwrap_or_default().to_string_lossy();
    let mut moved = Vec::new();
    let mut offset = PAGE;
    for tensor in model.graph.iter_mut().flat_map(|graph| &mut graph.initializer) {
        let Some(bytes) = tensor.raw_data.take_if(|bytes| bytes.len() >= SMALLEST_EXTERNAL) else { continue };
        let length = bytes.len() as u64;
        tensor.set_data_location(DataLocation::External);
        tensor.external_data = vec![
            proto::entry("location", &name),
            proto::entry("offset", offset),
            proto::entry("length", length),
        ];
        moved.push((offset, bytes));
        offset += length.next_multiple_of(PAGE);
    }
    moved
}

fn write_data(tensors: &[(u64, Bytes)], file: &mut dyn Write) -> io::Result<()> {
    file.write_all(DATA_MARK)?;
    let mut end = DATA_MARK.len() as u64;
    for (offset, bytes) in tensors {
        io::copy(&mut io::repeat(0).take(offset - end), file)?;
        file.write_all(bytes)?;
        end = offset + bytes.len() as u64;
    }
    Ok(())
}

/// A message is its fields one after another, so the initializers can be encoded one at a time.
fn write_model(mut model: ModelProto, file: &mut dyn Write) -> io::Result<()> {
    const GRAPH_FIELD: u32 = 7;
    let mut graph = model.graph.take().unwrap_or_default();
    let mut start = model.encode_to_vec();
    encode_key(GRAPH_FIELD, WireType::LengthDelimited, &mut start);
    encode_varint(graph.encoded_len() as u64, &mut start);
    file.write_all(&start)?;
    let initializers = std::mem::take(&mut graph.initializer);
    file.write_all(&graph.encode_to_vec())?;
    for tensor in initializers {
        file.write_all(&GraphProto { initializer: vec![tensor], ..GraphProto::default() }.encode_to_vec())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tch2trt_network::layer::Binary;
    use tch2trt_network::{DType, Layer, Network, TensorType, Weights};

    use super::*;
    use crate::OnnxFile;

    fn adding(value: f64) -> Program {
        let mut network = Network::default();
        let x = network.add_input("x", TensorType { dtype: DType::F32, shape: vec![1000.into()] }).unwrap();
        let weights =
            network.add_one(Layer::Constant(Weights::vector(DType::F32, [value; 1000])), &[]).unwrap();
        let sum = network.add_one(Layer::Binary(Binary::Add), &[&x, &weights]).unwrap();
        network.add_output("y", &sum).unwrap();
        network.into()
    }

    #[test]
    fn external_data_belongs_to_its_model_and_replaces_only_its_own_kind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("m.onnx");
        let data = folder.path().join("m.onnx.data");
        let save = |value| save_within(&[(&adding(value), &path)], 1000);
        fs::write(&data, "mine").unwrap();
        assert!(save(1.0).unwrap_err().to_string().contains("not a file of weights"));
        assert!(!path.exists());

        fs::remove_file(&data).unwrap();
        let external = save(1.0).unwrap().remove(0).manifest;
        let first_data = fs::read(&data).unwrap();
        assert_eq!(first_data[4096..], 1_f32.to_le_bytes().repeat(1000));
        assert_eq!(*OnnxFile::read(&path).unwrap().manifest(), external);
        assert_eq!(super::save(&adding(1.0), &path).unwrap(), Saved { manifest: external, data: None });

        save(2.0).unwrap();
        fs::write(&data, first_data).unwrap();
        assert!(OnnxFile::read(&path).unwrap_err().to_string().contains("changed since"));
        fs::remove_file(&data).unwrap();
        assert!(OnnxFile::read(&path).unwrap_err().to_string().contains("m.onnx.data"));
    }
}
