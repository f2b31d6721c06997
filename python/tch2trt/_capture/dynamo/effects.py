"""What a graph does that an engine cannot: write to its arguments, and return views and numbers.

An engine returns new, contiguous tensors. The rest is made from them, and from the arguments, after each run.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ..._base.errors import InputError, UnsupportedError
from . import sizes
from .graph import Graph
from .sizes import example


@dataclass
class _Run:
    args: Sequence[Any]
    outputs: Sequence[Any]
    values: sizes.Values


class Effects:
    """It learns them from one call, with fake tensors."""

    def __init__(self, graph: Graph, args: Sequence[Any], values: sizes.Values) -> None:
        self._graph = graph
        self._known = set(values)
        self._fakes = _fake_run(graph, args)
        tensors = {node: _storage(fake) for node, fake in self._fakes.items() if torch.is_tensor(fake)}
        #: The first tensor in each storage, of which the others are views.
        self._bases = {storage: node for node, storage in reversed(tensors.items())}
        self._uses = Counter(tensors[node] for node in graph.results if node in tensors)

        changed = {tensors[node] for node in _written(self._fakes) if node in tensors}
        #: The positions of the arguments that the graph writes to.
        self.written = [
            index for index, node in enumerate(graph.placeholders) if tensors.get(node) in changed
        ]
        #: What the engine must return, starting with the new values of those arguments.
        self.outputs = [graph.placeholders[position] for position in self.written]
        self._makers = [self._maker(result) for result in graph.results]

    def check(self, args: Sequence[Any]) -> None:
        """An engine's inputs are separate, so a write to one would not show in another."""
        for position in self.written:
            for index, other in enumerate(args):
                if index != position and torch.is_tensor(other) and _overlap(args[position], other):
                    names = [self._graph.placeholders[each].name for each in (position, index)]
                    raise InputError(
                        f"the model writes to `{names[0]}`, which shares memory with `{names[1]}`; "
                        "pass a `clone()` of one"
                    )

    def as_traced(self, outputs: Sequence[Any], values: sizes.Values) -> tuple[Any, ...]:
        """The engine's outputs, with the devices, types and strides that PyTorch gives them."""
        return tuple(self._as_traced(x, example(node), values) for node, x in zip(self.outputs, outputs))

    def finish(self, args: Sequence[Any], outputs: Sequence[Any], values: sizes.Values) -> tuple[Any, ...]:
        """Writes to the arguments, and returns what the graph would."""
        for position, value in zip(self.written, outputs):
            with torch.set_grad_enabled(value.requires_grad and not _is_trained(args[position])):
                args[position].copy_(value)
        run = _Run(args, outputs, values)
        return tuple(make(run) for make in self._makers)

    def _maker(self, node: Any) -> Callable[[_Run], Any]:
        if not isinstance(node, Node):
            return lambda run: node
        traced = example(node)
        if not torch.is_tensor(self._fakes[node]):
            return self._number(node)

        if node.target is torch.scalar_tensor and not self._fakes[node]._version and len(node.args) == 1:
            # Dynamo returns a float this way, as an f64 that TensorRT does not have.
            number = self._maker(node.args[0])
            return lambda run: torch.scalar_tensor(number(run), dtype=traced.dtype, device=traced.device)

        storage = _storage(self._fakes[node])
        base = self._bases[storage]
        if base.op != "placeholder" and self._uses[storage] == 1:
            return self._whole(node)
        if traced is example(base):
            return self._whole(base)
        shape = [*map(sizes.expression, traced.shape)]
        strides = [*map(sizes.expression, traced.stride())]
        offset = sizes.expression(traced.storage_offset()) - sizes.expression(example(base).storage_offset())
        is_plain = traced.dtype is example(base).dtype and not traced.is_conj() and not traced.is_neg()
        if not is_plain or not sizes.symbols([*shape, *strides, offset]) <= self._known:
            return self._whole(node)
        whole = self._whole(base)

        def view(run: _Run) -> Any:
            tensor = whole(run) if traced.requires_grad else whole(run).detach()
            return tensor.as_strided(
                [sizes.evaluate(size, run.values) for size in shape],
                [sizes.evaluate(stride, run.values) for stride in strides],
                tensor.storage_offset() + sizes.evaluate(offset, run.values),
            )

        return view

    def _number(self, node: Node) -> Callable[[_Run], Any]:
        traced = example(node)
        kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(traced))
        found = sizes.expression(traced)
        if kind is not None and sizes.symbols([found]) <= self._known:
            return lambda run: kind(sizes.evaluate(found, run.values))
        whole = self._whole(node)
        return whole if kind is None else lambda run: kind(whole(run))

    def _whole(self, node: Node) -> Callable[[_Run], Any]:
        if node.op == "placeholder":
            position = self._graph.placeholders.index(node)
            return lambda run: run.args[position]
        if node not in self.outputs:
            self.outputs.append(node)
        index = self.outputs.index(node)
        return lambda run: run.outputs[index]

    def _as_traced(self, value: Any, traced: Any, values: sizes.Values) -> Any:
        if not torch.is_tensor(traced):
            return value
        value = value.to(traced.device, traced.dtype)
        symbolic = [*map(sizes.expression, traced.stride())]
        if not sizes.symbols(symbolic) <= self._known:
            return value
        strides = tuple(sizes.evaluate(stride, values) for stride in symbolic)
        if strides == value.stride():
            return value
        laid_out = value.new_empty_strided(value.shape, strides)
        # An expanded axis has one element in memory.
        distinct = tuple(slice(None) if stride else slice(1) for stride in strides)
        laid_out[distinct] = value[distinct]
        return laid_out


