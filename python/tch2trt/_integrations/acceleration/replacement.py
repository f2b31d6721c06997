"""What a pipeline calls in place of a method: an engine if one gives its result, or else the method."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..._base.errors import InputError
from ..._base.logs import logger
from ..._capture.dynamo.checksums import Watch
from ..._capture.loan import is_dense, is_training
from ..._capture.survey import Survey, name_of
from ..._engine.language_model import LanguageModel
from ..._host import trees
from ..gradients import NoGradients
from .conversion import Variant
from .sites import Site, StandIn


class _Snapshot:
    """A module as it was when its engines were made. With `is_frozen`, only version counters count."""

    def __init__(self, site: Site, is_frozen: bool) -> None:
        self._module = site.module
        self._survey = Survey(site.module)
        self._is_frozen = is_frozen
        self._tensors = [tensor for tensor in self._survey.leaves(Tensor) if is_dense(tensor)]
        self._layouts = self._layouts_now()
        self._values = Watch(self._tensors, is_frozen)

    def is_intact(self) -> bool:
        return self._is_frozen or self._survey.is_intact()

    def change(self) -> str | None:
        if not self.is_intact():
            places = [name_of(change.place) for change in self._survey.changes(Survey(self._module))]
            return f"`{next(iter(places), 'the module')}` has changed since the conversion"
        if self._layouts != self._layouts_now() or not self._values.matches(self._tensors):
            return "its weights have changed since the conversion"
        return None

    def _layouts_now(self) -> list[Any]:
        return [(tensor.device, tensor.dtype, tensor.shape) for tensor in self._tensors]


class Replacement(StandIn):
    def __init__(self, site: Site, variants: list[Variant], evaluates: bool, is_frozen: bool) -> None:
        super().__init__(site)
        self.variants = variants
        self.misses = 0
        self._evaluates = evaluates
        self._is_frozen = is_frozen
        self._snapshot: _Snapshot | None = None
        self._logged: set[str] = set()
        self._lock = threading.Lock()

    def start(self) -> None:
        """Takes the module as it is now to be what the engines compute."""
        self._snapshot = _Snapshot(self.site, self._is_frozen)

    def remove(self) -> None:
        """Whoever has kept a reference to this gets the method's own result from now on."""
        super().remove()
        self._snapshot = None

    def change(self) -> str | None:
        return self._snapshot.change() if self._snapshot else "the engines have been removed"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        snapshot = self._snapshot
        if snapshot is None or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return self.original(*args, **kwargs)
        tensors = [leaf for leaf in trees.flatten([args, kwargs])[0] if isinstance(leaf, Tensor)]
        if reason := self._obstacle(tensors, kwargs) or snapshot.change():
            self._miss(reason, reason)
            return self.original(*args, **kwargs)
        refusals = []
        for variant in self.variants:
            try:
                return self._run(variant, tensors, args, kwargs)
            except InputError as error:
                refusals.append(str(error))
        self._miss("arguments", refusals[0])
        result = self.original(*args, **kwargs)
        # The module has no state, so whatever it has just changed in itself is a cache.
        if not snapshot.is_intact():
            self.start()
        return result

    def _obstacle(self, tensors: Sequence[Tensor], kwargs: Mapping[str, Any]) -> str | None:
        if self.site.module.training if self._is_frozen else is_training(self.site.module):
            return "it is in training mode"
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return "an argument needs its gradient"
        if any(torch.is_autocast_enabled(tensor.device.type) for tensor in tensors if not tensor.is_meta):
            return "autocast is on"
        if not all(map(is_dense, tensors)) or any(tensor.is_meta for tensor in tensors):
            return "an argument is not an ordinary tensor"
        if kwargs.get("streamer") is not None and kwargs.get("max_new_tokens") is None:
            return "a streamed text with no `max_new_tokens` could outgrow the engine's cache halfway"
        return None

    def _run(
        self, variant: Variant, tensors: Sequence[Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        engine = variant.engine
        if isinstance(engine, LanguageModel):
            return engine.generate(*args, evaluate=self._evaluates, **kwargs)
        result = engine.evaluate(*args, **kwargs) if self._evaluates else engine(*args, **kwargs)
        leaves, structure = trees.flatten(result)
        if self._evaluates:
            device = next((tensor.device for tensor in tensors if tensor.is_cuda), "cpu")
            leaves = trees.map_tensors(lambda tensor: tensor.to(device), leaves)
        parameters = self.site.module.parameters() if torch.is_grad_enabled() else ()
        if (trained := next((weight for weight in parameters if weight.requires_grad), None)) is not None:
            # Training must fail at `backward`, and not go on without this module's gradients.
            wanted = [isinstance(leaf, Tensor) and leaf.is_floating_point() for leaf in leaves]
            leaves = list(NoGradients.apply(lambda own=leaves: tuple(own), wanted, trained))
        result = structure.unflatten(leaves)
        if variant.returned is None:
            return result
        filled = args[variant.returned] if isinstance(variant.returned, int) else kwargs[variant.returned]
        filled.clear()
        filled.update(result)
        return filled

    def _miss(self, kind: str, reason: str) -> None:
        with self._lock:
            self.misses += 1
            is_new = kind not in self._logged
            self._logged.add(kind)
        if is_new:
            logger.warning("`%s` runs in PyTorch, because %s", self.site.name or "forward", reason)
