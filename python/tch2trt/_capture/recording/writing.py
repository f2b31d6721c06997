"""A recorded program in the JSON of a `.pt2` file, with three kinds of node that only recordings have."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.utils import _pytree as pytree

from ..._host import calls, trees
from ..shapes import Bounds
from ..source import Line
from .steps import Assume, Block, Branch, Call, Operand, Region, Repeat, Step, Value, While

_REGIONS = {Branch: "branch", Repeat: "repeat", While: "while"}
_NUMBERS = {int: "as_sym_int", float: "as_sym_float", bool: "as_sym_bool"}
_CODES = {
    torch.dtype: ("as_scalar_type", serialize._TORCH_TO_SERIALIZE_DTYPE),
    torch.layout: ("as_layout", serialize._TORCH_TO_SERIALIZE_LAYOUT),
    torch.memory_format: ("as_memory_format", serialize._TORCH_TO_SERIALIZE_MEMORY_FORMAT),
}
_CONSTANTS = {type(None): "as_none", bool: "as_bool", int: "as_int", str: "as_string"}


class Writer:
    def __init__(self, wording: Callable[[Assume], tuple[str, bool, bool]]) -> None:
        """`wording` gives what is required, whether the engine checks that, and whether the model does."""
        #: The compiler knows each by its position here.
        self.assumptions: list[Assume] = []
        self._wording = wording
        self._names: dict[Value, str] = {}
        self._tensors: dict[str, Any] = {}

    def text(
        self,
        program: Block,
        call: calls.Call,
        bounds: Bounds,
        result: Any,
        parameters: set[str],
    ) -> str:
        """`result` is a plain value, with `Operand` for each of the program's results."""
        weights = [value for value in dict.fromkeys(program.reads()) if value.name]
        for value, (_, sample), ranges in zip(program.parameters, call.tensors(), bounds):
            name = self._name(value)
            sizes = [_size(f"{name}_{axis}", *own) for axis, own in enumerate(zip(sample.shape, ranges))]
            self._tensors[name] = _meta(sample.dtype, sizes, [], 0)
        tensors = iter(program.parameters)
        leaves = [next(tensors) if torch.is_tensor(leaf) else leaf for leaf in trees.leaves(call.values())]
        results = iter(program.results)
        outputs = [next(results) if leaf is Operand else leaf for leaf in trees.leaves(result)]
        graph = self._graph([*weights, *leaves], program.steps, outputs)
        kinds = ["parameter" if value.name in parameters else "buffer" for value in weights]
        signature = {
            "input_specs": [
                *({kind: {f"{kind}_name": value.name}} for kind, value in zip(kinds, weights)),
                *[{"user_input": {}}] * len(leaves),
            ],
            "output_specs": [{"user_output": {}}] * len(outputs),
        }
        structure = {
            "in_spec": trees.exported(pytree.tree_structure((tuple(call.values()), {}))),
            "out_spec": trees.exported_like(result),
            "forward_arg_names": call.names,
        }
        module = {
            "graph": graph | {"tensor_values": self._tensors},
            "signature": signature,
            "module_call_graph": [{"signature": structure}],
        }
        version = dict(zip(("major", "minor"), schema.SCHEMA_VERSION))
        header = {"schema_version": version, "range_constraints": {}, "guards_code": [], "is_recorded": True}
        return json.dumps(header | {"graph_module": module})

    def _graph(self, inputs: Sequence[Any], steps: Sequence[Step], outputs: Sequence[Any]) -> dict[str, Any]:
        return {
            "inputs": [self._argument(each) for each in inputs],
            "nodes": [self._step(step) for step in steps],
            "outputs": [self._argument(each) for each in outputs],
            "tensor_values": {},
            "sym_int_values": {},
        }

    def _step(self, step: Step) -> dict[str, Any]:
        inputs = [("", self._argument(value)) for value in step.operands]
        outputs = [self._argument(value) for value in step.results]
        if isinstance(step, Region):
            graphs = [self._graph(each.parameters, each.steps, each.results) for each in step.blocks]
            inputs += [("", {"as_graph": {"graph": graph}}) for graph in graphs]
            return _node(f"recorded.{_REGIONS[type(step)]}", inputs, outputs, step.line)
        if isinstance(step, Assume):
            words = self._wording(step)
            inputs += [("", self._argument(each)) for each in (step.answer, len(self.assumptions), *words)]
            self.assumptions.append(step)
            return _node("recorded.assume", inputs, [], step.question.line)
        assert isinstance(step, Call)
        if step.layout is not None:
            sizes, strides, offset = step.layout
            meta = _meta(step.operands[0].kind[0], [{"as_int": size} for size in sizes], strides, offset)
            self._tensors[self._name(step.operands[0])] = meta
        operands = iter(step.operands)
        inputs = [(name, self._argument(_filled(value, operands))) for name, value in step.arguments]
        results = iter(step.results)
        outputs = [
            self._argument(next(results))
            if length is None
            else {"as_tensors": [{"name": self._name(next(results))} for _ in range(length)]}
            for length in step.lengths
        ]
        return _node(step.target, inputs, outputs, step.line, step.module)

    def _name(self, value: Value) -> str:
        return self._names.setdefault(value, f"v{len(self._names)}")

    def _argument(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Value):
            name = self._name(value)
            is_number = value.kind in _NUMBERS
            return {_NUMBERS[value.kind]: {"as_name": name}} if is_number else {"as_tensor": {"name": name}}
        if isinstance(value, tuple):
            # This is the one kind of list whose items may be anything.
            return {"as_optional_tensors": [self._argument(item) for item in value]}
        if type(value) in _CONSTANTS:
            return {_CONSTANTS[type(value)]: value}
        if isinstance(value, float):
            return {"as_float": _float(value)}
        if isinstance(value, complex):
            return {"as_complex": {"real": _float(value.real), "imag": _float(value.imag)}}
        if type(value) in _CODES:
            tag, codes = _CODES[type(value)]
            return {tag: int(codes.get(value, 0))}
        return {"as_device" if isinstance(value, torch.device) else "as_custom_obj": None}


def _filled(argument: Any, operands: Iterator[Value]) -> Any:
    if isinstance(argument, tuple):
        return tuple(_filled(item, operands) for item in argument)
    return next(operands) if argument is Operand else argument


def _node(target: str, inputs: list[Any], outputs: list[Any], line: Line, module: str = "") -> dict[str, Any]:
    return {
        "target": target,
        "inputs": [{"name": name, "arg": argument} for name, argument in inputs],
        "outputs": outputs,
        "metadata": {
            "stack_trace": f'File "{line.file}", line {line.number}',
            "nn_module_stack": f",{module},",
        },
    }


def _size(symbol: str, sample: int, ends: tuple[int, int]) -> dict[str, Any]:
    if ends[0] == ends[1]:
        return {"as_int": sample}
    return {"as_expr": {"expr_str": f"Symbol('{symbol}', integer=True)", "hint": {"as_int": sample}}}


def _meta(dtype: torch.dtype, sizes: list[Any], strides: Sequence[int], offset: int) -> dict[str, Any]:
    return {
        "dtype": int(serialize._TORCH_TO_SERIALIZE_DTYPE[dtype]),
        "sizes": sizes,
        "strides": [{"as_int": stride} for stride in strides],
        "storage_offset": {"as_int": offset},
    }


def _float(number: float) -> float | str:
    return number if math.isfinite(number) else str(number)
