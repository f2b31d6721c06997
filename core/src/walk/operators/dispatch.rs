//! What happens to each operator: answered by the walk, folded by libtorch, or given to its converter.

use std::rc::Rc;

use crate::frontend::Operator;
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::stop::Result;
use crate::walk::values::schemas::{makes_tensors, written_tensor};
use crate::walk::values::value::Value;
use crate::walk::values::{aliases, containers};

impl Walk<'_> {
    pub(crate) fn operator(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Result<Vec<Value>> {
        if let Some(result) = self.on_containers(operator, inputs)? {
            return Ok(vec![result]);
        }
        inputs.iter().try_for_each(Value::check_present)?;
        self.refresh_all(inputs)?;
        if let Some(result) = self.on_shapes_and_numbers(operator, inputs)? {
            return Ok(vec![result]);
        }
        self.check_strides(&operator.schema, inputs).or_else(|stop| self.survive(stop, inputs))?;
        match written_tensor(&operator.schema, inputs)? {
            Some(target) => Ok(vec![self.in_place(operator, target, inputs)?]),
            None => self.out_of_place(operator, inputs),
        }
    }

    /// The result of an operator on a list, a dict or a nested tensor, or `None` for any other.
    fn on_containers(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Result<Option<Value>> {
        let schema = &operator.schema;
        if let ("aten::__is__" | "aten::__isnot__", [Value::Tensor(_), Value::Tensor(_)]) =
            (&*schema.name, inputs)
        {
            self.compares_tensors = true;
        }
        if let Some(result) = self.on_growing_list(&schema.name, inputs)? {
            return Ok(Some(result));
        }
        if let Some(result) = self.on_nested(operator, inputs)? {
            return Ok(Some(result));
        }
        if schema.arguments.first().is_some_and(|first| first.is_written) {
            let (born, path, action) = match inputs.first() {
                Some(Value::List(list)) => (list.born, &list.path, "changes a list"),
                Some(Value::Dict(dict)) => (dict.born, &dict.path, "changes a dict"),
                _ => return containers::apply(&schema.name, inputs),
            };
            self.regions.check_is_local(born, action)?;
            path.iter().for_each(|path| self.states.note_change(path, self.builder.origin()));
        }
        containers::apply(&schema.name, inputs)
    }

    /// The answer to a question about a tensor, or the result of Python's arithmetic, where an input is known only
    /// at run time. Anything else gives `None`.
    fn on_shapes_and_numbers(&mut self, operator: &Operator, inputs: &[Value]) -> Result<Option<Value>> {
        if inputs.iter().all(|input| input.known().is_some()) {
            return Ok(None);
        }
        if let Some(answer) = self.query(operator, inputs)? {
            return Ok(Some(answer));
        }
        if makes_tensors(&operator.schema) {
            return Ok(None);
        }
        let name = operator.schema.name.rsplit(':').next().unwrap_or_default();
        let Some(number) = self.arithmetic_on_data(name, inputs)? else {
            return self.arithmetic(name, inputs);
        };
        let samples = self.sampler.run(operator, inputs, self.builder.origin());
        let sample = samples.and_then(|mut results| results.pop()?.into_scalar());
        Ok(Some(Value::Number(number, sample)))
    }

    /// Computes an operator that writes to nothing, and finds out which of its results are views.
    fn out_of_place(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Result<Vec<Value>> {
        let (results, samples) = self.compute_with_samples(operator, inputs)?;
        let samples: Vec<_> = samples.iter().flat_map(Data::tensors).collect();
        let results = aliases::link_views(operator, inputs, &results, &samples)?;
        self.sampler.record(&results, self.builder.origin())?;
        Ok(results)
    }

    /// The operator's results, and libtorch's if it runs on the samples. After an obstacle, the results are new
    /// inputs of the types that libtorch gave, so that the walk can go on.
    pub(crate) fn compute_with_samples(
        &mut self,
        operator: &Operator,
        inputs: &[Value],
    ) -> Result<(Vec<Value>, Vec<Data>)> {
        let samples = self.sampler.run(operator, inputs, self.builder.origin()).unwrap_or_default();
        let shortened = self.shortened(&operator.schema, inputs);
        let results = match self.compute(operator, shortened.as_deref().unwrap_or(inputs)) {
            Ok(results) => results,
            Err(stop) => {
                self.survive(stop, inputs)?;
                samples.iter().map(|sample| self.builder.stand_in(sample)).collect()
            }
        };
        Ok((results, samples))
    }

    /// Walks an operator as if the model had called it, so that the result has its sample.
    pub(crate) fn call_aten(&mut self, name: &str, overload: &str, inputs: &[Value]) -> Result<Value> {
        let operator = Operator::find(self.module.host, &format!("aten::{name}"), overload)?;
        self.only_result(&operator, inputs)
    }

    pub(crate) fn only_result(&mut self, operator: &Rc<Operator>, inputs: &[Value]) -> Result<Value> {
        Ok(self.operator(operator, inputs)?.pop().unwrap_or(Value::Unknown))
    }
}
