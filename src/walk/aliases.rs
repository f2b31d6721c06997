//! Views and writes. A write replaces the content of its base, and each view catches up when next read.

use std::rc::Rc;

use tch2trt_network::Dim;

use super::regions::may_be;
use super::value::{Content, Slot, TensorRef, Value};
use super::{Mode, Step, Stop, Walk, copies};
use crate::frontend::{Data, Operator, bridge};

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
const UNDECLARED_VIEWS: [&str; 6] =
    ["atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "meshgrid", "einsum"];

/// Views that never copy and never repeat an element, whatever the strides.
const CERTAIN_VIEWS: [&str; 9] =
    ["slice", "select", "narrow", "view", "transpose", "permute", "t", "squeeze", "unsqueeze"];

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

/// How a slot is made from another.
pub(super) struct View {
    parent: Rc<Slot>,
    operator: Rc<Operator>,
    inputs: Vec<Value>,
    /// Which of the operator's tensors it is.
    index: usize,
}

impl Slot {
    /// Whether it has all its base's elements, in their order.
    pub(super) fn is_in_order(&self) -> bool {
        self.view
            .as_ref()
            .is_none_or(|view| RESHAPES.contains(&short_name(&view.operator)) && view.parent.is_in_order())
    }

    /// Whether only libtorch's samples can tell how it shares its base's memory.
    pub(super) fn is_uncertain(&self) -> bool {
        self.view.as_ref().is_some_and(|view| {
            !CERTAIN_VIEWS.contains(&short_name(&view.operator)) || view.parent.is_uncertain()
        })
    }

    /// The slot that owns the memory.
    pub(super) fn base(self: Rc<Self>) -> Rc<Self> {
        self.view.as_ref().map_or(self.clone(), |view| view.parent.clone().base())
    }
}

impl Walk<'_> {
    /// Gives each of `results` its sample, and makes it a view if it shares memory with one of `inputs`.
    ///
    /// Without samples this errs towards views. That is safe, because a walk asks for samples as soon as
    /// a view makes a difference.
    pub(super) fn link_views(
        &self,
        operator: &Rc<Operator>,
        inputs: &[Value],
        results: &[Value],
        samples: &[&tch::Tensor],
    ) -> Vec<Value> {
        let sources: Vec<_> = inputs.iter().flat_map(Value::tensors).map(|tensor| tensor.slot()).collect();
        let (schema, name) = (&operator.schema, short_name(operator));
        let declared =
            schema.results.iter().any(|result| result.may_alias) || UNDECLARED_VIEWS.contains(&name);
        let mut count = 0;
        let mut link = |result: &TensorRef| {
            let (index, content) = (count, result.content());
            count += 1;
            let sample = samples.get(index).map(|sample| sample.shallow_clone());
            let parent =
                sources.iter().enumerate().find(|(position, source)| match (&sample, &source.sample) {
                    (Some(result), Some(source)) => bridge::share_storage(result, source),
                    _ if declared => {
                        *position == index.min(sources.len() - 1) || name.ends_with("_as") || name == "to"
                    }
                    _ => name != "clone" && is_same(&content, &source.content.borrow()),
                });
            if let (Some(first), Some(ty)) = (sources.first(), content.ty())
                && copies::depends_on_sizes(name, first, &ty.shape, parent.is_some())
            {
                let own = TensorRef::new(content, sample.map(|sample| sample.copy()));
                may_be(&Value::Tensor(own.clone()), &inputs[0]);
                return own;
            }
            if let (Some((0, parent)), Some(sample), [Value::Tensor(itself), ..]) = (parent, &sample, inputs)
                && MAY_RETURN_ITSELF.contains(&name)
                && parent.sample.as_ref().is_some_and(|source| source.dim() == sample.dim())
            {
                return itself.clone();
            }
            let mut slot = Slot::new(content.clone(), sample.as_ref().map(tch::Tensor::shallow_clone));
            if let Some((_, parent)) = parent {
                let inputs = inputs
                    .iter()
                    .map(|input| input.map_tensors(&mut |tensor| tensor.slot().into()))
                    .collect();
                slot.version = parent.clone().base().version.clone();
                slot.view = Some(View { parent: parent.clone(), operator: operator.clone(), inputs, index });
            }
            Rc::new(slot).into()
        };
        results.iter().map(|result| result.map_tensors(&mut link)).collect()
    }

    /// Brings a view up to date with the writes to its base.
    pub(super) fn refresh(&mut self, slot: &Rc<Slot>) -> Step<()> {
        let base = slot.clone().base();
        if base.is_lost.get() {
            return Err(Stop::unsupported(
                "it reads a tensor that an earlier write may or may not have changed, depending on the data or on whether \
                 a size is 1; call `clone()` before that write",
            ));
        }
        let version = base.version.get();
        let Some(view) = slot.view.as_ref().filter(|_| slot.version.get() != version) else { return Ok(()) };
        if self.mode == Mode::Quick && slot.is_uncertain() {
            return Err(Stop::NeedsSamples);
        }
        self.refresh(&view.parent)?;
        let parent = view.parent.content.borrow().clone();
        slot.content.replace(self.view_of(view, parent).or_else(|stop| self.lost(stop))?);
        slot.version.set(version);
        Ok(())
    }

    pub(super) fn write(&mut self, slot: &Rc<Slot>, content: Content) -> Step<()> {
        if let Some(view) = &slot.view {
            self.refresh(&view.parent)?;
            let parent = self.written_back(view, &content).or_else(|stop| self.lost(stop))?;
            self.write(&view.parent, parent)?;
            slot.version.set(slot.clone().base().version.get());
        } else {
            self.note_write(slot);
            slot.version.update(|version| version + 1);
        }
        slot.content.replace(content);
        Ok(())
    }

    /// Strides count in a tensor's storage, and a converter sees only its elements.
    pub(super) fn check_is_dense(&self, x: &TensorRef) -> Step<()> {
        let slot = x.slot();
        match slot.sample.as_ref().zip(slot.clone().base().sample.as_ref()) {
            _ if self.mode == Mode::Quick => Err(Stop::NeedsSamples),
            Some((own, base)) if own.is_contiguous() && own.data_ptr() == base.data_ptr() => Ok(()),
            _ => Err(Stop::unsupported(
                "`self` is not contiguous from the start of its storage; pass it a contiguous copy",
            )),
        }
    }

    fn lost(&mut self, stop: Stop) -> Step<Content> {
        self.survive(stop, &[]).map(|()| Content::Unknown)
    }

    /// What the view would hold if its parent held `content`.
    fn view_of(&mut self, view: &View, content: Content) -> Step<Content> {
        let mut substitute = |tensor: &TensorRef| {
            if Rc::ptr_eq(&tensor.slot(), &view.parent) {
                TensorRef::new(content.clone(), None)
            } else {
                tensor.clone()
            }
        };
        let inputs: Vec<_> = view.inputs.iter().map(|input| input.map_tensors(&mut substitute)).collect();
        let results = self.compute(&view.operator, &inputs)?;
        Ok(results
            .iter()
            .flat_map(Value::tensors)
            .nth(view.index)
            .map_or(Content::Unknown, |tensor| tensor.content()))
    }

    /// What the view's parent holds once the view holds `content`.
    fn written_back(&mut self, view: &View, content: &Content) -> Step<Content> {
        let parent = view.parent.content.borrow().clone();
        let (Some(ty), Some(own)) = (parent.ty(), content.ty()) else { return Ok(Content::Unknown) };
        if ty.dtype != own.dtype {
            return Err(Stop::unsupported("it writes through a view of another type"));
        }
        let shape = Value::list(ty.shape.iter().cloned().map(Value::Int).collect());
        let (old, new) = (Value::of_content(parent), Value::of_content(content.clone()));
        let (name, rest) = (short_name(&view.operator), &view.inputs[1..]);
        let result = match name {
            _ if RESHAPES.contains(&name) => self.aten("reshape", "", &[new, shape])?,
            "t" | "transpose" | "swapaxes" | "swapdims" | "numpy_T" | "mT" => {
                return self.view_of(view, content.clone());
            }
            "slice" => self.aten("slice_scatter", "", &[&[old, new], rest].concat())?,
            "select" if !rest.iter().any(|index| matches!(index, Value::Number(..))) => {
                self.aten("select_scatter", "", &[&[old, new], rest].concat())?
            }
            "permute" => {
                self.aten("movedim", "intlist", &[new, counting(own.shape.len()), rest[0].clone()])?
            }
            _ if repeats_elements(name, rest, &ty.shape, &own.shape) => {
                return Err(Stop::unsupported(
                    "it writes to a view in which elements share memory; call `clone()` on the view first",
                ));
            }
            // The same view of the parent's positions says where each element belongs.
            _ => {
                let (flat, count) =
                    (Value::list(vec![Value::Int((-1).into())]), Value::Int(ty.shape.iter().product()));
                let positions = self.aten("arange", "", &[count])?;
                let positions = self.aten("reshape", "", &[positions, shape.clone()])?;
                let positions = Value::of_content(self.view_of(view, content_of(&positions))?);
                let [old, positions, new] =
                    [old, positions, new].map(|x| self.aten("reshape", "", &[x, flat.clone()]));
                let result = self.aten("scatter", "src", &[old?, Value::Int(0.into()), positions?, new?])?;
                self.aten("reshape", "", &[result, shape])?
            }
        };
        Ok(content_of(&result))
    }

    /// Computes an operator of our own choosing. Arguments that are left off take their defaults.
    pub(super) fn aten(&mut self, name: &str, overload: &str, inputs: &[Value]) -> Step<Value> {
        let operator = Operator::find(&format!("aten::{name}"), overload).map_err(Stop::Invalid)?;
        let defaults = operator.schema.arguments.iter().skip(inputs.len());
        let defaults = defaults
            .map(|rest| Value::of(rest.default.as_ref().unwrap_or(&Data::None), &mut |_| Value::None));
        let inputs: Vec<_> = inputs.iter().cloned().chain(defaults).collect();
        Ok(self.compute(&operator, &inputs)?.pop().unwrap_or(Value::Unknown))
    }
}

