//! The files inside a `.pt2` archive, wherever its version of PyTorch put them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use serde::Deserialize;

use super::faults::{malformed, refusal};
use super::saved::{Fault, Saved};
use super::schema::{self, SymInt, TensorMeta};
use super::storage::{Storages, View};
use crate::frontend::identify::FLAT_GRAPH;
use crate::host::{Host, Tensor};
use crate::zip_file::Zip;
use crate::{Error, Result, limits};

const PICKLED: &str = "it is stored as a pickle, as a tensor subclass or an object is, and none is ever run";
const UNKNOWN_TYPE: &str = "it has a type that TensorRT lacks";

pub(super) struct Archive {
    host: &'static dyn Host,
    zip: Zip<BufReader<File>>,
    layout: Layout,
    /// PyTorch does not compress, so an entry that is many times the size of the archive is not to be believed.
    most_bytes: u64,
}

/// The names of the entries.
struct Layout {
    graph: String,
    /// The state dict, and the constants.
    weights: [WeightsEntry; 2],
    samples: String,
}

#[derive(Clone)]
enum WeightsEntry {
    /// Up to PyTorch 2.8, the tensors are a dict that `torch.save` wrote.
    Saved(String),
    /// From 2.9 on, each storage is an entry in `folder`, and `index` says where the tensors lie in them.
    Raw { folder: String, index: String },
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

impl Layout {
    fn of(zip: &Zip<impl Read + Seek>) -> Result<Self> {
        // PyTorch 2.6 and 2.7 write no folders.
        if zip.find(FLAT_GRAPH).is_some() {
            return Ok(Self {
                graph: FLAT_GRAPH.into(),
                weights: ["serialized_state_dict.pt", "serialized_constants.pt"]
                    .map(|name| WeightsEntry::Saved(name.into())),
                samples: "serialized_example_inputs.pt".into(),
            });
        }
        let names = zip.entries().iter().map(|entry| &entry.name);
        let programs: Vec<_> =
            names.filter_map(|name| name.strip_suffix(".json")?.split_once("/models/")).collect();
        let [(root, model)] = programs[..] else {
            return Err(Error::Model(
                "it does not hold exactly one exported program, as `torch.export.save` writes".into(),
            ));
        };
        let weights = ["weights", "constants"].map(|kind| {
            let folder = format!("{root}/data/{kind}");
            let index = format!("{folder}/{model}_{kind}_config.json");
            let saved = format!("{folder}/{model}.pt");
            if zip.find(&index).is_none() && zip.find(&saved).is_some() {
                WeightsEntry::Saved(saved)
            } else {
                WeightsEntry::Raw { folder, index }
            }
        });
        Ok(Self {
            graph: format!("{root}/models/{model}.json"),
            weights,
            samples: format!("{root}/data/sample_inputs/{model}.pt"),
        })
    }
}

impl Archive {
    pub(super) fn open(host: &'static dyn Host, path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(malformed)?;
        let most_bytes = file.metadata().map_err(malformed)?.len().saturating_add(1).saturating_mul(32);
        let zip = Zip::open(BufReader::new(file)).map_err(unreadable)?;
        let layout = Layout::of(&zip)?;
        Ok(Self { host, zip, layout, most_bytes })
    }

    /// The graph, as JSON.
    pub(super) fn graph(&mut self) -> Result<Vec<u8>> {
        self.zip.read(&self.layout.graph, self.most_bytes).map_err(unreadable)
    }

    /// The parameters, buffers and constants, by name. Tied ones share their memory.
    pub(super) fn weights(&mut self) -> Result<HashMap<String, Tensor>> {
        let mut weights = HashMap::new();
        for entry in self.layout.weights.clone() {
            weights.extend(match entry {
                WeightsEntry::Saved(name) => self.saved_weights(&name)?,
                WeightsEntry::Raw { folder, index } => self.raw_weights(&folder, &index)?,
            });
        }
        Ok(weights)
    }

    /// The tensors that it was exported with, in order, if it has them.
    pub(super) fn samples(&mut self) -> Result<Vec<Tensor>> {
        let name = self.layout.samples.clone();
        let bytes = self.zip.find(&name).map_or(0, |entry| entry.bytes);
        if bytes == 0 || bytes > limits::SAMPLE_BYTES.min(self.most_bytes) {
            return Ok(Vec::new());
        }
        let mut content = self.zip.nested(&name, self.most_bytes).map_err(unreadable)?;
        // The format from before PyTorch 1.6 is a bare pickle.
        let mut start = [0; 2];
        if content.read_exact(&mut start).is_ok() && start == [0x80, 2] {
            return Ok(Vec::new());
        }
        let tensors = Saved::open(self.host, content, self.most_bytes).and_then(Saved::nested_tensors);
        tensors.map_err(|fault| unreadable(format!("in its samples, `{name}`, {fault}")))
    }

    /// Checks what the conversion has no use for, since damage there casts doubt on the whole file.
    pub(super) fn check_unread(&mut self) -> Result<()> {
        self.zip.check_unread().map_err(unreadable)
    }

    fn saved_weights(&mut self, name: &str) -> Result<Vec<(String, Tensor)>> {
        let content = self.zip.nested(name, self.most_bytes).map_err(unreadable)?;
        let tensors = Saved::open(self.host, content, self.most_bytes).and_then(Saved::state_dict);
        tensors.map_err(|fault| match fault {
            Fault::NotDense(tensor) => refusal(&tensor, PICKLED),
            Fault::UnknownType(tensor) => refusal(&tensor, UNKNOWN_TYPE),
            Fault::Malformed(_) => malformed(format!("in its weights, `{name}`, {fault}")),
            Fault::Zip(_) => unreadable(format!("in its weights, `{name}`, {fault}")),
        })
    }

    fn raw_weights(&mut self, folder: &str, index: &str) -> Result<Vec<(String, Tensor)>> {
        let index = self.zip.read(index, self.most_bytes).map_err(unreadable)?;
        let mut storages = Storages::new(self.host);
        let mut weights = Vec::new();
        for (name, payload) in serde_json::from_slice::<Index>(&index).map_err(malformed)?.config {
            let Some(meta) = payload.tensor_meta.filter(|_| !payload.use_pickle) else {
                return Err(refusal(&name, PICKLED));
            };
            let number = |size: &SymInt| size.sample().unwrap_or(-1);
            let view = View {
                scalar_type: schema::scalar_type(meta.dtype).ok_or_else(|| refusal(&name, UNKNOWN_TYPE))?,
                sizes: meta.sizes.iter().map(number).collect(),
                strides: meta.strides.iter().map(number).collect(),
                offset: number(&meta.storage_offset),
            };
            let entry = format!("{folder}/{}", payload.path_name);
            let read = || self.zip.read(&entry, self.most_bytes).map_err(unreadable);
            let tensor = storages.tensor(&entry, &view, read)?;
            let tensor = tensor.map_err(|error| malformed(format!("`{name}`: {error}")))?;
            weights.push((name, tensor));
        }
        Ok(weights)
    }
}

fn unreadable(fault: impl ToString) -> Error {
    Error::Model(fault.to_string())
}
