//! The calls that `eval` and `run` make, from their files to their files.

use std::path::{Path, PathBuf};

use tch2trt_core::calls::{Callee, Named};
use tch2trt_core::host::Host;
use tch2trt_core::{Error, Result, Samples, tensor_files};
use tch2trt_driver::check_destinations;

use crate::arguments::Feed;
use crate::interrupt;

/// The inputs of each call, and the state before the first.
pub struct Calls<'a> {
    files: &'a Feed,
    pub feeds: Vec<Samples>,
    state: Named,
}

impl<'a> Calls<'a> {
    /// Reads the files, once it is clear that the results can be written. `others` are the command's other inputs.
    pub fn read(host: &'static dyn Host, files: &'a Feed, others: &[&Path]) -> Result<Self> {
        let written = files.save.iter().chain(&files.state).map(PathBuf::as_path);
        check_destinations(written, others.iter().copied().chain(files.feed.iter().map(PathBuf::as_path)))?;
        files.save.iter().try_for_each(|path| tensor_files::check_destination(path))?;
        let files_per_call = match files.save.len() {
            1 => files.feed.len(),
            calls if calls == files.feed.len() => 1,
            calls => {
                let feeds = files.feed.len();
                return Err(Error::Inputs(format!(
                    "{calls} calls need one --feed each, and there are {feeds}"
                )));
            }
        };
        let feed = |paths| tensor_files::load_all(host, paths).map(Samples::Named);
        let feeds = files.feed.chunks(files_per_call).map(feed).collect::<Result<_>>()?;
        let state = files.state.iter().find(|path| path.exists()).map(|path| tensor_files::load(host, path));
        Ok(Self { files, feeds, state: state.transpose()?.unwrap_or_default() })
    }

    /// Nothing is written unless every call succeeds.
    pub fn make(self, callee: &mut impl Callee) -> Result<()> {
        callee.set_state(&self.state)?;
        let mut results =
            self.feeds.into_iter().map(|feed| callee.run_named(feed)).collect::<Result<Vec<_>>>()?;
        if self.files.state.is_some() {
            results.push(callee.state()?);
        }
        interrupt::finish_first();
        let paths = self.files.save.iter().chain(&self.files.state);
        paths.zip(results).try_for_each(|(path, tensors)| tensor_files::save(path, &tensors))
    }
}
