//! The network itself: inputs, nodes in order, outputs, and what it requires of the inputs' sizes.

mod control;
mod infer;
mod state;
mod top_k;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

pub use self::state::State;
use crate::layer::Binary;
use crate::{DType, Dim, Layer, MAX_RANK, Point, Result, Tensor, TensorId, TensorType, ensure, unsupported};

/// Where in the model something came from.
#[derive(Debug, Clone, Default, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
#[display("{op} in {}", self.place())]
pub struct Origin {
    /// The operator, such as `aten::conv2d`.
    pub op: String,
    /// The module's path, such as `layer1.0.conv1`. It is empty for the model's own `forward`.
    pub module: String,
    /// The Python file and line, such as `model.py:41`, if the model records them.
    pub source: Option<String>,
    /// The number that a program gave its node, so that whoever wrote the program can find that again.
    #[doc(hidden)]
    pub node: Option<u32>,
}

impl Origin {
    /// The place where `module` uses `op`.
    pub fn new(op: impl Into<String>, module: impl Into<String>, source: Option<String>) -> Self {
        Self { op: op.into(), module: module.into(), source, node: None }
    }

    /// The module and the source line, as in `encoder.filter (model.py:41)`.
    pub fn place(&self) -> String {
        let module = if self.module.is_empty() { "forward" } else { &self.module };
        self.source.as_ref().map_or_else(|| module.to_owned(), |source| format!("{module} ({source})"))
    }
}

/// A named input or output.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the engine.
    pub name: String,
    /// The tensor behind it.
    pub tensor: Tensor,
}

/// A layer, and the tensors that it reads and makes.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Node {
    pub layer: Layer,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub origin: Arc<Origin>,
}

/// How two sizes must compare.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Relation {
    Equal,
    AtLeast,
}

/// A fact about sizes that the network relies on and that the ranges do not guarantee.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Requirement {
    pub left: Dim,
    pub relation: Relation,
    pub right: Dim,
    pub origin: Arc<Origin>,
    holds: Dim,
    /// How the model itself puts it, if it does.
    wording: Option<String>,
}

impl Requirement {
    /// 1 for the sizes that meet it, and 0 for the others.
    pub fn holds(&self) -> Dim {
        self.holds.clone()
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(wording) = &self.wording {
            return f.write_str(wording);
        }
        let relation = if self.relation == Relation::Equal { "equal" } else { "be at least" };
        write!(f, "{} must {relation} {}", self.left, self.right)
    }
}

/// A model as TensorRT's layers. The [crate's front page](crate) states its rules.
#[derive(Debug, Clone, Default)]
pub struct Network {
    inputs: Vec<Port>,
    nodes: Vec<Node>,
    outputs: Vec<Port>,
    requirements: Vec<Requirement>,
    states: Vec<State>,
    /// The names of the inputs that hold swappable weights.
    swappable: HashSet<String>,
    tensors: Vec<Tensor>,
    origin: Arc<Origin>,
    /// The positions of the nodes that opened the loops that are not closed yet.
    open_loops: Vec<usize>,
    skip_predicate: Option<Tensor>,
    /// The conditions that are checked already, each with the predicate that it was checked under.
    checked: HashSet<(Dim, Option<TensorId>)>,
    /// Those that an earlier form of the network has checked. Its checks are copied, and its predicates are not known.
    inherited: HashSet<Dim>,
}

impl Network {
    /// The inputs, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The nodes, each after those that it reads.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The outputs, in order. One tensor may stand behind several, and may be an input or a constant.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// What the engine must check about its inputs' sizes.
    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    /// Attributes the nodes and requirements that are added from now on to `origin`.
    pub fn set_origin(&mut self, origin: Arc<Origin>) {
        self.origin = origin;
    }

    /// Skips the checks that are added from now on whenever `predicate` is true, as it is when the branch that they
    /// are in is not taken.
    #[doc(hidden)]
    pub fn set_skip_predicate(&mut self, predicate: Option<Tensor>) {
        self.skip_predicate = predicate;
    }

    /// What [`Network::set_skip_predicate`] last set.
    #[doc(hidden)]
    pub fn skip_predicate(&self) -> Option<&Tensor> {
        self.skip_predicate.as_ref()
    }

