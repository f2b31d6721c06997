//! Blocks, calls, branches and loops.

use std::collections::HashMap;

use tch2trt_network::{Dim, Origin, Point, Relation};

use super::value::Value;
use super::{Scope, Step, Stop, Walk};
use crate::frontend::{Block, Data, Node, ValueId};
use crate::{Error, limits};

/// The values of one function call.
type Frame = HashMap<ValueId, Value>;

impl Walk<'_> {
    /// Calls a method of the object that `arguments` starts with.
    pub(super) fn call_method(&mut self, name: &str, arguments: Vec<Value>) -> Step<Vec<Value>> {
        match arguments.first() {
            Some(Value::Object(object)) => {
                let module = object.path.clone().unwrap_or_else(|| self.scope.module.clone());
                let outer = std::mem::replace(&mut self.scope.module, module);
                let results = self.call(&format!("{}.{name}", object.class), arguments);
                self.scope.module = outer;
                results
            }
            Some(Value::Unknown) | None => Ok(vec![Value::Unknown]),
            Some(other) => Err(Stop::unsupported(format!("it calls `{name}` on {}", other.describe()))),
        }
    }

    fn call(&mut self, function: &str, arguments: Vec<Value>) -> Step<Vec<Value>> {
        let body = self.module.function(function).map_err(Stop::unsupported)?;
        self.block(&body, arguments, &mut Frame::new())
    }

    fn block(&mut self, block: &Block, arguments: Vec<Value>, frame: &mut Frame) -> Step<Vec<Value>> {
        let values = |ids: &[ValueId], frame: &Frame| -> Vec<_> {
            ids.iter().map(|id| frame.get(id).cloned().unwrap_or(Value::Unknown)).collect()
        };
        frame.extend(block.inputs.iter().copied().zip(arguments));
        for node in &block.nodes {
            let (inputs, outer) = (values(&node.inputs, frame), self.scope.clone());
            let own = node.source.as_ref();
            let source = own.filter(|own| !own.in_torch).or(outer.caller.as_ref()).or(own);
            let module = node.module.as_ref().unwrap_or(&outer.module);
            self.enter(Origin::new(&node.kind, &**module, source.map(|source| source.line.clone())));
            self.count_step()?;
            self.scope = Scope { module: module.clone(), caller: source.filter(|s| !s.in_torch).cloned() };
            let results = self
                .node(node, &inputs, frame)
                .or_else(|stop| self.survive(stop, &inputs).map(|()| Vec::new()));
            self.scope = outer;
            let results = results?.into_iter().chain(std::iter::repeat(Value::Unknown));
            frame.extend(node.outputs.iter().copied().zip(results));
        }
        Ok(values(&block.outputs, frame))
    }

    fn node(&mut self, node: &Node, inputs: &[Value], frame: &mut Frame) -> Step<Vec<Value>> {
        match (&*node.kind, inputs, &node.blocks[..]) {
            ("prim::CallMethod", ..) => self.call_method(node.name(), inputs.to_vec()),
            ("prim::Enter", ..) => self.call_method("__enter__", inputs.to_vec()),
            ("prim::Exit", [manager], _) => {
                self.call_method("__exit__", vec![manager.clone(), Value::None, Value::None, Value::None])
            }
            ("prim::CallFunction", [Value::Str(function), rest @ ..], _) => {
                self.call(function, rest.to_vec())
            }
            ("prim::fork", _, [body]) => self.block(body, inputs.to_vec(), &mut Frame::new()),
            ("prim::If", [condition], [then, otherwise]) => self.branch(condition, [otherwise, then], frame),
            ("prim::Loop", [trips, condition, carried @ ..], [body]) => {
                self.unroll(trips, condition, carried, body, frame)
            }
            ("prim::Require", ..) => self.require(inputs, node.name()).map(|()| Vec::new()),
            _ => match (self.language(node, inputs)?, &node.operator) {
                (Some(results), _) => Ok(results),
                (None, Some(operator)) => self.operator(operator, inputs),
                (None, None)
                    if node.kind.starts_with("prim::") || node.kind.starts_with("higher_order::") =>
                {
                    Err(Stop::Unsupported(None))
                }
                (None, None) => Err(Stop::unsupported(crate::report::NOT_LOADED)),
            },
        }
    }

    /// One value must be true, or two equal.
    fn require(&mut self, values: &[Value], what: &str) -> Step<()> {
        let (left, right) = match values {
            [Value::Bool(truth)] => (truth, &1.into()),
            [Value::Int(left), Value::Int(right)] => (left, right),
            _ => {
                self.drop_check();
                return Ok(());
            }
        };
        let unmet =
            if left.at(Point::Sample) == right.at(Point::Sample) { "shape ranges" } else { "samples" };
        let failed = |_| {
            Stop::Failed(
                Error::Inputs(format!(
                    "the exported program requires {what}, and the {unmet} do not meet that"
                ))
                .into(),
            )
        };
        self.network.require(left, Relation::Equal, right).map_err(failed)
    }

    fn drop_check(&mut self) {
        self.warnings
            .insert(format!("the engine leaves out the check on the data in {}", self.origin.place()));
    }

    fn count_step(&mut self) -> Step<()> {
        self.steps += 1;
        let (count, limit, unit) = if self.steps > limits::NODES {
            (self.steps, limits::NODES, "nodes")
        } else {
            (self.network.nodes().len(), limits::LAYERS, "layers")
        };
        if count <= limit {
            return Ok(());
        }
        let what = format!("with its loops unrolled, the model is still going in {}", self.origin.place());
        Err(Stop::Failed(limits::exceeded(what, format!("{limit} {unit}")).into()))
    }

    /// `branches` are those for false and for true.
    fn branch(&mut self, condition: &Value, branches: [&Block; 2], frame: &mut Frame) -> Step<Vec<Value>> {
        if let Some(Data::Bool(truth)) = condition.known() {
            return self.block(branches[usize::from(truth)], Vec::new(), frame);
        }
        let raises = |block: &Block| block.nodes.iter().any(|node| node.kind == "prim::RaiseException");
        if let [false, true] | [true, false] = branches.map(raises) {
            let survivor = usize::from(raises(branches[0]));
            if let Value::Bool(truth) = condition {
                self.network.require(truth, Relation::Equal, &(survivor as i64).into())?;
            } else {
                self.drop_check();
            }
            return self.block(branches[survivor], Vec::new(), frame);
        }
        if let Value::Bool(truth) = condition
            && branches.into_iter().all(only_counts)
        {
            let origin = Origin::clone(&self.origin);
            let (otherwise, then) =
                (self.block(branches[0], Vec::new(), frame)?, self.block(branches[1], Vec::new(), frame)?);
            self.enter(origin);
            let merged = then.iter().zip(&otherwise).map(|(then, otherwise)| choose(truth, then, otherwise));
            return merged
                .collect::<Option<_>>()
                .ok_or_else(|| undecided("which branch is taken", condition));
        }
        self.give_up("which branch is taken", condition)?;
        // Either branch may hold more obstacles. The samples' goes last, and supplies the results.
        let taken = usize::from(!matches!(condition.sample(), Some(Data::Bool(false))));
        self.block(branches[1 - taken], Vec::new(), frame)?;
        self.block(branches[taken], Vec::new(), frame)
    }

    fn unroll(
        &mut self,
        trips: &Value,
        condition: &Value,
        carried: &[Value],
        body: &Block,
        frame: &mut Frame,
    ) -> Step<Vec<Value>> {
        let (origin, mut condition, mut carried) =
            (Origin::clone(&self.origin), condition.clone(), carried.to_vec());
        for trip in 0.. {
            self.enter(origin.clone());
            self.count_step()?;
            let decided = match (trips.int(), condition.known()) {
                (_, Some(Data::Bool(false))) => return Ok(carried),
                (Some(trips), _) if trip >= trips => return Ok(carried),
                (Some(_), Some(_)) => true,
                (count, _) => {
                    self.give_up(
                        "the number of iterations",
                        if count.is_none() { trips } else { &condition },
                    )?;
                    false
                }
            };
            carried.insert(0, Value::Int(trip.into()));
            carried = self.block(body, carried, frame)?;
            condition = carried.remove(0);
            if !decided {
                break;
            }
        }
        Ok(carried)
    }

    /// Notes that control flow depends on `value`, unless that is the fault of an earlier obstacle.
    fn give_up(&mut self, what: &str, value: &Value) -> Step<()> {
        if matches!(value, Value::Unknown) { Ok(()) } else { self.survive(undecided(what, value), &[]) }
    }
}

