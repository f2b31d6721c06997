"""What a function's instructions say about its variables. It needs no source, which a notebook may lack."""

import dis
import functools
from types import CodeType

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD_NO_INTERRUPT")
_PRINTERS = {"print", "debug", "info", "warning", "warn", "error"}


@functools.lru_cache(4096)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _position(code: CodeType, offset: int) -> int:
    """A frame's offset may point into the cache that follows an instruction."""
    return max(at for at, each in enumerate(_instructions(code)) if each.offset <= max(offset, 0))


def _accesses(instruction: dis.Instruction) -> list[tuple[bool, str]]:
    """The locals that it reads or writes, in order. Each comes with whether it is read."""
    if "FAST" not in instruction.opname:
        return []
    verbs = [word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return [(verb == "LOAD", name) for verb, name in zip(verbs, names)]


def _statement(code: CodeType, offset: int) -> tuple[list[dis.Instruction], list[dis.Instruction]]:
    """The instructions of the statement at `offset`: those that have run, and the rest."""
    instructions = _instructions(code)
    here = _position(code, offset)
    ends = [
        at
        for at, each in enumerate(instructions)
        if each.opname.startswith("STORE_") or each.opname in ("POP_TOP", *_ENDS)
    ]
    start = max((at for at in ends if at < here), default=0)
    end = min((at for at in ends if at >= here), default=len(instructions))
    return instructions[start:here], instructions[here:end]


@functools.lru_cache(4096)
def live_variables(code: CodeType, offset: int) -> frozenset[str]:
    """The variables on which the rest of a call may depend, from the instruction at `offset` on."""
    instructions = _instructions(code)
    here = _position(code, offset)
    live = {*code.co_cellvars, *code.co_freevars}
    live.update(name for name in code.co_varnames if _is_read_later(instructions, here, name))
    if instructions[here].opname != "FOR_ITER":
        # Their values may be on the interpreter's stack, which Python does not show.
        loaded = (access for each in _statement(code, offset)[0] for access in _accesses(each))
        live.update(name for is_read, name in loaded if is_read)
    # Nor does it show a loop's iterator, whose position only the loop's variables tell.
    for at, loop in enumerate(instructions[:here]):
        if loop.opname == "FOR_ITER" and instructions[here].offset < loop.argval:
            for each in instructions[at + 1 :]:
                if not each.opname.startswith(("STORE_", "UNPACK_")):
                    break
                live.update(name for is_read, name in _accesses(each) if not is_read)
    return frozenset(live)


def _is_read_later(instructions: list[dis.Instruction], start: int, name: str) -> bool:
    positions = {each.offset: at for at, each in enumerate(instructions)}
    pending = [start]
    seen = set()
    while pending:
        at = pending.pop()
        if at in seen or at == len(instructions):
            continue
        seen.add(at)
        instruction = instructions[at]
        first = next((is_read for is_read, own in _accesses(instruction) if own == name), None)
        if first:
            return True
        if first is None and instruction.opcode in (*dis.hasjrel, *dis.hasjabs):
            pending.append(positions[instruction.argval])
        if first is None and instruction.opname not in (*_ENDS, *_JUMPS):
            pending.append(at + 1)
    return False


@functools.lru_cache(4096)
def globals_called(code: CodeType) -> frozenset[str]:
    """The globals that a function may call, or take an attribute of. It only passes on `dtype=int`."""
    instructions = _instructions(code)
    return frozenset(
        load.argval
        for load, after in zip(instructions, instructions[1:])
        if load.opname == "LOAD_GLOBAL"
        and after.opname.startswith(("LOAD_", "PUSH_NULL", "EXTENDED_ARG"))
        and not isinstance(after.argval, tuple if after.opname == "LOAD_CONST" else ())
    )


def makes_message(code: CodeType, offset: int) -> bool:
    """Whether the statement at `offset` makes text for people to read, as opposed to a key."""
    names = [each.argval for part in _statement(code, offset) for each in part if type(each.argval) is str]
    return any(" " in name or name in _PRINTERS for name in names)


def raises(code: CodeType, offset: int) -> bool:
    """Whether the instruction at `offset` is a `raise`, or the failure of an `assert`."""
    return _instructions(code)[_position(code, offset)].opname == "RAISE_VARARGS"
