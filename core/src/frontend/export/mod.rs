//! The `torch.export` front end: a `.pt2` archive as one function. It needs no Python, and runs no pickle.

mod archive;
mod builder;
mod faults;
mod interpret;
mod json;
mod nodes;
mod pickle;
mod recorded;
mod regions;
mod saved;
mod schema;
mod storage;
mod stored;
mod tree;

use std::collections::HashMap;
use std::path::Path;

use archive::Archive;
use builder::Builder;
use faults::{malformed, refusal};
pub(super) use interpret::forward;
use schema::{Argument, ExportedProgram, InputSpec, OutputSpec, SymInt};
pub(crate) use stored::StoredInput;
use tch2trt_network::program::{CallRules, Structure};

use super::{Module, Parameter, ValueId};
use crate::Result;
use crate::host::{self, Data, Host, Tensor};

const CLASS: &str = "Program";
pub(super) const FORWARD: &str = "Program.forward";

/// Calls a model with the arguments of its `forward`, and with some of its buffers set to values by their paths.
/// It replaces those values by what the model leaves there.
type Forward = Box<dyn Fn(&[Data], &mut Vec<(String, Data)>) -> host::Result<Data>>;

/// An exported program that is in memory.
#[derive(Default)]
pub struct Exported {
    /// The graph, in the JSON that `torch.export.save` writes.
    pub graph: Vec<u8>,
    /// The parameters, buffers and constants, by name. Nothing may write to them afterwards.
    pub weights: HashMap<String, Tensor>,
    /// The tensors that it was exported with, in order, or none.
    pub samples: Vec<Tensor>,
    /// The model that it was exported from. Verification then compares with that, and so checks the export too.
    pub original: Option<Original>,
    /// How that model depends on the way that it is called, as far as its program cannot show that.
    pub rules: Option<CallRules>,
}

/// The model that a program was exported from.
pub struct Original {
    /// Calls it.
    pub forward: Forward,
    /// The program's buffers that it keeps as Python's numbers.
    pub numbers: Vec<String>,
    /// The inputs on which it may do something that export has not recorded.
    pub doubts: Vec<Doubt>,
    /// Whether the program's weights are its own tensors, which it may change once the conversion is over.
    pub owns_weights: bool,
    /// Whether it is a live module, and not itself a program, which shows nothing that export has dropped.
    pub is_live: bool,
}

/// Inputs that verification must try, whatever that costs.
pub struct Doubt {
    /// The shape of each tensor among the arguments, in order.
    pub shapes: Vec<Vec<i64>>,
    /// Those tensors, or none if the samples at these shapes will do.
    pub samples: Vec<Tensor>,
    /// What the model does there, such as `takes another branch at model.py:12`.
    pub reason: String,
}

pub(super) fn load(host: &'static dyn Host, path: &Path) -> Result<Module> {
    let mut archive = Archive::open(host, path)?;
    let program = json::parse(&archive.graph()?)?;
    let module = translate(host, &program, archive.weights()?, archive.samples()?)?;
    archive.check_unread()?;
    Ok(module)
}

pub(super) fn read(host: &'static dyn Host, program: Exported) -> Result<Module> {
    let module = translate(host, &json::parse_own(&program.graph)?, program.weights, program.samples)?;
    Ok(Module { original: program.original, rules: program.rules, ..module })
}

