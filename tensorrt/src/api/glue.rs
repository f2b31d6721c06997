//! The functions through which `shim/plugin.cpp` presents a plugin written in Rust as an `IPluginV3`.
//!
//! TensorRT calls them with at least the numbers of tensors that the creator declares, which the shim has checked.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use tch2trt_network::plugin::Fields;
use tch2trt_network::program::{Error, Result};
use tch2trt_network::{DType, Dim, Expr, MAX_RANK, Operator, Symbol};

use super::fields::{self, RawFields};
use super::{data_type, dtype, sizes, slice};
use crate::cuda;
use crate::library::Library;
use crate::plugin::{Creator, Description, Instance};
use crate::shim::sys::DimensionOperation as Op;
use crate::shim::{Shim, c_string, sys};

pub(super) static LOGGER_FINDER: AtomicPtr<sys::ILoggerFinder> = AtomicPtr::new(ptr::null_mut());

/// What a C++ creator stands for, and the shim that it is of.
type Owner = (&'static Creator, &'static Shim);

struct State {
    shim: &'static Shim,
    instance: Instance,
    fields: RawFields,
}

/// The C++ creator for `creator`. It and all that it points to live for ever, as the registry needs.
pub(super) fn make_creator(
    shim: &'static Shim,
    creator: &'static Creator,
) -> *mut sys::IPluginCreatorInterface {
    let mut declared = Fields::default();
    creator.fields.iter().for_each(|(name, empty)| declared.insert(name, empty.clone()));
    let class = sys::t2t_plugin_class {
        owner: Box::into_raw(Box::<Owner>::new((creator, shim))).cast(),
        name: c_string(creator.name).into_raw(),
        version: c_string(creator.version).into_raw(),
        field_names: &*Box::leak(Box::new(RawFields::new(&declared))).collection,
        inputs: creator.inputs as i32,
        outputs: creator.outputs as i32,
        create: Some(create),
        destroy: Some(destroy),
        fields_to_serialize: Some(fields_to_serialize),
        output_types: Some(output_types),
        supports_types: Some(supports_types),
        output_shapes: Some(output_shapes),
        enqueue: Some(enqueue),
    };
    // SAFETY: the shim copies the table.
    unsafe { shim.t2t_creator_new(&class) }
}

/// Tells the host of an error: through TensorRT's logger, `log`, or else standard error.
pub(super) fn report(message: &str) {
    let finder = LOGGER_FINDER.load(Ordering::Acquire);
    if !finder.is_null()
        && let Ok(library) = Library::for_plugins()
        // SAFETY: the finder is that library's, and lives as long as it is loaded.
        && unsafe { library.shim.t2t_log_error(finder, c_string(message).as_ptr()) }
    {
        return;
    }
    if log::log_enabled!(log::Level::Error) {
        log::error!("{message}");
    } else {
        let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("tch2trt: {message}\n").as_bytes());
    }
}

/// No error or panic gets past this.
pub(super) fn guarded<T>(name: &str, body: impl FnOnce() -> Result<T>) -> Option<T> {
    let reported = || body().map_err(|error| report(&format!("plugin {name}: {error}"))).ok();
    catch_unwind(AssertUnwindSafe(reported)).ok().flatten()
}

/// # Safety
/// `state` must be from [`create`], and not yet destroyed.
unsafe fn with(state: *const c_void, body: impl FnOnce(&Instance) -> Result<bool>) -> bool {
    // SAFETY: the caller's promise.
    let instance = unsafe { &(*state.cast::<State>()).instance };
    guarded(instance.creator.name, || body(instance)) == Some(true)
}

unsafe extern "C" fn create(
    owner: *const c_void,
    collection: *const sys::PluginFieldCollection,
) -> *mut c_void {
    // SAFETY: `make_creator` leaked the owner.
    let (creator, shim) = unsafe { *owner.cast::<Owner>() };
    let state = guarded(creator.name, || {
        // SAFETY: the collection is TensorRT's.
        let fields = unsafe { fields::read(collection) }?;
        Ok(Box::new(State { shim, instance: creator.create(&fields)?, fields: RawFields::new(&fields) }))
    });
    state.map_or(ptr::null_mut(), |state| Box::into_raw(state).cast())
}

unsafe extern "C" fn destroy(state: *mut c_void) {
    // SAFETY: the shim destroys what `create` made, once.
    let state = unsafe { Box::from_raw(state.cast::<State>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(state)));
}

unsafe extern "C" fn fields_to_serialize(state: *const c_void) -> *const sys::PluginFieldCollection {
    // SAFETY: the shim passes a live state, which outlives the use of its fields.
    unsafe { &*(*state.cast::<State>()).fields.collection }
}

unsafe extern "C" fn output_types(
    state: *const c_void,
    inputs: *const sys::DataType,
    outputs: *mut sys::DataType,
) -> bool {
    // SAFETY: both arrays have the declared lengths, and so has the result.
    unsafe {
        with(state, |instance| {
            let types = slice(inputs, instance.creator.inputs as i32).iter().map(|theirs| known(*theirs));
            for (index, dtype) in
                instance.output_types(&types.collect::<Result<Vec<_>>>()?)?.into_iter().enumerate()
            {
                outputs.add(index).write(data_type(dtype)?);
            }
            Ok(true)
        })
    }
}

