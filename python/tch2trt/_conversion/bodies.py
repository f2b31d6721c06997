"""From a job to the body of an engine, by the first way that takes the model."""

import contextlib

from .. import _capture
from .._base.errors import Error, ExportError, InputError, MismatchError, ModelError, UnsupportedError
from .._base.garbage import young_collections_only
from .._base.logs import Progress, logger
from .._capture import decompositions
from .._capture.description import Exported
from .._engine.parts import Body
from .._options import Settings
from . import jobs
from .jobs import Job, Live


def body_of(job: Job | Live, settings: Settings, progress: Progress) -> Body:
    return (
        _of_module(job, settings, progress) if isinstance(job, Live) else _of_program(job, settings, progress)
    )


def _of_module(live: Live, settings: Settings, progress: Progress) -> Body:
    """A model is recorded only if export fails, or gives a program that is wrong for some inputs."""
    study = live.study
    if study.has_recurrent_layer:
        # Export goes through every step of such a layer, and fixes their number.
        with contextlib.suppress(UnsupportedError, ModelError):
            return _recorded(live, ExportError("it has a recurrent layer"), settings, progress)
    progress("exporting the model")
    try:
        with jobs.COMPILING, young_collections_only():
            captured = _capture.exported(study)
    except (ExportError, UnsupportedError) as failure:
        return _recorded(live, failure, settings, progress)
    if captured.lacks_branch:
        try:
            return _recorded(live, ExportError("the program lacks a branch"), settings, progress)
        except (UnsupportedError, ModelError) as error:
            logger.info("the engine takes only the sizes that go the samples' way, since %s", error)
    live.calling.result = captured.result
    try:
        return _of_program(Job(captured.model, live.samples, live.calling), settings, progress)
    except Error as failure:
        if captured.lacks_branch or not _may_be_exports_fault(failure, study):
            raise
        try:
            return _recorded(live, failure, settings, progress)
        except Error as error:
            logger.debug("the model cannot be recorded either: %s", error)
            raise failure from failure.__cause__


def _may_be_exports_fault(error: Error, study: _capture.Study) -> bool:
    if isinstance(error, UnsupportedError):
        return all(operator.reason is not None for operator in error.operators)
    has_ranges = any(least < greatest for axes in study.bounds for least, greatest in axes)
    return (has_ranges or bool(study.doubts)) and isinstance(error, InputError | ModelError | MismatchError)


def _recorded(live: Live, failure: Error, settings: Settings, progress: Progress) -> Body:
    """`failure` is why the model is recorded, and is raised if it cannot even be run."""
    from .recorded import verified_network

    logger.debug("recording the model, since %s", failure)
    if live.study.first is None:
        raise failure
    with jobs.COMPILING:
        try:
            network, live.calling.result = verified_network(live.study, live.samples, settings, progress)
        except UnsupportedError as error:
            if settings.fallback:
                error.args = (f"{error}\nnote: `fallback=True` needs a model that exports, and {failure}",)
            raise error from None
    return jobs.build(network, live.calling, settings, progress)


def _of_program(job: Job, settings: Settings, progress: Progress) -> Body:
    """Only a model that needs them pays for decompositions and the fallback."""
    if isinstance(job.model, Exported):
        has_decompositions = decompositions.apply_to(job.model.program)
    else:
        has_decompositions = isinstance(job.model, str) and decompositions.apply_to_file(job.model)
    refusal = None
    if not has_decompositions:
        try:
            network = jobs.verified_network(job, settings, progress)
            return jobs.build(network, job.calling, settings, progress)
        except UnsupportedError as error:
            refusal = error
    from .recovery import recover

    with jobs.COMPILING:
        return recover(job, refusal, settings, progress)
