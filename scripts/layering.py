#!/usr/bin/env python3
"""Checks that imports run one way in each crate and in the Python package.

It also checks that the compiler depends on no back end, and where PyTorch's private names are used.
"""

import ast
import graphlib
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python" / "tch2trt"
#: Each part of the Python package imports only from itself and from those before it.
PYTHON_ORDER = "_base", "_arrays", "_host", "_options", "_capture", "_engine", "_conversion", "_integrations"
#: Only these may use PyTorch's private names, so that a new PyTorch breaks nothing else.
NEAR_PYTORCH = "_host", "_capture"
#: The crates that each must not depend on.
APART = {
    "core": ["onnx", "tensorrt"],
    "onnx": ["core", "tensorrt"],
    "report": ["core", "tensorrt"],
    "tensorrt": ["core", "onnx"],
}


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


def cycles(graph: Mapping[str, set[str]], where: Path) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"{where.relative_to(ROOT)} has an import cycle: {' -> '.join(reversed(error.args[1]))}"


def crate_faults() -> Iterator[str]:
    for source in [ROOT / "src", *sorted(ROOT.glob("*/src"))]:
        yield from cycles(imports(source), source)
    for crate, others in APART.items():
        command = ["cargo", "tree", "--locked", "--edges=normal", f"--package=tch2trt-{crate}"]
        tree = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
        yield from (f"{crate} depends on {other}" for other in others if f"tch2trt-{other} " in tree)


def python_imports(tree: ast.Module, folder: tuple[str, ...]) -> Iterator[str]:
    """The dotted names that a file in `folder` imports from its own package."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = [*folder[: len(folder) - node.level + 1], *filter(None, [node.module])]
            yield ".".join(base)
            yield from (".".join([*base, alias.name]) for alias in node.names)


def private_names(tree: ast.Module) -> Iterator[str]:
    """Those of PyTorch that a file imports or spells out."""
    for node in ast.walk(tree):
        names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        yield from (name for name in names if re.match(r"torch(\.\w+)*\._[^_]", name))


def python_faults() -> Iterator[str]:
    graph = {}
    for file in sorted(PACKAGE.rglob("*.py")):
        parts = file.relative_to(PACKAGE).with_suffix("").parts
        if parts[0] not in PYTHON_ORDER:
            continue
        tree = ast.parse(file.read_text())
        imported = set(python_imports(tree, parts[:-1]))
        if parts[-1] != "__init__":
            graph[".".join(parts)] = imported
        later = PYTHON_ORDER[PYTHON_ORDER.index(parts[0]) + 1 :]
        yield from (f"{file} imports {name}" for name in imported if name.partition(".")[0] in later)
        if parts[0] not in NEAR_PYTORCH:
            yield from (f"{file} uses {name}" for name in private_names(tree))
    yield from cycles(graph, PACKAGE)


def main() -> int:
    faults = [*crate_faults(), *python_faults()]
    for fault in faults:
        print(fault, file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