/// Whether the first `count` of the inputs and outputs can have these types. A refusal is no error.
unsafe extern "C" fn supports_types(
    state: *const c_void,
    all: *const sys::DynamicPluginTensorDesc,
    count: i32,
) -> bool {
    // SAFETY: the first `count` descriptions are valid.
    unsafe {
        with(state, |instance| {
            let types: Option<Vec<_>> =
                slice(all, count).iter().map(|tensor| dtype(tensor.desc.type_)).collect();
            Ok(types.is_some_and(|types| match types.split_at_checked(instance.creator.inputs) {
                Some((inputs, outputs)) => {
                    instance.output_types(inputs).is_ok_and(|wanted| wanted.starts_with(outputs))
                }
                None => true,
            }))
        })
    }
}

/// Each of TensorRT's expressions that is not a constant becomes a symbol, and the result is translated back.
unsafe extern "C" fn output_shapes(
    state: *const c_void,
    inputs: *const sys::DimsExprs,
    shape_input: *const sys::DimsExprs,
    outputs: *mut sys::DimsExprs,
    builder: *mut sys::IExprBuilder,
) -> bool {
    unsafe fn translate(
        shim: &Shim,
        dim: &Dim,
        symbols: &[*const sys::IDimensionExpr],
        builder: *mut sys::IExprBuilder,
    ) -> *const sys::IDimensionExpr {
        // SAFETY: the builder is alive, and the shim checks the operands for null.
        unsafe {
            match dim.expr() {
                Expr::Constant(value) => shim.t2t_expr_constant(builder, value),
                Expr::Symbol(symbol) => symbol
                    .name
                    .parse()
                    .ok()
                    .and_then(|i: usize| symbols.get(i).copied())
                    .unwrap_or(ptr::null()),
                Expr::Apply(operator, a, b) => {
                    let op = match operator {
                        Operator::Add => Op::kSUM,
                        Operator::Mul => Op::kPROD,
                        Operator::FloorDiv => Op::kFLOOR_DIV,
                        Operator::Min => Op::kMIN,
                        Operator::Max => Op::kMAX,
                    };
                    shim.t2t_expr_operation(
                        builder,
                        op,
                        translate(shim, &a, symbols, builder),
                        translate(shim, &b, symbols, builder),
                    )
                }
            }
        }
    }
    // SAFETY: the arrays have the declared lengths, and so has the result. The expressions are TensorRT's.
    unsafe {
        with(state, |instance| {
            let shim = (*state.cast::<State>()).shim;
            let mut symbols = Vec::new();
            let mut read = |all: &sys::DimsExprs| -> Vec<Dim> {
                let dim = |&expr: &*const sys::IDimensionExpr| {
                    let mut value = 0;
                    if shim.t2t_expr_constant_value(expr, &mut value) {
                        return value.into();
                    }
                    symbols.push(expr);
                    Symbol::new((symbols.len() - 1).to_string(), [0, 1, i32::MAX.into()], 1).into()
                };
                all.d.iter().take(all.nbDims.max(0) as usize).map(dim).collect()
            };
            let shapes: Vec<_> =
                slice(inputs, instance.creator.inputs as i32).iter().map(&mut read).collect();
            let sizes = shape_input.as_ref().map(read).unwrap_or_default();
            for (index, shape) in instance.output_shapes(&shapes, &sizes)?.iter().enumerate() {
                let d = std::array::from_fn(|axis| {
                    shape.get(axis).map_or(ptr::null(), |dim| translate(shim, dim, &symbols, builder))
                });
                if shape.len() > MAX_RANK || d[..shape.len()].iter().any(|expr| expr.is_null()) {
                    return Err(Error::Plugin(format!("TensorRT cannot express the shape {shape:?}")));
                }
                outputs.add(index).write(sys::DimsExprs { nbDims: shape.len() as i32, d });
            }
            Ok(true)
        })
    }
}

unsafe extern "C" fn enqueue(
    state: *const c_void,
    input_descriptions: *const sys::PluginTensorDesc,
    output_descriptions: *const sys::PluginTensorDesc,
    inputs: *const *const c_void,
    outputs: *const *mut c_void,
    stream: *mut c_void,
) -> bool {
    let describe = |all: &[sys::PluginTensorDesc]| {
        let one = |t: &sys::PluginTensorDesc| {
            Ok(Description::new(known(t.type_)?, &sizes(&t.dims).unwrap_or_default()))
        };
        all.iter().map(one).collect::<Result<Vec<_>>>()
    };
    // SAFETY: the arrays have the declared lengths. The addresses are those of the tensors described, and
    // TensorRT keeps them valid for the work on its stream.
    unsafe {
        with(state, |instance| {
            let Creator { name, source, inputs: n_in, outputs: n_out, .. } = *instance.creator;
            let from = describe(slice(input_descriptions, n_in as i32))?;
            let to = describe(slice(output_descriptions, n_out as i32))?;
            let inputs: Vec<_> = slice(inputs, n_in as i32).iter().map(|address| *address as u64).collect();
            let outputs: Vec<_> =
                slice(outputs, n_out as i32).iter().map(|address| *address as u64).collect();
            for launch in instance.launches(&from, &to)? {
                cuda::launch(name, source, &launch, [&inputs, &outputs], stream.cast())?;
            }
            Ok(true)
        })
    }
}

fn known(theirs: sys::DataType) -> Result<DType> {
    dtype(theirs).ok_or_else(|| Error::Plugin(format!("it cannot take TensorRT's type {}", theirs.0)))
}
