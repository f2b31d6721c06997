//! Calibration data as batches that the network takes, one at a time.

use std::fs;
use std::path::{Path, PathBuf};

use tch2trt_network::program::{CallRules, Interface, TensorSpec, check_inputs};
use tch2trt_network::{DType, Network};

use crate::calls::{Caller, Named, describe};
use crate::host::{Host, Tensor};
use crate::options::CalibrationData;
use crate::samples::Samples;
use crate::state::CarriedState;
use crate::{Error, Result, eval, tensor_files};

/// A batch has this many rows, if the network lets it.
const ROWS: i64 = 16;
const EXTENSIONS: [&str; 3] = ["safetensors", "npz", "npy"];

/// The values of one call, and what they are called in messages.
type Item = (String, Result<Samples>);

/// Turns items of any number of rows into the inputs of runs.
pub(super) struct Batches<'a> {
    host: &'static dyn Host,
    interface: &'a Interface,
    /// The inputs that a caller gives.
    specs: Vec<TensorSpec>,
    /// The fewest and the most rows of a batch, if all those inputs lead with one.
    rows: Option<(i64, i64)>,
    /// Rows that were too few for a batch, and the item that they came from.
    left_over: Option<(String, Named)>,
}

impl<'a> Batches<'a> {
    pub(super) fn new(host: &'static dyn Host, network: &Network, interface: &'a Interface) -> Self {
        let count =
            network.inputs().len() - interface.state.len() - interface.weights.len() - interface.noise.len();
        let ports = &network.inputs()[..count];
        let leading: Option<Vec<_>> =
            ports.iter().map(|port| Some(port.tensor.shape().first()?.bounds())).collect();
        let rows = leading
            .filter(|all| all.windows(2).all(|pair| pair[0] == pair[1]))
            .and_then(|all| all.first().copied());
        let specs = ports.iter().map(TensorSpec::from).collect();
        Self {
            host,
            interface,
            specs,
            rows: rows.map(|(least, most)| (least.max(1), most.max(1))),
            left_over: None,
        }
    }

    /// Gives `take` all the network's inputs for each batch. `progress` is told how many items are done, and of how many.
    pub(super) fn for_each(
        mut self,
        data: &[CalibrationData],
        progress: &dyn Fn(usize, Option<usize>),
        mut take: impl FnMut(Vec<Tensor>) -> Result<()>,
    ) -> Result<()> {
        let sources = data.iter().map(|source| items(self.host, source)).collect::<Result<Vec<_>>>()?;
        let total = sources.iter().map(|items| items.size_hint().1).sum();
        let mut batches = 0;
        for (done, (name, item)) in sources.into_iter().flatten().enumerate() {
            progress(done, total);
            let in_item = |error| match error {
                Error::Inputs(why) if why.contains(&name) => Error::Inputs(why),
                Error::Inputs(_) | Error::Check(_) | Error::Plugin(_) | Error::Operator { .. } => {
                    Error::Inputs(format!("cannot calibrate on {name}: {error}"))
                }
                other => other,
            };
            for batch in item.and_then(|samples| self.split(&name, samples)).map_err(in_item)? {
                self.completed(batch).and_then(&mut take).map_err(in_item)?;
                batches += 1;
            }
        }
        match self.left_over {
            _ if batches > 0 => Ok(()),
            Some((name, _)) => Err(Error::Inputs(format!(
                "cannot calibrate on {name}: it has too few rows for one batch of `{}`, which is {}",
                self.specs[0].name, self.specs[0]
            ))),
            None => Err(Error::Inputs("the calibration data is empty".into())),
        }
    }

