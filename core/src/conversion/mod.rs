//! A model that has become a network, and what can be done with it.

mod attempts;
mod beyond;
mod engines;
mod in_parts;
mod quantized;
mod reduced;
mod shapes;
mod steps;
mod ties;

use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Once;

use tch2trt_network::files::{check_replaceable, head, write_atomically};
use tch2trt_network::program::{
    CallRules, Interface, ModelType, Padding, Profile, Program, State, Structure, Swappable, TensorSpec,
    Verification,
};
use tch2trt_network::{Network, Origin, Symbol};

pub use self::attempts::unproved;
pub use self::engines::EngineUnderTest;
pub use self::in_parts::{Parts, Rounding};
use self::quantized::Quantized;
use self::reduced::Reduced;
pub use self::shapes::TriedSizes;
use crate::assumption::Assumption;
use crate::calls::{Callee, Caller, Named};
use crate::frontend::attributes;
use crate::host::{self, Host, Tensor};
use crate::inputs::Inputs;
use crate::model::Model;
use crate::options::{Options, Stage};
use crate::samples::Samples;
use crate::state::CarriedState;
use crate::verify::{self, Deviation, Difference};
use crate::{Error, Result, eval, limits, passes};

/// A converted model, ready to be verified, evaluated on the CPU, or built.
#[derive(derive_more::Debug)]
#[debug("Conversion {{ inputs: {:?}, outputs: {:?}, .. }}", self.inputs(), self.outputs())]
pub struct Conversion {
    model: Model,
    options: Options,
    inputs: Inputs,
    /// The same with random values, if the samples are degenerate and PyTorch takes those.
    varied: OnceCell<Option<Inputs>>,
    rules: CallRules,
    profiles: Vec<Profile>,
    /// What is verified in place of the network, if the model runs in several parts.
    parts: Option<Parts>,
    /// Whether one tensor was given as the sample of two inputs.
    has_repeats: bool,
    idle_patterns: Vec<String>,
    tolerance: OnceCell<f64>,
    result: Structure,
    model_types: BTreeMap<String, ModelType>,
    padding: Padding,
    /// In the model's own types.
    exact: Network,
    /// At the precision asked for, if that is fp16 or bf16 or the network is quantized.
    reduced: Option<Reduced>,
    quantized: Option<Quantized>,
    warning_of_ties: Once,
    assumptions: Vec<Assumption>,
    tried: RefCell<Option<TriedSizes>>,
    /// What verification has found of each output on the samples.
    errors: RefCell<Vec<Deviation>>,
    state: Vec<State>,
    swappable: Vec<Swappable>,
    /// What [`Conversion::evaluate`] carries from call to call.
    carried: RefCell<CarriedState>,
    /// Whether PyTorch's next call may read something that is not in the state.
    may_keep_more: bool,
}

