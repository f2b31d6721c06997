//! Holding what a back end has made to the model and the program.

use tch2trt_network::program::{Interface, Precision, Program, State, Structure, Verification};
use tch2trt_network::{DType, Network};

use super::reduced::reduced_type;
use super::steps::Call;
use super::{Conversion, mismatch};
use crate::calls::{Callee, Named, output};
use crate::host::{Data, Host, Tensor};
use crate::options::Stage;
use crate::samples::Samples;
use crate::verify::{self, Difference};
use crate::{Error, Result, eval};

/// An engine on a GPU.
pub trait EngineUnderTest: Callee {
    /// How it is called, and whether that is as its model was, or only by its tensors' names.
    fn interface(&self) -> (&Interface, bool);

    /// Gives the state its first value again.
    fn reset(&mut self) -> Result<()>;
}

impl Conversion {
    /// Runs an engine of this model, and compares it with PyTorch on the samples. `precision` is the narrowest that it
    /// computes in, and `recorded` is the error that its conversion found.
    pub fn verify_engine(
        &self,
        engine: &mut dyn EngineUnderTest,
        precision: Precision,
        recorded: f64,
    ) -> Result<Verification> {
        self.options.begin(Stage::Verifying);
        let usual =
            verify::tolerance_of(reduced_type(precision).unwrap_or(DType::F32)).max(self.tolerance()?);
        let tolerance =
            self.options.tolerance.or(self.options.max_error).unwrap_or(usual.max(3.0 * recorded));
        let calls = self.calls_in_a_row(self.reference(&self.inputs.samples())?)?;
        engine.reset()?;
        let each = calls.iter().map(|call| self.engine_differences(engine, call, tolerance));
        let differences = each.collect::<Result<Vec<_>>>();
        engine.reset()?;
        let difference = verify::worst(differences?.concat());
        let error = difference.error;
        match self.options.max_error {
            Some(limit) if error > limit => Err(difference.too_inexact(limit)),
            _ if error > tolerance => Err(mismatch(difference, tolerance, "", None)),
            _ => Ok(Verification::new(error, tolerance, None)),
        }
    }

    /// The samples as an engine takes them.
    pub fn samples_for(&self, engine: &dyn EngineUnderTest) -> Result<Samples> {
        self.feed_for(engine, &self.inputs.samples())
    }

    /// Loads the model on a GPU, and gives a function that runs it there on the samples.
    pub fn model_on_gpu(&self, gpu: usize) -> Result<impl Fn() -> Result<()>> {
        let module = &self.model.0;
        let (Some(file), Data::Object(class, _)) = (module.file(), &module.root) else {
            return Err(Error::Model("the model is not a TorchScript file".into()));
        };
        let model = module.host.load_script(file, Some(gpu))?;
        let forward = format!("{class}.forward");
        let device = format!("cuda:{gpu}");
        let moved =
            self.inputs.samples().iter().map(|x| x.to_device(&device)).collect::<Result<Vec<_>, _>>()?;
        let mut arguments = self.inputs.arguments_with(&moved)?;
        arguments.insert(0, Data::Part(String::new()));
        Ok(move || Ok(model.call(&forward, &arguments).map(drop)?))
    }

    /// Holds a network that a builder took in place of the program's to that one's outputs.
    pub fn judge_rewrite(host: &dyn Host, program: &Program, rewritten: &Network) -> Result<()> {
        let Some(Verification { tolerance, .. }) = program.verification else { return Ok(()) };
        let samples =
            program.samples.iter().map(|sample| host.tensor(sample)).collect::<Result<Vec<_>, _>>()?;
        let run = |network| eval::run(host, network, &program.interface.padding, &samples);
        let difference =
            verify::worst(verify::differences(rewritten, &run(rewritten)?, &run(&program.network)?)?);
        if difference.error <= tolerance {
            return Ok(());
        }
        Err(mismatch(difference, tolerance, ", once both branches are computed", None))
    }

    /// How an engine's outputs and its next state differ from PyTorch's in one call.
    fn engine_differences(
        &self,
        engine: &mut dyn EngineUnderTest,
        call: &Call,
        tolerance: f64,
    ) -> Result<Vec<Difference>> {
        let outputs = engine.run_named(self.feed_for(engine, &call.inputs)?)?;
        let mut got = in_order_of(&self.result, engine, &outputs)?;
        let state = engine.state()?;
        for State { name, .. } in &self.state {
            got.push(output(&state, name)?);
        }
        let got = eval::across_ports(&got, self.exact.outputs())?;
        let aligned = verify::Aligned::new(&self.exact, &self.padding, &got, &call.expected)?;
        let mut differences = verify::differences(&self.exact, &aligned.got, &call.expected)?;
        self.discount_cancellation(&mut differences, &call.inputs, tolerance)?;
        aligned.count_unmatched(&mut differences);
        Ok(differences)
    }

    /// `values`, which stand in place of the samples, in the engine's types and without the state. A manifest knows the
    /// inputs by their paths, whatever they were named.
    fn feed_for(&self, engine: &dyn EngineUnderTest, values: &[Tensor]) -> Result<Samples> {
        let (interface, is_described) = engine.interface();
        let specs = interface.call_inputs();
        let mut named = Vec::new();
        let passed = self.inputs.tensors.iter().zip(values).filter(|(input, _)| !input.is_held());
        for (position, (input, value)) in passed.enumerate() {
            let (name, spec) = if is_described {
                (&input.path, specs.get(position))
            } else {
                (&input.name, specs.iter().find(|spec| spec.name == input.name))
            };
            let dtype = spec.map_or(input.ty.dtype, |spec| spec.dtype);
            named.push((name.clone(), eval::across_port(value, dtype)?.copy()?));
        }
        Ok(Samples::Named(named))
    }
}

/// `outputs` as the leaves of `result`: by position if the engine's result has the same structure, and otherwise by name.
fn in_order_of(result: &Structure, engine: &dyn EngineUnderTest, outputs: &Named) -> Result<Vec<Tensor>> {
    let (interface, is_described) = engine.interface();
    let mut names = Vec::new();
    if !is_described || result.zip(&interface.result, &mut |_, own| names.push(own)).is_none() {
        names = result.leaves("").into_iter().map(|(_, name)| name).collect();
    }
    names.into_iter().map(|name| Ok(output(outputs, name)?.as_network_holds()?)).collect()
}
