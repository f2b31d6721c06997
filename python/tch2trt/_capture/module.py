"""The parameters of a module's call."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from .._base.errors import InputError
from .._host.calls import CONSTANTS, Call, Defaults
from .loan import signature_of, unwrapped
from .method import Method

_CONFIGURED = ("return_dict", "output_attentions", "output_hidden_states")


def bind(model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Names the arguments after the parameters of `forward`."""
    try:
        return Call.bind(signature_of(model), args, kwargs)
    except InputError:
        if _may_change_arguments(model):
            return Call.by_position(args, kwargs)
        raise


def defaults_of(model: nn.Module, call: Call) -> Defaults:
    """What a later call may pass for the parameters that `call` leaves out."""
    if _may_change_arguments(model):
        return Defaults()
    parameters = signature_of(model).parameters.values()
    values = {each.name: [each.default] for each in parameters if _is_json(each.default)}
    # In transformers these mean what the configuration says, unless they are given.
    config = getattr(unwrapped(model)[0], "config", None)
    for name in _CONFIGURED if type(config).__module__.startswith("transformers") else ():
        if isinstance(getattr(config, name, None), bool) and values.get(name, [None]) == [None]:
            values[name] = [*values.get(name, []), getattr(config, name)]
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    omitted = {name: own for name, own in values.items() if name not in call.names}
    is_in_order = positional[: call.positional] == call.names[: call.positional]
    return Defaults(omitted, positional if is_in_order else [])


def _is_json(value: Any) -> bool:
    return type(value) in CONSTANTS and (not isinstance(value, float) or math.isfinite(value))


def _may_change_arguments(model: nn.Module) -> bool:
    """Whether `forward` may get other arguments than the model does."""
    if isinstance(model, Method):
        return False
    inner, _ = unwrapped(model)
    has_own_call = (
        not isinstance(inner, torch.fx.GraphModule) and type(inner).__call__ is not nn.Module.__call__
    )
    return bool(model._forward_pre_hooks or inner._forward_pre_hooks or has_own_call)