impl Conversion {
    /// Converts a model to a network, with options that have been validated. It fails with [`Error::Unsupported`] if
    /// anything in the model is in the way.
    pub fn new(model: Model, samples: Samples, options: Options) -> Result<Self> {
        let has_repeats = samples.has_repeats();
        options.begin(Stage::Converting);
        let (inputs, walked) = Inputs::resolved(&model.0, &samples, &options, |inputs| {
            attempts::walk_freely(&model.0, &inputs, &options).map_err(|error| match error {
                // If PyTorch objects to the samples as well, it is the better judge of why.
                Error::Operator { origin, message } => {
                    let theirs = inputs.run(&model.0, &inputs.samples()).err();
                    Error::at(
                        &origin,
                        theirs.map_or(message.clone(), |theirs| format!("{message}\n{theirs}")),
                    )
                }
                other => other,
            })
        })?;
        let mut assumptions = [&inputs.assumptions[..], &walked.assumptions].concat();
        // Verification against the model itself, at the smallest sizes, shows a branch that export has dropped.
        let sees_original =
            options.verify && model.0.original.as_ref().is_some_and(|original| original.is_live);
        assumptions
            .retain(|assumption| !(sees_original && matches!(assumption, Assumption::SizeOfOne { .. })));
        let warnings = assumptions.iter().filter_map(Assumption::warning);
        for warning in walked.warnings.iter().cloned().chain(warnings) {
            log::warn!("{warning}");
        }
        quantized::warn_of_unheld(&walked.network);
        let named = passes::with_parameter_names(&walked.network, &attributes::tensors(&model.0.root))?;
        let (exact, padding) = passes::prepare(model.0.host, &named, &options)?;
        let is_idle = |pattern: &&String| {
            !walked.network.nodes().iter().any(|node| passes::is_pinned_by(pattern, &node.origin))
        };
        let idle_patterns: Vec<_> = options.keep_fp32.iter().filter(is_idle).cloned().collect();
        if let Some(pattern) = idle_patterns.first().filter(|_| !options.allows_idle_patterns) {
            return Err(Error::Inputs(format!(
                "`{pattern}` matches no module and no operator of the network, so it keeps nothing in fp32"
            )));
        }
        let mut rules = walked.rules;
        if model.0.rules.is_none() {
            rules.required = inputs.required_arguments(&model.0);
        }
        let may_compare_tensors = walked.compares_tensors || sees_original;
        let target = options.target.clone();
        let mut conversion = Self {
            exact: passes::finish(model.0.host, exact.clone(), &target)?,
            model,
            options,
            profiles: inputs.profiles()?,
            swappable: inputs.swappable()?,
            inputs,
            parts: None,
            has_repeats,
            idle_patterns,
            varied: OnceCell::new(),
            rules,
            tolerance: OnceCell::new(),
            result: walked.result,
            model_types: walked.model_types,
            padding,
            reduced: None,
            quantized: None,
            warning_of_ties: Once::new(),
            assumptions,
            tried: RefCell::default(),
            errors: RefCell::default(),
            state: Vec::new(),
            carried: RefCell::default(),
            may_keep_more: walked.may_keep_more,
        };
        limits::check_memory("running the samples", eval::least_memory(&conversion.exact))?;
        if may_compare_tensors {
            conversion.rules.distinct |= conversion.tells_tensors_apart()?;
        }
        conversion.reduce(&exact)?;
        if let Some(lean) =
            passes::spare_copies(conversion.host(), conversion.network(), &conversion.options)?
        {
            match &mut conversion.reduced {
                Some(reduced) => reduced.replace_network(lean),
                None => conversion.exact = lean,
            }
        }
        passes::refuse_obstacles(conversion.network(), &target, conversion.options.allows_any_plugins)?;
        conversion.state = conversion.inputs.program_state(conversion.network())?;
        conversion.carried = CarriedState::new(&conversion.interface()).into();
        Ok(conversion)
    }

    /// What the conversion took for granted or chose by itself, such as a size that it froze.
    pub fn assumptions(&self) -> &[Assumption] {
        &self.assumptions
    }

    /// The patterns of `keep_fp32` that match nothing.
    pub fn idle_patterns(&self) -> &[String] {
        &self.idle_patterns
    }

    /// The model that it was made from.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The error of each output on the samples, as far as [`Conversion::verify`] has got.
    pub fn verified_errors(&self) -> Vec<Deviation> {
        self.errors.borrow().clone()
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The dynamic sizes that [`Conversion::verify`] has compared at, if there are any and it has run.
    pub fn tried_sizes(&self) -> Option<TriedSizes> {
        self.tried.borrow().clone().filter(|tried| !tried.names.is_empty())
    }

    /// The engine's input tensors.
    pub fn inputs(&self) -> Vec<TensorSpec> {
        TensorSpec::all(self.network().inputs())
    }

    /// The engine's output tensors, with any counts and status.
    pub fn outputs(&self) -> Vec<TensorSpec> {
        TensorSpec::all(self.network().outputs())
    }

    /// The network of [`Conversion::compile`].
    pub fn network(&self) -> &Network {
        self.reduced.as_ref().map_or(&self.exact, |reduced| &reduced.network)
    }

    /// The inputs and outputs that carry the model's state.
    pub fn state(&self) -> &[State] {
        &self.state
    }

    /// The state that [`Conversion::evaluate`] carries from call to call.
    pub fn carried(&self) -> RefMut<'_, CarriedState> {
        self.carried.borrow_mut()
    }

    /// Computes the engine's outputs on the CPU, by name and trimmed. The model itself takes no part.
    pub fn evaluate(&self, feed: Samples) -> Result<Named> {
        Caller::new(self.host(), &self.interface()).evaluate(self.network(), feed, &mut self.carried())
    }

