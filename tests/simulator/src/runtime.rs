//! TensorRT's runtime objects, and the rules that its headers state for them.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::Arc;

use tch2trt_network::program::Description;

use crate::machine::{
    ALIGNMENT, Broken, Handle, Machine, Result, Run, Span, Work, current, refused, require_current, undefined,
};
use crate::protocol::{Plan, Port, Question};

#[derive(Default)]
pub(crate) struct Objects {
    all: HashMap<Handle, Object>,
    engines: HashMap<Handle, Engine>,
    pub(crate) contexts: HashMap<Handle, Context>,
}

struct Object {
    device: usize,
    /// The objects that must outlive it.
    owners: Vec<Handle>,
}

pub(crate) struct Engine {
    pub(crate) plan: Arc<Plan>,
    /// Those of the inputs, and then of the outputs.
    pub(crate) names: Vec<CString>,
}

#[derive(Default)]
pub(crate) struct Context {
    pub(crate) plan: Arc<Plan>,
    profile: usize,
    shapes: HashMap<String, Vec<i64>>,
    addresses: HashMap<String, u64>,
    /// How often the shapes or the profile have changed.
    epoch: usize,
    /// The epoch of the last run.
    prepared: Option<usize>,
}

impl Machine {
    /// A new object on the current device. An owner of 0 is none.
    pub(crate) fn create(&mut self, owners: &[Handle]) -> Result<Handle> {
        let owners: Vec<_> = owners.iter().copied().filter(|owner| *owner != 0).collect();
        owners.iter().try_for_each(|owner| self.check(*owner))?;
        let handle = self.new_handle();
        self.objects.all.insert(handle, Object { device: current()?, owners });
        Ok(handle)
    }

    pub(crate) fn destroy(&mut self, handle: Handle) -> Result {
        self.check(handle)?;
        if self.objects.all.values().any(|object| object.owners.contains(&handle)) {
            return undefined("an object is destroyed before one that needs it");
        } else if self.is_running(handle) {
            return undefined("a context is destroyed under pending work");
        }
        self.objects.all.remove(&handle);
        self.objects.engines.remove(&handle);
        self.objects.contexts.remove(&handle);
        Ok(())
    }

    /// The object must be alive, and its device current.
    pub(crate) fn check(&self, handle: Handle) -> Result {
        let Some(object) = self.objects.all.get(&handle) else { return undefined("the object is destroyed") };
        require_current(object.device)
    }

    pub(crate) fn create_engine(&mut self, runtime: Handle, plan: Plan) -> Result<Handle> {
        let handle = self.create(&[runtime])?;
        let names =
            plan.inputs.iter().chain(&plan.outputs).map(|port| CString::new(&*port.name).unwrap()).collect();
        self.objects.engines.insert(handle, Engine { plan: plan.into(), names });
        Ok(handle)
    }

    pub(crate) fn engine(&self, handle: Handle) -> Result<&Engine> {
        self.check(handle).map(|()| &self.objects.engines[&handle])
    }

    pub(crate) fn create_context(&mut self, engine: Handle, jit: Handle) -> Result<Handle> {
        let plan = self.engine(engine)?.plan.clone();
        let handle = self.create(&[engine, jit])?;
        self.objects.contexts.insert(handle, Context { plan, ..Context::default() });
        Ok(handle)
    }

    pub(crate) fn context(&mut self, handle: Handle) -> Result<&mut Context> {
        self.check(handle).map(|()| self.objects.contexts.get_mut(&handle).unwrap())
    }

    pub(crate) fn set_profile(&mut self, handle: Handle, profile: usize, stream: Handle) -> Result {
        self.stream(stream)?;
        if self.is_running(handle) {
            return undefined("a profile is switched under pending work");
        }
        let context = self.context(handle)?;
        if profile >= context.plan.settings.profiles.len().max(1) {
            return refused(format!("there is no profile {profile}"));
        }
        context.profile = profile;
        context.shapes.clear();
        context.epoch += 1;
        Ok(())
    }

