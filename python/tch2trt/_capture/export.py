"""Capturing a borrowed model with `torch.export`."""

import contextlib
import inspect
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.fx._lazy_graph_module import _use_lazy_graph_module
from torch.utils import _pytree as pytree

from .._base.logs import held_logs
from .._host import trees
from .._host.calls import Call
from . import decompositions, fake_kernels, fake_quantization, patches, shapes, state, torchao
from .loan import Loan, unwrapped
from .sizes import SizeUses
from .state import Carried
from .survey import Change, Survey

#: The names of the model and of its state within `_Wrapper`.
MODEL = "tch2trt_model"
_STATE = "tch2trt_state_{}"


class CaptureError(Exception):
    """`error` is what the model or PyTorch raised. PyTorch prints a whole graph if it sees some of those."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _StopError(Exception):
    """The model has run, and no program is wanted."""


class Export:
    """One export of a model, with what was seen along the way."""

    def __init__(self, loan: Loan, call: Call, bounds: shapes.Bounds, carried: Sequence[Carried]) -> None:
        self._loan = loan
        self._call = call
        self._bounds = bounds
        self._as_if_eager = False
        #: The state, by the names of its buffers in the program.
        self.carried = state.named(carried, loan.model)
        self.uses = SizeUses()
        #: What the model did to itself, beyond the state.
        self.changes: list[Change] = []
        #: The containers of the model's result.
        self.result: pytree.TreeSpec | None = None

    def program(self) -> ExportedProgram:
        """It takes and returns plain values, and has a dynamic dimension wherever the bounds have a range."""
        try:
            program = self._export(wants_program=True)
        except CaptureError:
            if not decompositions.Inlining.may_help():
                raise
            with decompositions.Inlining():
                program = self._export(wants_program=True)
        self._rename(program)
        return program

    def size_uses(self, as_if_eager: bool = False) -> SizeUses:
        """What the model does with sizes, as far as it can be traced. It may be told that it is not."""
        self._as_if_eager = as_if_eager
        with contextlib.suppress(CaptureError):
            self._export(wants_program=False)
        return self.uses

    def _export(self, wants_program: bool) -> ExportedProgram:
        sample, dynamic = shapes.for_export(self._call, self._bounds)
        if dynamic is not None:
            fake_kernels.register_for_quantization()
        self.uses = SizeUses()
        # What export warns of is either no fault, or is in the error.
        guards = logging.getLogger("torch.fx.experimental.symbolic_shapes")
        guard_failures = logging.getLogger("torch.fx.experimental.recording")
        with self._loan.lent(), held_logs(guards), held_logs(guard_failures), fake_kernels.quick_batch_norm():
            model = self._loan.model
            torchao.unwrap(model)
            fake_quantization.settle_switches(model)
            _keep_origins(unwrapped(model)[0])
            wrapper = _Wrapper(self, sample, wants_program)
            try:
                # Each of export's passes would otherwise write and compile Python for the whole graph.
                with _use_lazy_graph_module(True), patches.quick_stack_traces():
                    return torch.export.export(
                        wrapper, tuple(sample.values()), dynamic_shapes=dynamic, strict=False
                    )
            except CaptureError:
                raise
            except Exception as error:
                raise CaptureError(error) from None

    def trace(self, wrapper: nn.Module, call: Call) -> Any:
        """Calls the model between a load and a store of its state, and undoes all else that it changes."""
        modules = self._loan.modules
        self.uses.shapes = [tuple(tensor.shape) for _, tensor in call.tensors()]
        untouched = Survey(modules)
        buffers = [
            state.first_buffer(modules, each)
            if each.is_registered
            else getattr(wrapper, _STATE.format(position))
            for position, each in enumerate(self.carried.values())
        ]
        try:
            state.load(modules, self.carried.values(), buffers)
            disguise = patches.as_if_eager() if self._as_if_eager else contextlib.nullcontext()
            with self.uses.watching(), patches.encoder_with_zero_padding(), disguise:
                result = getattr(wrapper, MODEL)(*call.args, **call.kwargs)
            state.store(modules, self.carried.values(), buffers)
            leaves, self.result = trees.flatten(result)
            known = {place for each in self.carried.values() for place in each.places}
            changes = [] if untouched.is_intact() else untouched.changes(Survey(modules))
            self.changes = [change for change in changes if change.place not in known]
            return trees.fill(self.result, iter(leaves))
        finally:
            # A function under `lru_cache` may have kept a fake tensor.
            for cache in untouched.grown_caches():
                cache.cache_clear()
            untouched.restore()

    def _rename(self, program: ExportedProgram) -> None:
        """Takes `_Wrapper` out of the paths of modules and tensors."""
        prefix = ".".join([MODEL, *unwrapped(self._loan.model)[1]])
        names = {_STATE.format(position): name for position, name in enumerate(self.carried)}

        def renamed(path: str) -> str:
            is_outermost = f"{prefix}.".startswith(f"{path}.")
            return "" if is_outermost else names.get(path, path.removeprefix(f"{prefix}."))

        for spec in [*program.graph_signature.input_specs, *program.graph_signature.output_specs]:
            if spec.target is not None:
                spec.target = renamed(spec.target)
        for tensors in (program.state_dict, program.constants):
            for path in list(tensors):
                tensors[renamed(path)] = tensors.pop(path)
        for node in _nodes_of(program):
            if stack := node.meta.get("nn_module_stack"):
                node.meta["nn_module_stack"] = {
                    key: (renamed(path), kind) for key, (path, kind) in stack.items()
                }


class _Wrapper(nn.Module):  # type: ignore[misc]
    """What PyTorch sees: a module of plain values, with all the state in buffers, and no hooks to skip."""

    def __init__(self, export: Export, sample: Call, wants_program: bool) -> None:
        super().__init__()
        self.add_module(MODEL, export._loan.model)
        for position, each in enumerate(export.carried.values()):
            if not each.is_registered:
                self.register_buffer(_STATE.format(position), state.first_buffer(None, each))
                # Export would name a constant after this place, if the same tensor is also in another.
                state.put(export._loan.modules, each, None)

        def forward(*values: Any) -> Any:
            try:
                result = export.trace(self, sample.with_values(list(values)))
            except Exception as error:
                raise CaptureError(error) from None
            if not wants_program:
                raise _StopError
            return result

        # PyTorch's messages then use the arguments' names. A keyword may be any string, and a name may not.
        with contextlib.suppress(ValueError):
            parameters = [
                inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in sample.names
            ]
            vars(forward)["__signature__"] = inspect.Signature(parameters)
        self.forward = forward

    def __call__(self, *values: Any) -> Any:
        """A hook that is registered for every module must not run for this one."""
        return self.forward(*values)


def _keep_origins(model: nn.Module) -> None:
    """A graph of `torch.fx` knows the module and the line that each node came from, and its code does not."""
    if not isinstance(model, torch.fx.GraphModule) or "forward" in vars(model):
        return
    signature = inspect.signature(model.forward)

    def forward(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        with torch.fx.traceback.preserve_node_meta():
            return torch.fx.Interpreter(model).run(*arguments.args)

    vars(model)["forward"] = forward


def _nodes_of(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from module.graph.nodes
