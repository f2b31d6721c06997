"""Replaces calls by their decompositions, for as long as that gets them converted."""

import dataclasses
from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule, Node

from ..._base.errors import Error, MismatchError
from ..._base.logs import logger
from ..._host.program import Samples
from ..._options import Settings
from .. import decompositions
from . import graphs, tracing
from .graphs import Model, Refusal

#: The key in a node's `meta` for the number of the model's own call that it is, or that it stands in for.
_ROOT = "tch2trt_root"
#: The key for the operators that were decomposed on the way from that call to the node.
_LINEAGE = "tch2trt_lineage"


@dataclass
class Decomposed:
    model: Model
    #: What is still in the way.
    refusal: Refusal | None
    #: The names of the model's operators that were replaced.
    replaced: list[str]
    #: Why each of the user's decompositions that was not kept was not, by the operator's name.
    failures: dict[str, str]


def decompose(model: Model, samples: Samples, settings: Settings) -> Decomposed:
    """Applies the user's decompositions everywhere, and PyTorch's to the calls that are in the way."""
    return _Search(model, samples, settings).run()


class _Search:
    """A call's decompositions are tried in turn. One is kept only if all that it leads to converts."""

    def __init__(self, model: Model, samples: Samples, settings: Settings) -> None:
        self._model = model
        self._samples = samples
        self._settings = settings
        self._roots = list(graphs.all_nodes(model.module))
        for number, node in enumerate(self._roots):
            node.meta[_ROOT] = number
        #: How many of its decompositions each of the model's calls has failed with.
        self._failed: Counter[int] = Counter()
        self._failures: dict[str, str] = {}
        self._traces: dict[Any, tracing.Trace | None] = {}

    def run(self) -> Decomposed:
        while True:
            model = dataclasses.replace(self._model, module=graphs.copy(self._model.module))
            refusal, failed = self._attempt(model)
            if not failed:
                roots = sorted(_replaced_roots(model.module))
                replaced = dict.fromkeys(graphs.name_of(self._roots[root]) for root in roots)
                return Decomposed(model, refusal, list(replaced), self._failures)
            for root, why in failed.items():
                self._note_failure(self._roots[root], why)
                self._failed[root] += 1

    def _attempt(self, model: Model) -> tuple[Refusal | None, dict[int, str]]:
        """Decomposes all that it can. It also gives the calls for which that came to nothing, and why."""
        module = model.module
        calls = [
            call for node in list(graphs.all_nodes(module)) for call in self._expand(module, node, False)
        ]
        while True:
            try:
                refusal = graphs.refusal_of(module, model.source(), self._samples, self._settings)
            except Error as error:
                # A guard of a decomposition may not hold over the ranges, and then the message names
                # its operator.
                roots = {call.meta[_ROOT] for call in calls}
                replaced = _replaced_roots(module)
                named = {root for root in replaced if graphs.name_of(self._roots[root]) in str(error)}
                if not named and not roots:
                    raise
                return None, dict.fromkeys(named or roots, str(error).splitlines()[0])
            faults = {} if refusal is None else refusal.faults
            calls = [call for node in faults for call in self._expand(module, node, True)]
            if not calls:
                return refusal, {
                    node.meta[_ROOT]: f"it uses {fault.name}, and {fault.reason or 'that has no converter'}"
                    for node, fault in faults.items()
                    if _LINEAGE in node.meta
                }

    def _expand(self, module: GraphModule, node: Node, is_in_the_way: bool) -> list[Node]:
        """Replaces a call if there is a decomposition left to try, and gives the calls in its place."""
        lineage = node.meta.get(_LINEAGE, ())
        if node.op != "call_function" or node.target in lineage:
            return []
        root = node.meta[_ROOT]
        own = decompositions.users(node.target)
        functions = [own] if own else []
        if is_in_the_way:
            functions += decompositions.pytorchs(node.target)
        for function in functions[0 if lineage else self._failed[root] :]:
            traced = self._trace(module, node, function, function is own)
            if traced is not None:
                marks = {_ROOT: root, _LINEAGE: (*lineage, node.target)}
                calls = tracing.splice(node, traced)
                for call in calls:
                    call.meta.update(marks)
                return [last for call in calls for last in self._expand(module, call, False) or [call]]
            if not lineage:
                self._failed[root] += 1
        return []

    def _trace(self, module: GraphModule, node: Node, function: Any, is_users: bool) -> tracing.Trace | None:
        # A model calls an operator many times on the same sizes, and tracing is slow.
        key = (function, node.target, tracing.call_signature(node))
        if key not in self._traces:
            self._traces[key] = None
            try:
                self._traces[key] = tracing.trace(node, function)
            except Exception as error:
                if is_users and isinstance(error, tracing.WrongResultError):
                    raise MismatchError(
                        f"the decomposition of {graphs.name_of(node)} is wrong: {error}"
                    ) from None
                reason = str(error).strip().partition("\n")[0]
                self._note_failure(node, f"tracing it fails with {type(error).__name__}: {reason}")
        traced = self._traces[key]
        if traced is None:
            return None
        for attribute in traced.module.graph.find_nodes(op="get_attr"):
            if node.graph is not module.graph or isinstance(
                getattr(traced.module, attribute.target), GraphModule
            ):
                self._note_failure(
                    node, "it has control flow, or makes a constant tensor within a branch or a loop"
                )
                return None
        return traced

    def _note_failure(self, node: Node, why: str) -> None:
        logger.debug("a decomposition of %s is not kept: %s", graphs.name_of(node), why)
        if decompositions.users(node.target):
            self._failures.setdefault(graphs.name_of(node), why)


def _replaced_roots(module: GraphModule) -> set[int]:
    return {node.meta[_ROOT] for node in graphs.all_nodes(module) if _LINEAGE in node.meta}