    pub(crate) fn set_shape(&mut self, handle: Handle, name: &str, shape: &[i64]) -> Result {
        let context = self.context(handle)?;
        let Some(port) = context.plan.inputs.iter().find(|port| port.name == name) else {
            return refused(format!("there is no input {name}"));
        };
        let range = context.plan.settings.profiles.get(context.profile).and_then(|profile| profile.get(name));
        let [min, max] = range.map_or([&port.shape; 2], |[min, _, max]| [min, max]);
        if shape.len() != min.len()
            || !(0..min.len()).all(|axis| (min[axis]..=max[axis]).contains(&shape[axis]))
        {
            return refused(format!(
                "the shape {shape:?} of {name} is outside the profile, {min:?} to {max:?}"
            ));
        }
        if context.shapes.insert(name.into(), shape.into()).as_deref() != Some(shape) {
            context.epoch += 1;
        }
        Ok(())
    }

    pub(crate) fn set_address(&mut self, handle: Handle, name: &str, address: u64) -> Result {
        let context = self.context(handle)?;
        if context.plan.inputs.iter().chain(&context.plan.outputs).all(|port| port.name != name) {
            return refused(format!("there is no tensor {name}"));
        } else if !address.is_multiple_of(ALIGNMENT) {
            return refused(format!("the address of {name} is not aligned to {ALIGNMENT} bytes"));
        }
        if context.addresses.insert(name.into(), address) != Some(address) {
            self.tally("new addresses");
        }
        Ok(())
    }

    pub(crate) fn output_shapes(&mut self, handle: Handle) -> Result<Vec<Vec<i64>>> {
        let context = self.context(handle)?;
        let plan = context.plan.clone();
        let inputs = context.input_shapes()?;
        self.evaluator.ask(&plan.recording, Question::Infer(inputs)).map_err(Broken::Refused)
    }

    pub(crate) fn enqueue(&mut self, handle: Handle, stream: Handle) -> Result {
        let is_capturing = self.stream(stream)?.capture.is_some();
        let context = self.context(handle)?;
        context.check_addresses()?;
        if is_capturing && context.plan.has_control_flow {
            return refused("control flow that depends on the data cannot be captured");
        } else if is_capturing && context.prepared != Some(context.epoch) {
            return undefined("a capture holds the first run at new shapes");
        }
        let output_shapes = self.output_shapes(handle)?;
        let context = self.context(handle)?;
        context.prepared = Some(context.epoch);
        let plan = context.plan.clone();
        let inputs = plan.inputs.iter().zip(context.input_shapes()?);
        let run = Run {
            context: handle,
            epoch: context.epoch,
            inputs: inputs.map(|(port, shape)| (shape.clone(), context.span(port, &shape))).collect(),
            outputs: plan
                .outputs
                .iter()
                .zip(output_shapes)
                .map(|(port, shape)| context.span(port, &shape))
                .collect(),
            plan: plan.clone(),
        };
        self.tally("enqueues");
        self.submit(stream, Work::Run(run))
    }

    pub(crate) fn launch(&mut self, graph: Handle, stream: Handle) -> Result {
        let Some(graph) = self.graphs.get(&graph).cloned() else {
            return undefined("the graph is destroyed");
        };
        self.tally("graph launches");
        for work in graph {
            if let Work::Run(run) = &work
                && self.context(run.context)?.epoch != run.epoch
            {
                return undefined("a graph is launched after its context's shapes have changed");
            }
            self.submit(stream, work)?;
        }
        Ok(())
    }
}

impl Context {
    fn input_shapes(&self) -> Result<Vec<Vec<i64>>> {
        let shape = |port: &Port| match self.shapes.get(&port.name) {
            Some(shape) => Ok(shape.clone()),
            None if port.shape.contains(&-1) => refused(format!("the shape of {} is not set", port.name)),
            None => Ok(port.shape.clone()),
        };
        self.plan.inputs.iter().map(shape).collect()
    }

    fn check_addresses(&self) -> Result {
        for port in self.plan.inputs.iter().chain(&self.plan.outputs) {
            if self.addresses.get(&port.name).is_none_or(|address| *address == 0) {
                return refused(format!("the address of {} is not set", port.name));
            }
        }
        match self.plan.aliases.iter().find(|[input, output]| self.addresses[input] != self.addresses[output])
        {
            Some([input, output]) => {
                refused(format!("{output} is an alias of {input}, and has another address"))
            }
            None => Ok(()),
        }
    }

    fn span(&self, port: &Port, shape: &[i64]) -> Span {
        Span { address: self.addresses[&port.name], length: Description::new(port.dtype, shape).bytes() }
    }
}
