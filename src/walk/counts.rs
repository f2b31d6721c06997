//! Numbers that depend on the data, where an operator wants a size.

use tch2trt_network::{Dim, Tensor};

use super::value::Value;
use super::{Step, Walk, containers};
use crate::frontend::{Schema, Type, TypeKind};

impl Walk<'_> {
    /// `inputs` with a count for each such number, if there is any.
    pub(super) fn with_counts(&mut self, schema: &Schema, inputs: &[Value]) -> Step<Option<Vec<Value>>> {
        let named =
            |name: &str| schema.arguments.iter().zip(inputs).find(|(parameter, _)| parameter.name == name);
        let shape = inputs.first().and_then(|first| first.tensors().pop()?.content().ty()).map(|ty| ty.shape);
        let along = shape
            .zip(named("dim"))
            .and_then(|(shape, (_, dim))| Some(shape[containers::index(dim, shape.len()).ok()?].clone()));
        let (mut counted, mut any) = (inputs.to_vec(), false);
        for (parameter, input) in
            schema.arguments.iter().zip(&mut counted).filter(|(parameter, _)| takes_ints(&parameter.ty))
        {
            let is_bound =
                matches!(&*parameter.name, "start" | "end") && schema.name.starts_with("aten::slice");
            let most = along.as_ref().filter(|_| is_bound || matches!(&*parameter.name, "k" | "length"));
            let mut count = |value: &Value| match value {
                Value::Number(number, _) if number.dtype().is_integer() => {
                    any = true;
                    self.count(number.clone(), most, is_bound)
                }
                other => Ok(other.clone()),
            };
            *input = match &*input {
                Value::List(list) => Value::list(list.items().iter().map(count).collect::<Step<_>>()?),
                single => count(single)?,
            };
        }
        Ok(any.then_some(counted))
    }

    /// A slice's bound counts from the end if negative, and stops at `most`. Anything else must be within it.
    fn count(&mut self, mut number: Tensor, most: Option<&Dim>, is_bound: bool) -> Step<Value> {
        let mut ctx = self.context();
        match most {
            Some(size) if is_bound => {
                let (negative, from_end) = (ctx.less(&number, 0)?, ctx.add(&number, size)?);
                number = ctx.select(&negative, from_end, number)?;
                number = ctx.min(number, size).and_then(|number| ctx.max(number, 0))?;
            }
            Some(size) => {
                let (above, below) = (ctx.greater(&number, -1)?, ctx.less(&number, size + 1)?);
                ctx.and(above, below)
                    .and_then(|within| ctx.check(&within, "a count is out of range for its axis"))?;
            }
            None => {}
        }
        Ok(Value::Int(ctx.count(&number, most)?))
    }

    /// Reads counts off the shapes of samples.
    pub(super) fn learn_counts(&mut self, results: &[Value]) {
        for result in results.iter().flat_map(Value::tensors) {
            let (slot, Some(ty)) = (result.slot(), result.content().ty()) else { continue };
            let Some(sample) = slot.sample.as_ref().filter(|_| ty.shape.iter().any(Dim::depends_on_data))
            else {
                continue;
            };
            for (symbol, size) in
                ty.shape.iter().zip(sample.size()).filter_map(|(dim, size)| Some((dim.symbol()?, size)))
            {
                self.counts.entry(symbol.name.clone()).or_insert(size);
            }
        }
    }
}

fn takes_ints(ty: &Type) -> bool {
    ty.kind == TypeKind::Int || ty.text == "number" || ty.contained.iter().any(takes_ints)
}
