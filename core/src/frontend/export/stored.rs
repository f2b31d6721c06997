//! What a program records about its inputs: their types, their samples and the sizes that it is right for.

use tch2trt_network::DType;

use super::schema::{self, Argument, ExportedProgram, Graph, SymInt, Symbolic};
use crate::Result;
use crate::frontend::guards::{Declaration, Guards, Leaf};
use crate::host::{self, Host, Tensor};

/// A tensor among a program's arguments, or an integer that was exported as dynamic.
pub(crate) struct StoredInput {
    pub(crate) path: String,
    /// Its position among all the leaves of the arguments, constants included.
    pub(crate) position: usize,
    /// An engine takes an integer as an `I64` tensor of rank 0, which the other fields describe.
    pub(crate) is_integer: bool,
    pub(crate) is_complex: bool,
    pub(crate) dtype: Option<DType>,
    /// The sizes that it was exported with.
    pub(crate) sizes: Vec<i64>,
    pub(crate) sample: Option<Tensor>,
}

/// The expression for a leaf that is a dynamic integer.
pub(super) fn dynamic_integer<'a>(graph: &'a Graph, leaf: &Argument) -> Option<&'a SymInt> {
    let Argument::SymInt(Symbolic::Name(name)) = leaf else { return None };
    graph.sym_int_values.get(name).filter(|value| matches!(value, SymInt::Expression { hint: Some(_), .. }))
}

/// `leaves` are all those of the arguments, and `paths` those of the inputs among them.
pub(super) fn read(
    host: &dyn Host,
    program: &ExportedProgram,
    leaves: &[&Argument],
    paths: &[String],
    samples: Vec<Tensor>,
) -> Result<(Vec<StoredInput>, Guards)> {
    let graph = &program.graph_module.graph;
    let is_input =
        |leaf: &Argument| matches!(leaf, Argument::Tensor(_)) || dynamic_integer(graph, leaf).is_some();
    let inputs = leaves.iter().enumerate().filter(|(_, leaf)| is_input(leaf));
    let mut stored = Vec::new();
    let mut declared = Vec::new();
    for ((position, leaf), path) in inputs.zip(paths) {
        let placeholder = leaf.name().unwrap_or_default();
        let integer = dynamic_integer(graph, leaf);
        let (dtype, sizes) = match integer {
            Some(_) => (Some(DType::I64), &[][..]),
            None => {
                let meta = graph.tensor(placeholder)?;
                (schema::dtype(meta.dtype), &meta.sizes[..])
            }
        };
        let is_integer = integer.is_some();
        let scalar_type = graph.tensor(placeholder).ok().and_then(|meta| schema::scalar_type(meta.dtype));
        stored.push(StoredInput {
            path: path.clone(),
            position,
            is_integer,
            is_complex: scalar_type.and_then(host::part_type).is_some(),
            dtype,
            sizes: sizes.iter().map(|size| declaration(size).exported).collect(),
            sample: integer.and_then(SymInt::sample).map(|value| Tensor::integer(host, value)).transpose()?,
        });
        let declarations = sizes.iter().chain(integer).map(declaration).collect();
        declared.push(Leaf { path, placeholder, position, is_integer, declarations });
    }

    let tensors: Vec<_> = stored.iter_mut().filter(|input| !input.is_integer).collect();
    let fits = |(input, x): (&&mut StoredInput, &Tensor)| input.sizes == x.size() && input.dtype == x.dtype();
    if tensors.len() == samples.len() && tensors.iter().zip(&samples).all(fits) {
        tensors.into_iter().zip(samples).for_each(|(input, x)| input.sample = Some(x));
    }
    let bounds = |symbol: &str| {
        program.range_constraints.get(symbol).map_or((None, None), |range| (range.min_val, range.max_val))
    };
    Ok((stored, Guards::read(&declared, &bounds, program.guards_code.as_deref())))
}

fn declaration(size: &SymInt) -> Declaration<'_> {
    let expression = match size {
        SymInt::Expression { expr_str, .. } => Some(&**expr_str),
        SymInt::Int(_) => None,
    };
    Declaration { exported: size.sample().unwrap_or(1), expression }
}
