"""What `accelerate` returns."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._base.errors import Error
from ..._engine.engine import Engine
from . import folder
from .conversion import Variant
from .replacement import Replacement
from .sites import Site

_LONGEST_REASON = 200


class Acceleration:
    """The engines that stand in for a pipeline's modules. It prints as a table."""

    def __init__(
        self,
        outcomes: Mapping[Site, list[Variant] | str],
        shares: Mapping[Site, float],
        evaluates: bool,
        is_frozen: bool,
    ) -> None:
        self._outcomes = outcomes
        self._shares = shares
        self._replacements = [
            Replacement(site, outcome, evaluates, is_frozen)
            for site, outcome in outcomes.items()
            if not isinstance(outcome, str)
        ]
        try:
            for replacement in self._replacements:
                replacement.start()
        except BaseException:
            self.restore()
            raise
        #: With `compare=True`, the error of the whole pipeline's result, if that holds any numbers.
        self.error: float | None = None

    @property
    def engines(self) -> dict[str, Engine]:
        """By the module's path, and any method but `forward`. A module's second engine ends in `#2`."""
        return {
            each.site.name + (f"#{number}" if number > 1 else ""): variant.engine
            for each in self._replacements
            for number, variant in enumerate(each.variants, 1)
        }

    @property
    def reasons(self) -> dict[str, str]:
        """Why each of the other modules that were tried stays in PyTorch."""
        return {site.name: outcome for site, outcome in self._outcomes.items() if isinstance(outcome, str)}

    @property
    def misses(self) -> int:
        """How many calls PyTorch has run since, because no engine would give the module's result."""
        return sum(replacement.misses for replacement in self._replacements)

    def restore(self) -> None:
        """Gives every module its own method back."""
        for replacement in self._replacements:
            replacement.remove()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the engines to a folder, for `load_accelerated`. The modules must be unchanged."""
        for replacement in self._replacements:
            if change := replacement.change():
                raise Error(f"`{replacement.site.name or 'forward'}` cannot be saved, because {change}")
        folder.write(Path(path), {each.site: each.variants for each in self._replacements})

    def __repr__(self) -> str:
        rows = [["module", "time", "error", "ranges"]]
        for site, outcome in self._outcomes.items():
            start = [site.name or "forward", f"{self._shares[site]:.0%}" if site in self._shares else ""]
            if isinstance(outcome, str):
                rows.append([*start, "", f"stays in PyTorch: {_in_brief(outcome)}"])
            else:
                rows += [[*start, _figure(variant.error), variant.ranges] for variant in outcome]
        if self.error is not None:
            rows.append(["the whole result", "", _figure(self.error), ""])
        return _table(rows)


def _figure(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}"


def _in_brief(reason: str) -> str:
    text = " ".join(reason.partition("\nhelp:")[0].split())
    return text if len(text) <= _LONGEST_REASON else f"{text[:_LONGEST_REASON]}..."


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
