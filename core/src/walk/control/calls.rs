//! Calls of methods and functions, which a converter may take over whole.

use tch2trt_network::Origin;
use tch2trt_network::converter::{Args, Converter};

use super::blocks::Frame;
use crate::frontend::{Schema, Type, TypeKind};
use crate::host::{self, Data};
use crate::walk::Walk;
use crate::walk::operators::arguments::{arg, call_args};
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::{Content, TensorRef, Value};

impl Walk<'_> {
    /// Calls a method of the object that `arguments` starts with.
    pub(crate) fn call_method(&mut self, name: &str, arguments: Vec<Value>) -> Result<Vec<Value>> {
        match arguments.first() {
            Some(Value::Object(object)) => {
                self.calls.enter_method(object);
                let results = self.call(&format!("{}.{name}", object.class), arguments);
                self.calls.leave_method();
                results
            }
            Some(Value::Unknown) | None => Ok(vec![Value::Unknown]),
            Some(other) => Err(Stop::unsupported(format!("it calls `{name}` on {}", other.describe()))),
        }
    }

    /// Calls a function, through its converter if it has one that accepts the call.
    pub(crate) fn call(&mut self, function: &str, arguments: Vec<Value>) -> Result<Vec<Value>> {
        let body = self.module.function(function).map_err(|error| Stop::unsupported(error.to_string()))?;
        if let Some(converter) =
            self.builder.call_converter(function).filter(|_| !arguments.iter().any(Value::has_unknown_part))
        {
            let source =
                body.nodes.iter().find_map(|node| node.source.as_ref()).map(|source| source.line.clone());
            self.builder.enter(Origin::new(converter.op(), self.calls.module(), source));
            if let Some(result) = self.convert_call(converter, function, &arguments)? {
                return Ok(vec![result]);
            }
        }

        self.block(&body, arguments, &mut Frame::new())
    }

    /// Gives a whole call to its converter. The result is `None` if the converter declines.
    fn convert_call(
        &mut self,
        converter: &'static Converter,
        function: &str,
        arguments: &[Value],
    ) -> Result<Option<Value>> {
        let schema = self.module.signature(function)?;
        self.refresh_all(arguments)?;
        let args = call_args(&mut self.builder, converter, &schema, arguments)?;
        let outputs = match self.builder.run_converter(converter, &args) {
            Err(tch2trt_network::Error::Declined(reason)) => {
                log::debug!("{} is converted operator by operator, because {reason}", self.builder.origin());
                return Ok(None);
            }
            outcome => outcome?,
        };
        let sample = self.sampler.call(self.module, function, arguments, self.builder.origin());
        let mut samples = sample.iter().flat_map(Data::tensors).map(host::Tensor::copy);
        let mut results = Vec::new();
        for output in outputs.into_vec() {
            results.push(match output {
                Some(x) => Value::Tensor(TensorRef::new(
                    Content::of_tensor(self.module.host, x)?,
                    samples.next().transpose()?,
                )),
                None => Value::None,
            });
        }
        self.sampler.record(&results, self.builder.origin())?;
        if let [Value::Tensor(only)] = &results[..]
            && let Content::Network(x) = only.content()
            && x.size(0).depends_on_data()
        {
            self.builder.note_shortenable(&x, converter, args);
        }
        declared_result(&schema.results[0].ty, results).map(Some)
    }

    /// Gives its converter a call that a recorded program has whole, and of which it has no body.
    pub(crate) fn recorded_call(
        &mut self,
        function: &str,
        names: &[Data],
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let converter = self.builder.call_converter(function).ok_or(Stop::Unsupported(Default::default()))?;
        if arguments.iter().any(Value::has_unknown_part) {
            return Ok(Vec::new());
        }
        self.refresh_all(arguments)?;
        let mut args = Args::new(converter.op());
        for (name, value) in names.iter().filter_map(|name| name.clone().into_string()).zip(arguments) {
            args.push(&name, arg(&mut self.builder, value)?, name.contains('.'));
        }
        let Some(Some(result)) = self.builder.run_converter(converter, &args)?.into_vec().pop() else {
            return Ok(Vec::new());
        };
        if result.size(0).depends_on_data() {
            self.builder.note_shortenable(&result, converter, args);
        }
        Ok(vec![Value::of_content(Content::of_tensor(self.module.host, result)?)])
    }

    /// The inputs of `x[:n]`, with an `x` that may stop after `n` rows if its converter reads `most_rows`.
    pub(crate) fn shortened(&mut self, schema: &Schema, inputs: &[Value]) -> Option<Vec<Value>> {
        let ("aten::slice", [Value::Tensor(whole), dim, start, end, _]) = (&*schema.name, inputs) else {
            return None;
        };
        let Content::Network(x) = whole.content() else { return None };
        let rows = end.int()?;
        let is_from_first = matches!(start, Value::None) || start.int() == Some(0);
        if dim.int() != Some(0) || !is_from_first || rows < 1 {
            return None;
        }
        let shorter = self.builder.shorten(&x, rows)?;
        let sample = whole.slot().sample.clone();
        let shorter = [Value::Tensor(TensorRef::new(Content::Network(shorter), sample))];
        self.sampler.learn_counts(&shorter);
        Some([&shorter, &inputs[1..]].concat())
    }
}

/// The tensors that a converter made, as the one value that the function returns.
fn declared_result(wanted: &Type, mut results: Vec<Value>) -> Result<Value> {
    Ok(match (wanted.kind, results.len()) {
        (TypeKind::List, _) => Value::list(results),
        (TypeKind::Tuple, count) if count == wanted.contained.len() => Value::Tuple(results.into()),
        (TypeKind::Tensor | TypeKind::Union, 1) => results.remove(0),
        (_, count) => {
            return Err(Stop::Invalid(format!("its converter made {count} tensors for a {}", wanted.text)));
        }
    })
}
