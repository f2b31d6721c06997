//! What happens to each operator: answered by the walk, folded by libtorch, or given to its converter.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use tch2trt_network::converter::{Arg, Args, Converter};
use tch2trt_network::{Error, Tensor};

use super::value::{Content, TensorRef, Value, stateful};
use super::{Mode, Probe, Step, Stop, Walk, containers};
use crate::frontend::{Data, Operator, Schema, TypeKind};
use crate::{limits, tensors};

/// In-place operators that change a tensor's shape and leave its memory alone.
const RESHAPE_IN_PLACE: [&str; 6] = [
    "aten::t_",
    "aten::transpose_",
    "aten::swapaxes_",
    "aten::swapdims_",
    "aten::squeeze_",
    "aten::unsqueeze_",
];

impl Walk<'_> {
    pub(super) fn operator(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Step<Vec<Value>> {
        let schema = &operator.schema;
        if let Some(result) = self.on_growing_list(&schema.name, inputs)? {
            return Ok(vec![result]);
        }
        if let Some(result) = self.on_nested(operator, inputs)? {
            return Ok(vec![result]);
        }
        match (inputs.first(), schema.arguments.first().is_some_and(|first| first.is_written)) {
            (Some(Value::List(list)), true) => self.check_is_local(list.born, "changes a list")?,
            (Some(Value::Dict(dict)), true) => self.check_is_local(dict.born, "changes a dict")?,
            _ => {}
        }
        if let Some(results) = containers::apply(&schema.name, inputs)? {
            return Ok(results);
        }
        inputs.iter().try_for_each(Value::check_present)?;
        for tensor in inputs.iter().flat_map(Value::tensors) {
            self.refresh(&tensor.slot())?;
        }
        if inputs.iter().any(|input| input.known().is_none()) {
            if let Some(answer) = self.query(operator, inputs)? {
                return Ok(vec![answer]);
            }
            let name = schema.name.rsplit(':').next().unwrap_or_default();
            if !makes_tensors(schema)
                && let Some(number) = self.arithmetic_on_data(name, inputs)?
            {
                let sample = self
                    .run_on_samples(operator, inputs)
                    .and_then(|mut results| results.pop()?.into_scalar());
                return Ok(vec![Value::Number(number, sample)]);
            }
            if !makes_tensors(schema)
                && let Some(result) = self.arithmetic(name, inputs)?
            {
                return Ok(vec![result]);
            }
        }

        if let [Value::Tensor(x), ..] = inputs
            && schema.name.starts_with("aten::as_strided")
            && x.content().constant().is_none()
        {
            self.check_is_dense(x).or_else(|stop| self.survive(stop, inputs))?;
        }
        let target = written_tensor(schema, inputs)?;
        if let Some(target) = target {
            if target.slot().base().is_state {
                return Err(stateful());
            } else if RESHAPE_IN_PLACE.contains(&&*schema.name) {
                self.check_is_local(target.slot().born, "reshapes a tensor in place")?;
                return self.reshape_in_place(schema, target, inputs);
            } else if target.slot().is_uncertain() && self.mode == Mode::Quick {
                return Err(Stop::NeedsSamples);
            }
        }
        let samples = self.run_on_samples(operator, inputs);
        let shortened = self.shortened(schema, inputs);
        let results = self.compute(operator, shortened.as_deref().unwrap_or(inputs)).or_else(|stop| {
            self.survive(stop, inputs)?;
            Step::Ok(samples.iter().flatten().map(|sample| self.stand_in(sample)).collect())
        })?;
        let samples: Vec<_> = samples.iter().flatten().flat_map(Data::tensors).collect();
        match (target, &results[..]) {
            (Some(target), results) => {
                let written = results.first().and_then(|result| result.tensors().pop());
                self.write(&target.slot(), written.map_or(Content::Unknown, |tensor| tensor.content()))?;
                self.probe(&[Value::Tensor(target.clone())]);
                Ok(vec![Value::Tensor(target.clone())])
            }
            (None, results) => {
                let results = self.link_views(operator, inputs, results, &samples);
                self.probe(&results);
                Ok(results)
            }
        }
    }

    /// As if the model had called the operator, so that the result has its sample.
    pub(super) fn call_aten(&mut self, name: &str, overload: &str, inputs: &[Value]) -> Step<Value> {
        let operator = Operator::find(&format!("aten::{name}"), overload).map_err(Stop::Invalid)?;
        self.only_result(&operator, inputs)
    }

    pub(super) fn only_result(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Step<Value> {
        Ok(self.operator(operator, inputs)?.pop().unwrap_or(Value::Unknown))
    }

    /// The results of the operator's functional form, as new tensors that alias nothing.
    pub(super) fn compute(&mut self, operator: &Operator, inputs: &[Value]) -> Step<Vec<Value>> {
        let schema = &operator.schema;
        if schema.is_random && self.registry.find(&schema.functional_name(), &schema.overload).is_none() {
            return Err(Stop::unsupported(
                "it is random; if the model is not meant to be, call `model.eval()` before saving it",
            ));
        } else if operator.has_side_effects() {
            return Err(Stop::unsupported("it has side effects, and an engine has none"));
        }
        let known = inputs.iter().map(Value::known).collect::<Option<Vec<_>>>();
        let Some(known) = known.filter(|_| operator.can_be_folded()) else {
            return match self.convert(operator, inputs) {
                Err(Stop::Unsupported(Some(_)))
                    if let Some(counted) = self.with_counts(schema, inputs)? =>
                {
                    self.convert(operator, &counted)
                }
                outcome => outcome,
            };
        };
        // What is much larger than its inputs is a fill or a broadcast, which the engine is better off making.
        match self.fold_if_small(operator, &known)? {
            Some(results) => Ok(results),
            None => self.convert(operator, inputs).or_else(|_| self.fold(operator, &known)),
        }
    }

    fn convert(&mut self, operator: &Operator, inputs: &[Value]) -> Step<Vec<Value>> {
        let schema = &operator.schema;
        if makes_tensors(schema)
            && let Some(size) = self.size_arithmetic(schema, inputs)?
        {
            return Ok(vec![Value::of_content(size)]);
        }
        let blind = inputs.iter().any(Value::has_unknown_part);
        let converter = match self.registry.find(&schema.functional_name(), &schema.overload) {
            _ if operator.is_only_declared() && schema.arguments.is_empty() => {
                return Err(Stop::unsupported(crate::report::NOT_LOADED));
            }
            // With its inputs known, the walk itself might have dealt with an operator that makes no tensor.
            None if !blind || (makes_tensors(schema) && schema.name != "prim::NumToTensor") => {
                return Err(Stop::Unsupported(None));
            }
            Some(converter) if !blind => converter,
            _ => return Err(Stop::Invalid("an input is unknown".into())),
        };
        if !makes_tensors(schema) {
            return Err(Stop::unsupported("it computes with a number that depends on the data"));
        }

        let mut args = self.arguments(schema, inputs)?;
        if self.resizes_channels_last(schema, inputs)? {
            args.push("channels_last", Arg::Bool(true), false);
        }
        let mut outputs = self.run_converter(converter, &args)?;
        if let (Some(target), [Some(result)]) = (written_tensor(schema, inputs)?, &mut outputs[..])
            && let Some(ty) = target.content().ty()
        {
            *result = self.context().cast(&*result, ty.dtype)?;
        }
        let value = |output: Option<_>| {
            output.map_or(Ok(Value::None), |t| Content::of_tensor(t).map(Value::of_content))
        };
        let results = outputs.into_iter().map(value).collect::<Step<Vec<_>>>()?;
        match &schema.results[..] {
            [only] if only.ty.kind == TypeKind::List => Ok(vec![Value::list(results)]),
            all if all.len() >= results.len() => {
                let missing = |index| {
                    Value::Missing(
                        format!("it uses result {index} of {}, which is not converted", self.origin).into(),
                    )
                };
                Ok(results.iter().cloned().chain((results.len()..all.len()).map(missing)).collect())
            }
            all => {
                Err(Stop::Invalid(format!("its converter made {} results of {}", results.len(), all.len())))
            }
        }
    }

    pub(super) fn run_converter(
        &mut self,
        converter: &Converter,
        args: &Args,
    ) -> Result<Vec<Option<Tensor>>, Error> {
        let mut ctx = self.context();
        let panicked = |_| Error::Invalid(format!("its converter, in `{}`, panicked", converter.module()));
        Ok(catch_unwind(AssertUnwindSafe(|| converter.convert(&mut ctx, args)))
            .map_err(panicked)??
            .into_vec())
    }

    fn reshape_in_place(
        &mut self,
        schema: &Schema,
        target: &TensorRef,
        inputs: &[Value],
    ) -> Step<Vec<Value>> {
        // Only samples show which other variables are this very tensor.
        if self.mode == Mode::Quick {
            return Err(Stop::NeedsSamples);
        }
        let overload = if schema.name == "aten::transpose_" { "int" } else { &schema.overload };
        let view = Operator::find(&schema.functional_name(), overload).map_err(Stop::Invalid)?;
        for reshaped in self.operator(&view, inputs)?.iter().flat_map(Value::tensors) {
            target.point_at(reshaped.slot());
        }
        Ok(vec![Value::Tensor(target.clone())])
    }

    fn run_on_samples(&self, operator: &Operator, inputs: &[Value]) -> Option<Vec<Data>> {
        let samples =
            inputs.iter().map(|input| input.sample(&self.counts).filter(|_| self.mode > Mode::Quick));
        let samples = samples
            .collect::<Option<Vec<_>>>()
            .filter(|_| self.mode > Mode::Quick && !operator.has_side_effects())?;
        let results = operator.call_within(limits::SAMPLE_BYTES as usize, &samples);
        results.inspect_err(|failure| log::debug!("{} fails on the samples: {failure:?}", self.origin)).ok()
    }

    /// A value of the type that libtorch gave for a node that we could not convert.
    fn stand_in(&mut self, sample: &Data) -> Value {
        Value::of(sample, &mut |tensor| {
            let name = format!("#{}", self.network.inputs().len());
            let input = tensors::type_of(tensor).and_then(|ty| self.network.add_input(&name, ty).ok());
            Value::of_content(input.map_or(Content::Unknown, Content::Network))
        })
    }

    /// Takes note of new results that have their samples.
    pub(super) fn probe(&mut self, results: &[Value]) {
        self.learn_counts(results);
        for result in results.iter().filter(|_| self.mode == Mode::Probing).flat_map(Value::tensors) {
            if let (Content::Network(tensor), Some(sample)) = (result.content(), &result.slot().sample) {
                self.probes.push(Probe { origin: self.origin.clone(), tensor, expected: sample.copy() });
            }
        }
    }
}

fn makes_tensors(schema: &Schema) -> bool {
    schema.results.iter().any(|result| result.ty.holds_tensors())
}

/// The tensor that an in-place or `out=` operator writes to.
fn written_tensor<'a>(schema: &Schema, inputs: &'a [Value]) -> Step<Option<&'a TensorRef>> {
    let written = schema.arguments.iter().zip(inputs).filter(|(parameter, _)| parameter.is_written);
    match &written.map(|(_, value)| value).collect::<Vec<_>>()[..] {
        [] | [Value::Unknown] => Ok(None),
        [Value::Tensor(tensor)] if schema.results.len() == 1 => Ok(Some(tensor)),
        _ if inputs.iter().any(Value::has_unknown_part) => Err(Stop::Invalid("an input is unknown".into())),
        _ => Err(Stop::unsupported("it changes a list, or several tensors, in place")),
    }
}
