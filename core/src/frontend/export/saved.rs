//! The tensors in what `torch.save` wrote: a zip archive with one pickle, and an entry for each storage.

use std::io::{Read, Seek};

use super::pickle::{Id, Pickle};
use super::storage::{Storages, View};
use crate::host::{Host, Tensor};
use crate::limits;
use crate::zip_file::{Zip, ZipFault};

/// The classes of storages, with libtorch's codes for their types. No quantized type is here.
const STORAGES: [(&str, i64); 12] = [
    ("torch.ByteStorage", 0),
    ("torch.CharStorage", 1),
    ("torch.ShortStorage", 2),
    ("torch.IntStorage", 3),
    ("torch.LongStorage", 4),
    ("torch.HalfStorage", 5),
    ("torch.FloatStorage", 6),
    ("torch.DoubleStorage", 7),
    ("torch.ComplexFloatStorage", 9),
    ("torch.ComplexDoubleStorage", 10),
    ("torch.BoolStorage", 11),
    ("torch.BFloat16Storage", 15),
];
const REBUILD_TENSOR: &str = "torch._utils._rebuild_tensor_v2";
/// This rebuilds a tensor of a subclass, or one that has attributes, as export gives a sample for `Dim.DYNAMIC`.
const REBUILD_FROM_TYPE: &str = "torch._tensor._rebuild_from_type_v2";

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Zip(#[from] ZipFault),
    /// The checksums hold, but the content makes no sense.
    #[error("{0}")]
    Malformed(String),
    /// A value of the state dict is not a dense tensor.
    #[error("`{0}` is not a dense tensor")]
    NotDense(String),
    #[error("`{0}` has a type that TensorRT lacks")]
    UnknownType(String),
}

pub(super) struct Saved<R> {
    zip: Zip<R>,
    /// The one folder at the top, with its slash.
    root: String,
    most_bytes: u64,
    storages: Storages,
}

impl<R: Read + Seek> Saved<R> {
    /// No entry of more than `most_bytes` will be unpacked.
    pub(super) fn open(host: &'static dyn Host, reader: R, most_bytes: u64) -> Result<Self, Fault> {
        let zip = Zip::open(reader)?;
        let folder = zip.entries().first().and_then(|entry| entry.name.split_inclusive('/').next());
        let root = folder.unwrap_or_default().to_owned();
        Ok(Self { zip, root, most_bytes, storages: Storages::new(host) })
    }

    /// The tensors of a dict, with their names.
    pub(super) fn state_dict(mut self) -> Result<Vec<(String, Tensor)>, Fault> {
        let pickle = self.pickle()?;
        let not_a_dict = || Fault::Malformed("the pickle is not a dict of tensors".into());
        let mut tensors = Vec::new();
        for entry in pickle.items(pickle.root).ok_or_else(not_a_dict)?.chunks(2) {
            let &[key, value] = entry else { return Err(not_a_dict()) };
            let name = pickle.text(key).ok_or_else(not_a_dict)?;
            tensors.push((name.to_owned(), self.tensor(&pickle, name, value)?));
        }
        self.zip.check_unread()?;
        Ok(tensors)
    }

    /// The tensors in order, however they are nested. It has none if the file is sound but not understood.
    pub(super) fn nested_tensors(mut self) -> Result<Vec<Tensor>, Fault> {
        let tensors = match self.search() {
            Err(Fault::Zip(fault)) => return Err(fault.into()),
            found => found.unwrap_or_default(),
        };
        self.zip.check_unread()?;
        Ok(tensors)
    }

    fn search(&mut self) -> Result<Vec<Tensor>, Fault> {
        let pickle = self.pickle()?;
        let mut tensors = Vec::new();
        let mut pending = vec![pickle.root];
        // The count ends a search of a value that holds itself.
        let mut seen = 0;
        while let Some(id) = pending.pop() {
            if let Some((REBUILD_TENSOR | REBUILD_FROM_TYPE, _)) = pickle.call(id) {
                tensors.push(self.tensor(&pickle, "a sample", id)?);
                continue;
            }
            let children = pickle.children(id);
            seen += children.len();
            if seen > limits::LIST_LENGTH {
                return Err(Fault::Malformed("the pickle has too many values".into()));
            }
            pending.extend(children.into_iter().rev());
        }
        Ok(tensors)
    }

    fn pickle(&mut self) -> Result<Pickle, Fault> {
        let byte_order = format!("{}byteorder", self.root);
        if self.zip.find(&byte_order).is_some() && self.zip.read(&byte_order, self.most_bytes)? != b"little" {
            return Err(Fault::Malformed("the tensors are not little-endian".into()));
        }
        let code = self.zip.read(&format!("{}data.pkl", self.root), self.most_bytes)?;
        Pickle::parse(&code).ok_or_else(|| Fault::Malformed("the pickle cannot be read".into()))
    }

    fn tensor(&mut self, pickle: &Pickle, name: &str, id: Id) -> Result<Tensor, Fault> {
        let malformed = |reason: &str| Fault::Malformed(format!("`{name}`: {reason}"));
        let (storage, offset, sizes, strides) = match rebuilding_call(pickle, id) {
            // A seventh argument says that the values are yet to be negated or conjugated.
            Some((REBUILD_TENSOR, &[storage, offset, sizes, strides, _requires_grad, _hooks])) => {
                (storage, offset, sizes, strides)
            }
            Some(("torch._utils._rebuild_tensor_v3", _)) => return Err(Fault::UnknownType(name.into())),
            _ => return Err(Fault::NotDense(name.into())),
        };
        let Some(&[_, class, key, ..]) = pickle.items(storage) else {
            return Err(malformed("it has no storage"));
        };
        let Some(&(_, scalar_type)) = STORAGES.iter().find(|(known, _)| pickle.global(class) == Some(known))
        else {
            return Err(Fault::UnknownType(name.into()));
        };
        let view = View {
            scalar_type,
            sizes: pickle.ints(sizes).ok_or_else(|| malformed("it has no sizes"))?,
            strides: pickle.ints(strides).ok_or_else(|| malformed("it has no strides"))?,
            offset: pickle.int(offset).ok_or_else(|| malformed("it has no offset"))?,
        };
        let key = pickle.text(key).ok_or_else(|| malformed("its storage has no name"))?;
        let entry = format!("{}data/{key}", self.root);
        let tensor = self.storages.tensor(&entry, &view, || self.zip.read(&entry, self.most_bytes))?;
        tensor.map_err(|error| malformed(&error.to_string()))
    }
}

/// The call that would make a tensor, inside those that would make it a parameter or give it attributes.
fn rebuilding_call(pickle: &Pickle, id: Id) -> Option<(&str, &[Id])> {
    let call = match pickle.call(id)? {
        ("torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state", &[data, ..]) => {
            pickle.call(data)?
        }
        call => call,
    };
    match call {
        (REBUILD_FROM_TYPE, &[function, class, arguments, _attributes])
            if pickle.global(class) == Some("torch.Tensor") =>
        {
            Some((pickle.global(function)?, pickle.items(arguments)?))
        }
        call => Some(call),
    }
}
