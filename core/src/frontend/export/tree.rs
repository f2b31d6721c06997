//! PyTorch's tree specifications, which say how flat inputs and outputs nest.

use serde::Deserialize;
use serde_json::Value;
use tch2trt_network::program::{Key, Structure};

use super::faults::malformed;
use super::schema::Call;
use crate::frontend::Parameter;
use crate::{Result, limits};

#[derive(Deserialize)]
struct Spec {
    /// `None` for a leaf.
    #[serde(rename = "type")]
    class: Option<String>,
    context: Value,
    children_spec: Vec<Spec>,
}

/// The positional arguments, and then the keyword ones.
pub(super) fn parameters(
    call: &Call,
    leaves: &mut dyn Iterator<Item = Result<Structure<()>>>,
) -> Result<Vec<Parameter>> {
    let both = unflatten(&call.in_spec, leaves)?;
    let Structure::Tuple(both) = both else { return Err(malformed("its inputs are not arguments")) };
    let Ok([Structure::Tuple(positional), Structure::Dict(keywords)]) = <[_; 2]>::try_from(both) else {
        return Err(malformed("its inputs are not arguments"));
    };
    let name = |position: usize| {
        call.forward_arg_names
            .iter()
            .flatten()
            .nth(position)
            .cloned()
            .unwrap_or_else(|| format!("arg{position}"))
    };
    let positional =
        positional.into_iter().enumerate().map(|(position, template)| (name(position), template));
    let all = positional.chain(keywords.into_iter().map(|(key, template)| (key.to_string(), template)));
    Ok(all.map(|(name, template)| Parameter::exported(&name, template)).collect())
}

pub(super) fn unflatten<T>(
    spec: &str,
    leaves: &mut dyn Iterator<Item = Result<Structure<T>>>,
) -> Result<Structure<T>> {
    let (_protocol, spec): (u32, Spec) = serde_json::from_str(spec).map_err(|error| {
        if error.to_string().contains("recursion limit") {
            limits::too_deep("an input or the result")
        } else {
            malformed(error)
        }
    })?;
    spec.fill(leaves)
}

impl Spec {
    fn fill<T>(&self, leaves: &mut dyn Iterator<Item = Result<Structure<T>>>) -> Result<Structure<T>> {
        let Some(class) = &self.class else {
            return leaves.next().unwrap_or_else(|| Err(malformed("its signature has too few leaves")));
        };
        let items = self.children_spec.iter().map(|child| child.fill(leaves)).collect::<Result<Vec<_>>>()?;
        Ok(match self.keys().filter(|keys| keys.len() == items.len()) {
            Some(keys) => Structure::Dict(keys.into_iter().zip(items).collect()),
            None if class.ends_with("list") => Structure::List(items),
            None => Structure::Tuple(items),
        })
    }

    /// Those of a dict, or of a class that is laid out as one: a `defaultdict`, a dataclass, or a `ModelOutput`.
    fn keys(&self) -> Option<Vec<Key>> {
        let context = self
            .context
            .as_str()
            .map_or(Some(self.context.clone()), |json| serde_json::from_str(json).ok())?;
        [&context, &context[0], &context["dict_context"]]
            .into_iter()
            .find_map(|keys| Vec::deserialize(keys).ok())
    }
}
