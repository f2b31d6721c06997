//! A damaged archive is refused by the name of its entry, and one without checksums still opens.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tch2trt::{Model, Options, Precision, Samples, tensor_files};
use zip::read::{ArchiveOffset, Config};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::command::Folder;
use crate::support::{python, root};

const SAMPLES: &str = "plain/data/sample_inputs/model.pt";

/// A file that `tests/archives.py` writes, or one that an old version of PyTorch wrote.
fn file(name: &str) -> PathBuf {
    if name.starts_with("2.") {
        return root().join("tests/versions").join(name);
    }
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("archives");
        let status = Command::new(python()).arg(root().join("tests/archives.py")).arg(&folder).status();
        assert!(status.expect("run `make python-tools` first").success());
        folder
    });
    FOLDER.join(name)
}

fn open(bytes: &[u8]) -> ZipArchive<Cursor<&[u8]>> {
    ZipArchive::with_config(Config { archive_offset: ArchiveOffset::Known(0) }, Cursor::new(bytes)).unwrap()
}

/// Each entry's name, and where its content is stored.
fn entries(bytes: &[u8]) -> Vec<(String, Range<usize>)> {
    let mut archive = open(bytes);
    let describe = |index| {
        let entry = archive.by_index(index).unwrap();
        let start = entry.data_start().unwrap() as usize;
        (entry.name().unwrap().into_owned(), start..start + entry.compressed_size() as usize)
    };
    (0..open(bytes).len()).map(describe).collect()
}

fn flipped(bytes: &[u8], at: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    // One bit is that of a folder in the directory, and the other is never padding in a deflated block's header.
    bytes[at] ^= 0x14;
    bytes
}

/// The error for a file of the same kind as `name`, with this content.
fn error_of(name: &str, bytes: &[u8]) -> Option<String> {
    let damaged = tempfile::NamedTempFile::new().unwrap();
    fs::write(&damaged, bytes).unwrap();
    let outcome = if name.ends_with(".npz") {
        tensor_files::load(&damaged).map(drop)
    } else {
        Model::load(&damaged).map(drop)
    };
    outcome.err().map(|error| error.to_string())
}

/// The archive with one entry changed, and with checksums that are right.
fn repacked(bytes: &[u8], changed: &str, content: &[u8]) -> Vec<u8> {
    let mut old = open(bytes);
    let mut new = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, _) in entries(bytes) {
        let mut own = Vec::new();
        old.by_name(&name).unwrap().read_to_end(&mut own).unwrap();
        new.start_file(&name, SimpleFileOptions::default()).unwrap();
        new.write_all(if name == changed { content } else { &own }).unwrap();
    }
    new.finish().unwrap().into_inner()
}

#[test]
fn a_flipped_byte_in_any_entry_is_reported_by_its_name() {
    let current = ["plain.pt", "plain.pt2", "plain.npz", "deflated.pt", "deflated.pt2", "deflated.npz"];
    for name in current.into_iter().chain(["2.6.pt2", "2.8.pt2"]) {
        let bytes = fs::read(file(name)).unwrap();
        assert_eq!(error_of(name, &bytes), None);
        let entries = entries(&bytes);
        assert!(entries.len() >= 2);
        for (entry, content) in entries.into_iter().filter(|(_, content)| !content.is_empty()) {
            for at in [content.start, content.start.midpoint(content.end - 1)] {
                let error = error_of(name, &flipped(&bytes, at)).unwrap_or_default();
                assert!(
                    error.contains(&format!("the entry `{entry}` is damaged")),
                    "{name}, {entry}: {error}"
                );
            }
        }
    }
}

#[test]
fn damage_to_the_samples_is_reported_even_if_the_outer_checksum_holds() {
    let bytes = fs::read(file("plain.pt2")).unwrap();
    let (_, content) = entries(&bytes).into_iter().find(|(name, _)| name == SAMPLES).unwrap();
    let samples = &bytes[content];
    let error = |samples: &[u8]| error_of("plain.pt2", &repacked(&bytes, SAMPLES, samples));
    for (entry, content) in entries(samples) {
        let error = error(&flipped(samples, content.start)).unwrap_or_default();
        assert!(
            error.contains(SAMPLES) && error.contains(&format!("`{entry}` is damaged")),
            "{entry}: {error}"
        );
    }
    assert!(error(&samples[..samples.len() / 2]).unwrap().contains(SAMPLES));
    // A program may be saved with no samples.
    assert_eq!(error(b""), None);
}