    fn split(&mut self, name: &str, samples: Samples) -> Result<Vec<Named>> {
        let mut inputs = self.checked(samples)?;
        let Some((least, most)) = self.rows else { return Ok(vec![inputs]) };
        let count = |inputs: &Named| inputs[0].1.size()[0];
        if let Some((other, x)) = inputs.iter().find(|(_, x)| x.size()[0] != count(&inputs)) {
            return Err(Error::Inputs(format!(
                "`{other}` is {x}, and `{}` has {} rows",
                inputs[0].0,
                count(&inputs)
            )));
        }
        if let Some((_, earlier)) = self.left_over.take()
            && earlier.iter().zip(&inputs).all(|((_, a), (_, b))| a.size()[1..] == b.size()[1..])
        {
            for ((_, x), (_, before)) in inputs.iter_mut().zip(earlier) {
                *x = Tensor::cat(&[before, x.clone()], 0)?;
            }
        }
        let size = ROWS.clamp(least, most);
        let mut batches = Vec::new();
        for start in (0..count(&inputs)).step_by(size as usize) {
            let rows = |(name, x): &(String, Tensor)| {
                Ok((name.clone(), x.slice(0, Some(start), Some(start + size), 1)?))
            };
            batches.push(inputs.iter().map(rows).collect::<Result<Named>>()?);
        }
        self.left_over = batches.pop_if(|last| count(last) < least).map(|rows| (name.to_owned(), rows));
        Ok(batches)
    }

    /// An item's tensors in order, once all but the number of their rows is known to fit. A label that follows the
    /// arguments is left out, and a single row may come without its axis.
    fn checked(&self, mut samples: Samples) -> Result<Named> {
        if let Samples::InOrder(values) = &mut samples {
            values.truncate(self.interface.arguments.len());
        }
        let mut inputs =
            crate::inputs::order(self.host, &self.interface.arguments, &CallRules::default(), samples)?;
        let mut specs = self.specs.clone();
        for ((name, x), spec) in inputs.iter_mut().zip(&mut specs) {
            *x = eval::across_port(&x.as_network_holds()?.detach()?.to_cpu()?.contiguous()?, spec.dtype)?;
            if x.numel() == 0 {
                return Err(Error::Inputs(format!("`{name}` is empty")));
            }
            if x.dtype().is_some_and(DType::is_float) && !x.isfinite()?.all()?.is_nonzero()? {
                return Err(Error::Inputs(format!("`{name}` holds NaN or infinity")));
            }
            if self.rows.is_some() && x.dim() + 1 == spec.shape.len() {
                *x = x.reshape(&[&[1], &x.size()[..]].concat())?;
            }
            if let (Some(_), Some(rows)) = (self.rows, x.size().first()) {
                spec.shape[0] = tch2trt_network::program::Size::Fixed(*rows);
            }
        }
        check_inputs(&specs, &describe(&inputs)?)?;
        Ok(inputs)
    }

    /// A batch with the state at its first value, and with noise.
    fn completed(&self, batch: Named) -> Result<Vec<Tensor>> {
        let caller = Caller::new(self.host, self.interface);
        caller.with_state(caller.inputs_for(Samples::Named(batch))?, &CarriedState::new(self.interface))
    }
}

fn items(host: &'static dyn Host, data: &CalibrationData) -> Result<Box<dyn Iterator<Item = Item>>> {
    Ok(match data {
        CalibrationData::Files(path) => Box::new(files_in(path)?.into_iter().map(move |file| {
            (file.display().to_string(), tensor_files::load(host, &file).map(Samples::Named))
        })),
        CalibrationData::Stream(open) => Box::new(
            open().enumerate().map(|(index, item)| (format!("item {index} of the calibration data"), item)),
        ),
    })
}

/// The files of samples in a folder, by name, or else `path` itself. Hidden files are passed over.
fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        entries.map_err(|error| Error::Inputs(format!("cannot read {}: {error}", path.display())))?;
    files.retain(|file| {
        let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden
            && file
                .extension()
                .is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
    });
    files.sort();
    if files.is_empty() {
        return Err(Error::Inputs(format!(
            "{} holds no .safetensors, .npz or .npy file to calibrate on",
            path.display()
        )));
    }
    Ok(files)
}
