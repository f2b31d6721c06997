//! The `torch.export` front end: a `.pt2` archive as one function. It needs no Python, and runs no pickle.

mod archive;
mod builder;
mod expression;
mod interpret;
mod nodes;
mod pickle;
mod regions;
mod schema;
mod sizes;
mod tree;

use std::collections::HashMap;
use std::path::Path;

use archive::Archive;
use builder::Builder;
pub(super) use interpret::forward;
use schema::{Argument, InputSpec, OutputSpec, Program, SymInt};
use tch::Tensor;
use tch2trt_network::{DType, Origin};
use tch2trt_tensorrt::manifest::Structure;

use super::{Data, Module, Parameter, ValueId};
use crate::{Axis, Error, Obstacle, Report, Result, tensors};

const CLASS: &str = "Program";
pub(super) const FORWARD: &str = "Program.forward";

/// What a program records of one of its input tensors.
pub(crate) struct StoredInput {
    pub(crate) path: String,
    pub(crate) dtype: Option<DType>,
    /// The sizes that it was exported with.
    pub(crate) sizes: Vec<i64>,
    pub(crate) sample: Option<Tensor>,
    /// Its bounded ranges: with export's habitual lower bound of 2 taken for 1, and then as they are.
    pub(crate) ranges: [Vec<Axis>; 2],
}

pub(super) fn load(path: &Path) -> Result<Module> {
    let mut archive = Archive::open(path)?;
    let program = archive.program()?;
    let (graph, signature) = (&program.graph_module.graph, &program.graph_module.signature);
    let call = program.graph_module.module_call_graph.first().and_then(|root| root.signature.as_ref());
    let call = call.ok_or_else(|| malformed("it has no signature"))?;
    let (mut builder, mut scope) = (Builder::default(), nodes::Scope::new(graph));
    let this = builder.input();

    let (mut weights, mut state, mut leaves) = (archive.weights()?, Vec::new(), Vec::new());
    for (spec, argument) in signature.input_specs.iter().zip(&graph.inputs) {
        match spec {
            InputSpec::Parameter { name }
            | InputSpec::Buffer { name }
            | InputSpec::TensorConstant { name } => {
                let tensor =
                    weights.remove(name).ok_or_else(|| malformed(format!("it lacks the tensor `{name}`")))?;
                scope.bind(argument, builder.attribute(this, name));
                state.push((name.clone(), Data::Tensor(tensor)));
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
    let mut inputs = Vec::new();
    for leaf in leaves {
        match (leaf, template(graph, leaf)?) {
            (Argument::Tensor(tensor), _) => inputs.push((leaf, graph.tensor(&tensor.name)?)),
            (_, fixed) => scope.bind(leaf, builder.constant(Data::from(&fixed.map(|()| Tensor::new())))),
        }
    }
    let values = builder.node("prim::Flatten", &given, inputs.len());
    inputs.iter().zip(&values).for_each(|((leaf, _), value)| scope.bind(leaf, *value));
    let paths = arguments.iter().flat_map(paths_in);
    let inputs: Vec<_> = paths
        .zip(values)
        .zip(inputs)
        .map(|((path, value), (_, meta))| sizes::Input { path, value, meta })
        .collect();
    sizes::require_all(&mut builder, &program, &inputs);

    scope.translate(&mut builder)?;
    let result = result(&mut builder, &scope, &program, &call.out_spec)?;
    let functions = HashMap::from([(FORWARD.to_owned(), builder.finish(vec![result]).into())]).into();
    let stored = stored(&program, &inputs, archive.samples()?);
    archive.check_unread()?;
    Ok(Module { script: None, root: Data::Object(CLASS.into(), state), arguments, stored, functions })
}

/// An integer that was exported as dynamic is fixed at its sample, as all numbers are in an engine.
fn template(graph: &schema::Graph, leaf: &Argument) -> Result<Structure<()>> {
    let fixed = match leaf {
        Argument::Tensor(_) => return Ok(Structure::Tensor(())),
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

fn result(builder: &mut Builder, scope: &nodes::Scope, program: &Program, spec: &str) -> Result<ValueId> {
    let mut leaves = Vec::new();
    for (spec, argument) in
        program.graph_module.signature.output_specs.iter().zip(&program.graph_module.graph.outputs)
    {
        match spec {
            OutputSpec::UserOutput {} | OutputSpec::LossOutput {} => {
                leaves.push(Ok(Structure::Tensor(scope.value(builder, argument)?)))
            }
            // An engine never writes to its inputs.
            OutputSpec::UserInputMutation {} => {}
            _ => return Err(refusal("the model's result", crate::report::STATEFUL)),
        }
    }
    Ok(builder.structure(&tree::unflatten(spec, &mut leaves.into_iter())?))
}

fn stored(program: &Program, inputs: &[sizes::Input], samples: Vec<Tensor>) -> Vec<StoredInput> {
    let describe = |input: &sizes::Input| StoredInput {
        path: input.path.clone(),
        dtype: schema::kind(input.meta.dtype).and_then(tensors::dtype),
        sizes: input.meta.sizes.iter().map(|size| size.sample().unwrap_or(1)).collect(),
        sample: None,
        ranges: [true, false].map(|from_one| sizes::ranges(program, input.meta, from_one)),
    };
    let mut stored: Vec<_> = inputs.iter().map(describe).collect();
    let fits = |(input, x): (&StoredInput, &Tensor)| {
        input.sizes == x.size() && input.dtype == tensors::dtype(x.kind())
    };
    if stored.len() == samples.len() && stored.iter().zip(&samples).all(fits) {
        stored.iter_mut().zip(samples).for_each(|(input, x)| input.sample = Some(x));
    }
    stored
}

fn malformed(reason: impl std::fmt::Display) -> Error {
    Error::Model(format!("the exported program is damaged: {reason}"))
}

fn refusal(what: &str, reason: &str) -> Error {
    Report::new([Obstacle::new(Origin::new(what, "", None), Some(reason.into()), Vec::new())]).into()
}
