//! The calls that `eval` and `run` make, from their files to their files.

use std::path::PathBuf;

use tch2trt_core::host::{Host, Tensor};
use tch2trt_core::{Conversion, Error, Result, Runner, Samples, tensor_files};

use crate::arguments::Feed;
use crate::files::check_destinations;
use crate::interrupt;

type Named = Vec<(String, Tensor)>;

/// The evaluator, or an engine on a GPU.
pub trait Callee {
    fn call(&mut self, feed: Samples) -> Result<Named>;
    fn get_state(&mut self, host: &dyn Host) -> Result<Named>;
    fn set_state(&mut self, values: &Named) -> Result<()>;
}

impl Callee for Conversion {
    fn call(&mut self, feed: Samples) -> Result<Named> {
        self.evaluate(feed)
    }

    fn get_state(&mut self, host: &dyn Host) -> Result<Named> {
        self.carried().get(host)
    }

    fn set_state(&mut self, values: &Named) -> Result<()> {
        self.carried().set(values)
    }
}

impl Callee for Runner {
    fn call(&mut self, feed: Samples) -> Result<Named> {
        self.run_named(feed)
    }

    fn get_state(&mut self, _: &dyn Host) -> Result<Named> {
        self.state()
    }

    fn set_state(&mut self, values: &Named) -> Result<()> {
        Runner::set_state(self, values)
    }
}

/// The inputs of each call, and the state before the first.
pub struct Calls<'a> {
    host: &'static dyn Host,
    files: &'a Feed,
    pub feeds: Vec<Samples>,
    state: Named,
}

impl<'a> Calls<'a> {
    /// Reads the files, once it is clear that the results can be written. `others` are the command's other inputs.
    pub fn read(host: &'static dyn Host, files: &'a Feed, others: &[&PathBuf]) -> Result<Self> {
        let written: Vec<_> = files.save.iter().chain(&files.state).map(PathBuf::as_path).collect();
        let read: Vec<_> = others.iter().copied().chain(&files.feed).collect();
        check_destinations(&written, &read)?;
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
        Ok(Self { host, files, feeds, state: state.transpose()?.unwrap_or_default() })
    }

    /// Nothing is written unless every call succeeds.
    pub fn make(self, callee: &mut impl Callee) -> Result<()> {
        callee.set_state(&self.state)?;
        let mut results = self.feeds.into_iter().map(|feed| callee.call(feed)).collect::<Result<Vec<_>>>()?;
        if self.files.state.is_some() {
            results.push(callee.get_state(self.host)?);
        }
        interrupt::finish_first();
        let paths = self.files.save.iter().chain(&self.files.state);
        paths.zip(results).try_for_each(|(path, tensors)| tensor_files::save(path, &tensors))
    }
}
