//! Lists that a loop appends to, when its number of iterations is a dynamic size.
//!
//! What the iterations append is one tensor, with an axis for them. It stands in the list as one placeholder, so
//! such a list can only be appended to, stacked or concatenated.

use std::rc::Rc;

use super::value::{Container, Value};
use super::{Step, Stop, Walk};

const REFUSAL: &str =
    "it uses a list whose length is known only at run time, other than to stack or concatenate it";

pub(super) type List = Rc<Container<Value>>;

impl Walk<'_> {
    /// Appends a placeholder for the rows of `stacked`.
    pub(super) fn append_rows(&mut self, list: &List, stacked: Value) -> Step<()> {
        self.check_is_local(list.born, "changes a list")?;
        let placeholder: Rc<str> = REFUSAL.into();
        self.stacks.push((placeholder.clone(), stacked));
        list.change(|items| items.push(Value::Missing(placeholder)))
    }

    /// The result of an operator on such a list, or `None` if there is none among `inputs`.
    pub(super) fn on_growing_list(&mut self, name: &str, inputs: &[Value]) -> Step<Option<Value>> {
        if let ("aten::append", [Value::List(list), item @ Value::Tensor(_)]) = (name, inputs)
            && self.note_append(list, item)
        {
            return Ok(Some(inputs[0].clone()));
        }
        let lists: Vec<_> = inputs
            .iter()
            .filter_map(|input| if let Value::List(list) = input { Some(list) } else { None })
            .collect();
        self.lists_read.extend(lists.iter().copied().filter(|_| self.region.is_some()).cloned());
        let is_growing = |list: &&List| list.items().iter().any(|item| self.rows_of(item).is_some());
        let (list, dim) = match (name, inputs) {
            _ if self.stacks.is_empty() || !lists.iter().any(is_growing) => return Ok(None),
            ("aten::append", [_, Value::Tensor(_)]) => return Ok(None),
            ("aten::stack" | "aten::cat", [Value::List(list), dim]) if let Some(dim) = dim.int() => {
                (list, dim)
            }
            _ => return Err(refusal()),
        };
        let (mut parts, int) = (Vec::new(), |value: i64| Value::Int(value.into()));
        for item in list.items() {
            let rows = self.rows_of(&item);
            rows.as_ref().unwrap_or(&item).tensors().iter().try_for_each(|x| self.refresh(&x.slot()))?;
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
        self.aten("cat", "", &[Value::list(parts), int(dim)]).map(Some)
    }

    fn rows_of(&self, item: &Value) -> Option<Value> {
        let Value::Missing(placeholder) = item else { return None };
        self.stacks.iter().find(|(own, _)| Rc::ptr_eq(own, placeholder)).map(|(_, rows)| rows.clone())
    }
}

pub(super) fn refusal() -> Stop {
    Stop::unsupported(REFUSAL)
}
