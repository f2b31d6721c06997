"""What computes an operator when a float among its arguments arrives as an f32 tensor of rank 0."""

import inspect
import operator
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import Node
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from .sizes import example

#: The function that stands in for a node, and the arguments that go before the node's own.
StandIn = tuple[Callable[..., Any], tuple[Any, ...]]

#: The plain operator for each augmented assignment.
IN_PLACE = {
    operator.iadd: "add",
    operator.isub: "sub",
    operator.imul: "mul",
    operator.itruediv: "truediv",
    operator.ifloordiv: "floordiv",
    operator.imod: "mod",
    operator.ipow: "pow",
}
_ALIASES = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "truediv": "div",
    "true_divide": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "clip": "clamp",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "not_equal": "ne",
}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
#: These convert their numbers to the type of their result.
_CHOICES = ("where", "masked_fill", "fill", "clamp", "clamp_min", "clamp_max", "lerp")
#: These make a tensor that holds one number, which is their argument at this position.
_FACTORIES = {
    "tensor": 0,
    "scalar_tensor": 0,
    "new_tensor": 1,
    "full": 1,
    "full_like": 1,
    "new_full": 2,
}
_TYPES = (torch.float32, torch.float16, torch.bfloat16)


def _softplus(input: torch.Tensor, beta: Any = 1, threshold: Any = 20) -> torch.Tensor:
    scaled = input * beta
    return input.where(scaled > threshold, functional.softplus(scaled) / beta)


def _celu(input: torch.Tensor, alpha: Any, inplace: bool = False) -> torch.Tensor:
    return input.where(input > 0, alpha * (input.clamp(max=0) / alpha).expm1())


#: Each has the operator's own signature, and is computed in f32.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "add": lambda input, other, *, alpha=None: input + (other if alpha is None else alpha * other),
    "sub": lambda input, other, *, alpha=None: input - (other if alpha is None else alpha * other),
    "rsub": lambda input, other: other - input,
    "mul": lambda input, other: input * other,
    "div": lambda input, other, *, rounding_mode=None: torch.div(input, other, rounding_mode=rounding_mode),
    "pow": lambda input, exponent: input**exponent,
    "addcmul": lambda input, tensor1, tensor2, *, value: input + value * tensor1 * tensor2,
    "addcdiv": lambda input, tensor1, tensor2, *, value: input + value * tensor1 / tensor2,
    "fma": lambda a, b, c: a * b + c,
    "leaky_relu": lambda input, negative_slope, inplace=False: input.where(input > 0, negative_slope * input),
    "elu": lambda input, alpha, inplace=False: input.where(input > 0, alpha * input.clamp(max=0).expm1()),
    "celu": _celu,
    "softplus": _softplus,
    "hardtanh": lambda input, min_val=-1, max_val=1, inplace=False: input.clamp(min_val).clamp(max=max_val),
    "softshrink": lambda input, lambd: input - input.clamp(-lambd, lambd),
    "floor_divide": lambda input, other: input // other,
    "remainder": lambda input, other: input % other,
    "fmod": lambda input, other: torch.fmod(input, other),
    "threshold": lambda input, threshold, value, inplace=False: torch.where(input <= threshold, value, input),
    "hardshrink": lambda input, lambd: torch.where(input.abs() <= lambd, 0, input),
}
#: These jump. In half precision, the place depends on whether PyTorch's kernel rounds the number first.
_STEPS = ("floor_divide", "remainder", "fmod", "threshold", "hardshrink")


def stand_in(node: Node, fed: Collection[Node]) -> StandIn | None:
    """What computes `node` once its arguments that are `fed` are tensors, if anything does."""
    name = _name(node).removesuffix("_")
    name = _ALIASES.get(name, name)
    result = example(node.all_input_nodes[0] if name == "setitem" else node)
    if not torch.is_tensor(result) or not node.args or "out" in node.kwargs:
        return None
    if name in _COMPARISONS:
        return _comparison(node) if result.dtype is torch.bool else None
    if result.dtype not in _TYPES:
        return None
    if name in _FORMULAS:
        return _formula(node, name, result.dtype)
    if name in _CHOICES:
        return _chosen, (_spelling(node), result.dtype)
    if name == "setitem":
        return _assigned, ()
    if name in _FACTORIES:
        place = _FACTORIES[name]
        leaves = tree_leaves(node.args[place : place + 1])
        if len(leaves) == 1 and isinstance(leaves[0], Node) and leaves[0] in fed:
            return _filled, (_spelling(node), place)
    return None


