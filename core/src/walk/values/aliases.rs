//! Alias analysis: which results of an operator are views of its inputs, and which may be.

use std::rc::Rc;

use tch2trt_network::{Dim, Point};

use super::layout::laid_out_like;
use super::value::{Content, Slot, TensorRef, Value, View};
use crate::frontend::Operator;
use crate::host;

/// Views that keep the elements in order, and so are undone by a reshape.
const RESHAPES: [&str; 19] = [
    "view",
    "view_as",
    "reshape",
    "reshape_as",
    "flatten",
    "ravel",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "contiguous",
    "to",
    "type_as",
    "cpu",
    "detach",
    "alias",
    "dropout",
    "feature_dropout",
    "alpha_dropout",
    "feature_alpha_dropout",
];

/// Operators that may return a view, though their schemas do not say so.
const UNDECLARED_VIEWS: [&str; 5] =
    ["atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "meshgrid"];

/// Views that never copy and never repeat an element, whatever the strides.
const CERTAIN_VIEWS: [&str; 9] =
    ["slice", "select", "narrow", "view", "transpose", "permute", "t", "squeeze", "unsqueeze"];

/// Operators that copy or not by the strides, which can change where a dynamic size is 1.
const MAY_COPY: [&str; 5] = ["contiguous", "reshape", "reshape_as", "flatten", "ravel"];

/// Operators that return their very argument when they have nothing to do.
const MAY_RETURN_ITSELF: [&str; 13] = [
    "contiguous",
    "to",
    "type_as",
    "cpu",
    "flatten",
    "positive",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "dropout",
    "feature_dropout",
    "alpha_dropout",
    "feature_alpha_dropout",
];

impl Slot {
    /// Whether it has all its base's elements, in their order.
    pub(crate) fn is_in_order(&self) -> bool {
        self.view
            .as_ref()
            .is_none_or(|view| RESHAPES.contains(&short_name(&view.operator)) && view.parent.is_in_order())
    }

    /// Whether it is a view that would be a copy if its parent had other strides.
    pub(crate) fn may_be_copy(&self) -> bool {
        self.view.as_ref().is_some_and(|view| MAY_COPY.contains(&short_name(&view.operator)))
    }

    /// Whether it shows a write that it would not if the inputs had other strides.
    pub(crate) fn shows_write_by_layout(self: &Rc<Self>) -> bool {
        let mut lineage = std::iter::successors(Some(self), |slot| Some(&slot.view.as_ref()?.parent));
        let written = self.storage.written_through.borrow();
        written.as_ref().is_some_and(|written| lineage.all(|slot| Rc::as_ptr(slot) != written.as_ptr()))
    }

    /// Whether only libtorch's samples can tell how it shares its base's memory.
    pub(crate) fn is_uncertain(&self) -> bool {
        self.view.as_ref().is_some_and(|view| {
            !CERTAIN_VIEWS.contains(&short_name(&view.operator)) || view.parent.is_uncertain()
        })
    }
}

pub(crate) fn short_name(operator: &Operator) -> &str {
    operator.schema.name.strip_prefix("aten::").unwrap_or_default()
}

/// Whether the view `name` keeps the elements in order.
pub(crate) fn is_reshape(name: &str) -> bool {
    RESHAPES.contains(&name)
}

/// Notes that `result` may be `source` itself, so that after a write to either the other cannot be read.
pub(crate) fn may_alias(result: &Value, source: &Value) {
    if let (Value::Tensor(result), Value::Tensor(source)) = (result, source) {
        result.slot().storage.add_may_alias(&source.slot().storage);
    }
}

/// Gives each of `results` its sample, and makes it a view if it shares memory with one of `inputs`.
///
/// Without samples this errs towards views. That is safe, because a walk asks for samples as soon as
/// a view makes a difference.
pub(crate) fn link_views(
    operator: &Rc<Operator>,
    inputs: &[Value],
    results: &[Value],
    samples: &[&host::Tensor],
) -> host::Result<Vec<Value>> {
    let sources = inputs.iter().flat_map(Value::tensors).map(|tensor| tensor.slot()).collect();
    let call = Call { operator, inputs, sources };
    let mut count = 0;
    let mut failure = None;
    let mut link = |result: &TensorRef| {
        let index = count;
        count += 1;
        let linked = call.link(index, result.content(), samples.get(index).copied().cloned());
        linked.map_err(|error| failure = Some(error)).unwrap_or_else(|()| result.clone())
    };
    let linked = results.iter().map(|result| result.map_tensors(&mut link)).collect();
    failure.map_or(Ok(linked), Err)
}

/// One call of an operator, whose results may be views.
struct Call<'a> {
    operator: &'a Rc<Operator>,
    inputs: &'a [Value],
    /// The tensors among the inputs.
    sources: Vec<Rc<Slot>>,
}