fn undecided(what: &str, value: &Value) -> Stop {
    match value {
        Value::Bool(dim) | Value::Int(dim) => {
            let sizes: Vec<_> = dim.symbols().into_iter().map(|symbol| &*symbol.name).collect();
            Stop::unsupported(format!("{what} depends on {}; narrow or fix that size", sizes.join(" and ")))
        }
        _ => Stop::unsupported(format!("{what} depends on the data")),
    }
}

/// Whether a block only computes numbers, so that walking it when it is not taken does no harm.
fn only_counts(block: &Block) -> bool {
    block.nodes.iter().all(|node| match (&*node.kind, &node.operator) {
        (
            "prim::Constant" | "prim::GetAttr" | "prim::ListConstruct" | "prim::ListUnpack" | "aten::warn",
            _,
        ) => true,
        ("prim::If", _) => node.blocks.iter().all(only_counts),
        ("prim::RaiseException", _) | (_, None) => false,
        (_, Some(operator)) => {
            let schema = &operator.schema;
            !schema.arguments.iter().any(|a| a.is_written)
                && !schema.results.iter().any(|r| r.ty.holds_tensors())
        }
    })
}

fn choose(truth: &Dim, then: &Value, otherwise: &Value) -> Option<Value> {
    let mix = |a: &Dim, b: &Dim| truth * (a - b) + b;
    match (then, otherwise) {
        (Value::Int(a), Value::Int(b)) => Some(Value::Int(mix(a, b))),
        (Value::Bool(a), Value::Bool(b)) => Some(Value::Bool(mix(a, b).equal_to(1))),
        _ => None,
    }
}
