//! Calls of methods and functions, which a converter may take over whole.

use tch2trt_network::converter::{Arg, Args, Converter};
use tch2trt_network::{Error, Origin};

use super::arguments::is_default;
use super::control::Frame;
use super::value::{Content, TensorRef, Value};
use super::{Mode, Step, Stop, Walk};
use crate::frontend::{Data, Schema, TypeKind};

/// How far into a module's submodules its converter can read.
const DEEPEST_ATTRIBUTE: usize = 8;

impl Walk<'_> {
    /// Calls a method of the object that `arguments` starts with.
    pub(super) fn call_method(&mut self, name: &str, arguments: Vec<Value>) -> Step<Vec<Value>> {
        match arguments.first() {
            Some(Value::Object(object)) => {
                let module = object.path.clone().unwrap_or_else(|| self.scope.module.clone());
                let outer = std::mem::replace(&mut self.scope.module, module);
                // A subclass has another name, and this attribute all the same.
                let is_encoder = object.attributes.borrow().contains_key("use_nested_tensor");
                let was_in_encoder = std::mem::replace(&mut self.nesting.in_encoder, is_encoder);
                let results = self.call(&format!("{}.{name}", object.class), arguments);
                self.nesting.in_encoder = was_in_encoder;
                self.nesting.has_asked &= !is_encoder;
                self.scope.module = outer;
                results
            }
            Some(Value::Unknown) | None => Ok(vec![Value::Unknown]),
            Some(other) => Err(Stop::unsupported(format!("it calls `{name}` on {}", other.describe()))),
        }
    }

    pub(super) fn call(&mut self, function: &str, arguments: Vec<Value>) -> Step<Vec<Value>> {
        let body = self.module.function(function).map_err(Stop::unsupported)?;
        if let Some(converter) =
            self.converter_of(function).filter(|_| !arguments.iter().any(Value::has_unknown_part))
        {
            let source =
                body.nodes.iter().find_map(|node| node.source.as_ref()).map(|source| source.line.clone());
            self.enter(Origin::new(converter.op(), &*self.scope.module, source));
            if let Some(result) = self.convert_call(converter, function, &arguments)? {
                return Ok(vec![result]);
            }
        }

        self.block(&body, arguments, &mut Frame::new())
    }

    /// TorchScript prefixes Python's names, and numbers the copies of a class or a method.
    fn converter_of(&self, function: &str) -> Option<&'static Converter> {
        let parts =
            function.split('.').filter(|part| *part != "__torch__" && !part.starts_with("___torch_mangle_"));
        let name = parts.collect::<Vec<_>>().join(".");
        let class = name.trim_end_matches(|c: char| c.is_ascii_digit()).strip_suffix(".forward");
        self.registry.find(&name, "").or_else(|| self.registry.find(class?, ""))
    }

    /// The result, unless the converter declines.
    fn convert_call(
        &mut self,
        converter: &'static Converter,
        function: &str,
        arguments: &[Value],
    ) -> Step<Option<Value>> {
        let schema = self.module.signature(function).map_err(Stop::Invalid)?;
        for tensor in arguments.iter().flat_map(Value::tensors) {
            self.refresh(&tensor.slot())?;
        }
        let args = self.call_arguments(converter, &schema, arguments)?;
        let outputs = match self.run_converter(converter, &args) {
            Err(Error::Declined(reason)) => {
                log::debug!("{} is converted operator by operator, because {reason}", self.origin);
                return Ok(None);
            }
            outcome => outcome?,
        };
        let sample = self.call_on_samples(function, arguments);
        let mut samples = sample.iter().flat_map(Data::tensors).map(tch::Tensor::copy);
        let value = |output: Option<_>| {
            output.map_or(Ok(Value::None), |x| {
                Ok(Value::Tensor(TensorRef::new(Content::of_tensor(x)?, samples.next())))
            })
        };
        let mut results = outputs.into_iter().map(value).collect::<Step<Vec<_>>>()?;
        self.probe(&results);
        if let [Value::Tensor(only)] = &results[..]
            && let Content::Network(x) = only.content()
            && x.size(0).depends_on_data()
        {
            self.shortenable.insert(x.id(), (converter, args));
        }
        let wanted = &schema.results[0].ty;
        Ok(Some(match (wanted.kind, results.len()) {
            (TypeKind::List, _) => Value::list(results),
            (TypeKind::Tuple, count) if count == wanted.contained.len() => Value::Tuple(results.into()),
            (TypeKind::Tensor | TypeKind::Union, 1) => results.remove(0),
            (_, count) => {
                return Err(Stop::Invalid(format!(
                    "its converter made {count} tensors for a {}",
                    wanted.text
                )));
            }
        }))
    }

    /// The inputs of `x[:n]`, with an `x` that may stop after `n` rows if its converter reads `most_rows`.
    pub(super) fn shortened(&mut self, schema: &Schema, inputs: &[Value]) -> Option<Vec<Value>> {
        let ("aten::slice", [Value::Tensor(whole), dim, start, end, _]) = (&*schema.name, inputs) else {
            return None;
        };
        let (Content::Network(x), Some(0), Some(rows @ 1..)) = (whole.content(), dim.int(), end.int()) else {
            return None;
        };
        let from_first = matches!(start, Value::None) || start.int() == Some(0);
        let (converter, mut args) = self.shortenable.get(&x.id()).filter(|_| from_first)?.clone();
        args.push("most_rows", Arg::Int(rows.into()), false);
        let slicing = Origin::clone(&self.origin);
        self.enter(Origin::clone(&self.network.maker(&x)?.origin));
        let shorter = self.run_converter(converter, &args);
        self.enter(slicing);
        let sample = whole.slot().sample.as_ref().map(tch::Tensor::shallow_clone);
        let shorter = [Value::Tensor(TensorRef::new(Content::Network(shorter.ok()?.pop()??), sample))];
        self.learn_counts(&shorter);
        Some([&shorter, &inputs[1..]].concat())
    }

    fn call_arguments(&mut self, converter: &Converter, schema: &Schema, arguments: &[Value]) -> Step<Args> {
        let (mut args, named) = (Args::new(converter.op()), schema.arguments.iter().zip(arguments));
        for (parameter, value) in named.clone().filter(|(parameter, _)| parameter.name != "self") {
            let is_default = parameter.default.as_ref().is_some_and(|default| is_default(value, default));
            args.push(
                &parameter.name,
                self.arg(value)?,
                is_default || matches!(value, Value::Object(_) | Value::Dict(_)),
            );
        }
        named
            .into_iter()
            .for_each(|(parameter, value)| self.push_parts(&mut args, &parameter.name, value, 0));
        Ok(args)
    }

    /// A part that no layer could use is left out.
    fn push_parts(&mut self, args: &mut Args, path: &str, value: &Value, depth: usize) {
        let mut parts: Vec<(String, Value)> = match value {
            Value::Object(object) if depth < DEEPEST_ATTRIBUTE => {
                object.attributes.borrow().clone().into_iter().collect()
            }
            Value::Dict(dict) if depth < DEEPEST_ATTRIBUTE => {
                let named = |(key, item): (Value, Value)| {
                    if let Value::Str(key) = key {
                        Some((key.to_string(), item))
                    } else {
                        Some((key.int()?.to_string(), item))
                    }
                };
                dict.items().into_iter().filter_map(named).collect()
            }
            _ => Vec::new(),
        };
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, part) in parts {
            let path = format!("{path}.{name}");
            if let Ok(arg) = self.arg(&part) {
                args.push(&path, arg, true);
            }
            self.push_parts(args, &path, &part, depth + 1);
        }
    }

    fn call_on_samples(&self, function: &str, arguments: &[Value]) -> Option<Data> {
        let sample = |value: &Value| match value {
            Value::Object(object) => {
                let attribute =
                    |(name, value): (&String, &Value)| Some((name.clone(), value.sample(&self.counts)?));
                match &object.path {
                    Some(path) => Some(Data::Part(path.to_string())),
                    None => Some(Data::Object(
                        object.class.clone(),
                        object.attributes.borrow().iter().map(attribute).collect::<Option<_>>()?,
                    )),
                }
            }
            other => other.sample(&self.counts),
        };
        let samples = arguments
            .iter()
            .map(|value| sample(value).filter(|_| self.mode > Mode::Quick))
            .collect::<Option<Vec<_>>>()?;
        let result = (self.mode > Mode::Quick).then(|| self.module.call(function, &samples))?;
        result.inspect_err(|failure| log::debug!("{} fails on the samples: {failure}", self.origin)).ok()
    }
}