    /// Compares the network with PyTorch on the samples, and with ranges also at the smallest shapes, at odd and even
    /// ones, and at more where that is quick, such as the largest. With state, it also compares several calls in a row.
    pub fn verify(&self) -> Result<Verification> {
        self.options.begin(Stage::Verifying);
        let tolerance = self.tolerance()?;
        let samples = self.inputs.samples();
        let expected = self.reference(&samples)?;
        let error = self.judge(&self.inputs, &expected, tolerance, "")?;
        let error = error.max(self.judge_beyond_samples(tolerance)?);
        let calls = self.calls_in_a_row(expected.clone())?;
        let error = error.max(self.judge_later_calls(&calls, tolerance)?);
        self.judge_drift(&calls)?;
        let error = error.max(self.judge_at_other_sizes(tolerance)?);
        for (name, value) in self.output_names().iter().zip(&expected) {
            if value.numel() > 0 && value.isnan()?.all()?.is_nonzero()? {
                log::warn!("PyTorch gives only NaN for `{name}`, so these samples prove little about it");
            }
        }
        Ok(Verification::new(error, tolerance, self.judge_precision(&calls, tolerance)?))
    }

    /// The program, after [`Conversion::verify`] unless the options say otherwise. Its weights may lie within
    /// [`Conversion::borrowed_memory`].
    pub fn compile(&self) -> Result<Program> {
        let verification = self.options.verify.then(|| self.verify()).transpose()?;
        let samples = eval::across_ports(&self.inputs.samples(), self.network().inputs())?;
        let samples = samples.iter().map(|sample| sample.copy()?.to_weights().map_err(host::Error::from));
        Ok(Program {
            network: self.network().clone(),
            target: self.options.target.clone(),
            interface: Interface { weights: self.carried().weights().to_vec(), ..self.interface() },
            profiles: self.profiles.clone(),
            precision: passes::main_precision(self.network(), self.options.precision),
            quantization: self.quantization().cloned(),
            verification,
            samples: samples.collect::<host::Result<_>>()?,
            python: None,
        })
    }

    /// The addresses of the tensors that the model may still change. A network that is kept must be made
    /// [`with_own_weights`](crate::with_own_weights).
    pub fn borrowed_memory(&self) -> Vec<Range<usize>> {
        let module = &self.model.0;
        if !module.original.as_ref().is_some_and(|original| original.owns_weights) {
            return Vec::new();
        }
        attributes::tensors(&module.root).iter().map(|(_, x)| x.addresses()).collect()
    }

    /// Writes the network as text, or for Graphviz if `path` ends in `.dot` or `.gv`.
    pub fn dump_network(&self, path: &Path) -> Result<()> {
        let is_graphviz = path.extension().is_some_and(|extension| extension == "dot" || extension == "gv");
        let text = if is_graphviz { self.network().to_dot() } else { self.network().to_string() };
        Self::check_dump_destination(path)?;
        write_atomically(&[(path, text.as_bytes())])
    }

    /// Fails now if [`Conversion::dump_network`] would refuse `path`, as it does any file but an earlier dump.
    pub fn check_dump_destination(path: &Path) -> Result<()> {
        check_replaceable(path, "a network", || Network::is_dump(&head(path, 64)))
    }

