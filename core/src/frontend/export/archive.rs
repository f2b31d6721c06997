//! The files inside a `.pt2` archive.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use serde::Deserialize;
use tch2trt_network::{DType, Weights};

use super::schema::{self, SymInt, TensorMeta};
use super::{malformed, pickle, refusal};
use crate::error::{Error, Result};
use crate::host::{self, Host, Tensor};
use crate::limits;
use crate::zip_file::Zip;

pub(super) struct Archive {
    host: &'static dyn Host,
    zip: Zip<BufReader<File>>,
    /// The one folder at the top.
    root: String,
    /// The name of the program, which `torch.export.save` sets to `model`.
    model: String,
    bytes: u64,
}

#[derive(Deserialize)]
struct Index {
    config: HashMap<String, Payload>,
}

#[derive(Deserialize)]
struct Payload {
    path_name: String,
    use_pickle: bool,
    tensor_meta: Option<TensorMeta>,
}

impl Archive {
    pub(super) fn open(host: &'static dyn Host, path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(malformed)?;
        let bytes = file.metadata().map_err(malformed)?.len();
        let zip = Zip::open(BufReader::new(file)).map_err(unreadable)?;
        let program = |name: &str| {
            let (root, model) = name.strip_suffix(".json")?.split_once("/models/")?;
            Some((root.to_owned(), model.to_owned()))
        };
        let mut programs: Vec<_> = zip.entries().iter().filter_map(|entry| program(&entry.name)).collect();
        let (Some((root, model)), true) = (programs.pop(), programs.is_empty()) else {
            return Err(Error::Model(
                "it does not hold exactly one exported program, as `torch.export.save` writes".into(),
            ));
        };
        Ok(Self { host, zip, root, model, bytes })
    }

    /// The graph, as JSON.
    pub(super) fn graph(&mut self) -> Result<Vec<u8>> {
        self.read(&format!("models/{}.json", self.model))
    }

    /// The parameters, buffers and constants, by name. Tied ones share their memory.
    pub(super) fn weights(&mut self) -> Result<HashMap<String, Tensor>> {
        let (mut weights, mut storages) = (HashMap::new(), HashMap::new());
        for folder in ["weights", "constants"] {
            let index = self.read(&format!("data/{folder}/{}_{folder}_config.json", self.model))?;
            for (name, payload) in serde_json::from_slice::<Index>(&index).map_err(malformed)?.config {
                let Some(meta) = payload.tensor_meta.filter(|_| !payload.use_pickle) else {
                    return Err(refusal(
                        &name,
                        "it is stored as a pickle, as a tensor subclass or an object is, and none is ever run",
                    ));
                };
                let scalar_type = schema::scalar_type(meta.dtype)
                    .ok_or_else(|| refusal(&name, "it has a type that TensorRT lacks"))?;
                let path = format!("data/{folder}/{}", payload.path_name);
                if !storages.contains_key(&path) {
                    storages.insert(path.clone(), storage(self.host, self.read(&path)?)?);
                }
                let numbers =
                    |all: &[SymInt]| all.iter().map(|size| size.sample().unwrap_or(-1)).collect::<Vec<_>>();
                let layout = [numbers(&meta.sizes), numbers(&meta.strides)];
                let tensor =
                    view(&storages[&path], scalar_type, layout, meta.storage_offset.sample().unwrap_or(-1));
                weights.insert(
                    name.clone(),
                    tensor.map_err(|error| malformed(format!("`{name}`: {}", error.to_string())))?,
                );
            }
        }
        Ok(weights)
    }

    /// The tensors that it was exported with, in order, if it has them.
    pub(super) fn samples(&mut self) -> Result<Vec<Tensor>> {
        let name = format!("data/sample_inputs/{}.pt", self.model);
        let path = format!("{}/{name}", self.root);
        let bytes = self.zip.find(&path).map_or(0, |entry| entry.bytes);
        if bytes == 0 || bytes > limits::SAMPLE_BYTES.min(most_unpacked(self.bytes)) {
            return Ok(Vec::new());
        }
        let tensors = pickle::tensors(self.host, &self.read(&name)?);
        Ok(tensors
            .map_err(|fault| unreadable(format!("in its samples, `{path}`, {fault}")))?
            .unwrap_or_default())
    }

    /// Checks what the conversion has no use for, since damage there casts doubt on the whole file.
    pub(super) fn check_unread(&mut self) -> Result<()> {
        self.zip.check_unread().map_err(unreadable)
    }

    fn read(&mut self, name: &str) -> Result<Vec<u8>> {
        self.zip.read(&format!("{}/{name}", self.root), most_unpacked(self.bytes)).map_err(unreadable)
    }
}

/// PyTorch does not compress, so an entry that is many times its `archive_bytes` is not to be believed.
pub(super) fn most_unpacked(archive_bytes: u64) -> u64 {
    archive_bytes.saturating_add(1).saturating_mul(32)
}

fn unreadable(fault: impl ToString) -> Error {
    Error::Model(fault.to_string())
}

/// The bytes as a tensor, without a copy.
pub(super) fn storage(host: &dyn Host, bytes: Vec<u8>) -> host::Result<Tensor> {
    host.tensor(&Weights::new(DType::U8, &[bytes.len() as i64], bytes)?)
}

/// PyTorch checks that the view stays within the storage.
pub(super) fn view(
    storage: &Tensor,
    scalar_type: i64,
    [sizes, strides]: [Vec<i64>; 2],
    offset: i64,
) -> host::Result<Tensor> {
    if sizes.contains(&0) {
        return Tensor::zeros(storage.host(), &sizes, scalar_type);
    }
    storage.view_as_type(scalar_type)?.as_strided(&sizes, &strides, offset)
}
