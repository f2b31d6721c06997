//! The inputs that stand for the model's swappable weights. Their samples are the model's own values.

use tch2trt_network::program::Swappable;
use wildmatch::WildMatch;

use super::{Input, Inputs, Source};
use crate::frontend::{Module, attributes};
use crate::host::{self, Tensor};
use crate::{Error, Result};

/// A parameter that becomes an input.
pub(crate) struct Chosen {
    pub(crate) input: String,
    /// The path that matched, and then those of any parameters that are tied to it.
    pub(crate) paths: Vec<String>,
    pub(crate) value: Tensor,
}

/// The parameters of `module` that match one of `patterns`.
pub(crate) fn choose(module: &Module, patterns: &[String]) -> Result<Vec<Chosen>> {
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    let all = attributes::tensors(&module.root);
    let parameters: Vec<_> =
        all.iter().filter(|(path, x)| x.is_floating_point() && !module.is_buffer(path)).collect();
    let patterns: Vec<_> = patterns.iter().map(|pattern| WildMatch::new(pattern)).collect();
    if let Some(idle) =
        patterns.iter().find(|pattern| parameters.iter().all(|(path, _)| !pattern.matches(path)))
    {
        let hint = parameters.first().map(|(path, _)| format!("; their names are like `{path}`"));
        return Err(Error::Inputs(format!(
            "`{idle}` matches none of the model's parameters, so nothing would be swappable{}",
            hint.unwrap_or_default()
        )));
    }
    let mut chosen = Vec::<Chosen>::new();
    for (path, x) in
        parameters.iter().filter(|(path, _)| patterns.iter().any(|pattern| pattern.matches(path)))
    {
        if chosen.iter().any(|earlier| earlier.paths.contains(path)) {
            continue;
        }
        let mut paths = vec![path.clone()];
        for (other, y) in all.iter().filter(|(other, y)| other != path && x.overlaps(y)) {
            if !x.is_same_view(y) {
                return Err(Error::Inputs(format!(
                    "`{path}` cannot be swappable, because it shares part of its memory with `{other}`"
                )));
            }
            paths.push(other.clone());
        }
        chosen.push(Chosen { input: format!("weight.{path}"), paths, value: x.detach()?.contiguous()? });
    }
    Ok(chosen)
}

impl Input {
    /// Whether a runtime holds it, so that a caller does not pass it.
    pub(crate) fn is_held(&self) -> bool {
        self.is_state() || self.source == Source::Swappable
    }
}

impl Inputs {
    pub(crate) fn add_swappable(&mut self, chosen: &[Chosen]) {
        for Chosen { input, paths, value } in chosen {
            let added =
                value.ty().map(|ty| Input::new(input, &paths[0], ty, value.clone(), Source::Swappable));
            self.tensors.extend(added);
        }
    }

    /// What a program says of the swappable weights.
    pub(crate) fn swappable(&self) -> Result<Vec<Swappable>> {
        let describe = |input: &Input| {
            Ok(Swappable::new(
                &input.path,
                &input.name,
                &input.sample.to_weights().map_err(host::Error::from)?,
            ))
        };
        self.tensors.iter().filter(|input| input.source == Source::Swappable).map(describe).collect()
    }
}
