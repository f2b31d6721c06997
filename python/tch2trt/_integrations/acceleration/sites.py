"""The methods of a pipeline's modules, and standing in for one."""

import functools
import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ..._engine.engine import Engine

#: How many objects that are no modules may lie between the target and a module, or between two modules.
_DEEPEST = 3
_LONGEST_CONTAINER = 100


@dataclass(frozen=True)
class Site:
    """A method that an engine could replace."""

    module: nn.Module
    method: str
    #: Where the target has the module.
    path: str = field(compare=False)

    @property
    def name(self) -> str:
        return self.path if self.method == "forward" else ".".join(filter(None, [self.path, self.method]))

    @property
    def is_generation(self) -> bool:
        return self.method == "generate" and hasattr(self.module, "generation_config")


class StandIn:
    """Takes the place of a site's method until `remove`. The module and its attributes stay."""

    def __init__(self, site: Site) -> None:
        self.original: Callable[..., Any] = getattr(site.module, site.method)
        functools.update_wrapper(self, self.original, ("__name__", "__doc__"), ())  # type: ignore[arg-type]
        self.site = site
        self._was_own = site.method in vars(site.module)
        vars(site.module)[site.method] = self

    def remove(self) -> None:
        attributes = vars(self.site.module)
        if attributes.get(self.site.method) is self:
            del attributes[self.site.method]
            attributes.update({self.site.method: self.original} if self._was_own else {})

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    def __reduce__(self) -> Any:
        """A copy or a pickle of the module has its own method again."""
        return self.original.__reduce__()


def modules_in(target: Any) -> dict[nn.Module, str]:
    """Each module that `target` leads to, with the shortest path to it."""
    found = {}
    seen = {id(target)}
    queue = deque([("", target, 0)])
    while queue:
        path, value, depth = queue.popleft()
        if isinstance(value, nn.Module):
            found[value] = path
            depth = 0
        for name, inner in _attributes(value):
            is_wanted = isinstance(inner, nn.Module) or depth < _DEEPEST
            if is_wanted and id(inner) not in seen and not isinstance(inner, Engine | StandIn):
                seen.add(id(inner))
                queue.append((f"{path}.{name}".removeprefix("."), inner, depth + 1))
    return found


def sites_in(modules: Mapping[nn.Module, str]) -> list[Site]:
    """Every `forward`, and the other public methods of the outermost modules."""
    inner = {child for module in modules for child in module.children()}
    sites = []
    for module, path in modules.items():
        methods = ["forward"]
        if module not in inner or hasattr(module, "generation_config"):
            own = (
                name
                for name in dir(type(module))
                if not name.startswith("_") and not hasattr(nn.Module, name)
            )
            methods += [name for name in own if inspect.isfunction(inspect.getattr_static(module, name))]
        sites += [Site(module, method, path) for method in methods]
    return sites


def _attributes(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, nn.Module):
        yield from value.named_children()
    if isinstance(value, dict | list | tuple):
        if len(value) <= _LONGEST_CONTAINER:
            yield from value.items() if isinstance(value, dict) else enumerate(value)
    elif not (inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)):
        yield from list(getattr(value, "__dict__", {}).items())
