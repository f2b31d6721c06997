"""From a live module to a verified network, by recording it. Each way that fails suggests the next."""

import dataclasses

from .. import _native
from .._base.errors import Error, ExportError, InputError, LimitError, ModelError, UnsupportedError
from .._base.logs import Progress, held_logs, logger
from .._capture import Study, decompositions
from .._capture.recording import Lessons, OpenQuestionError, Search, Tangled
from .._host import trees
from .._host.program import Program, Samples
from .._options import Settings

#: An integer input of up to this many elements may describe the others, as a grid's size does.
_LARGEST_DESCRIPTION = 16


def verified_network(
    study: Study, samples: Samples, settings: Settings, progress: Progress
) -> tuple[_native.Compiled, trees.TreeSpec]:
    """The network, and the containers of the model's result."""
    exact = settings.exact().native

    def walk(program: Program) -> list[_native.Unproved]:
        with held_logs():
            return _native.unproved(program, samples, exact)

    search = Search(study, walk)
    lessons: Lessons | None = Lessons()
    errors: list[Error] = []
    while lessons is not None:
        progress("recording the model")
        try:
            program, run = search.program(lessons)
            study.require_no_memory_of_sizes(search.other_shapes())
            network = _native.compile(program, samples, settings.native, progress)
        except Tangled:
            failure: Error = ExportError(
                "the model's paths cannot be told apart, since no two runs do the same"
            )
            lessons = _untangled(lessons)
        except (UnsupportedError, ModelError, InputError, LimitError) as error:
            failure = error
            errors += [] if _declined(error) else [error]
            lessons = _after(error, lessons, search, study) if search.runs_left else None
        else:
            for warning in search.warnings():
                logger.warning("%s", warning)
            return network, run.spec
        logger.debug("a recording fails: %s", failure)
    # What is unsupported after decompositions is in the way. Otherwise the first error is the model's own.
    raise next((error for error in errors if type(error) is not ExportError), (*errors, failure)[0])


def _untangled(lessons: Lessons) -> Lessons | None:
    if lessons.has_cycles:
        return dataclasses.replace(lessons, has_cycles=False)
    return dataclasses.replace(lessons, has_joins=False) if lessons.has_joins else None


def _declined(error: Error) -> set[str]:
    """The functions whose own converters have not taken their calls."""
    operators = error.operators if isinstance(error, UnsupportedError) else []
    return {each.name for each in operators} & {*_native.function_converters()}


def _after(error: Error, lessons: Lessons, search: Search, study: Study) -> Lessons | None:
    operators = error.operators if isinstance(error, UnsupportedError) else []
    if declined := _declined(error):
        return dataclasses.replace(lessons, inlined=lessons.inlined | declined)
    names = {each.name for each in operators if each.reason is None and decompositions.exist_for(each.name)}
    if not names <= lessons.decomposed:
        return dataclasses.replace(lessons, decomposed=lessons.decomposed | names)
    if any(each.reason is None for each in operators):
        return None
    if lessons.has_cycles and search.has_loops() and not isinstance(error, OpenQuestionError):
        return dataclasses.replace(lessons, has_cycles=False)
    if type(error) is ExportError and lessons.symbolic_reads is None:
        # Some code cannot take a symbolic number, and most of those are constants.
        return dataclasses.replace(lessons, symbolic_reads=set())
    descriptions = frozenset(
        position
        for position, (_, x) in enumerate(study.rehearsal.call.tensors())
        if position in search.read_inputs
        and not x.is_floating_point()
        and x.numel() <= _LARGEST_DESCRIPTION
        and all(least == greatest for least, greatest in study.bounds[position])
    )
    if not descriptions <= lessons.frozen:
        return Lessons(frozen=descriptions, decomposed=lessons.decomposed, inlined=lessons.inlined)
    return None
