//! Lists that a loop appends to, when its number of iterations is a dynamic size.
//!
//! What the iterations append is one tensor, with an axis for them. It stands in the list as one placeholder, so
//! such a list can only be appended to, stacked or concatenated.

use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::value::{List, Placeholder, Value};

impl Walk<'_> {
    /// The result of an operator on such a list, or `None` if there is none among `inputs`.
    pub(crate) fn on_growing_list(&mut self, name: &str, inputs: &[Value]) -> Result<Option<Value>> {
        if let ("aten::append", [Value::List(list), item @ Value::Tensor(_)]) = (name, inputs)
            && self.regions.defer_append(list, item)
        {
            return Ok(Some(inputs[0].clone()));
        }
        for input in inputs {
            if let Value::List(list) = input {
                self.regions.note_read(list);
            }
        }
        if !self.regions.has_growing_lists() || !inputs.iter().any(is_growing) {
            return Ok(None);
        }
        match (name, inputs) {
            ("aten::append", [_, Value::Tensor(_)]) | ("aten::add", [Value::List(_), Value::List(_)]) => {
                Ok(None)
            }
            ("aten::stack" | "aten::cat", [Value::List(list), dim]) if let Some(dim) = dim.int() => {
                self.join(name, list, dim).map(Some)
            }
            _ => Err(Stop::unsupported(Placeholder::LIST_REFUSAL)),
        }
    }

    /// Stacks or concatenates the list along `dim`, as `name` says.
    fn join(&mut self, name: &str, list: &List, dim: i64) -> Result<Value> {
        let int = Value::of_int;
        let mut parts = Vec::new();
        for item in list.items() {
            let rows = rows_of(&item).cloned();
            self.refresh_all(std::slice::from_ref(rows.as_ref().unwrap_or(&item)))?;
            parts.push(match (rows, name) {
                (None, "aten::stack") => self.aten("unsqueeze", "", &[item, int(dim)])?,
                (None, _) => item,
                (Some(rows), "aten::stack") => self.aten("movedim", "int", &[rows, int(0), int(dim)])?,
                (Some(rows), _) => {
                    let first = dim - i64::from(dim < 0);
                    let moved = self.aten("movedim", "int", &[rows, int(0), int(first)])?;
                    self.aten("flatten", "using_ints", &[moved, int(first), int(first + 1)])?
                }
            });
        }
        self.aten("cat", "", &[Value::list(parts), int(dim)])
    }
}

fn is_growing(value: &Value) -> bool {
    matches!(value, Value::List(list) if list.items().iter().any(|item| rows_of(item).is_some()))
}

fn rows_of(item: &Value) -> Option<&Value> {
    match item {
        Value::Placeholder(placeholder) if let Placeholder::Rows(rows) = &**placeholder => Some(rows),
        _ => None,
    }
}
