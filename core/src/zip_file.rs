//! Zip archives, read against their checksums. Models and `.npz` files are such archives.
//!
//! libtorch checks none, and verification cannot notice a damaged weight, since both sides read the same one.

use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};

use zip::CompressionMethod::{Deflated, Stored};
use zip::read::{ArchiveOffset, Config, ZipFile};
use zip::result::ZipError;
use zip::{ZipArchive, ZipReadOptions};

/// Why an archive cannot be read.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ZipFault {
    #[error("the file is cut short or damaged; download or save it again")]
    Directory,
    #[error("the entry `{name}` is damaged ({reason}); download or save the file again")]
    Damaged { name: String, reason: String },
    #[error("the entry `{name}` cannot be read ({reason})")]
    Unreadable { name: String, reason: String },
}

impl ZipFault {
    fn damaged(name: &str, reason: impl ToString) -> Self {
        Self::Damaged { name: name.escape_debug().to_string(), reason: reason.to_string() }
    }

    fn unreadable(name: &str, reason: impl ToString) -> Self {
        Self::Unreadable { name: name.escape_debug().to_string(), reason: reason.to_string() }
    }

    fn of_read(name: &str, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => {
                Self::damaged(name, error.to_string().to_lowercase())
            }
            _ => Self::unreadable(name, error),
        }
    }
}

/// What the archive's directory says of one entry.
pub(crate) struct Entry {
    pub(crate) name: String,
    /// Its size once it is unpacked.
    pub(crate) bytes: u64,
    /// After `torch.serialization.set_crc32_options(False)`, PyTorch writes 0 for each checksum.
    has_checksum: bool,
    is_checked: bool,
}

/// The content of an entry that is itself an archive.
pub(crate) trait Nested: Read + Seek {}

impl<T: Read + Seek> Nested for T {}

pub(crate) struct Zip<R> {
    archive: ZipArchive<R>,
    entries: Vec<Entry>,
}

