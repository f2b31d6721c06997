//! Numbers that depend on the data, where an operator wants a size.

use tch2trt_network::Error::Unbounded;
use tch2trt_network::converter::Context;
use tch2trt_network::{Dim, Point, Tensor};

use crate::frontend::{Operator, Schema, Type, TypeKind};
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::stop::Result;
use crate::walk::values::containers;
use crate::walk::values::schemas::argument;
use crate::walk::values::value::Value;

/// A capacity that is chosen from the samples is this many times what they suggest, and at least the second.
const HEADROOM: f64 = 4.0;
const LEAST_CAPACITY: u64 = 256;
/// A number's own maximum is its capacity only up to this.
const LARGEST_BOUND: f64 = (1 << 16) as f64;

impl Walk<'_> {
    /// Gives `inputs` with a count in place of each such number, or `None` if there is none.
    pub(super) fn with_counts(
        &mut self,
        operator: &Operator,
        inputs: &[Value],
    ) -> Result<Option<Vec<Value>>> {
        let counted = match with_counts(&mut self.builder.context(), &operator.schema, inputs) {
            // In a file the number may be an integer input, which is frozen unless it has a bound.
            Err(Unbounded) if self.module.is_recorded => {
                let capacity = self.capacity_from_samples(operator, inputs)?;
                with_counts(
                    &mut self.builder.context().with_capacity(Some(capacity)),
                    &operator.schema,
                    inputs,
                )
            }
            outcome => outcome,
        };
        Ok(counted?)
    }

    /// A capacity for a result that nothing bounds. It is taken to grow as the inputs do.
    pub(super) fn capacity_from_samples(&mut self, operator: &Operator, inputs: &[Value]) -> Result<i64> {
        self.sampler.require()?;
        let Some(samples) = self.sampler.run(operator, inputs, self.builder.origin()) else {
            return Err(Unbounded.into());
        };
        let longest = samples.iter().flat_map(Data::tensors).flat_map(|x| x.size()).max().unwrap_or(0);
        let sizes = inputs.iter().filter_map(Value::tensor_type).flat_map(|ty| ty.shape);
        let growth = sizes
            .map(|size| size.bounds().1 as f64 / size.at(Point::Sample).max(1) as f64)
            .fold(1.0, f64::max);
        let wanted = (longest as f64 * growth * HEADROOM).min(i32::MAX.into()) as u64;
        let capacity = wanted.max(LEAST_CAPACITY).next_power_of_two() as i64;
        self.findings.note_capacity(self.builder.origin(), capacity);
        Ok(capacity)
    }
}

fn with_counts(
    ctx: &mut Context,
    schema: &Schema,
    inputs: &[Value],
) -> tch2trt_network::Result<Option<Vec<Value>>> {
    let along = axis_size(schema, inputs);
    let mut counted = inputs.to_vec();
    let mut any = false;
    for (parameter, input) in
        schema.arguments.iter().zip(&mut counted).filter(|(parameter, _)| takes_ints(&parameter.ty))
    {
        let is_bound = matches!(&*parameter.name, "start" | "end") && schema.name.starts_with("aten::slice");
        let most =
            along.as_ref().filter(|_| is_bound || matches!(&*parameter.name, "k" | "length" | "split_sizes"));
        let mut count = |value: &Value| match value {
            Value::Number(number, _) if number.dtype().is_integer() => {
                any = true;
                to_count(ctx, number.clone(), most, is_bound)
            }
            other => Ok(other.clone()),
        };
        *input = match &*input {
            Value::List(list) => Value::list(list.items().iter().map(count).collect::<Result<_, _>>()?),
            single => count(single)?,
        };
    }
    Ok(if any { Some(counted) } else { None })
}

/// A slice's bound counts from the end if negative, and stops at `most`. Anything else must be within it.
fn to_count(
    ctx: &mut Context,
    mut number: Tensor,
    most: Option<&Dim>,
    is_bound: bool,
) -> tch2trt_network::Result<Value> {
    match most {
        Some(size) if is_bound => {
            let negative = ctx.less(&number, 0)?;
            let from_end = ctx.add(&number, size)?;
            number = ctx.select(&negative, from_end, number)?;
            number = ctx.min(number, size).and_then(|number| ctx.max(number, 0))?;
        }
        Some(size) => {
            let above = ctx.greater(&number, -1)?;
            let below = ctx.less(&number, size + 1)?;
            ctx.and(above, below).and_then(|within| {
                ctx.check(&within, "a length that depends on the data is out of range for its axis")
            })?;
        }
        None => {
            let [least, greatest] = ctx.value_range(&number);
            if least >= 0.0 && greatest <= LARGEST_BOUND {
                return Ok(Value::Int(ctx.count(&number, Some(&(greatest as i64).into()))?));
            }
        }
    }
    Ok(Value::Int(ctx.count(&number, most)?))
}

/// The size of the first input along the operator's `dim`.
fn axis_size(schema: &Schema, inputs: &[Value]) -> Option<Dim> {
    let shape = inputs.first()?.tensor_type()?.shape;
    let axis = containers::index(argument(schema, inputs, "dim")?, shape.len()).ok()?;
    Some(shape[axis].clone())
}

fn takes_ints(ty: &Type) -> bool {
    ty.kind == TypeKind::Int || ty.text == "number" || ty.contained.iter().any(takes_ints)
}
