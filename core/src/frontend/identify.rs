//! What a file is, by its content, and what to do if it is not a model.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use crate::host::Host;
use crate::zip_file::Zip;

pub(super) enum Format {
    TorchScript,
    Export,
}

/// The entry that holds the graph in an archive from PyTorch 2.6 or 2.7.
pub(super) const FLAT_GRAPH: &str = "serialized_exported_program.json";
const EXPORT: &str = "    program = torch.export.export(model.eval(), (sample,))\n    torch.export.save(program, \"model.pt2\")";

/// The error says what the file is instead.
pub(super) fn format(path: &Path) -> Result<Format, String> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err("it is not a regular file".into());
    }
    let file = File::open(path).map_err(|error| error.to_string())?;
    let mut start = Vec::new();
    (&file).take(512).read_to_end(&mut start).map_err(|error| error.to_string())?;
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start).trim_ascii_start();
    Err(match &start[..] {
        [b'P', b'K', ..] => return archive(file),
        [] => "the file is empty; download or save it again".into(),
        _ if text.starts_with(b"version https://git-lfs") => {
            "it is a Git LFS pointer, not the model; run `git lfs pull`".into()
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => only_weights("a safetensors file"),
        [_, b't', b'r', b't', ..] => "it is a TensorRT engine already; `tch2trt run` runs one".into(),
        [0x80, 2..=5, ..] => only_weights("a pickle, as from `torch.save`"),
        [0x08, 1..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..] => {
            format!(
                "it is an ONNX file, which TensorRT's `trtexec` builds. tch2trt starts from the PyTorch model:\n{EXPORT}"
            )
        }
        _ if text.starts_with(b"<") => page("an HTML page"),
        _ if text.starts_with(b"{") || text.starts_with(b"[") => page("JSON"),
        _ => format!("it is neither TorchScript nor a `torch.export` archive. Make one:\n{EXPORT}"),
    })
}

fn archive(file: File) -> Result<Format, String> {
    let mut archive = Zip::open(BufReader::new(file)).map_err(|fault| fault.to_string())?;
    let names: Vec<String> = archive.entries().iter().map(|entry| entry.name.clone()).collect();
    let find = |wanted: &str| {
        names.iter().find(|name| name.split_once('/').map_or(&***name, |(_, rest)| rest) == wanted)
    };
    if find("constants.pkl").is_some() {
        Ok(Format::TorchScript)
    } else if find("archive_format").is_some() || archive.find(FLAT_GRAPH).is_some() {
        Ok(Format::Export)
    } else if let Some(name) = find("data.pkl") {
        // A module's pickle holds its `__dict__`. The bytes are only searched.
        let pickle = archive.read(name, 1 << 26).unwrap_or_default();
        Err(if pickle.windows(11).take(1 << 20).any(|word| word == b"_parameters") {
            format!(
                "it is a whole module pickled by `torch.save`, which only Python can run. Load it there, and export it:\n{EXPORT}"
            )
        } else {
            only_weights("a state dict from `torch.save`")
        })
    } else {
        Err("it is a zip archive, but not one that PyTorch wrote; unpack it first".into())
    }
}

/// What to say of a file that has something which the host's PyTorch does not know.
pub(super) fn newer_than(host: &dyn Host) -> String {
    format!(
        "it is from a newer PyTorch than the {} that this program runs on; save it with that one, or upgrade \
         tch2trt and its PyTorch",
        host.version()
    )
}

fn only_weights(what: &str) -> String {
    format!(
        "it is {what}, which holds no graph. Load it into the model in Python, and export that:\n{EXPORT}"
    )
}

fn page(what: &str) -> String {
    format!("it is {what}, as when a download gives an error or a web page; fetch the raw file")
}