def _comparison(node: Node) -> StandIn | None:
    tensors = [x for x in map(example, node.all_input_nodes) if torch.is_tensor(x)]
    if len(node.args) != 2 or len(tensors) != 1:
        return None
    dtype = torch.result_type(tensors[0], 0.5)
    return (_compared, (_spelling(node), dtype)) if dtype in _TYPES else None


def _formula(node: Node, name: str, dtype: torch.dtype) -> StandIn | None:
    try:
        given = inspect.signature(_FORMULAS[name]).bind(*node.args, **node.kwargs).arguments
    except TypeError:
        return None
    if (name in _STEPS or given.get("rounding_mode")) and dtype is not torch.float32:
        return None
    inplace = given.get("inplace", False)
    if not isinstance(inplace, bool):
        # `elu_` takes a scale in that place.
        return None
    writes = inplace or node.target in IN_PLACE or _name(node).endswith("_")
    # A number has no memory to write to, so `t *= x` makes a new tensor.
    writes &= isinstance(node.args[0], Node) and torch.is_tensor(example(node.args[0]))
    return _computed, (name, writes, dtype)


def _name(node: Node) -> str:
    """The name of the node's operator, if that is one of PyTorch's or Python's own."""
    target: Any = node.target
    if node.op == "call_method":
        return str(target)
    # Dynamo writes `addcmul_` and `addcdiv_` so.
    if str(target) == "prims.fma.default":
        return "fma"
    name: str = getattr(target, "__name__", "")
    modules = torch, torch._refs, functional, operator
    is_own = any(target is getattr(module, name, None) for module in modules)
    return IN_PLACE.get(target, name) if is_own else ""


def _spelling(node: Node) -> str:
    """The node's operator as text, since a graph's code cannot have a function as an argument."""
    if isinstance(node.target, str):
        return f"Tensor.{node.target}"
    name = node.target.__name__
    return f"operator.{name}" if node.target is getattr(operator, name, None) else f"torch.{name}"


def _call(spelling: str, *args: Any, **kwargs: Any) -> Any:
    owner, name = spelling.split(".")
    if owner == "Tensor":
        return getattr(args[0], name)(*args[1:], **kwargs)
    return getattr(operator if owner == "operator" else torch, name)(*args, **kwargs)


def _computed(name: str, writes: bool, dtype: torch.dtype, *args: Any, **kwargs: Any) -> Any:
    """PyTorch does not round a number to half precision for arithmetic, as it would a tensor of rank 0."""
    wide_args, wide_kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs))
    result = _FORMULAS[name](*wide_args, **wide_kwargs).to(dtype)
    return args[0].copy_(result) if writes else result


def _assigned(target: torch.Tensor, index: Any, number: torch.Tensor) -> None:
    target[index] = number.to(target.dtype)


def _compared(spelling: str, dtype: torch.dtype, a: Any, b: Any) -> Any:
    return _call(spelling, a.to(dtype), b.to(dtype))


def _chosen(spelling: str, dtype: torch.dtype, first: Any, *args: Any, **kwargs: Any) -> Any:
    """`clamp` takes two numbers or two tensors, so every number becomes a tensor."""

    def operand(x: Any) -> Any:
        if torch.is_tensor(x):
            return x.to(dtype) if x.is_floating_point() else x
        return None if x is None else torch.scalar_tensor(x, dtype=dtype)

    return _call(spelling, first, *map(operand, args), **{name: operand(x) for name, x in kwargs.items()})


def _filled(spelling: str, place: int, *args: Any, **kwargs: Any) -> Any:
    [number] = tree_leaves(args[place])
    one = torch.fx.node.map_aggregate(args[place], lambda _: 1.0)
    ones = _call(spelling, *args[:place], one, *args[place + 1 :], **kwargs)
    return ones * number.to(ones.dtype)
