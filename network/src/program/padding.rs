//! Outputs whose sizes depend on the data, and the checks that an engine makes on the data.

use serde::{Deserialize, Serialize};

use super::Error;

/// How to get from an engine's outputs to the model's. It is empty for most engines.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Padding {
    /// The axes that are padded with zeros to a capacity.
    pub counts: Vec<Count>,
    /// The output that is 0 after a good run, and otherwise the number of one of `failures`, from 1.
    pub status: Option<String>,
    /// What each status means.
    pub failures: Vec<String>,
}

/// One padded axis.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Count {
    /// The padded output.
    pub output: String,
    /// Its axis.
    pub axis: usize,
    /// The output that says how many elements along that axis are real.
    pub count: String,
}

impl Count {
    /// The count of `output` along `axis`, named `OUTPUT.count` for axis 0 and `OUTPUT.count.AXIS` for the others.
    pub fn new(output: &str, axis: usize) -> Self {
        let count = if axis == 0 { format!("{output}.count") } else { format!("{output}.count.{axis}") };
        Self { output: output.to_owned(), axis, count }
    }
}

impl Padding {
    /// Whether `name` is a count or the status, and so is not one of the model's outputs.
    pub fn is_auxiliary(&self, name: &str) -> bool {
        self.status.as_deref() == Some(name) || self.counts.iter().any(|count| count.count == name)
    }

    /// The model's outputs, from all of an engine's. It fails with [`Error::Check`] unless the status is 0.
    ///
    /// `read` gives the one integer in a tensor, and `crop` the first so many elements along an axis.
    pub fn trim<T, E: From<Error>>(
        &self,
        outputs: Vec<(String, T)>,
        read: impl Fn(&T) -> Result<i64, E>,
        crop: impl Fn(&T, usize, i64) -> Result<T, E>,
    ) -> Result<Vec<(String, T)>, E> {
        let (auxiliary, mut outputs): (Vec<_>, Vec<_>) =
            outputs.into_iter().partition(|(name, _)| self.is_auxiliary(name));
        let number = |wanted: &str| match auxiliary.iter().find(|(name, _)| name == wanted) {
            Some((_, tensor)) => read(tensor),
            None => Err(Error::Runtime(format!("the engine has no output `{wanted}`")).into()),
        };
        if let Some(status) = self.status.as_deref().map(number).transpose()?.filter(|status| *status != 0) {
            let failure = usize::try_from(status - 1).ok().and_then(|index| self.failures.get(index));
            return Err(
                Error::Check(failure.cloned().unwrap_or(format!("the engine's status is {status}"))).into()
            );
        }
        for (name, tensor) in &mut outputs {
            for Count { axis, count, .. } in self.counts.iter().filter(|count| count.output == *name) {
                *tensor = crop(tensor, *axis, number(count)?)?;
            }
        }
        Ok(outputs)
    }
}