#[test]
fn damage_to_pickled_weights_is_reported_even_if_the_outer_checksum_holds() {
    for (name, outer) in [("2.6.pt2", "serialized_state_dict.pt"), ("2.8.pt2", "2.8/data/weights/model.pt")] {
        let bytes = fs::read(file(name)).unwrap();
        let (_, content) = entries(&bytes).into_iter().find(|(own, _)| own == outer).unwrap();
        let weights = &bytes[content];
        let error = |weights: &[u8]| error_of(name, &repacked(&bytes, outer, weights));
        assert_eq!(error(weights), None);
        for (entry, content) in entries(weights).into_iter().filter(|(_, content)| !content.is_empty()) {
            let error = error(&flipped(weights, content.start)).unwrap_or_default();
            assert!(error.contains(outer) && error.contains(&format!("`{entry}` is damaged")), "{error}");
        }
        assert!(error(&weights[..weights.len() / 2]).unwrap().contains("cut short"));

        let with = |entry: &str, content: &[u8]| error(&repacked(weights, entry, content)).unwrap();
        assert!(with("archive/data/0", &[0; 4]).contains("is damaged: in its weights"));
        assert!(with("archive/data.pkl", b"\x80\x02}").contains("the pickle cannot be read"));
        assert!(with("archive/byteorder", b"big").contains("not little-endian"));
        let call = b"\x80\x02}X\x06\x00\x00\x00weightcbuiltins\nobject\n)Rs.";
        let refusal = with("archive/data.pkl", call);
        assert!(refusal.contains("weight") && refusal.contains("none is ever run"), "{refusal}");
    }
}

#[test]
fn damage_to_the_directory_is_an_error_or_changes_nothing() {
    let x = [tch::Tensor::ones([2, 4], tch::kind::FLOAT_CPU)];
    let scratch = tempfile::NamedTempFile::new().unwrap();
    let content = |name: &str, bytes: &[u8]| -> tch2trt::Result<Vec<(String, tch::Tensor)>> {
        fs::write(&scratch, bytes).unwrap();
        match name {
            "plain.npz" => tensor_files::load(&scratch),
            "plain.pt" => Options::new().prepare(scratch.path(), &x)?.evaluate(&x),
            // Only the stored sample overflows fp16.
            _ => {
                let conversion = Options::new()
                    .precision(Precision::Fp16)
                    .prepare(scratch.path(), Samples::generated())?;
                assert!(!conversion.overflows().is_empty(), "the stored sample was dropped");
                conversion.evaluate(&x)
            }
        }
    };
    for (name, entry) in [("plain.npz", "y.npy"), ("plain.pt", "plain/data/0"), ("plain.pt2", SAMPLES)] {
        let bytes = fs::read(file(name)).unwrap();
        let expected = content(name, &bytes).unwrap();
        let record = open(&bytes).by_name(entry).unwrap().central_header_start() as usize;
        // A record has 46 bytes before its name, and the file's last has 22.
        for at in (record..record + 46 + entry.len()).chain(bytes.len() - 22..bytes.len()) {
            if let Ok(got) = content(name, &flipped(&bytes, at)) {
                assert_eq!(got, expected, "{name}, byte {at}");
            }
        }
    }
}

#[test]
fn a_file_that_is_cut_short_says_so() {
    for name in ["plain.pt", "plain.pt2", "plain.npz"] {
        let bytes = fs::read(file(name)).unwrap();
        for length in [4, bytes.len() / 2, bytes.len() * 3 / 4, bytes.len() - 23] {
            let error = error_of(name, &bytes[..length]).unwrap_or_default();
            assert!(error.contains("cut short"), "{name} at {length}: {error}");
        }
    }
}

#[test]
fn files_without_checksums_open_and_keep_their_samples() {
    for name in ["unchecked.pt", "unchecked.pt2"] {
        assert_eq!(open(&fs::read(file(name)).unwrap()).by_index_data(0).unwrap().crc32(), 0);
        Model::load(file(name)).unwrap();
    }
    for name in ["unchecked.pt2", "unchecked_samples.pt2", "deflated.pt2"] {
        let conversion = Options::new().precision(Precision::Fp16).prepare(file(name), Samples::generated());
        assert!(!conversion.unwrap().overflows().is_empty(), "{name}");
    }
}

#[test]
fn the_command_writes_nothing_from_a_damaged_file() {
    let folder = Folder::with("2x4", "-a");
    for (name, entry, arguments) in [
        ("plain.pt", "plain/data/0", "damaged --shape 2x4"),
        ("plain.pt2", SAMPLES, "damaged"),
        ("plain.npz", "x.npy", "model.pt --samples damaged"),
    ] {
        let bytes = fs::read(file(name)).unwrap();
        let (_, content) = entries(&bytes).into_iter().find(|(own, _)| own == entry).unwrap();
        fs::write(folder.path("damaged"), flipped(&bytes, content.end - 1)).unwrap();
        folder.run(&format!("convert {arguments} -o m.engine")).fails(1, &format!("`{entry}` is damaged"));
        assert_eq!(folder.files(), ["damaged", "model.pt"]);
    }
}