def _fake_run(graph: Graph, args: Sequence[Any]) -> dict[Node, Any]:
    """Each node's value. Dynamo's own do not show writes in inference mode, or tell aliased inputs apart."""
    traced = [example(node) for node in graph.placeholders]
    interpreter = torch.fx.Interpreter(graph.module, garbage_collect_values=False)
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    with torch.inference_mode(False), torch.no_grad(), mode:
        fakes = [_fake(value, like) for value, like in zip(args, traced)]
        interpreter.run(*fakes)
    for node, fake, value in zip(graph.placeholders, fakes, args):
        if torch.is_tensor(value) and (fake.shape, fake.stride()) != (value.shape, value.stride()):
            raise UnsupportedError(f"the model changes the shape or the strides of `{node.name}` in place")
    return dict(interpreter.env)


def _fake(value: Any, traced: Any) -> Any:
    if torch.is_tensor(value):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=value.device)
    return _Wrapped(value) if torch.is_tensor(traced) else value


@dataclass
class _Wrapped:
    """Stands for the tensor that Dynamo wraps a number in. A fake tensor would forget the number."""

    number: Any

    def item(self) -> Any:
        return self.number


def _written(fakes: dict[Node, Any]) -> Iterator[Any]:
    for node, fake in fakes.items():
        if torch.is_tensor(fake) and not fake.is_inference() and fake._version:
            yield node
        # A custom operator need not advance a version counter, but its schema says what it writes to.
        target = node.target
        overloads = [getattr(target, name) for name in target.overloads()] if _is_packet(target) else [target]
        for schema in (each._schema for each in overloads if isinstance(each, torch._ops.OpOverload)):
            positional = [argument.name for argument in schema.arguments if not argument.kwarg_only]
            given = dict(zip(positional, node.args)) | node.kwargs
            for argument in schema.arguments:
                if argument.alias_info and argument.alias_info.is_write:
                    yield from torch.utils._pytree.tree_leaves(given.get(argument.name))


def _is_packet(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverloadPacket)


def _is_trained(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_leaf and tensor.requires_grad)


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout is torch.strided else id(tensor)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    def end(x: torch.Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
        return int(x.data_ptr() + (last + 1) * x.element_size())

    if a.device != b.device or a.untyped_storage().data_ptr() != b.untyped_storage().data_ptr():
        return False
    return bool(a.numel() and b.numel() and a.data_ptr() < end(b) and b.data_ptr() < end(a))
