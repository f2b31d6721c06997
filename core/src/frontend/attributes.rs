//! The attributes of a model by their paths, such as `encoder.history` or `lstm.state.0`.

use crate::host::{self, Data, Script, Tensor};

/// The values of some of a model's tensors and numbers, by their paths.
pub(crate) type StateValues = Vec<(String, Data)>;

/// The path of `name` within what is at `path`.
pub(crate) fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

/// A dict's key as a part of a path.
pub(crate) fn key_name(key: &Data) -> String {
    match key {
        Data::Str(text) => text.clone(),
        Data::Int(number) => number.to_string(),
        other => format!("{other:?}"),
    }
}

/// All that is neither an object nor a container within `data`, which is at `path`, in order.
pub(crate) fn leaves<'a>(data: &'a Data, path: &str) -> Vec<(String, &'a Data)> {
    let parts: Vec<_> = match data {
        Data::Object(_, attributes) => attributes.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Data::List(items) | Data::Tuple(items) => (0..).map(|at: usize| at.to_string()).zip(items).collect(),
        Data::Dict(entries) => entries.iter().map(|(key, value)| (key_name(key), value)).collect(),
        leaf => return vec![(path.to_owned(), leaf)],
    };
    parts.into_iter().flat_map(|(name, part)| leaves(part, &join(path, &name))).collect()
}

/// The tensors of a model, by their paths.
pub(crate) fn tensors(root: &Data) -> Vec<(String, &Tensor)> {
    leaves(root, "").into_iter().filter_map(|(path, leaf)| Some((path, leaf.as_tensor()?))).collect()
}

/// `data`, which is at `path`, with `values` in place of its own.
pub(super) fn replaced(data: &Data, path: &str, values: &StateValues) -> Data {
    let part = |name: &str, part: &Data| replaced(part, &join(path, name), values);
    let numbered =
        |items: &[Data]| items.iter().enumerate().map(|(at, item)| part(&at.to_string(), item)).collect();
    match data {
        Data::Object(class, attributes) => {
            let attributes = attributes.iter().map(|(name, value)| (name.clone(), part(name, value)));
            Data::Object(class.clone(), attributes.collect())
        }
        Data::List(items) => Data::List(numbered(items)),
        Data::Tuple(items) => Data::Tuple(numbered(items)),
        Data::Dict(entries) => Data::Dict(
            entries.iter().map(|(key, value)| (key.clone(), part(&key_name(key), value))).collect(),
        ),
        leaf => values.iter().find(|(own, _)| own == path).map_or(leaf, |(_, value)| value).clone(),
    }
}

/// Gives PyTorch's own module `values`. `object` is its part at `path`, as it was when it was loaded.
pub(super) fn write(
    script: &dyn Script,
    object: &Data,
    path: &str,
    values: &StateValues,
) -> host::Result<()> {
    let Data::Object(_, attributes) = object else { return Ok(()) };
    for (name, attribute) in attributes {
        let own = join(path, name);
        if !values.iter().any(|(path, _)| is_within(path, &own)) {
            continue;
        }
        match attribute {
            Data::Object(..) => write(script, attribute, &own, values)?,
            _ => script.set_attribute(path, name, &replaced(attribute, &own, values))?,
        }
    }
    Ok(())
}

/// Replaces each of `values` by what `root` has at its path.
pub(super) fn read(root: &Data, values: &mut StateValues) {
    for (path, leaf) in leaves(root, "") {
        if let Some((_, value)) = values.iter_mut().find(|(own, _)| *own == path) {
            *value = leaf.clone();
        }
    }
}

/// Whether `path` is `outer` or leads into it.
pub(crate) fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// A tensor as it is, and a number as a tensor of rank 0.
pub(crate) fn as_tensor(host: &dyn host::Host, leaf: &Data) -> host::Result<Tensor> {
    match (leaf, leaf.clone().into_scalar()) {
        (Data::Tensor(tensor), _) => tensor.detach(),
        (_, Some(number)) => Tensor::from_values(host, number.dtype(), &[], [number]),
        _ => Err("a part of the model's state is neither a tensor nor a number".into()),
    }
}