    /// The node that produces `tensor`, unless it is an input.
    pub fn producer(&self, tensor: &Tensor) -> Option<&Node> {
        let after = self.nodes.partition_point(|node| node.outputs[0].id() <= tensor.id());
        self.nodes[..after].last().filter(|node| node.outputs.contains(tensor))
    }

    pub(crate) fn innermost_loop(&self) -> Option<&Node> {
        self.open_loops.last().map(|at| &self.nodes[*at])
    }

    /// Adds an input, each of whose sizes is a number or a bare symbol.
    pub fn add_input(&mut self, name: &str, ty: TensorType) -> Result<Tensor> {
        self.check_port(name, &ty)?;
        let plain = |dim: &Dim| dim.symbol().is_some() || dim.constant().is_some_and(|size| size >= 0);
        ensure!(ty.shape.iter().all(plain), "input `{name}` cannot have the shape {:?}", ty.shape);
        let tensor = self.new_tensor(ty, None);
        self.inputs.push(Port { name: name.to_owned(), tensor: tensor.clone() });
        Ok(tensor)
    }

    /// Makes `tensor` an output.
    pub fn add_output(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.check_port(name, tensor.ty())?;
        self.check_owned(tensor)?;
        self.outputs.push(Port { name: name.to_owned(), tensor: tensor.clone() });
        Ok(())
    }

    /// Checks `layer` against TensorRT's rules, adds it and returns its outputs.
    pub fn add(&mut self, layer: Layer, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        inputs.iter().try_for_each(|tensor| self.check_owned(tensor))?;
        if let (Layer::TopK { largest, k, axis }, [x]) = (&layer, inputs)
            && !top_k::supports_axis(x.rank(), *axis)
        {
            return top_k::transposed(self, x, *largest, k, *axis);
        }
        let types = infer::output_types(self, &layer, inputs)?;
        let weights = if let Layer::Constant(weights) = &layer { Some(weights) } else { None };
        let outputs: Vec<_> = types.into_iter().map(|ty| self.new_tensor(ty, weights.cloned())).collect();
        let inputs = inputs.iter().copied().cloned().collect();
        if layer.opens_loop() {
            self.open_loops.push(self.nodes.len());
        } else if let Layer::LoopEnd { .. } = layer {
            self.open_loops.pop();
        }
        self.nodes.push(Node { layer, inputs, outputs: outputs.clone(), origin: self.origin.clone() });
        Ok(outputs)
    }

    /// As [`Network::add`], returning the first output: for most layers, the only one.
    pub fn add_one(&mut self, layer: Layer, inputs: &[&Tensor]) -> Result<Tensor> {
        Ok(self.add(layer, inputs)?.swap_remove(0))
    }

    /// Notes that `left` must stand in `relation` to `right`.
    ///
    /// This fails if they do not for the samples, or at the ranges' minimum, optimum or maximum, where
    /// TensorRT needs the network to be valid. The engine checks the sizes in between as it meets them.
    pub fn require(&mut self, left: &Dim, relation: Relation, right: &Dim) -> Result<()> {
        self.require_in_words(left, relation, right, None)
    }

    /// As [`Network::require`], with the words that messages and the manifest use for it.
    #[doc(hidden)]
    pub fn require_in_words(
        &mut self,
        left: &Dim,
        relation: Relation,
        right: &Dim,
        wording: Option<String>,
    ) -> Result<()> {
        if left == right {
            return Ok(());
        }
        let same =
            |other: &Requirement| (&other.left, other.relation, &other.right) == (left, relation, right);
        if self.requirements.iter().any(same) {
            return Ok(());
        }
        let holds = match relation {
            Relation::Equal => left.equal_to(right),
            Relation::AtLeast => right.less_than(left + 1),
        };
        let requirement = Requirement {
            left: left.clone(),
            relation,
            right: right.clone(),
            origin: self.origin.clone(),
            holds: holds.clone(),
            wording,
        };
        if holds.depends_on_data() {
            let predicate = self.skip_predicate.as_ref().map(Tensor::id);
            if !self.inherited.contains(&holds) && self.checked.insert((holds.clone(), predicate)) {
                let holds = self.add_one(Layer::Size(holds), &[])?;
                let holds = self.add_one(Layer::Cast(DType::Bool), &[&holds])?;
                self.check(&holds, &format!("sizes do not fit: {requirement}"))?;
            }
            return Ok(());
        }
        ensure!(holds.at(Point::Sample) == 1, "sizes do not fit: {requirement}");
        // Two inputs' sizes that must be equal become one symbol, whose range is what both allow.
        if relation != Relation::Equal || left.equated_symbols(right).is_none() {
            for (point, end) in [(Point::Min, "minimum"), (Point::Opt, "optimum"), (Point::Max, "maximum")] {
                let left = left.at(point);
                let right = right.at(point);
                ensure!(
                    holds.at(point) == 1,
                    "{requirement}, but at the {end} of the shape ranges these are {left} and {right}; \
                     narrow the ranges, or script the model if tracing fixed a size"
                );
            }
        }
        if holds != 1 {
            self.requirements.push(requirement);
        }
        Ok(())
    }