fn short_name(operator: &Operator) -> &str {
    operator.schema.name.strip_prefix("aten::").unwrap_or_default()
}

/// Whether the view `name`, with the arguments `rest`, can hold one element of its parent twice.
fn repeats_elements(name: &str, rest: &[Value], parent: &[Dim], own: &[Dim]) -> bool {
    match (name, rest) {
        ("unfold", [_, size, step]) => size.int().zip(step.int()).is_none_or(|(size, step)| size > step),
        ("expand" | "expand_as" | "broadcast_to" | "broadcast_tensors" | "meshgrid", _) => {
            own.iter().product::<Dim>() != parent.iter().product::<Dim>()
        }
        _ => false,
    }
}

fn content_of(value: &Value) -> Content {
    value.tensors().pop().map_or(Content::Unknown, |tensor| tensor.content())
}

fn counting(length: usize) -> Value {
    Value::list((0..length as i64).map(|axis| Value::Int(axis.into())).collect())
}

fn is_same(a: &Content, b: &Content) -> bool {
    match (a, b) {
        (Content::Network(a), Content::Network(b)) => a == b,
        (Content::Known(a), Content::Known(b)) => {
            bridge::share_storage(&a.0, &b.0) || a.1.get().is_some_and(|node| Some(node) == b.1.get())
        }
        _ => false,
    }
}
