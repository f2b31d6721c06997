"""The conditions on sizes that held while a program was traced, and that its graph relies on."""

from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.utils._sympy.printers import PythonPrinter

#: The compiler cannot tell what this refers to, and so freezes every size if a guard has it.
_UNKNOWN = "L['?']"


def recorded(program: torch.export.ExportedProgram) -> list[str] | None:
    """The guards as Python expressions, as a `.pt2` file has them, or `None` if they are lost.

    They come from the shape environment of the export. PyTorch before 2.9 has no other record of them, and
    later versions leave out of theirs those that they defer to run time.
    """
    inputs = _inputs(program)
    sizes = {source: size for source, size in _sizes(inputs).items() if isinstance(size, torch.SymInt)}
    if not sizes:
        return []
    environment = next(iter(sizes.values())).node.shape_env
    own: list[str] | None = getattr(program, "_guards_code", None)
    spellings = _spellings(sizes)
    # A program that was loaded from a file has a new environment, which knows the source of no symbol.
    if not any(map(environment.var_to_sources.get, spellings)):
        return own

    printer = _Printer(spellings, environment)
    deferred = [check.expr for checks in environment.deferred_runtime_asserts.values() for check in checks]
    conditions = map(environment.replace, [*(guard.expr for guard in environment.guards), *deferred])
    return [
        printer.guard(condition)
        for condition in conditions
        # A condition on a size that depends on the data is an assertion in the graph.
        if condition.free_symbols and not any(map(environment.is_unbacked_symint, condition.free_symbols))
    ]


def _inputs(program: torch.export.ExportedProgram) -> list[Any]:
    """What export traced with in place of each leaf of the arguments."""
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    specs = program.graph_signature.input_specs
    return [
        node.meta.get("val") for node, spec in zip(placeholders, specs) if spec.kind is InputKind.USER_INPUT
    ]


def _sizes(inputs: list[Any]) -> dict[str, Any]:
    """Each size of an input, and each other argument, by the expression that reads it."""
    sizes: dict[str, Any] = {}
    for position, value in enumerate(inputs):
        source = f"L['flat_args'][{position}]"
        if isinstance(value, torch.Tensor):
            sizes |= {f"{source}.size()[{axis}]": size for axis, size in enumerate(value.shape)}
        else:
            sizes[source] = value
    return sizes


def _spellings(sizes: dict[str, torch.SymInt]) -> dict[Any, str]:
    """An expression for each symbol that a size is, or is a linear function of."""
    spellings = {}
    for source, size in sizes.items():
        offset, term = size.node.expr.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if size.node.expr.is_Symbol:
            spellings[symbol] = source
        elif symbol.is_Symbol and factor.is_Integer and offset.is_Integer:
            spellings.setdefault(symbol, f"(({source} - ({offset})) // ({factor}))")
    return spellings


class _Printer(PythonPrinter):  # type: ignore[misc]
    def __init__(self, spellings: dict[Any, str], environment: Any) -> None:
        super().__init__()
        self.spellings = spellings
        self.environment = environment

    def guard(self, condition: Any) -> str:
        try:
            return str(self.doprint(condition))
        except (NotImplementedError, TypeError):
            # The compiler freezes the sizes in a guard that it cannot read.
            return f"unprintable({', '.join(sorted(map(self._print_Symbol, condition.free_symbols)))})"

    def _print_Not(self, negation: Any) -> str:
        return f"(not ({self._print(negation.args[0])}))"

    def _print_Symbol(self, symbol: Any) -> str:
        if symbol in self.spellings:
            return self.spellings[symbol]
        # The compiler drops a guard on a stride or an offset, which it knows by PyTorch's name for those.
        for source in self.environment.var_to_sources.get(symbol, []):
            name = source.name() if callable(source.name) else source.name
            if ".stride()[" in name or ".storage_offset()" in name:
                return str(name)
        return _UNKNOWN

    def _print_Float(self, number: Any) -> str:
        """SymPy would print only 15 digits."""
        return repr(float(number))
