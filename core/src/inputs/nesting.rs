//! From samples to the arguments of `forward`, by its signature.

use tch2trt_network::program::{Key, Structure};

use super::integers;
use crate::frontend::{Parameter, Type, TypeKind};
use crate::host::{self, Data, Host, Tensor};
use crate::{Error, Result, limits};

/// `name` with its leading position, if it has one, replaced by that argument's name.
pub(super) fn canonical<'a>(mut arguments: impl Iterator<Item = &'a str>, name: &str) -> String {
    let (head, tail) = name.split_at(name.find('.').unwrap_or(name.len()));
    let argument = head.parse().ok().and_then(|position| arguments.nth(position));
    argument.map_or_else(|| name.to_owned(), |argument| format!("{argument}{tail}"))
}

fn signature(parameters: &[Parameter]) -> String {
    let each: Vec<_> =
        parameters.iter().map(|parameter| format!("{}: {}", parameter.name, parameter.ty.text)).collect();
    format!("the model takes ({})", each.join(", "))
}

/// `integers` are the values, by path, of the dynamic integers that may be left off.
pub(super) fn from_values(
    host: &dyn Host,
    parameters: &[Parameter],
    values: &[Data],
    integers: &[(String, Tensor)],
) -> Result<Vec<Structure<Tensor>>> {
    let misfit = |problem: String| Error::Inputs(format!("{problem}; {}", signature(parameters)));
    if values.len() > parameters.len() {
        return Err(misfit(format!("there are {} samples", values.len())));
    }
    let argument = |(position, parameter): (usize, &Parameter)| {
        let Some(value) = values.get(position) else {
            return from_those_under(parameter, integers).map_err(misfit);
        };
        if value.is_deeper_than(limits::NESTING) {
            return Err(limits::too_deep(&format!("`{}`", parameter.name)));
        }
        let structure =
            value.to_structure().map_err(|what| misfit(format!("`{}` holds {what}", parameter.name)))?;
        let fitted = match &parameter.template {
            Some(template) => like(template, &integers::as_tensors(host, template, &structure)?),
            None => conformed(structure, &parameter.ty),
        };
        fitted.ok_or_else(|| misfit(format!("the sample for `{}` has another type", parameter.name)))
    };
    parameters.iter().enumerate().map(argument).collect()
}

/// `tensors` have canonical names.
pub(super) fn from_names(
    parameters: &[Parameter],
    tensors: &[(String, Tensor)],
) -> Result<Vec<Structure<Tensor>>> {
    let misfit = |problem: String| Error::Inputs(format!("{problem}; {}", signature(parameters)));
    for (index, (name, _)) in tensors.iter().enumerate() {
        if !parameters.iter().any(|parameter| below(name, &parameter.name).is_some()) {
            return Err(misfit(format!("no argument matches the name `{name}`")));
        } else if tensors[..index].iter().any(|(earlier, _)| earlier == name) {
            return Err(Error::Inputs(format!("`{name}` is given twice")));
        }
    }
    parameters.iter().map(|parameter| from_those_under(parameter, tensors).map_err(misfit)).collect()
}

fn from_those_under(
    parameter: &Parameter,
    tensors: &[(String, Tensor)],
) -> Result<Structure<Tensor>, String> {
    let all: Vec<_> = tensors.iter().map(|(name, tensor)| (&**name, tensor)).collect();
    match &under(&all, &parameter.name)[..] {
        [] => left_off(parameter),
        given if let Some(template) = &parameter.template => fill(template, &parameter.name, given),
        given => nest(&parameter.ty, &parameter.name, given),
    }
}

type Named<'a> = (&'a str, &'a Tensor);

/// The rest of `name` after `path`, if it is at or under it.
fn below<'a>(name: &'a str, path: &str) -> Option<&'a str> {
    if name == path { Some("") } else { name.strip_prefix(path)?.strip_prefix('.') }
}

fn under<'a>(tensors: &[Named<'a>], path: &str) -> Vec<Named<'a>> {
    tensors.iter().copied().filter(|(name, _)| below(name, path).is_some()).collect()
}

fn left_off(parameter: &Parameter) -> Result<Structure<Tensor>, String> {
    match &parameter.default {
        Some(default) => {
            default.to_structure().map_err(|what| format!("the default of `{}` is {what}", parameter.name))
        }
        None if let Some(template) = &parameter.template => fill(template, &parameter.name, &[]),
        None => nest(&parameter.ty, &parameter.name, &[]),
    }
}

/// `template` with the tensors of `given`, which must all be used.
fn fill(template: &Structure<()>, root: &str, given: &[Named]) -> Result<Structure<Tensor>, String> {
    let paths = template.leaves(root);
    if let Some((name, _)) = given.iter().find(|(name, _)| paths.iter().all(|(path, _)| path != name)) {
        return Err(format!("`{name}` is not one of the exported program's tensors"));
    }
    template.try_map(root, &mut |path, ()| {
        let found = given.iter().find(|(name, _)| *name == path);
        found.map(|&(_, x)| x.clone()).ok_or_else(|| format!("`{path}` needs a sample or a shape"))
    })
}

/// `template` with the tensors of `value`, which must be the same in all else.
fn like(template: &Structure<()>, value: &Structure<Tensor>) -> Option<Structure<Tensor>> {
    let mut tensors = std::collections::VecDeque::new();
    template.zip(value, &mut |(), x| tensors.push_back(x.clone()))?;
    template.try_map("", &mut |_, ()| tensors.pop_front().ok_or(())).ok()
}

