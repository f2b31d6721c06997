"""Each operator that the model calls is run, and written down."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from ..._base.errors import refusal
from .. import decompositions
from ..dataflow import written_by
from ..loan import is_dense, memory_of
from ..source import Line
from .numbers import NEEDS, node_of
from .recorder import VARIES, Recorder
from .snapshot import digest
from .steps import Value

aten = torch.ops.aten

_COMPARISONS = {"aten::gt", "aten::ge", "aten::lt", "aten::le", "aten::eq", "aten::ne"}
#: These give Python a truth about whole tensors.
_TESTS: dict[Any, Callable[..., bool]] = {
    aten.equal.default: lambda a, b: a.shape == b.shape and bool(a.eq(b).all()),
    aten.allclose.default: lambda *args, **kwargs: bool(torch.isclose(*args, **kwargs).all()),
    aten.is_same_size.default: lambda a, b: bool(a.shape == b.shape),
}


class Weights:
    """The tensors that a program does not compute. All the runs of a model share them."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        #: The names of those that are parameters.
        self.parameters: set[str] = set()
        self._values: dict[str, Value] = {}

    def named(self, name: str, tensor: Tensor, is_shared: bool) -> Value:
        """A tensor that `is_shared` is not copied."""
        if name not in self._values:
            self._values[name] = Value((tensor.dtype, tensor.dim()), name)
            with torch.inference_mode(False):
                self.tensors[name] = tensor.detach() if is_shared else tensor.detach().clone()
        return self._values[name]

    def constant(self, tensor: Tensor) -> Value:
        """Equal tensors have one value, so that two runs that make them are the same."""
        return self.named(f"constant_{digest(tensor)}", tensor, False)


