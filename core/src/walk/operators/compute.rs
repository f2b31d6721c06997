//! The functional form of an operator: folded by libtorch, or given to its converter.

use tch2trt_network::converter::{Arg, Converter};
use tch2trt_network::{DType, Error as NetworkError, Tensor};

use super::arguments::operator_args;
use super::complex::joined;
use super::doubles::gives_doubles;
use super::folding::{fold, fold_if_small};
use crate::frontend::{Operator, Schema, TypeKind};
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::stop::{Refusal, Result, Stop};
use crate::walk::values::schemas::{makes_tensors, written_tensor};
use crate::walk::values::value::{Content, Placeholder, Value};

impl Walk<'_> {
    /// The results of the operator's functional form, as new tensors that alias nothing.
    pub(crate) fn compute(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Vec<Value>> {
        let schema = &operator.schema;
        if schema.is_random && self.builder.operator_converter(schema).is_none() {
            return Ok(vec![self.draw(operator, inputs)?]);
        }
        if operator.has_side_effects() {
            return Err(Stop::unsupported("it has side effects, and an engine has none"));
        }
        let known = inputs.iter().map(Value::known).collect::<Option<Vec<_>>>();
        match known {
            Some(known) if operator.can_be_folded() => self.fold_or_convert(operator, inputs, &known),
            _ => self.convert_with_counts(operator, inputs),
        }
    }

    /// Computes an operator that the model did not call, so its result has no sample and aliases nothing.
    /// Arguments that are left off take their defaults.
    pub(crate) fn aten(&mut self, name: &str, overload: &str, inputs: &[Value]) -> Result<Value> {
        let operator = Operator::find(self.module.host, &format!("aten::{name}"), overload)?;
        let defaults = operator.schema.arguments.iter().skip(inputs.len());
        let defaults = defaults
            .map(|rest| Value::of(rest.default.as_ref().unwrap_or(&Data::None), &mut |_| Value::None));
        let inputs: Vec<_> = inputs.iter().cloned().chain(defaults).collect();
        Ok(self.compute(&operator, &inputs)?.pop().unwrap_or(Value::Unknown))
    }

    /// What is much larger than its inputs is a fill or a broadcast, which the engine is better off making.
    fn fold_or_convert(
        &mut self,
        operator: &Operator,
        inputs: &[Value],
        known: &[Data],
    ) -> Result<Vec<Value>> {
        if let Some(results) = fold_if_small(&mut self.budget, operator, known, self.builder.origin())? {
            return Ok(results);
        }
        self.convert(operator, inputs)
            .or_else(|_| fold(&mut self.budget, operator, known, self.builder.origin()))
    }

    /// A converter that refuses numbers which depend on the data is tried again with counts in their place.
    fn convert_with_counts(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Vec<Value>> {
        match self.convert(operator, inputs) {
            Err(Stop::Unsupported(Refusal { reason: Some(_), .. }))
                if let Some(counted) = self.with_counts(operator, inputs)? =>
            {
                self.convert(operator, &counted)
            }
            outcome => outcome,
        }
    }

    fn convert(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Vec<Value>> {
        let schema = &operator.schema;
        if makes_tensors(schema)
            && let Some(size) = self.size_arithmetic(schema, inputs)?
        {
            return Ok(vec![Value::of_content(size)]);
        }
        if let Some(results) = self.on_parts(operator, inputs)? {
            return Ok(results);
        }
        let converter = self.usable_converter(operator, inputs)?;
        let mut args = operator_args(&mut self.builder, schema, inputs)?;
        if self.resizes_channels_last(schema, inputs)? {
            args.push("channels_last", Arg::Bool(true), false);
        }
        let outputs = match self.builder.run_converter(converter, &args) {
            Err(NetworkError::Unbounded) => {
                let capacity = self.capacity_from_samples(operator, inputs)?;
                self.builder.run_converter_within(Some(capacity), converter, &args)?
            }
            outcome => outcome?,
        };
        let is_complex = outputs.is_complex();
        let mut outputs = outputs.into_vec();
        if let (Some(target), [Some(result)]) = (written_tensor(schema, inputs)?, &mut outputs[..])
            && let Some(ty) = target.content().ty()
        {
            let dtype = if ty.dtype == DType::F64 { DType::F32 } else { ty.dtype };
            *result = self.builder.context().cast(&*result, dtype)?;
        }
        let is_double = gives_doubles(schema, inputs);
        if is_double {
            self.check_integers_fit(schema, inputs)?;
        }
        let results = outputs.into_iter().map(|output| self.result_value(output, is_double));
        let results = results.collect::<Result<Vec<_>>>()?;
        match &results[..] {
            [real, imaginary] if is_complex => Ok(vec![joined(real, imaginary)]),
            _ => self.declared_results(schema, results),
        }
    }

    fn result_value(&mut self, output: Option<Tensor>, is_double: bool) -> Result<Value> {
        Ok(match output {
            Some(tensor) if is_double && tensor.dtype() == DType::F32 => {
                self.builder.note_narrowed_tensor();
                Value::of_content(Content::Narrowed(tensor))
            }
            Some(tensor) => Value::of_content(Content::of_tensor(self.module.host, tensor)?),
            None => Value::None,
        })
    }

    /// The operator's converter, or the reason why none can take these inputs.
    fn usable_converter(&self, operator: &Operator, inputs: &[Value]) -> Result<&'static Converter> {
        let schema = &operator.schema;
        if operator.is_only_declared() && schema.arguments.is_empty() {
            return Err(Stop::unsupported(crate::Obstacle::NOT_LOADED));
        }
        let has_unknown_input = inputs.iter().any(Value::has_unknown_part);
        // With its inputs known, the walk itself might have dealt with an operator that makes no tensor.
        let needs_converter = makes_tensors(schema) && schema.name != "prim::NumToTensor";
        let for_complex =
            inputs.iter().any(Value::is_complex).then(|| self.builder.complex_converter(schema));
        match for_complex.flatten().or_else(|| self.builder.operator_converter(schema)) {
            None if needs_converter || !has_unknown_input => Err(Stop::Unsupported(Refusal::default())),
            Some(converter) if !has_unknown_input && makes_tensors(schema) => Ok(converter),
            Some(_) if !has_unknown_input => {
                Err(Stop::unsupported("it computes with a number that depends on the data"))
            }
            _ => Err(Stop::Invalid("an input is unknown".into())),
        }
    }

    /// A converter's outputs as the results that the schema declares.
    fn declared_results(&self, schema: &Schema, mut results: Vec<Value>) -> Result<Vec<Value>> {
        if matches!(&schema.results[..], [only] if only.ty.kind == TypeKind::List) {
            return Ok(vec![Value::list(results)]);
        }
        let declared = schema.results.len();
        if results.len() > declared {
            return Err(Stop::Invalid(format!("its converter made {} results of {declared}", results.len())));
        }
        for index in results.len()..declared {
            results.push(Placeholder::Omitted(index, self.builder.origin().clone()).into());
        }
        Ok(results)
    }
}
