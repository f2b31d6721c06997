//! What happens to each operator: answered by the walk, folded by libtorch, or given to its converter.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use tch2trt_network::converter::Context;

use super::value::{Content, TensorRef, Value, stateful};
use super::{Mode, Probe, Step, Stop, Walk, containers};
use crate::tensors;
use crate::torchscript::{Data, Operator, Schema, TypeKind};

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
                && let Some(result) = self.arithmetic(name, inputs)?
            {
                return Ok(vec![result]);
            }
        }

        let target = written_tensor(schema, inputs)?;
        if let Some(target) = target {
            if target.slot().base().is_state {
                return Err(stateful());
            } else if RESHAPE_IN_PLACE.contains(&&*schema.name) {
                return self.reshape_in_place(schema, target, inputs);
            } else if target.slot().view.is_some() && self.mode == Mode::Quick {
                return Err(Stop::NeedsSamples);
            }
        }
        let samples = self.run_on_samples(operator, inputs);
        let results = self.compute(operator, inputs).or_else(|stop| {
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

    /// The results of the operator's functional form, as new tensors that alias nothing.
    pub(super) fn compute(&mut self, operator: &Operator, inputs: &[Value]) -> Step<Vec<Value>> {
        let schema = &operator.schema;
        let known = inputs.iter().map(Value::known).collect::<Option<Vec<_>>>();
        let runnable = !schema.is_random && !operator.is_only_declared();
        if let Some(known) = known.filter(|_| runnable) {
            return fold(operator, known);
        }
        if makes_tensors(schema)
            && let Some(size) = self.size_arithmetic(schema, inputs)?
        {
            return Ok(vec![Value::of_content(size)]);
        }
        let blind = inputs.iter().any(Value::has_unknown_part);
        let converter = match self.registry.find(&schema.functional_name(), &schema.overload) {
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

        let args = self.arguments(schema, inputs)?;
        let mut ctx = Context::new(&mut self.network).preferring_plugins(self.options.plugins);
        let mut outputs = catch_unwind(AssertUnwindSafe(|| converter.convert(&mut ctx, &args)))
            .map_err(|_| Stop::Invalid(format!("its converter, in `{}`, panicked", converter.module())))??
            .into_vec();
        if let (Some(target), [Some(result)]) = (written_tensor(schema, inputs)?, &mut outputs[..])
            && let Some(ty) = target.content().ty()
        {
            *result = ctx.cast(&*result, ty.dtype)?;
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

    fn reshape_in_place(
        &mut self,
        schema: &Schema,
        target: &TensorRef,
        inputs: &[Value],
    ) -> Step<Vec<Value>> {
        let overload = if schema.name == "aten::transpose_" { "int" } else { &schema.overload };
        let view = Operator::find(&schema.functional_name(), overload).map_err(Stop::Invalid)?;
        for reshaped in self.operator(&view, inputs)?.iter().flat_map(Value::tensors) {
            target.point_at(reshaped.slot());
        }
        Ok(vec![Value::Tensor(target.clone())])
    }

    fn run_on_samples(&self, operator: &Operator, inputs: &[Value]) -> Option<Vec<Data>> {
        let samples = inputs.iter().map(|input| input.sample().filter(|_| self.mode > Mode::Quick));
        let samples = samples.collect::<Option<Vec<_>>>().filter(|_| self.mode > Mode::Quick)?;
        operator
            .call(&samples)
            .inspect_err(|message| log::debug!("{} fails on the samples: {message}", self.origin))
            .ok()
    }

    /// A value of the type that libtorch gave for a node that we could not convert.
    fn stand_in(&mut self, sample: &Data) -> Value {
        Value::of(sample, &mut |tensor| {
            let name = format!("#{}", self.network.inputs().len());
            let input = tensors::type_of(tensor).and_then(|ty| self.network.add_input(&name, ty).ok());
            Value::of_content(input.map_or(Content::Unknown, Content::Network))
        })
    }

    fn probe(&mut self, results: &[Value]) {
        for result in results.iter().filter(|_| self.mode == Mode::Probing).flat_map(Value::tensors) {
            if let (Content::Network(tensor), Some(sample)) = (result.content(), &result.slot().sample) {
                self.probes.push(Probe { origin: self.origin.clone(), tensor, expected: sample.copy() });
            }
        }
    }
}

/// Runs an operator on constants, none of which it may change.
fn fold(operator: &Operator, mut inputs: Vec<Data>) -> Step<Vec<Value>> {
    let schema = &operator.schema;
    for (_, input) in schema.arguments.iter().zip(&mut inputs).filter(|(parameter, _)| parameter.is_written) {
        if let Data::Tensor(tensor) = input {
            *tensor = tensor.copy();
        }
    }
    let results = operator.call(&inputs).map_err(Stop::Invalid)?;
    if schema.name.contains("empty") {
        // Whatever the memory held would make conversions differ from run to run.
        results
            .iter()
            .flat_map(Data::tensors)
            .try_for_each(|tensor| tensor.shallow_clone().f_zero_().map(drop))?;
    }
    Ok(results
        .iter()
        .map(|data| Value::of(data, &mut |tensor| Value::of_content(Content::known(tensor))))
        .collect())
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
