"""What is done with a model that was refused, or that one of the user's decompositions applies to."""

import torch
from torch.export.graph_signature import InputKind, OutputKind

from .. import _host, _native
from .._base.errors import MismatchError, UnsupportedError
from .._base.logs import Progress, logger
from .._capture import decompositions, description
from .._capture.description import Exported
from .._capture.editing import aliases, decomposing
from .._capture.editing.graphs import Model
from .._engine.parts import Body
from .._options import Settings
from . import jobs, splitting
from .jobs import Job

_TORCHSCRIPT = (
    "decompositions and `fallback=True` need a model that `torch.export` can capture, and this is "
    "TorchScript; convert the nn.Module that it was made from"
)
_PLAIN_INPUTS = {InputKind.USER_INPUT, InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR}
_PLAIN_OUTPUTS = {OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION}


class _NoWayOnError(Exception):
    """The model is not one that can be edited."""


def recover(job: Job, refusal: UnsupportedError | None, settings: Settings, progress: Progress) -> Body:
    """`refusal` is the compiler's of the model as it stands, if that has been tried."""
    try:
        exported = _exported(job, refusal, settings)
    except _NoWayOnError as why:
        if refusal is not None:
            raise _with_notes(refusal, [str(why)] if str(why) else []) from None
        logger.warning("no decomposition is used: %s", why)
        return jobs.build(jobs.verified_network(job, settings, progress), job.calling, settings, progress)

    progress("trying decompositions")
    decomposed = decomposing.decompose(Model.of(exported), job.samples, settings)
    notes = [f"the decomposition of {name} is not used: {why}" for name, why in decomposed.failures.items()]
    if decomposed.replaced:
        logger.info("decomposed %s", ", ".join(decomposed.replaced))

    body: Body
    if decomposed.refusal is not None and settings.fallback:
        body = splitting.split(decomposed.model, set(decomposed.refusal.faults), job, settings, progress)
    elif decomposed.refusal is not None and refusal is not None and not decomposed.replaced:
        raise _with_notes(refusal, notes)
    else:
        try:
            network = _native.compile(decomposed.model.source(), job.samples, settings.native, progress)
        except UnsupportedError as error:
            raise _with_notes(error, notes) from None
        except MismatchError as error:
            raise MismatchError(
                f"{error}\nnote: {', '.join(decomposed.replaced)} had been decomposed"
            ) from None
        body = jobs.build(network, job.calling, settings, progress)
    for note in notes:
        logger.warning("%s", note)
    return body


def _exported(job: Job, refusal: UnsupportedError | None, settings: Settings) -> Exported:
    model = job.model
    is_file = isinstance(model, str)
    if isinstance(model, _host.Script) or (
        isinstance(model, str) and not any(decompositions.graphs_in(model))
    ):
        raise _NoWayOnError(_TORCHSCRIPT)
    if refusal is not None and not settings.fallback:
        # PyTorch's reader trusts a file as ours does not, so it gets none for nothing.
        if is_file and not any(decompositions.exist_for(each.name) for each in refusal.operators):
            raise _NoWayOnError("")
    if isinstance(model, str):
        model = _load(model, settings)
    signature = model.program.graph_signature
    is_plain = {spec.kind for spec in signature.input_specs} <= _PLAIN_INPUTS
    is_plain &= {spec.kind for spec in signature.output_specs} <= _PLAIN_OUTPUTS
    memories = aliases.written_memories(model.program.graph_module)
    written = {node.name for memory in memories for node in memory.members if node.op == "placeholder"}
    if not is_plain or not written <= {*signature.user_inputs}:
        raise _NoWayOnError(
            "a program with state, side effects or C++ objects can be neither decomposed nor divided"
        )
    return model


def _load(path: str, settings: Settings) -> Exported:
    try:
        for library in settings.native.libraries[0]:
            _host.load_library(library)
        with open(path, "rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise _NoWayOnError(
            "decompositions and `fallback=True` need `torch.export.load` to read the file, which it "
            f"cannot ({reason}); define its operators first, and use the PyTorch that wrote it"
        ) from None
    return Exported(program, description.argument_names(program))


def _with_notes(error: UnsupportedError, notes: list[str]) -> UnsupportedError:
    error.args = ("\nnote: ".join([str(error), *notes]),)
    return error
