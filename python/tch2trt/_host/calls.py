"""The arguments of one call of a model."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._base.errors import InputError
from . import trees

#: The types of the values that an engine can fix.
CONSTANTS = (type(None), bool, int, float, str)


@dataclass
class Call:
    """Arguments as the user passed them, but with the keywords in the order of the model's signature."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The name of each of `args`, and then of `kwargs`.
    names: list[str]
    #: How many of them may be passed by position.
    positional: int

    @staticmethod
    def by_position(args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        """A call of a model whose signature is not known."""
        return Call(tuple(args), dict(kwargs), [*map(str, range(len(args))), *kwargs], len(args))

    @staticmethod
    def bind(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise InputError(f"the arguments do not fit the model's forward({names}): {error}") from None
        names_in_order: list[str] = []
        for name, value in bound.arguments.items():
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                names_in_order += [f"{name}_{index}" for index in range(len(value))]
            else:
                names_in_order += value if kind is inspect.Parameter.VAR_KEYWORD else [name]
        keywords = {name: kwargs[name] for name in names_in_order[len(args) :]}
        return Call(tuple(args), keywords, names_in_order, len(bound.args))

    def given(self) -> list[Any]:
        """Each argument as it is."""
        return [*self.args, *self.kwargs.values()]

    def with_given(self, given: Sequence[Any]) -> "Call":
        count = len(self.args)
        return Call(tuple(given[:count]), dict(zip(self.kwargs, given[count:])), self.names, self.positional)

    def values(self) -> list[Any]:
        """Each argument as lists, tuples and dicts."""
        return [trees.plain(value) for value in self.given()]

    def with_values(self, values: Sequence[Any]) -> "Call":
        """The inverse of `values`."""
        return self.with_given(trees.rebuild(trees.flatten(self.given())[1], values))

    def tensors(self) -> list[tuple[str, torch.Tensor]]:
        """Each tensor in order, with its path."""
        leaves = (leaf for name, value in zip(self.names, self.values()) for leaf in trees.paths(value, name))
        return [(path, leaf) for path, leaf in leaves if isinstance(leaf, torch.Tensor)]

    def with_tensors(self, tensors: Sequence[torch.Tensor]) -> "Call":
        """The same call with other tensors, which are in order."""
        rest = iter(tensors)
        return self.with_values(pytree.tree_map_only(torch.Tensor, lambda _: next(rest), self.values()))


@dataclass
class Rules:
    """What a call of an engine must meet, to mean what a call of the model does."""

    #: The arguments that cannot be left out, since the model's default is not the value that was fixed.
    required: list[str]
    #: The arguments with a dict whose order matters.
    ordered: list[str]
    #: The model's `**kwargs`, if their order matters.
    keywords: list[str]
    #: Whether the model gives another result when one tensor is passed for two inputs.
    distinct: bool = False


@dataclass
class Defaults:
    """The parameters that a conversion left out. A call may still pass them, if that changes nothing."""

    #: For each of them, the values that mean the same as leaving it out.
    values: dict[str, list[Any]] = field(default_factory=dict)
    #: The names of all the parameters that the model takes by position.
    positional: list[str] = field(default_factory=list)

    def removed(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], taken: int
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """The call without them. The engine itself takes only the first `taken` arguments by position."""
        named = dict(zip(self.positional[taken:], args[taken:]))
        if len(named) == len(args[taken:]) and named.keys().isdisjoint(kwargs):
            args = args[:taken]
            kwargs = named | dict(kwargs)
        for name in kwargs.keys() & self.values.keys():
            value = kwargs[name]
            if not any(type(value) is type(own) and value == own for own in self.values[name]):
                raise InputError(
                    f"`{name}` was left out when the model was converted, so it can only be "
                    f"{self.values[name][-1]!r}; convert the model with the value that you need"
                )
        return args, {name: value for name, value in kwargs.items() if name not in self.values}


def in_order(
    arguments: Sequence[tuple[str, tuple[Any] | None]],
    positional: int | None,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> list[Any]:
    """A plain value for each of `arguments`, which have names and may have defaults.

    The first `positional` of them may be passed by position, or all if that is `None`. An engine's noise is
    among the last, with `None` as its default.
    """
    names = [name for name, _ in arguments]

    def misfit(problem: str) -> InputError:
        spelled = (
            names if positional in (None, len(names)) else [*names[:positional], "*", *names[positional:]]
        )
        return InputError(f"{problem}; it takes ({', '.join(spelled)})")

    if len(args) > len(names[:positional]):
        raise misfit(f"there are {len(args)} positional arguments")
    given = dict(zip(names, args))
    for name, value in kwargs.items():
        if name not in names or name in given:
            raise misfit(f"`{name}` is given twice" if name in given else f"there is no argument `{name}`")
        given[name] = value
    for name, default in arguments:
        if name not in given and default is None:
            raise misfit(f"`{name}` is missing")
    return [
        trees.plain(given[name] if default is None else given.get(name, *default))
        for name, default in arguments
    ]
