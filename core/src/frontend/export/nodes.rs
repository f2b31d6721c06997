//! An exported graph's nodes, as calls of libtorch's operators.

use std::collections::HashMap;
use std::rc::Rc;

use tch2trt_network::Origin;

use super::builder::Builder;
use super::faults::malformed;
use super::schema::{self, Argument, Graph, Symbolic};
use crate::frontend::guards::abridged;
use crate::frontend::{Node, Operator, Source, ValueId};
use crate::host::Data;
use crate::{Obstacle, Report, Result};

/// These restate what the graph's types say, or what `_assert_scalar` checks beside them.
const REDUNDANT: [&str; 3] =
    ["aten::_assert_tensor_metadata", "aten::sym_constrain_range", "aten::sym_constrain_range_for_size"];
/// Under autocast, these give all their operands one type.
const PRODUCTS: [&str; 8] = ["conv", "linear", "mm", "matmul", "attention", "einsum", "prelu", "_cell"];

/// One graph, and the value of each of its names.
pub(super) struct Scope<'a> {
    graph: &'a Graph,
    values: HashMap<&'a str, ValueId>,
    pub(super) autocast: bool,
}

impl<'a> Scope<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Self { graph, values: HashMap::new(), autocast: false }
    }

    pub(super) fn bind(&mut self, argument: &'a Argument, value: ValueId) {
        self.values.extend(argument.name().map(|name| (name, value)));
    }

    pub(super) fn value(&self, builder: &mut Builder, argument: &Argument) -> Result<ValueId> {
        let items: Result<Vec<_>> = match (argument, argument.name(), argument.constant()) {
            (_, Some(name), _) => return self.named(name),
            (.., Some(constant)) => return Ok(builder.constant(constant)),
            (Argument::Tensors(all), ..) => all.iter().map(|tensor| self.named(&tensor.name)).collect(),
            (Argument::OptionalTensors(all), ..) => {
                all.iter().map(|item| self.value(builder, item)).collect()
            }
            (Argument::SymInts(all), ..) => self.symbolic(builder, all, |value| Data::Int(*value)),
            (Argument::SymBools(all), ..) => self.symbolic(builder, all, |value| Data::Bool(*value)),
            (Argument::SymFloats(all), ..) => self.symbolic(builder, all, |value| value.into()),
            _ => Err(malformed("an argument has an unknown value")),
        };
        Ok(builder.node("prim::ListConstruct", &items?, 1)[0])
    }

    pub(super) fn translate(&mut self, builder: &mut Builder) -> Result<()> {
        self.translate_nodes(builder, &self.graph.nodes)
    }

    pub(super) fn translate_nodes(&mut self, builder: &mut Builder, nodes: &'a [schema::Node]) -> Result<()> {
        for node in nodes {
            // Each entry reads `key,path,class`, from the outermost module to the innermost.
            let path = node.metadata.nn_module_stack.as_deref().and_then(|stack| stack.rsplit(',').nth(1));
            builder.module = path.filter(|path| !path.starts_with("_empty_nn_module")).map(Rc::from);
            builder.source = node.metadata.stack_trace.as_deref().and_then(Source::of_traceback);
            builder.number = node.metadata.number;
            let results = match node.target.strip_prefix("torch.ops.").and_then(|rest| rest.split_once('.')) {
                Some(("higher_order", name)) => self.region(builder, node, name)?,
                Some((namespace, rest)) => {
                    let (name, overload) = rest.split_once('.').unwrap_or((rest, "default"));
                    self.operator(
                        builder,
                        node,
                        &format!("{namespace}::{name}"),
                        if overload == "default" { "" } else { overload },
                    )?
                }
                None if let Some(name) = node.target.strip_prefix("recorded.") => {
                    self.recorded(builder, node, name)?
                }
                None => vec![self.arithmetic(builder, node)?],
            };
            for (output, result) in node.outputs.iter().zip(results) {
                if let Argument::Tensors(all) = output {
                    let items = builder.node("prim::ListUnpack", &[result], all.len());
                    self.values.extend(all.iter().map(|tensor| &*tensor.name).zip(items));
                }
                self.bind(output, result);
            }
        }
        Ok(())
    }

    fn operator(
        &self,
        builder: &mut Builder,
        node: &schema::Node,
        name: &str,
        overload: &str,
    ) -> Result<Vec<ValueId>> {
        match (name, &node.inputs[..]) {
            _ if REDUNDANT.contains(&name) => return Ok(Vec::new()),
            ("aten::_assert_scalar" | "aten::_assert_async", [condition, rest @ ..]) => {
                let truth = self.truth(builder, &condition.arg)?;
                let message = if let Some(Argument::String(message)) = rest.first().map(|rest| &rest.arg) {
                    message
                } else {
                    "a check"
                };
                let expression = message
                    .split_once("for expression ")
                    .and_then(|(_, rest)| rest.split(" on node ").next());
                builder.require(truth, abridged(expression.unwrap_or(message)));
                return Ok(Vec::new());
            }
            // While it is exported, the transformers library puts this Python function in place of the operator.
            ("transformers::grouped_mm_fallback", inputs @ [_, _, _]) => {
                let inputs = inputs.iter().map(|input| self.value(builder, &input.arg));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                return Ok(vec![builder.call("aten::_grouped_mm", "", &inputs)]);
            }
            _ => {}
        }
        let Ok(operator) = Operator::find(builder.host, name, overload) else {
            return self.unknown(builder, node, name);
        };
        let parameters = &operator.schema.arguments;
        if let Some(extra) =
            node.inputs.iter().find(|input| parameters.iter().all(|parameter| parameter.name != input.name))
        {
            return Err(crate::Error::Model(format!(
                "it gives {name} `{}`, so {}",
                extra.name,
                crate::frontend::identify::newer_than(builder.host)
            )));
        }
        let cast = self.autocast_type(node, &operator);
        let mut inputs = Vec::new();
        for parameter in parameters {
            inputs.push(match node.inputs.iter().find(|input| input.name == parameter.name) {
                None => builder.constant(parameter.default.clone().unwrap_or_default()),
                Some(input) => {
                    let mut value = self.value(builder, &input.arg)?;
                    if name.starts_with("aten::as_strided") && input.name == "self" {
                        value = self.as_stored(builder, node, name, value)?;
                    }
                    match cast.filter(|to| self.float_type(&input.arg).is_some_and(|from| from != *to)) {
                        Some(to) => {
                            let to = self.value(builder, &Argument::ScalarType(to))?;
                            builder.call("aten::to", "dtype", &[value, to])
                        }
                        None => value,
                    }
                }
            });
        }
        let count = operator.schema.results.len();
        Ok(builder
            .add(Node { kind: name.into(), inputs, operator: Some(operator), ..Node::default() }, count))
    }

    /// `value`, the first input of `node`, with its elements in the order that they had in memory.
    fn as_stored(
        &self,
        builder: &mut Builder,
        node: &schema::Node,
        name: &str,
        value: ValueId,
    ) -> Result<ValueId> {
        let meta = self.graph.tensor(node.inputs[0].arg.name().unwrap_or_default())?;
        let absolute =
            |input: &schema::Input| input.name == "storage_offset" && !matches!(input.arg, Argument::None(_));
        let shifted = meta.storage_offset.sample() != Some(0) && node.inputs.iter().any(absolute);
        let Some(order) = meta.storage_order().filter(|_| !shifted) else {
            let place = builder.source.as_ref().map(|source| source.line.clone());
            let mut origin = Origin::new(name, builder.module.as_deref().unwrap_or_default(), place);
            origin.node = builder.number;
            let reason = "`self` is only a part of its storage; call `clone()` on it first".into();
            return Err(Report::new([Obstacle::new(origin, Some(reason), Vec::new())]).into());
        };
        let order = builder.constant(Data::List(order.into_iter().map(Data::Int).collect()));
        let permuted = builder.call("aten::permute", "", &[value, order]);
        Ok(builder.call("aten::contiguous", "", &[permuted]))
    }

    /// The graph leaves autocast's casts out, but records the type of each result, which gives them away.
    fn autocast_type(&self, node: &schema::Node, operator: &Operator) -> Option<u8> {
        let schema = &operator.schema;
        let keeps_own_types = schema
            .arguments
            .iter()
            .any(|argument| argument.is_written || argument.may_alias || argument.name == "dtype");
        let to = self.float_type(node.outputs.first().filter(|_| self.autocast && !keeps_own_types)?)?;
        let from = node.inputs.iter().find_map(|input| self.float_type(&input.arg))?;
        let is_product = PRODUCTS.iter().any(|word| schema.name.contains(word));
        if from != to || is_product { Some(to) } else { None }
    }

    /// The type of a floating-point tensor, unless it has rank 0 and so yields in promotion.
    fn float_type(&self, argument: &Argument) -> Option<u8> {
        let meta = self.graph.tensor(argument.name()?).ok()?;
        let dtype = schema::dtype(meta.dtype)?;
        if dtype.is_float() && !meta.sizes.is_empty() { Some(meta.dtype) } else { None }
    }

    /// Python's operators on sizes and other numbers, as TorchScript's.
    fn arithmetic(&self, builder: &mut Builder, node: &schema::Node) -> Result<ValueId> {
        let type_of = |argument: &Argument| match argument {
            Argument::Float(_) | Argument::SymFloat(_) => "float",
            Argument::Bool(_) | Argument::SymBool(_) => "bool",
            _ => "int",
        };
        let mut types: Vec<_> = node.inputs.iter().map(|input| type_of(&input.arg)).collect();
        types.dedup();
        let inputs =
            node.inputs.iter().map(|input| self.value(builder, &input.arg)).collect::<Result<Vec<_>>>()?;
        let overload = types.join("_");
        let exponent = node.inputs.get(1).map(|input| &input.arg);
        let name = match (node.target.rsplit('.').next().unwrap_or_default(), &*overload, &inputs[..]) {
            ("pos", _, &[x]) | ("trunc" | "sym_int", "int", &[x]) | ("sym_float", "float", &[x]) => {
                return Ok(x);
            }
            ("truediv", "int_float" | "float_int", _) => return Ok(builder.call("aten::div", "", &inputs)),
            ("pow", "int", &[x, _]) if let Some(&Argument::Int(power @ 1..=8)) = exponent => {
                return Ok((1..power).fold(x, |product, _| builder.call("aten::mul", "int", &[product, x])));
            }
            ("pow", "int", _) => {
                let power = builder.call("aten::pow", "int", &inputs);
                return Ok(builder.call("aten::Int", "float", &[power]));
            }
            // TorchScript has this only for tensors, where the walk keeps a size exact.
            ("log2", _, &[x]) => {
                let tensor = builder.call("prim::NumToTensor", "Scalar", &[x]);
                let logarithm = builder.call("aten::log2", "", &[tensor]);
                return Ok(builder.call("aten::Float", "Tensor", &[logarithm]));
            }
            ("sym_not", ..) => return Ok(builder.call("aten::__not__", "", &inputs)),
            ("sym_ite", _, &[truth, then, otherwise]) => {
                let blocks = [then, otherwise]
                    .into_iter()
                    .map(|value| builder.nested(|_| Ok(vec![value])))
                    .collect::<Result<_>>()?;
                return Ok(builder.add(
                    Node { kind: "prim::If".into(), inputs: vec![truth], blocks, ..Node::default() },
                    1,
                )[0]);
            }
            (name, ..) => operator_name(name),
        };
        Ok(builder.call(&name, &overload, &inputs))
    }

    /// A node that the walk will report, with its tensors for their types.
    pub(super) fn unknown(
        &self,
        builder: &mut Builder,
        node: &schema::Node,
        name: &str,
    ) -> Result<Vec<ValueId>> {
        let inputs =
            node.inputs.iter().map(|input| self.value(builder, &input.arg)).collect::<Result<Vec<_>>>()?;
        Ok(builder.node(name, &inputs, node.outputs.len()))
    }

    pub(super) fn truth(&self, builder: &mut Builder, condition: &Argument) -> Result<ValueId> {
        let value = self.value(builder, condition)?;
        Ok(if let Argument::Tensor(_) = condition {
            builder.call("aten::Bool", "Tensor", &[value])
        } else {
            value
        })
    }

    pub(super) fn named(&self, name: &str) -> Result<ValueId> {
        self.values.get(name).copied().ok_or_else(|| malformed(format!("nothing makes `{name}`")))
    }

    pub(super) fn symbolic<T>(
        &self,
        builder: &mut Builder,
        all: &[Symbolic<T>],
        data: fn(&T) -> Data,
    ) -> Result<Vec<ValueId>> {
        let value = |item: &Symbolic<T>| match item {
            Symbolic::Name(name) => self.named(name),
            Symbolic::Value(value) => Ok(builder.constant(data(value))),
        };
        all.iter().map(value).collect()
    }
}

/// The TorchScript operator for one of Python's functions on numbers.
fn operator_name(function: &str) -> String {
    let name = match function {
        "sym_max" | "sym_min" => return format!("prim::{}", &function[4..]),
        "abs" => return "prim::abs".into(),
        "mod" => "remainder",
        "truediv" => "div",
        "trunc" | "sym_int" => "Int",
        "sym_float" => "Float",
        "and_" | "or_" | "xor" | "lshift" | "rshift" => {
            return format!("aten::__{}__", function.trim_end_matches('_'));
        }
        other => other.trim_start_matches('_').trim_start_matches("sym_"),
    };
    format!("aten::{name}")
}