impl Call<'_> {
    /// The tensor for result `index`, which is a new one, one of the inputs, or a view of one.
    fn link(&self, index: usize, content: Content, sample: Option<host::Tensor>) -> host::Result<TensorRef> {
        let name = short_name(self.operator);
        let position = self.aliased_source(index, &content, sample.as_ref());
        if let Some(first) = self.sources.first().filter(|_| MAY_COPY.contains(&name)) {
            first.storage.may_be_copied.set(true);
        }
        if let (Some(first), Some(ty)) = (self.sources.first(), content.ty())
            && copy_depends_on_sizes(name, first, &ty.shape, position.is_some())
        {
            let own = TensorRef::new(content, sample.map(|sample| sample.copy()).transpose()?);
            may_alias(&Value::Tensor(own.clone()), &self.inputs[0]);
            return Ok(own);
        }
        let Some(position) = position else { return Ok(TensorRef::new(content, sample)) };
        let parent = &self.sources[position];
        if let (0, Some(sample), [Value::Tensor(itself), ..]) = (position, &sample, self.inputs)
            && MAY_RETURN_ITSELF.contains(&name)
            && parent.sample.as_ref().is_some_and(|source| source.dim() == sample.dim())
        {
            return Ok(itself.clone());
        }
        // The view keeps the slots that its inputs have now, since an in-place reshape may point them elsewhere.
        let inputs = self.inputs.iter().map(|input| input.map_tensors(&mut |tensor| tensor.slot().into()));
        let view = View {
            parent: parent.clone(),
            operator: self.operator.clone(),
            inputs: inputs.collect(),
            index,
            version: parent.storage.version().into(),
        };
        Ok(Rc::new(Slot { storage: parent.storage.clone(), view: Some(view), ..Slot::new(content, sample) })
            .into())
    }

    /// The position of the source whose memory result `index` shares.
    fn aliased_source(
        &self,
        index: usize,
        content: &Content,
        sample: Option<&host::Tensor>,
    ) -> Option<usize> {
        let name = short_name(self.operator);
        let may_be_view = self.operator.schema.results.iter().any(|result| result.may_alias)
            || UNDECLARED_VIEWS.contains(&name)
            || (name == "einsum" && self.sources.len() == 1);
        self.sources.iter().enumerate().position(|(position, source)| match (sample, &source.sample) {
            (Some(result), Some(source)) => result.shares_storage_with(source),
            _ if may_be_view => {
                position == index.min(self.sources.len() - 1) || name.ends_with("_as") || name == "to"
            }
            _ => name != "clone" && is_same_content(content, &source.content.borrow()),
        })
    }
}

fn is_same_content(a: &Content, b: &Content) -> bool {
    match (a, b) {
        (Content::Network(a), Content::Network(b)) => a == b,
        (Content::Known(a), Content::Known(b)) => {
            a.0.shares_storage_with(&b.0) || a.1.get().is_some_and(|node| Some(node) == b.1.get())
        }
        _ => false,
    }
}

/// Whether the operator `name`, which makes `shape` of `source`, may share its memory at other sizes although it
/// does not on the samples, or the other way round.
fn copy_depends_on_sizes(name: &str, source: &Slot, shape: &[Dim], is_shared: bool) -> bool {
    let Some(sample) = &source.sample else { return false };
    let Some(ty) = source.content().ty() else { return false };
    let can_be_one = |dim: &Dim| dim.constant().is_none() && !dim.depends_on_data() && dim.bounds().0 <= 1;
    if !MAY_COPY.contains(&name) || !ty.shape.iter().any(can_be_one) {
        return false;
    }
    if is_shared {
        return !source.is_in_order()
            && ty.shape.iter().zip(sample.size()).any(|(dim, size)| size <= 1 && can_be_one(dim));
    }
    let smallest = |shape: &[Dim]| shape.iter().map(|dim| dim.at(Point::Min).max(1)).collect::<Vec<_>>();
    match laid_out_like(sample, &smallest(&ty.shape)) {
        Ok(small) if name == "contiguous" => small.is_contiguous(),
        Ok(small) => small.view(&smallest(shape)[..]).is_ok(),
        Err(_) => true,
    }
}
