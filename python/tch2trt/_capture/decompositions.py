"""The decompositions that a user has registered, and PyTorch's own."""

import difflib
import inspect
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from .._base.errors import InputError
from .._base.logs import logger

Decomposition = Callable[..., Any]
Function = TypeVar("Function", bound=Decomposition)

_NAME = re.compile(r"(\w+::\w+)(?:\.(\w+))?")

#: By the operator's name and its overload. `None` stands for every overload.
_registered: dict[tuple[str, str | None], Decomposition] = {}


def decomposition(operator: Any) -> Callable[[Function], Function]:
    """Registers a function that computes an operator with other PyTorch operators.

    The function takes the operator's arguments, and is traced as a `forward` is. The engine is still compared
    with the model as it stands, so a wrong function is a `MismatchError`. PyTorch itself is not changed::

        @tch2trt.decomposition("mine::swish")
        def swish(x):
            return x * x.sigmoid()

    Args:
        operator: `"ns::op"` for all of its overloads, `"ns::op.overload"` for one, the same from `torch.ops`,
            or what `torch.library.custom_op` returned. A later registration replaces an earlier one.

    Raises:
        InputError: PyTorch knows no such operator.
    """
    key = _key(operator)

    def register(function: Function) -> Function:
        if not callable(function):
            raise InputError(f"the decomposition of {key[0]} must be a function, and is {function!r}")
        if _registered.get(key, function) is not function:
            logger.warning("%s has a decomposition already, and this one replaces it", key[0])
        _registered[key] = function
        return function

    return register


def registered() -> list[Any]:
    """All of the user's decompositions, in an order that is the same in every process."""
    return sorted(_registered.items(), key=lambda entry: str(entry[0]))


def users(operator: Any) -> Decomposition | None:
    """The user's decomposition of a node's target."""
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    name = operator._schema.name
    return _registered.get((name, operator._overloadname), _registered.get((name, None)))


def pytorchs(operator: Any) -> list[Decomposition]:
    """PyTorch's decompositions of a node's target, those that stay closest to it first."""
    if not isinstance(operator, torch._ops.OpOverload):
        return []
    found = [getattr(operator, "impl_aten", None)]
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    if torch._C._dispatch_has_kernel(operator.name()) and operator.has_kernel_for_dispatch_key(composite):
        found.append(operator.decompose)
    # This table holds core ATen's too, and the reference implementations, which end in `prims`.
    found.append(torch._decomp.decomposition_table.get(operator))
    return [function for function in found if function is not None]


def exist_for(name: str) -> bool:
    """Whether any overload of the operator `ns::op` has a decomposition."""
    packet = _packet(name) if _NAME.fullmatch(name) else None
    overloads = [] if packet is None else [getattr(packet, each) for each in packet.overloads()]
    return any(users(overload) or pytorchs(overload) for overload in overloads)


def apply_to(program: torch.export.ExportedProgram) -> bool:
    """Whether the program calls an operator that the user has a decomposition of."""
    if not _registered:
        return False
    modules = [each for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]
    return any(users(node.target) for module in modules for node in module.graph.nodes)


def apply_to_file(path: str) -> bool:
    """The same for a `.pt2` file, from the text of its graph."""
    targets = [f'"torch.ops.{name.replace("::", ".")}.'.encode() for name, _ in _registered]
    return bool(targets) and any(target in graph for graph in graphs_in(path) for target in targets)


def graphs_in(path: str) -> Iterator[bytes]:
    """The graphs in a `.pt2` file. Any other file has none, and the compiler says what is wrong with it."""
    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if re.search(r"(^|/)(models/[^/]*|serialized_exported_program)\.json$", name):
                    yield archive.read(name)
    except Exception as error:
        logger.debug("%s cannot be read as an archive: %s", path, error)


def call(function: Decomposition, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls a decomposition with every argument of the schema, or else with those that the model gave."""
    parameters = operator._schema.arguments
    given = {parameter.name: value for parameter, value in zip(parameters, args)} | dict(kwargs)
    positional = [parameter for parameter in parameters if not parameter.kwarg_only]
    values = [given.get(parameter.name, parameter.default_value) for parameter in positional]
    keywords = {each.name: given.get(each.name, each.default_value) for each in parameters if each.kwarg_only}
    try:
        inspect.signature(function).bind(*values, **keywords)
    except (TypeError, ValueError):
        count = max((at + 1 for at, each in enumerate(positional) if each.name in given), default=0)
        return function(*values[:count], **{name: given[name] for name in keywords if name in given})
    return function(*values, **keywords)


class Inlining(TorchFunctionMode):  # type: ignore[misc]
    """On this thread, the user's decompositions replace the custom operators that cannot be traced."""

    @staticmethod
    def may_help() -> bool:
        return any(not name.startswith("aten::") for name, _ in _registered)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operator = func
        if isinstance(func, torch._ops.OpOverloadPacket) and not str(func).startswith("aten."):
            operator = getattr(func, torch._C._jit_resolve_packet(func._qualified_op_name, *args, **kwargs))
        function = users(operator)
        if function is None or operator.namespace == "aten" or not _lacks_fake_kernel(operator):
            return func(*args, **kwargs)
        # The decomposition may call other such operators, and the modes above this one are off by now.
        with self:
            return call(function, operator, args, kwargs)


def _lacks_fake_kernel(operator: Any) -> bool:
    custom = torch._library.custom_ops.OPDEFS.get(operator.name())
    if custom is not None:
        return custom._abstract_fn is None
    keys = ["Meta", "CompositeImplicitAutograd"]
    return not any(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key) for key in keys)


def _key(operator: Any) -> tuple[str, str | None]:
    operator = getattr(operator, "_opoverload", operator)
    if isinstance(operator, torch._ops.OpOverload):
        return operator._schema.name, operator._overloadname
    if isinstance(operator, torch._ops.OpOverloadPacket):
        return operator._qualified_op_name, None
    parts = _NAME.fullmatch(operator) if isinstance(operator, str) else None
    if parts is None:
        raise InputError(f'{operator!r} is no operator; write @tch2trt.decomposition("namespace::name")')
    name, overload = parts.groups()
    packet = _packet(name)
    if packet is None:
        known = {each.partition(".")[0] for each in torch._C._dispatch_get_all_op_names()}
        nearest = "".join(f", or try `{each}`" for each in difflib.get_close_matches(name, known, n=1))
        raise InputError(f"PyTorch has no operator `{name}`; define it or load its library first{nearest}")
    if overload is not None and overload not in packet.overloads():
        raise InputError(f"{name} has no overload `{overload}`, only {', '.join(packet.overloads())}")
    return name, overload


def _packet(name: str) -> Any:
    namespace, _, own = name.partition("::")
    packet = getattr(getattr(torch.ops, namespace), own, None)
    return packet if isinstance(packet, torch._ops.OpOverloadPacket) else None