class Operators(TorchDispatchMode):  # type: ignore[misc]
    """In inference mode it sees each operator as the model calls it, before PyTorch takes that apart."""

    def __init__(self, recorder: Recorder, weights: Weights, protected: set[int], truth: bool | None) -> None:
        """`protected` has the memories that must not be written.

        With a `truth`, every comparison of tensors gives that. It brings a run to the side of a branch
        that needs a mask to select more, or less, than it does for the samples.
        """
        super().__init__()
        self.functions: TorchFunctionMode | None = None
        self._recorder = recorder
        self._weights = weights
        self._protected = protected
        self._truth = truth

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(kind is not Tensor and hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented
        rewritten = _TESTS.get(operator) or self._decomposition(operator)
        if rewritten is not None:
            with self, self.functions or contextlib.nullcontext():
                result = rewritten(*args, **kwargs)
            if result is not NotImplemented:
                return result
        with torch._C.DisableTorchFunction():
            result = self.record(operator, args, kwargs)
        node = node_of(result)
        return result if node is None else self._recorder.ask(node, NEEDS)

    def record(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Runs an operator, with no mode on. A number that it gives is symbolic if it may vary."""
        recorder = self._recorder
        plain_args, plain_kwargs = _plain(args), _plain(kwargs)
        if recorder.is_muted:
            return operator(*plain_args, **plain_kwargs)
        schema = operator._schema
        leaves = _leaves([*args, *kwargs.values()])
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        for tensor in tensors:
            self.adopt(tensor)
        sources = frozenset[int]().union(*map(recorder.sources_of, leaves))
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        written = list(written_by(operator, args, dict(kwargs)))
        if any(memory_of(tensor) in self._protected for tensor in written):
            reason = f"at {recorder.place()[1]} it writes to one of its weights, but not for the samples"
            raise refusal(schema.name, reason, "")
        arguments = {parameter.name: value for parameter, value in zip(schema.arguments, args)} | dict(kwargs)
        layout = _layout(args[0]) if "as_strided" in schema.name else None

        result = operator(*plain_args, **plain_kwargs)

        target = f"torch.ops.{operator}"
        if type(result) in (bool, int, float):
            return recorder.read(target, arguments, result, sources) if sources else result
        if self._truth is not None and sources and schema.name in _COMPARISONS:
            result.fill_(self._truth)
        sources |= VARIES if is_random else set()
        for tensor in written:
            recorder.note_write(tensor, sources)
        parts = list(result) if len(schema.returns) > 1 else [result][: len(schema.returns)]
        values = []
        for at, part in enumerate(parts):
            items = part if isinstance(part, list | tuple) else [part]
            items = [item if _is_among(item, written) else self._own(item) for item in items]
            values += [self._value(item, sources, written) for item in items]
            parts[at] = items if isinstance(part, list | tuple) else items[0]
        lengths = tuple(len(part) if isinstance(part, list) else None for part in parts)
        is_pure = bool(values) and not written and not is_random
        if operator in (aten.cat.default, aten.stack.default):
            arguments["tensors"] = self._listed(arguments["tensors"])
        is_view = any(each.alias_info is not None for each in schema.returns) and not written
        recorder.call(
            target,
            arguments,
            values,
            lengths=lengths,
            is_pure=is_pure,
            is_view=is_view,
            written=written,
            layout=layout,
        )
        return tuple(parts) if len(parts) > 1 else next(iter(parts), None)

    def record_function(self, name: str, arguments: Mapping[str, Any], result: Tensor, line: Line) -> None:
        """Writes down a call that has been made while the recorder was muted."""
        recorder = self._recorder
        leaves = _leaves(arguments.values())
        with self.suspended():
            for tensor in filter(torch.is_tensor, leaves):
                self.adopt(tensor)
            value = recorder.define(result, VARIES.union(*map(recorder.sources_of, leaves)))
            recorder.call("recorded.call", {"": name, **arguments}, [value], line=line)

    def adopt(self, tensor: Tensor) -> None:
        """A tensor that no operator has made is a constant, unless it is another name for a known one."""
        recorder = self._recorder
        if recorder.knows(tensor):
            return
        known = recorder.alias_of(tensor) if tensor.numel() else None
        if known is None:
            constant = self._weights.constant(tensor)
            recorder.call(
                "torch.ops.aten.clone.default", {"self": constant}, [recorder.define(tensor, frozenset())]
            )
        else:
            value = recorder.define(tensor, recorder.sources_of(known))
            recorder.call("torch.ops.aten.alias.default", {"self": known}, [value])

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            yield

    def _own(self, result: Any) -> Any:
        """An operator that has nothing to do at these sizes returns its argument, but would not at others."""
        is_known = isinstance(result, Tensor) and self._recorder.knows(result) and is_dense(result)
        return aten.alias.default(result) if is_known else result

    def _value(self, result: Any, sources: frozenset[int], written: list[Tensor]) -> Value:
        recorder = self._recorder
        if not isinstance(result, Tensor) or _is_among(result, written):
            return Value(None)
        return recorder.define(result, sources)

    def _listed(self, tensors: Sequence[Tensor]) -> Any:
        """The program's list for `tensors`, if they take in what a loop has appended."""
        recorder = self._recorder
        found = recorder.whole_list(tensors)
        if found is None:
            return tensors
        start, end, whole = found
        for before, after in [(tensors[:start], None), (None, tensors[end:])]:
            if before or after:
                joined = Value(list)
                recorder.call("torch.ops.aten.add.t", {"a": before or whole, "b": after or whole}, [joined])
                whole = joined
        return whole

    def _decomposition(self, operator: Any) -> Callable[..., Any] | None:
        function = decompositions.users(operator)
        if function is not None:
            return lambda *args, **kwargs: decompositions.call(function, operator, args, kwargs)
        if operator._schema.name not in self._recorder.lessons.decomposed:
            return None
        # Those in Python read sizes as the model does. One in C++ would take them for constants.
        table: Mapping[Any, Callable[..., Any]] = torch._decomp.decomposition_table
        return table.get(operator)


def _plain(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [*map(_plain, argument)]
    if isinstance(argument, dict):
        return {name: _plain(value) for name, value in argument.items()}
    node = node_of(argument)
    return argument if node is None else node.number


def _leaves(arguments: Iterable[Any]) -> list[Any]:
    return [
        leaf for each in arguments for leaf in (_leaves(each) if isinstance(each, list | tuple) else [each])
    ]


def _is_among(value: Any, tensors: list[Tensor]) -> bool:
    return any(value is tensor for tensor in tensors)


def _layout(tensor: Tensor) -> Any:
    return list(tensor.shape), list(tensor.stride()), tensor.storage_offset()
