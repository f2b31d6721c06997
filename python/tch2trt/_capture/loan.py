"""Running a user's model for a while, and leaving it exactly as it was."""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from .._base.errors import ModelError, refusal
from . import devices, survey
from .method import OWNER, Method
from .survey import Place, Survey

#: A model's modules by their paths. Every place starts here, so that it is named after its module.
Modules = dict[str, nn.Module]


class Loan:
    """A model that can be run on the CPU and in evaluation mode, with no lasting effect on it."""

    def __init__(self, model: nn.Module, lender: "Loan | None" = None) -> None:
        """`lender` has the model of which this one is a twin."""
        self.model = model
        self.modules: Modules = dict(model.named_modules())
        self.survey = Survey(self.modules)
        self.tensors: list[Tensor] = self.survey.leaves(Tensor)
        #: The memories that the model writes to. Each run gets copies of them, and of the buffers.
        self.written: set[int] = lender.written if lender else set()
        #: Whether its code names a GPU, for which the CPU must stand in.
        self.names_gpu = False
        self._lender = lender
        self._on_cpu: dict[int, Tensor] = lender._on_cpu if lender else {}
        for tensor in self.tensors:
            if any(map(survey.is_registered, self.places_of(tensor))):
                require_values(survey.name_of(self.places_of(tensor)[0]), tensor)

    def twin(self) -> "Loan":
        """Other objects around the same tensors, so that other threads can use the model meanwhile."""
        return Loan(self.survey.copy()[""], self)

    def has_escaped(self) -> bool:
        """Whether a twin has changed an object of its lender's that it has no place for."""
        changed = self._lender.survey.changed_objects() if self._lender else []
        return any(id(value) not in self.survey.places for value in changed)

    def places_of(self, value: Any) -> list[Place]:
        return self.survey.places.get(id(value), [])

    @contextlib.contextmanager
    def lent(self, copies_all: bool = False) -> Iterator[dict[int, Tensor]]:
        """It gives the tensor that stands in for each of `tensors`, by the id of that."""
        try:
            for module in self.modules.values():
                _run_plainly(module)
            for script in self.survey.leaves(torch.jit.ScriptModule):
                self._replace(script, _copy_script(script))
            for generator in self.survey.leaves(torch.Generator):
                self._replace(generator, generator.clone_state())
            for iterator in self.survey.leaves(Iterator):
                if type(iterator).__module__ in ("builtins", "itertools"):
                    self._replace(iterator, _Iterator(self.places_of(iterator)[0]))
            stand_ins = self._stand_ins(copies_all)
            for tensor in self.tensors:
                self._replace(tensor, stand_ins[id(tensor)])
            if is_training(self.model):
                # The module of an exported program has its mode in its graph, and refuses another.
                with contextlib.suppress(NotImplementedError):
                    self.model.eval()
            with devices.gpus_as_cpu() if self.names_gpu else contextlib.nullcontext():
                yield stand_ins
        finally:
            self.survey.restore()
            if self._lender is not None:
                self._lender.survey.restore()

    def _replace(self, old: Any, new: Any) -> None:
        for place in self.places_of(old) if new is not old else ():
            survey.assign(self.modules, place, new)

    def _stand_ins(self, copies_all: bool) -> dict[int, Tensor]:
        buffers = {memory_of(buffer) for buffer in self.model.buffers()}
        storages: dict[int, torch.UntypedStorage] = {}
        stand_ins = {}
        for tensor in self.tensors:
            memory = memory_of(tensor)
            if not is_dense(tensor) or tensor.is_meta:
                own = tensor if tensor.is_cpu or tensor.is_meta else self._cpu_copy(tensor)
            elif copies_all or memory in self.written or memory in buffers:
                # Tensors that share their memory go on doing so.
                if memory not in storages:
                    storage = tensor.untyped_storage()
                    storages[memory] = storage.clone() if tensor.is_cpu else storage.cpu()
                own = torch.empty(0, dtype=tensor.dtype, device="cpu")
                own.set_(storages[memory], tensor.storage_offset(), tensor.size(), tensor.stride())
                own = _dressed_as(tensor, own)
            elif tensor.is_cpu:
                # A twin must not change even the version or the `data` of the user's tensor.
                own = _dressed_as(tensor, tensor.data) if self._lender else tensor
            else:
                own = _dressed_as(tensor, self._cpu_copy(tensor).data)
            stand_ins[id(tensor)] = own
        return stand_ins

    def _cpu_copy(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self._on_cpu:
            self._on_cpu[id(tensor)] = tensor.detach().to("cpu")
        return self._on_cpu[id(tensor)]


class _Iterator:
    """Stands in for one of Python's iterators, whose position can be neither read nor set back."""

    def __init__(self, place: Place) -> None:
        self._name = survey.name_of(place)

    def __iter__(self) -> "_Iterator":
        return self

    def __next__(self, *_: Any) -> NoReturn:
        reason = f"each call advances the iterator `{self._name}`; keep its position in a number or a buffer"
        raise refusal("prim::SetAttr", reason, "")

    send = __next__


def is_training(model: nn.Module) -> bool:
    return any(module.training for module in model.modules())


def is_dense(tensor: Tensor) -> bool:
    """Whether it is strides over a storage, and nothing more."""
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided
    return is_plain and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())