    /// Takes over the requirements, the states and the swappable weights of a network that has the same inputs and outputs.
    #[doc(hidden)]
    pub fn adopt_requirements(&mut self, other: &Network) {
        self.requirements.clone_from(&other.requirements);
        self.inherited =
            other.checked.iter().map(|(holds, _)| holds).chain(&other.inherited).cloned().collect();
        self.states.clone_from(&other.states);
        self.swappable.clone_from(&other.swappable);
    }

    pub(crate) fn check(&mut self, holds: &Tensor, failure: &str) -> Result<()> {
        let holds = match self.skip_predicate.clone() {
            Some(predicate) => self.add_one(Layer::Binary(Binary::Or), &[holds, &predicate])?,
            None => holds.clone(),
        };
        self.add(Layer::Check(format!("{}: {failure}", self.origin)), &[&holds]).map(drop)
    }

    /// The size that two axes broadcast to. Only a size that is always 1 stretches.
    pub fn broadcast(&mut self, a: &Dim, b: &Dim) -> Result<Dim> {
        if *a == 1 || *b == 1 {
            return Ok(a * b);
        }
        // A size can be always 1 without its expression showing it.
        for (one, other) in [(a, b), (b, a)] {
            if one.at(Point::Sample) == 1 && other.at(Point::Sample) != 1 {
                return self.require(one, Relation::Equal, &1.into()).map(|()| other.clone());
            }
        }
        self.unify(a, b)
    }

    /// Requires two sizes to be equal, and returns the simpler.
    pub fn unify(&mut self, a: &Dim, b: &Dim) -> Result<Dim> {
        self.require(a, Relation::Equal, b)?;
        let simpler = b.constant().is_some() || (b.symbol().is_some() && a.constant().is_none() && b < a);
        let simpler = if a.depends_on_data() == b.depends_on_data() { simpler } else { a.depends_on_data() };
        Ok(if simpler { b } else { a }.clone())
    }

    fn unify_shapes(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
        ensure!(a.len() == b.len(), "ranks do not fit: {a:?} and {b:?}");
        a.iter().zip(b).map(|(a, b)| self.unify(a, b)).collect()
    }

    fn new_tensor(&mut self, ty: TensorType, weights: Option<crate::Weights>) -> Tensor {
        let tensor = Tensor::new(TensorId(self.tensors.len()), ty, weights);
        self.tensors.push(tensor.clone());
        tensor
    }

    fn check_owned(&self, tensor: &Tensor) -> Result<()> {
        ensure!(self.tensors.get(tensor.id().0) == Some(tensor), "{tensor:?} belongs to another network");
        Ok(())
    }

    fn check_port(&self, name: &str, ty: &TensorType) -> Result<()> {
        ensure!(!name.is_empty() && !name.contains('\0'), "{name:?} cannot name an input or output");
        let taken = self.inputs.iter().chain(&self.outputs).any(|port| port.name == name);
        ensure!(!taken, "two inputs or outputs are named `{name}`; rename one");
        ensure!(!ty.dtype.is_opaque(), "`{name}` is {ty}, which cannot be an input or an output");
        if ty.dtype == DType::F64 || ty.shape.len() > MAX_RANK {
            unsupported!("`{name}` is {ty}, and TensorRT has no f64 and no rank above {MAX_RANK}");
        }
        Ok(())
    }
}
