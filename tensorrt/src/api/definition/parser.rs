//! Filling a definition from an ONNX file.

use std::ffi::CStr;
use std::path::Path;

use tch2trt_network::program::{Error, Result};

use super::Definition;
use crate::shim::c_path;

impl Definition {
    pub(crate) fn parse(&mut self, file: &Path) -> Result<()> {
        // SAFETY: the network is alive, and is dropped only after the parser.
        let parser = unsafe { self.library.create_parser(self.network.get()) }?;
        let parser = self.listener.check(parser)?;
        // SAFETY: the parser is alive, and so is the text that it returns.
        let failure = unsafe {
            let reason = self.shim().t2t_parser_parse(parser.get(), c_path(file).as_ptr());
            (!reason.is_null()).then(|| CStr::from_ptr(reason).to_string_lossy().trim().to_owned())
        };
        // It owns the weights, which TensorRT reads as late as the build.
        self.parser = Some(parser);
        match failure {
            Some(reason) => Err(Error::build(format!("its parser refuses {}: {reason}", file.display()))),
            None => self.listener.confirm(true),
        }
    }
}
