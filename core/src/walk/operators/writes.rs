//! Writes to tensors. A write replaces the content of its base, and each view catches up when it is next read.

use std::rc::Rc;

use tch2trt_network::Dim;

use crate::frontend::{Operator, Schema};
use crate::host::Data;
use crate::walk::Walk;
use crate::walk::stop::{Result, Stop};
use crate::walk::values::aliases::{self, short_name};
use crate::walk::values::schemas::argument;
use crate::walk::values::value::{Content, Slot, TensorRef, Value, View};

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
    /// Computes an in-place or `out=` operator, and writes its result to `target`.
    pub(crate) fn in_place(
        &mut self,
        operator: &Rc<Operator>,
        target: &TensorRef,
        inputs: &[Value],
    ) -> Result<Value> {
        let result = Value::Tensor(target.clone());
        if is_idle_dropout(operator, inputs) {
            return Ok(result);
        }
        if let Some(path) = &target.slot().base().path {
            self.states.note_change(path, self.builder.origin());
            // The sample of a tensor that is not state yet is the model's own, and must not be written to.
            if self.states.discover(path) && self.sampler.is_running() {
                return Err(Stop::NeedsSamples);
            }
        }
        if RESHAPE_IN_PLACE.contains(&&*operator.schema.name) {
            self.reshape_in_place(&operator.schema, target, inputs)?;
            return Ok(result);
        }
        if target.slot().is_uncertain() {
            self.sampler.require()?;
        }
        let (results, _) = self.compute_with_samples(operator, inputs)?;
        self.write(&target.slot(), results.first().map_or(Content::Unknown, content_of))?;
        self.sampler.record(std::slice::from_ref(&result), self.builder.origin())?;
        Ok(result)
    }

    fn reshape_in_place(&mut self, schema: &Schema, target: &TensorRef, inputs: &[Value]) -> Result<()> {
        self.regions.check_is_local(target.slot().born, "reshapes a tensor in place")?;
        // Only samples show which other variables are this very tensor.
        self.sampler.require()?;
        let overload = if schema.name == "aten::transpose_" { "int" } else { &schema.overload };
        let view = Operator::find(self.module.host, &schema.functional_name(), overload)?;
        for reshaped in self.operator(&view, inputs)?.iter().flat_map(Value::tensors) {
            target.point_at(reshaped.slot());
        }
        Ok(())
    }

    /// Brings every tensor in `values` up to date.
    pub(crate) fn refresh_all(&mut self, values: &[Value]) -> Result<()> {
        for slot in values.iter().flat_map(Value::tensors).map(|tensor| tensor.slot()) {
            self.rules.contiguous |= slot.shows_write_by_layout();
            self.refresh(&slot)?;
        }
        Ok(())
    }

    /// Brings a view up to date with the writes to its base.
    pub(crate) fn refresh(&mut self, slot: &Rc<Slot>) -> Result<()> {
        if slot.storage.is_clobbered() {
            return Err(Stop::unsupported(
                "it reads a tensor that an earlier write may or may not have changed, depending on the data or on whether \
                 a size is 1; call `clone()` before that write",
            ));
        }
        let version = slot.storage.version();
        let Some(view) = slot.view.as_ref().filter(|view| view.version.get() != version) else {
            return Ok(());
        };
        if slot.is_uncertain() {
            self.sampler.require()?;
        }
        self.rules.contiguous |= slot.may_be_copy();
        self.refresh(&view.parent)?;
        let content = self.view_of(view, view.parent.content()).or_else(|stop| self.unknown_after(stop))?;
        slot.content.replace(content);
        view.version.set(version);
        Ok(())
    }

    /// Replaces what `slot` holds, and so what its parents hold.
    pub(crate) fn write(&mut self, slot: &Rc<Slot>, content: Content) -> Result<()> {
        if let Some(view) = &slot.view {
            self.refresh(&view.parent)?;
            let parent = self.written_back(view, &content).or_else(|stop| self.unknown_after(stop))?;
            self.write(&view.parent, parent)?;
            view.version.set(slot.storage.version());
            if slot.may_be_copy() {
                slot.storage.written_through.replace(Some(Rc::downgrade(slot)));
            }
        } else {
            self.regions.note_write(slot);
            slot.storage.record_write();
        }
        slot.content.replace(content);
        Ok(())
    }

    /// Notes an obstacle, and gives the content that follows from one.
    fn unknown_after(&mut self, stop: Stop) -> Result<Content> {
        self.survive(stop, &[]).map(|()| Content::Unknown)
    }

    /// What the view would hold if its parent held `content`.
    fn view_of(&mut self, view: &View, content: Content) -> Result<Content> {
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
    fn written_back(&mut self, view: &View, content: &Content) -> Result<Content> {
        let parent = view.parent.content();
        let Some(ty) = parent.ty() else { return Ok(Content::Unknown) };
        let Some(own) = content.ty() else { return Ok(Content::Unknown) };
        if ty.dtype != own.dtype {
            return Err(Stop::unsupported("it writes through a view of another type"));
        }
        let old = Value::of_content(parent);
        let new = Value::of_content(content.clone());
        let name = short_name(&view.operator);
        let rest = &view.inputs[1..];
        let result = match name {
            _ if aliases::is_reshape(name) => self.aten("reshape", "", &[new, Value::of_shape(&ty.shape)])?,
            "t" | "transpose" | "swapaxes" | "swapdims" | "numpy_T" | "mT" => {
                return self.view_of(view, content.clone());
            }
            "real" if old.is_complex() => {
                let imaginary = self.aten("imag", "", &[old])?;
                self.aten("complex", "", &[new, imaginary])?
            }
            "imag" => {
                let real = self.aten("real", "", &[old])?;
                self.aten("complex", "", &[real, new])?
            }
            "view_as_real" => self.aten("view_as_complex", "", &[new])?,
            "view_as_complex" => self.aten("view_as_real", "", &[new])?,
            "conj" | "_conj" | "mH" | "adjoint" | "matrix_H" => return self.view_of(view, content.clone()),
            "slice" => self.aten("slice_scatter", "", &[&[old, new], rest].concat())?,
            "select" if !rest.iter().any(|index| matches!(index, Value::Number(..))) => {
                self.aten("select_scatter", "", &[&[old, new], rest].concat())?
            }
            "permute" => {
                self.aten("movedim", "intlist", &[new, all_axes(own.shape.len()), rest[0].clone()])?
            }
            _ if repeats_elements(name, rest, &ty.shape, &own.shape) => {
                return Err(Stop::unsupported(
                    "it writes to a view in which elements share memory; call `clone()` on the view first",
                ));
            }
            _ => self.scatter_back(view, &ty.shape, old, new)?,
        };
        Ok(content_of(&result))
    }

    /// Writes through any view. The same view of the parent's positions says where each element of `new` belongs.
    fn scatter_back(&mut self, view: &View, shape: &[Dim], old: Value, new: Value) -> Result<Value> {
        let positions = self.aten("arange", "", &[Value::Int(shape.iter().product())])?;
        let positions = self.aten("reshape", "", &[positions, Value::of_shape(shape)])?;
        let positions = Value::of_content(self.view_of(view, content_of(&positions))?);
        let flat = Value::list(vec![Value::of_int(-1)]);
        let [old, positions, new] =
            [old, positions, new].map(|x| self.aten("reshape", "", &[x, flat.clone()]));
        let result = self.aten("scatter", "src", &[old?, Value::of_int(0), positions?, new?])?;
        self.aten("reshape", "", &[result, Value::of_shape(shape)])
    }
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

fn all_axes(rank: usize) -> Value {
    Value::list((0..rank as i64).map(|axis| Value::Int(axis.into())).collect())
}

/// Many classifiers have one after a `flatten`, where a real write would make the walk run the whole model.
fn is_idle_dropout(operator: &Operator, inputs: &[Value]) -> bool {
    let train = argument(&operator.schema, inputs, "train").and_then(Value::known);
    short_name(operator).ends_with("dropout_") && matches!(train, Some(Data::Bool(false)))
}