/// The value of type `ty` at `path`, which must use up `given`.
fn nest(ty: &Type, path: &str, given: &[Named]) -> Result<Structure<Tensor>, String> {
    let part = |ty: &Type, step: &dyn std::fmt::Display| {
        let path = format!("{path}.{step}");
        nest(ty, &path, &under(given, &path))
    };
    // The next step of each name. A key of a dict of tensors may itself hold dots.
    let whole_keys =
        ty.kind == TypeKind::Dict && ty.contained.last().is_some_and(|ty| ty.kind == TypeKind::Tensor);
    let steps: Vec<_> = given.iter().map(|(name, _)| below(name, path).unwrap_or_default()).collect();
    let steps: Vec<_> = steps
        .iter()
        .map(|rest| if whole_keys { rest } else { rest.split('.').next().unwrap_or(rest) })
        .collect();
    let length = steps
        .iter()
        .map(|step| step.parse::<u16>().ok().map(|index| usize::from(index) + 1))
        .collect::<Option<Vec<_>>>();
    let length = length.map(|lengths| lengths.into_iter().max().unwrap_or(0));
    let failed = |error: host::Error| error.to_string();
    Ok(match (ty.kind, &ty.contained[..], given, length) {
        (TypeKind::None, _, [], _) => Structure::None,
        (TypeKind::Union, options, ..) => {
            let mut attempts: Vec<_> = options.iter().map(|option| nest(option, path, given)).collect();
            return attempts.swap_remove(attempts.iter().position(Result::is_ok).unwrap_or(0));
        }
        (_, _, [], _) => return Err(format!("`{path}` needs a sample or a shape")),
        (TypeKind::Tensor | TypeKind::Any, _, [(name, x)], _) if *name == path => {
            Structure::Tensor(Tensor::clone(x))
        }
        (TypeKind::Int | TypeKind::Float | TypeKind::Bool, _, [(name, x)], _)
            if *name == path && x.dim() == 0 && (ty.kind == TypeKind::Float || !x.is_floating_point()) =>
        {
            match ty.kind {
                TypeKind::Int => Structure::Int(x.item().map_err(failed)?.to_i64()),
                TypeKind::Float => Structure::Float(x.item().map_err(failed)?.to_f64()),
                _ => Structure::Bool(x.item().map_err(failed)?.to_f64() != 0.0),
            }
        }
        (TypeKind::List, [item], _, Some(length)) => {
            Structure::List((0..length).map(|index| part(item, &index)).collect::<Result<_, _>>()?)
        }
        (TypeKind::Tuple, items, _, Some(length)) if length <= items.len() => Structure::Tuple(
            items.iter().enumerate().map(|(index, item)| part(item, &index)).collect::<Result<_, _>>()?,
        ),
        (TypeKind::Dict, [key, item], ..) if !steps.contains(&"") => {
            let mut entries = Vec::new();
            for (index, step) in
                steps.iter().enumerate().filter(|(index, step)| !steps[..*index].contains(step))
            {
                let key = match key.kind {
                    TypeKind::Int => {
                        Key::Int(step.parse().map_err(|_| format!("the keys of `{path}` are integers"))?)
                    }
                    _ => Key::Str((*step).to_owned()),
                };
                entries.push((
                    key,
                    if whole_keys { Structure::Tensor(given[index].1.clone()) } else { part(item, step)? },
                ));
            }
            Structure::Dict(entries)
        }
        (_, _, [(name, _), ..], _) => {
            let hint = if ty.contained.is_empty() {
                String::new()
            } else {
                format!(", whose tensors have names like `{path}.0`")
            };
            return Err(format!("`{name}` does not fit `{path}`, a {}{hint}", ty.text));
        }
    })
}

/// `value` as a value of type `ty`. As in Python, a list and a tuple can stand for each other.
fn conformed(value: Structure<Tensor>, ty: &Type) -> Option<Structure<Tensor>> {
    Some(match (value, ty.kind, &ty.contained[..]) {
        (value, TypeKind::Union, options) => {
            return options.iter().find_map(|option| conformed(value.clone(), option));
        }
        (Structure::List(items) | Structure::Tuple(items), TypeKind::List, [item]) => {
            Structure::List(items.into_iter().map(|value| conformed(value, item)).collect::<Option<_>>()?)
        }
        (Structure::List(items) | Structure::Tuple(items), TypeKind::Tuple, types)
            if items.len() == types.len() =>
        {
            Structure::Tuple(
                items
                    .into_iter()
                    .zip(types)
                    .map(|(value, ty)| conformed(value, ty))
                    .collect::<Option<_>>()?,
            )
        }
        (Structure::Dict(entries), TypeKind::Dict, [_, item]) => Structure::Dict(
            entries
                .into_iter()
                .map(|(key, value)| Some((key, conformed(value, item)?)))
                .collect::<Option<_>>()?,
        ),
        (Structure::Int(value), TypeKind::Float, _) => Structure::Float(value as f64),
        (value, TypeKind::Any, _)
        | (value @ Structure::Tensor(_), TypeKind::Tensor, _)
        | (value @ Structure::None, TypeKind::None, _)
        | (value @ Structure::Bool(_), TypeKind::Bool, _)
        | (value @ Structure::Int(_), TypeKind::Int, _)
        | (value @ Structure::Float(_), TypeKind::Float, _)
        | (value @ Structure::Str(_), TypeKind::Str, _) => value,
        _ => return None,
    })
}
