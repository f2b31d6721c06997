"""Calls of the operators that only TorchScript's interpreter can make.

`torch.ops` converts arguments by the schema's types, so it cannot fill in the `t` of `len(t[] a)`.
Nor does it tell an operator with variable arguments, such as `format`, how many there are.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .values import CPU

_TYPES = {
    type(None): torch._C.NoneType.get(),
    bool: torch._C.BoolType.get(),
    int: torch._C.IntType.get(),
    float: torch._C.FloatType.get(),
    complex: torch._C.ComplexType.get(),
    str: torch._C.StringType.get(),
    type(CPU): torch._C.DeviceObjType.get(),
}


def is_generic(schema: torch.FunctionSchema) -> bool:
    has_variable_arguments = "...) ->" in str(schema)
    return has_variable_arguments or any(_has_variable(argument.type) for argument in schema.arguments)


def call(schema: torch.FunctionSchema, arguments: Sequence[Any]) -> Sequence[Any]:
    """Runs a graph of one node, whose inputs have the types of the arguments."""
    parameters = schema.arguments
    defaults = [each.default_value for each in parameters[len(arguments) :] if each.has_default_value()]
    arguments = [*arguments, *defaults]
    graph = torch._C.Graph()
    for at, argument in enumerate(arguments):
        is_declared = at < len(parameters) and not _has_variable(parameters[at].type)
        graph.addInput().setType(parameters[at].type if is_declared else _type_of(argument))
    node = graph.insertNode(graph.create(schema.name, list(graph.inputs()), len(schema.returns)))
    for output in node.outputs():
        output.setType(torch._C.AnyType.get())
    results = graph.insertNode(graph.create("prim::TupleConstruct", list(node.outputs()), 1)).output()
    graph.registerOutput(results.setType(torch._C.TupleType([output.type() for output in node.outputs()])))
    with torch.jit.optimized_execution(False):
        try:
            return list(torch._C._create_function_from_graph("call", graph)(*arguments))
        except RuntimeError as error:
            # The interpreter puts a traceback of the graph before the operator's own message.
            raise RuntimeError(str(error).rpartition("Error: ")[2]) from error


def _has_variable(kind: Any) -> bool:
    return kind.kind() in ("VarType", "AnyType") or any(map(_has_variable, kind.containedTypes()))


def _type_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch._C.TensorType.get()
    if isinstance(value, tuple):
        return torch._C.TupleType([_type_of(item) for item in value])
    if isinstance(value, list):
        return torch._C.ListType(_common_type(value))
    if isinstance(value, dict):
        return torch._C.DictType(_common_type(list(value)), _common_type(list(value.values())))
    if type(value) not in _TYPES:
        raise TypeError("this value cannot be passed to an operator")
    return _TYPES[type(value)]


def _common_type(items: Sequence[Any]) -> Any:
    """`torch.tensor` takes its dtype from this, and makes floats of an empty list."""
    types = {kind.annotation_str: kind for kind in map(_type_of, items)}
    if len(types) > 1:
        return torch._C.UnionType(list(types.values()))
    return next(iter(types.values()), torch._C.FloatType.get())
