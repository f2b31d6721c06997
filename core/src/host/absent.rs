//! A host that refuses everything, for tests of what must need no arithmetic.

use std::path::Path;

use tch2trt_network::Weights;

use super::{Data, Extension, Host, Mode, Result, Script, Tensor};

pub(crate) struct Absent;

fn refuse<T>() -> Result<T> {
    Err("there is no host".into())
}

impl Host for Absent {
    fn version(&self) -> String {
        "none".into()
    }

    fn schema(&self, _: &str, _: &str) -> Result<Option<Data>> {
        refuse()
    }

    fn call(&self, _: &str, _: &str, _: &[Data], _: usize) -> Result<Vec<Data>> {
        refuse()
    }

    fn tensor(&self, _: &Weights) -> Result<Tensor> {
        refuse()
    }

    fn load_script(&self, _: &Path, _: Option<usize>) -> Result<Box<dyn Script>> {
        refuse()
    }

    fn extend(&self, _: Extension<'_>) -> Result<()> {
        refuse()
    }

    fn within(&self, _: Mode, _: &mut dyn FnMut()) -> Result<bool> {
        refuse()
    }

    fn enable_cuda(&self) -> bool {
        false
    }

    fn current_stream(&self, _: usize) -> Result<usize> {
        refuse()
    }
}