    /// The worst error at the sizes that both PyTorch and the engine take the samples at.
    fn judge_at_other_sizes(&self, tolerance: f64) -> Result<f64> {
        let mut tried = self.sizes_to_try();
        let mut worst = 0_f64;
        let mut skipped = Vec::new();
        let total = tried.points.len();
        for (done, point) in (1..).zip(tried.points.split_off(1)) {
            self.options.count(done, Some(total));
            let size_of = |symbol: &Symbol| {
                tried.names.iter().position(|name| *name == symbol.name).map_or(symbol.sample, |at| point[at])
            };
            let shapes: Vec<Vec<_>> = (self.inputs.tensors.iter())
                .map(|input| input.ty.shape.iter().map(|dim| dim.evaluate(&size_of)).collect())
                .collect();
            let judged = self.telling_inputs().resized(&self.model.0, &size_of).and_then(|resized| {
                let expected = self.reference(&resized.samples())?;
                let judged =
                    self.judge(&resized, &expected, tolerance, &format!(" at the shapes {shapes:?}"));
                // A model can get by with sizes that do not belong together, such as two batches, where its program cannot.
                if matches!(judged, Err(Error::Operator { .. })) && self.model.0.has_original() {
                    let values = resized.samples().iter().map(Tensor::copy).collect::<Result<Vec<_>, _>>()?;
                    self.model
                        .0
                        .run_program(&resized.arguments_with(&values)?, &resized.state_with(&values)?)
                        .map_err(|error| Error::Model(format!("the exported program fails: {error}")))?;
                }
                judged
            });
            match judged {
                Ok(error) => {
                    worst = worst.max(error);
                    tried.points.push(point);
                }
                // Cropping can make values meaningless, such as indices into what was cut off, and repeating can take
                // a count past its capacity. Neither gives a wrong result.
                Err(why @ (Error::Model(_) | Error::Limit(_) | Error::Check(_))) => {
                    skipped.push((shapes, why));
                }
                Err(other) => return Err(other),
            }
        }
        if let [(shapes, why), more @ ..] = &skipped[..] {
            let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
            log::warn!("the shapes {shapes:?}{more} are not verified: {why}");
        }
        self.tried.replace(Some(tried));
        Ok(worst)
    }

    /// The error in the model's own types, unless it is too large.
    fn judge(&self, inputs: &Inputs, expected: &[Tensor], tolerance: f64, place: &str) -> Result<f64> {
        let difference = self.measure(inputs, expected, tolerance)?;
        if difference.error <= tolerance {
            return Ok(difference.error);
        }
        Err(mismatch(
            difference,
            tolerance,
            place,
            self.parts
                .is_none()
                .then(|| verify::first_difference(&self.model.0, inputs, &self.options, tolerance))
                .flatten(),
        ))
    }

    /// The largest error that is accepted in the model's own types.
    fn tolerance(&self) -> Result<f64> {
        if let Some(known) = self.options.tolerance.or(self.tolerance.get().copied()) {
            return Ok(known);
        }
        let tolerance =
            self.exact_networks().map(verify::default_tolerance).fold(self.error_of_flips()?, f64::max);
        Ok(*self.tolerance.get_or_init(|| tolerance))
    }

    /// How `network` is called, whose ports may have other types than the engine's.
    fn interface_of(&self, network: &Network) -> Result<Interface> {
        let inputs = TensorSpec::all(network.inputs());
        Ok(Interface { inputs, state: self.inputs.program_state(network)?, ..self.interface() })
    }

    /// How the engine is called.
    pub fn interface(&self) -> Interface {
        let complex_inputs = self.inputs.tensors.iter().filter(|input| input.is_complex);
        let mut model_types = self.model_types.clone();
        model_types.extend(complex_inputs.map(|input| (input.name.clone(), ModelType::Complex64)));
        Interface {
            inputs: self.inputs(),
            arguments: self.inputs.manifest_arguments(),
            outputs: self.outputs(),
            padding: self.padding.clone(),
            calling: self.rules.clone(),
            noise: self.inputs.noise(),
            state: self.state.clone(),
            weights: self.swappable.clone(),
            result: self.result.clone(),
            model_types,
        }
    }

    /// The PyTorch that it computes with.
    pub fn host(&self) -> &'static dyn Host {
        self.model.0.host
    }
}

impl Callee for Conversion {
    fn run_named(&mut self, feed: Samples) -> Result<Named> {
        self.evaluate(feed)
    }

    fn state(&mut self) -> Result<Named> {
        self.carried().get(self.host())
    }

    fn set_state(&mut self, values: &[(String, Tensor)]) -> Result<()> {
        self.carried().set(values)
    }
}

fn mismatch(difference: Difference, tolerance: f64, place: &str, first: Option<(Origin, String)>) -> Error {
    let mut detail = format!("{} (with a tolerance of {tolerance:.1e}{place})", difference.detail);
    if let Some((origin, how)) = &first {
        detail += &format!("\nthe first difference is at {origin}: {how}");
    }
    Error::Mismatch { output: difference.output, detail, origin: first.map(|(origin, _)| origin.into()) }
}
