//! NumPy's `.npy` and `.npz` formats. An array of objects is a pickle, and is never read.

use std::io::Cursor;

use tch2trt_network::DType;

use crate::host::{Host, Tensor};
use crate::zip_file::{Zip, ZipFault};
use crate::{Error, Result, limits};

const TYPES: [(&str, DType); 8] = [
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("i1", DType::I8),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("b1", DType::Bool),
];

pub(super) fn read_archive(host: &dyn Host, bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let unreadable = |fault: ZipFault| Error::Inputs(fault.to_string());
    let mut archive = Zip::open(Cursor::new(bytes)).map_err(unreadable)?;
    if archive.repeats_a_name() {
        return Err(Error::Inputs("the file is damaged: two of its entries have one name".into()));
    }
    let entries: Vec<_> = archive.entries().iter().map(|entry| (entry.name.clone(), entry.bytes)).collect();
    let mut tensors = Vec::new();
    let mut total = 0_u64;
    for (entry, size) in entries {
        let Some(name) = entry.strip_suffix(".npy") else {
            return Err(Error::Inputs(
                "it is not from `numpy.savez`; if `torch.save` wrote it, use `safetensors.torch.save_file`"
                    .into(),
            ));
        };
        total = total.saturating_add(size);
        limits::check_sample_bytes(format!("the archive, up to `{name}`,"), total)?;
        let bytes = archive.read(&entry, size).map_err(unreadable)?;
        let position = name.strip_prefix("arr_").filter(|position| position.parse::<usize>().is_ok());
        tensors.push((position.unwrap_or(name).to_owned(), read_array(host, &bytes)?));
    }
    Ok(tensors)
}

pub(super) fn read_array(host: &dyn Host, bytes: &[u8]) -> Result<Tensor> {
    let damaged = || Error::Inputs("the array is cut short or damaged".into());
    let (header, data) = match bytes.get(6..) {
        Some(&[1, _, a, b, ref rest @ ..]) => rest.split_at_checked(u16::from_le_bytes([a, b]).into()),
        Some(&[2 | 3, _, a, b, c, d, ref rest @ ..]) => {
            rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => None,
    }
    .ok_or_else(damaged)?;
    // The header is a Python dict: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
    let header = String::from_utf8_lossy(header).replace([' ', '\''], "");
    let field = |start: &str, end: char| {
        header.split_once(start).and_then(|(_, rest)| rest.split(end).next()).ok_or_else(damaged)
    };
    let code = field("descr:", ',')?;
    let sizes = field("shape:(", ')')?.split(',').filter(|size| !size.is_empty());
    if code == "|O" {
        return Err(Error::Inputs(
            "it holds an array of Python objects; save several arrays with `numpy.savez`".into(),
        ));
    }
    let (element, is_complex) = match code.get(1..) {
        Some("c8") => (Some("f4"), true),
        Some("c16") => (Some("f8"), true),
        real => (real, false),
    };
    let Some((_, dtype)) = TYPES.iter().find(|(known, _)| element == Some(known)) else {
        return Err(Error::Inputs(format!("it holds an array of the type `{code}`, which TensorRT lacks")));
    };
    let mut shape = sizes
        .map(|size| size.parse::<u32>().map(i64::from).map_err(|_| damaged()))
        .collect::<Result<Vec<_>>>()?;
    let width = dtype.size();
    if shape
        .iter()
        .try_fold(width << usize::from(is_complex), |bytes, &size| bytes.checked_mul(size as usize))
        != Some(data.len())
    {
        return Err(damaged());
    }
    let mut data = data.to_vec();
    if code.starts_with('>') {
        data.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    let tensor = |shape: &[i64]| {
        if !is_complex {
            return super::tensor(host, *dtype, shape, data);
        }
        Ok(super::tensor(host, *dtype, &[shape, &[2]].concat(), data)?.view_as_complex()?)
    };
    if field("fortran_order:", ',')? == "False" {
        return tensor(&shape);
    }
    shape.reverse();
    let order: Vec<_> = (0..shape.len() as i64).rev().collect();
    Ok(tensor(&shape)?.permute(&order)?.contiguous()?)
}
