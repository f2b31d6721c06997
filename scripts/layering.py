#!/usr/bin/env python3
"""Check that in each crate, the imports between top-level modules run one way."""

import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def code(file: Path) -> str:
    """The file without its comments and its unit tests."""
    if file.stem == "tests":
        return ""
    text = re.split(r"#\[cfg\(test\)\]\s*mod tests \{", file.read_text())[0]
    return re.sub(r"//.*", "", text)


def imports(source: Path) -> dict[str, set[str]]:
    """For each top-level module, the others that it names, directly or through the root's re-exports."""
    root = code(source / "lib.rs")
    modules = re.findall(r"\bmod (\w+);", root)
    homes = {module: module for module in modules}
    for module, names in re.findall(r"pub use (\w+)::([^;]+);", root):
        if module in modules:
            homes |= {name: module for name in re.findall(r"(\w+)\s*(?:[,}]|$)", names)}
    graph = {}
    for module in modules:
        files = [*source.glob(f"{module}.rs"), *source.glob(f"{module}/**/*.rs")]
        paths = re.findall(r"(?<!\$)\bcrate::(\{[^;]*\}|\w+)", "".join(map(code, files)))
        names = {name for path in paths for name in re.findall(r"(?<![:\w])\w+", path)}
        graph[module] = {homes[name] for name in names if name in homes} - {module}
    return graph


def main() -> int:
    status = 0
    for source in [ROOT / "src", *sorted(ROOT.glob("*/src"))]:
        try:
            graphlib.TopologicalSorter(imports(source)).prepare()
        except graphlib.CycleError as error:
            cycle = " -> ".join(reversed(error.args[1]))
            print(f"{source.relative_to(ROOT)} has an import cycle: {cycle}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