impl<R: Read + Seek> Zip<R> {
    /// Reads the directory, and none of the entries' content.
    pub(crate) fn open(mut reader: R) -> Result<Self, ZipFault> {
        let archive = directory(&mut reader)?;
        let mut entries = Vec::new();
        let mut headers = Vec::new();
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index).map_err(|_| ZipFault::Directory)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            // libtorch takes an entry with this MS-DOS attribute for a folder, and leaves its tensor unwritten.
            const FOLDER: u32 = 0x10;
            if entry.external_attributes() & FOLDER != 0 && entry.size() > 0 {
                return Err(ZipFault::damaged(&name, "it is marked as a folder"));
            }
            headers.push((entry.header_start(), entry.name_raw().to_owned()));
            entries.push(Entry {
                name,
                bytes: entry.size(),
                has_checksum: entry.crc32() != 0,
                is_checked: false,
            });
        }
        for (start, name) in headers {
            check_name(&mut reader, start, &name)?;
        }
        Ok(Self { archive: directory(reader)?, entries })
    }

    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Whether an entry is hidden by a later one of its name.
    pub(crate) fn repeats_a_name(&self) -> bool {
        self.archive.has_duplicate_names()
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Entry> {
        self.index_of(name).map(|index| &self.entries[index])
    }

    /// The content of an entry, unless it is damaged or has more than `most_bytes`.
    pub(crate) fn read(&mut self, name: &str, most_bytes: u64) -> Result<Vec<u8>, ZipFault> {
        let index = self.index_of(name).ok_or_else(|| ZipFault::damaged(name, "it is missing"))?;
        let bytes = self.entries[index].bytes;
        if bytes > most_bytes {
            return Err(ZipFault::unreadable(name, format!("it is said to unpack to {bytes} bytes")));
        }
        let mut content = Vec::new();
        content.try_reserve_exact(bytes as usize).map_err(|error| ZipFault::unreadable(name, error))?;
        self.check(index, |entry| entry.read_to_end(&mut content).map(|count| count as u64))?;
        Ok(content)
    }

    /// Checks an entry, and then reads it where it lies. Only a compressed one is unpacked into memory.
    pub(crate) fn nested(&mut self, name: &str, most_bytes: u64) -> Result<Box<dyn Nested + '_>, ZipFault> {
        let index = self.index_of(name).ok_or_else(|| ZipFault::damaged(name, "it is missing"))?;
        if self.archive.by_index_data(index).map_err(|_| ZipFault::Directory)?.compression() != Stored {
            return Ok(Box::new(Cursor::new(self.read(name, most_bytes)?)));
        }
        self.check_only(index)?;
        let content = self.archive.by_index_seek(index).map_err(|error| ZipFault::unreadable(name, error))?;
        Ok(Box::new(content))
    }

    /// Checks each entry that has not been read, and keeps none in memory.
    pub(crate) fn check_unread(&mut self) -> Result<(), ZipFault> {
        for index in 0..self.entries.len() {
            let entry = self.archive.by_index_data(index).map_err(|_| ZipFault::Directory)?;
            // libtorch cannot unpack any other kind either, so it is an extra that nothing will read.
            let is_readable = matches!(entry.compression(), Stored | Deflated) && !entry.encrypted();
            if is_readable && !self.entries[index].is_checked {
                self.check_only(index)?;
            }
        }
        Ok(())
    }

    fn check_only(&mut self, index: usize) -> Result<(), ZipFault> {
        let buffer_bytes = self.entries[index].bytes.clamp(1, 1 << 18) as usize;
        self.check(index, |entry| {
            io::copy(&mut BufReader::with_capacity(buffer_bytes, entry), &mut io::sink())
        })
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        let lossy = || self.entries.iter().position(|entry| entry.name == name);
        self.archive.index_for_name(name).or_else(lossy)
    }

    /// `consume` must read to the end, which is where the checksum is compared, and return the count of bytes.
    fn check(
        &mut self,
        index: usize,
        consume: impl FnOnce(&mut io::Take<ZipFile<R>>) -> io::Result<u64>,
    ) -> Result<(), ZipFault> {
        let Entry { name, bytes, has_checksum, is_checked } = &mut self.entries[index];
        let options = ZipReadOptions::new().ignore_crc32(!*has_checksum);
        let entry = self.archive.by_index_with_options(index, options).map_err(|error| match error {
            ZipError::Io(error) => ZipFault::of_read(name, error),
            ZipError::InvalidArchive(reason) => ZipFault::damaged(name, reason),
            other => ZipFault::unreadable(name, other),
        })?;
        let count = consume(&mut entry.take(bytes.saturating_add(1)))
            .map_err(|error| ZipFault::of_read(name, error))?;
        if count != *bytes {
            return Err(ZipFault::damaged(name, format!("it has {count} bytes, and should have {bytes}")));
        }
        *is_checked = true;
        Ok(())
    }
}

/// The start is given, because the guess goes wrong when the first entry's name has 30 characters, as in
/// `resnet18/data/weights/weight_0`: its record is then as long as the ZIP64 records that PyTorch always writes.
fn directory<R: Read + Seek>(reader: R) -> Result<ZipArchive<R>, ZipFault> {
    let config = Config { archive_offset: ArchiveOffset::Known(0) };
    ZipArchive::with_config(config, reader).map_err(|_| ZipFault::Directory)
}

/// No checksum covers a name, but the header at `start` repeats it. An optional entry whose name is damaged would
/// otherwise pass for absent.
fn check_name(reader: &mut (impl Read + Seek), start: u64, listed: &[u8]) -> Result<(), ZipFault> {
    const HEADER_BYTES: usize = 30;
    const NAME_LENGTH_AT: usize = 26;
    let shown = String::from_utf8_lossy(listed);
    let mut header = vec![0; HEADER_BYTES + listed.len()];
    let read = reader.seek(SeekFrom::Start(start)).and_then(|_| reader.read_exact(&mut header));
    if read.is_err() || !header.starts_with(b"PK\x03\x04") {
        return Err(ZipFault::damaged(&shown, "it is not where the directory says"));
    }
    let length = u16::from_le_bytes([header[NAME_LENGTH_AT], header[NAME_LENGTH_AT + 1]]);
    let own = &header[HEADER_BYTES..];
    // A name of another length is the same name in another encoding, or else fails the entry's checksum.
    if usize::from(length) == listed.len() && own != listed {
        let reason = format!("its header calls it `{}`", String::from_utf8_lossy(own).escape_debug());
        return Err(ZipFault::damaged(&shown, reason));
    }
    Ok(())
}