fn translate(
    host: &'static dyn Host,
    program: &ExportedProgram,
    mut weights: HashMap<String, Tensor>,
    samples: Vec<Tensor>,
) -> Result<Module> {
    let graph = &program.graph_module.graph;
    let signature = &program.graph_module.signature;
    let call = program.graph_module.module_call_graph.first().and_then(|root| root.signature.as_ref());
    let call = call.ok_or_else(|| malformed("it has no signature"))?;
    let mut builder = Builder::new(host);
    let mut scope = nodes::Scope::new(graph);
    let this = builder.input();

    let mut tensors = Vec::new();
    let mut buffers = Vec::new();
    let mut leaves = Vec::new();
    for (spec, argument) in signature.input_specs.iter().zip(&graph.inputs) {
        match spec {
            InputSpec::Parameter { name }
            | InputSpec::Buffer { name }
            | InputSpec::TensorConstant { name } => {
                let tensor =
                    weights.remove(name).ok_or_else(|| malformed(format!("it lacks the tensor `{name}`")))?;
                scope.bind(argument, builder.attribute(this, name));
                tensors.push((name.clone(), Data::Tensor(tensor)));
                if !matches!(spec, InputSpec::Parameter { .. }) {
                    buffers.push(name.clone());
                }
            }
            InputSpec::UserInput {} | InputSpec::ConstantInput {} => leaves.push(argument),
            InputSpec::CustomObj {} | InputSpec::Token {} => {
                return Err(refusal(
                    "the model's inputs",
                    "it uses an object of a C++ class, or an operator with side effects",
                ));
            }
        }
    }
    let arguments = tree::parameters(call, &mut leaves.iter().map(|leaf| template(graph, leaf)))?;
    let given: Vec<_> = arguments.iter().map(|_| builder.input()).collect();
    for (leaf, value) in leaves.iter().zip(builder.node("prim::Flatten", &given, leaves.len())) {
        scope.bind(leaf, value);
    }

    scope.translate(&mut builder)?;
    let result = result(&mut builder, &scope, this, program, &call.out_spec)?;
    let functions = HashMap::from([(FORWARD.to_owned(), builder.finish(vec![result]).into())]).into();
    let paths: Vec<_> = arguments.iter().flat_map(paths_in).collect();
    let (stored, guards) = stored::read(host, program, &leaves, &paths, samples)?;
    let root = Data::Object(CLASS.into(), tensors);
    Ok(Module {
        host,
        script: None,
        file: None,
        original: None,
        rules: None,
        hooks: Default::default(),
        root,
        buffers,
        arguments,
        stored,
        guards,
        is_traced: false,
        is_recorded: program.is_recorded,
        functions,
    })
}

/// A tensor stands for each leaf that is an input of the engine.
fn template(graph: &schema::Graph, leaf: &Argument) -> Result<Structure<()>> {
    let fixed = match leaf {
        Argument::Tensor(_) => return Ok(Structure::Tensor(())),
        _ if stored::dynamic_integer(graph, leaf).is_some() => return Ok(Structure::Tensor(())),
        Argument::SymInt(schema::Symbolic::Name(name)) => {
            graph.sym_int_values.get(name).and_then(SymInt::sample).map(Data::Int)
        }
        other => other.constant(),
    };
    let fixed = fixed.and_then(|data| data.to_structure().ok()).map(|value| value.map(|_| ()));
    fixed.ok_or_else(|| refusal("the model's inputs", "one is neither a tensor nor a constant"))
}

fn paths_in(parameter: &Parameter) -> Vec<String> {
    parameter
        .template
        .iter()
        .flat_map(|template| template.leaves(&parameter.name))
        .map(|(path, _)| path)
        .collect()
}

/// A functional program returns what it has changed beside its result, and that is written back here.
fn result(
    builder: &mut Builder,
    scope: &nodes::Scope,
    this: ValueId,
    program: &ExportedProgram,
    spec: &str,
) -> Result<ValueId> {
    let mut leaves = Vec::new();
    let mut changes = Vec::new();
    for (spec, argument) in
        program.graph_module.signature.output_specs.iter().zip(&program.graph_module.graph.outputs)
    {
        match spec {
            OutputSpec::UserOutput {} | OutputSpec::LossOutput {} => {
                leaves.push(Ok(Structure::Tensor(scope.value(builder, argument)?)))
            }
            OutputSpec::UserInputMutation { name } => {
                let value = scope.value(builder, argument)?;
                changes.push((scope.named(name)?, builder.call("aten::clone", "", &[value])));
            }
            OutputSpec::BufferMutation { name } | OutputSpec::ParameterMutation { name } => {
                // The new value may be a view of another buffer, which is about to change too.
                let value = scope.value(builder, argument)?;
                changes.push((builder.attribute(this, name), builder.call("aten::clone", "", &[value])));
            }
            _ => return Err(refusal("the model's result", "it holds gradients, or a token of side effects")),
        }
    }
    for (target, value) in changes {
        builder.call("aten::copy_", "", &[target, value]);
    }
    Ok(builder.structure(&tree::unflatten(spec, &mut leaves.into_iter())?))
}