def memory_of(tensor: Tensor) -> int:
    """A number that a tensor has in common with its views."""
    return int(tensor.untyped_storage()._cdata) if is_dense(tensor) else id(tensor)


def require_values(name: str, tensor: Tensor) -> None:
    if nn.parameter.is_lazy(tensor):
        raise ModelError(f"`{name}` is not initialised yet; call the model once before converting it")
    if tensor.is_meta:
        raise ModelError(f"`{name}` is on the meta device, which holds no values; load the model's weights")


def wrapped_by(module: nn.Module) -> str | None:
    """The name of the module within a wrapper that only compiles it, scatters its batch or picks a method."""
    if isinstance(module, Method):
        return OWNER
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in module._modules else None


def unwrapped(model: nn.Module) -> tuple[nn.Module, list[str]]:
    """The module within any such wrappers, and the names that lead to it."""
    name = wrapped_by(model)
    if name is None:
        return model, []
    inner, names = unwrapped(model.get_submodule(name))
    return inner, [name, *names]


def signature_of(model: nn.Module) -> inspect.Signature:
    return model.signature if isinstance(model, Method) else inspect.signature(unwrapped(model)[0].forward)


def require_no_python_hooks(script: torch.jit.ScriptModule) -> None:
    """TorchScript's copy of a module has only the hooks that were compiled with it."""
    hooks = [*script._forward_pre_hooks.values(), *script._forward_hooks.values()]
    if not all(isinstance(hook, torch.jit.ScriptFunction) for hook in hooks):
        raise ModelError(
            "the TorchScript module has a hook in Python, which is no part of its graph; register the hook "
            "before scripting or tracing, or convert the nn.Module"
        )


def _copy_script(script: torch.jit.ScriptModule) -> torch.jit.ScriptModule:
    require_no_python_hooks(script)
    return copy.deepcopy(script).cpu().eval()


def _run_plainly(module: nn.Module) -> None:
    """Takes compiling and scattering out of a module's call, and leaves its hooks in."""
    if isinstance(module, torch.jit.ScriptModule | Method):
        return
    vars(module).pop("_compiled_call_impl", None)
    if isinstance(module, nn.DataParallel):
        vars(module)["device_ids"] = []
    elif name := wrapped_by(module):
        vars(module)["forward"] = module.get_submodule(name).__call__


def _dressed_as(model: Tensor, values: Tensor) -> Tensor:
    own = nn.Parameter(values, requires_grad=False) if isinstance(model, nn.Parameter) else values
    vars(own).update(vars(model))
    return own
