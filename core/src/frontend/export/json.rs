//! Reads a program's JSON, in the dialect of any version of PyTorch.

use serde::Deserialize;

use super::faults::malformed;
use super::schema::ExportedProgram;
use crate::{Error, Result};

/// A new minor version only adds fields.
const MAJOR_VERSION: u32 = 8;
/// PyTorch 2.6 writes these floats bare, which JSON does not allow. Later versions put them in quotes.
const NOT_FINITE: [&[u8]; 3] = [b"Infinity", b"-Infinity", b"NaN"];

#[derive(Deserialize)]
struct Header {
    schema_version: Version,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Version {
    Pair {
        major: u32,
        minor: u32,
    },
    /// The first versions had one number.
    Major(u32),
}

pub(super) fn parse(json: &[u8]) -> Result<ExportedProgram> {
    match serde_json::from_slice(json) {
        Ok(header) => parse_with(header, json),
        Err(_) => {
            let json = quote_floats(json);
            parse_with(serde_json::from_slice(&json).map_err(malformed)?, &json)
        }
    }
}

/// As [`parse`], for a program that the Python package has written. Its branches may nest deeper than a file's can.
pub(super) fn parse_own(json: &[u8]) -> Result<ExportedProgram> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    ExportedProgram::deserialize(&mut reader).or_else(|_| parse(json))
}

fn parse_with(header: Header, json: &[u8]) -> Result<ExportedProgram> {
    let (major, minor) = match header.schema_version {
        Version::Pair { major, minor } => (major, minor),
        Version::Major(major) => (major, 0),
    };
    if major != MAJOR_VERSION {
        let advice = if major < MAJOR_VERSION {
            "Export it again with PyTorch 2.6 or later"
        } else {
            "Export it again with a PyTorch from 2.6 to 2.16, or upgrade tch2trt"
        };
        return Err(Error::Model(format!(
            "it has schema version {major}.{minor}, and this program reads {MAJOR_VERSION}.x. {advice}."
        )));
    }
    serde_json::from_slice(json)
        .map_err(|error| malformed(format!("{error}, in a file of schema version {major}.{minor}")))
}

/// The same text, with quotes around each bare infinity and NaN.
fn quote_floats(mut rest: &[u8]) -> Vec<u8> {
    let mut quoted = Vec::with_capacity(rest.len());
    let mut in_string = false;
    while let Some(&first) = rest.first() {
        if !in_string && let Some(word) = NOT_FINITE.iter().find(|word| rest.starts_with(word)) {
            quoted.extend([b"\"", *word, b"\""].concat());
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= first == b'"';
        let length = if first == b'\\' { rest.len().min(2) } else { 1 };
        quoted.extend(&rest[..length]);
        rest = &rest[length..];
    }
    quoted
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_floats_outside_strings_are_quoted() {
        let quoted = super::quote_floats(br#"[-Infinity, "\" NaN \\", NaN, -1, Infinity]"#);
        assert_eq!(quoted, br#"["-Infinity", "\" NaN \\", "NaN", -1, "Infinity"]"#);
    }
}
