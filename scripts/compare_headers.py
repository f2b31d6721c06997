#!/usr/bin/env python3
"""Checks that a shim from one release's headers can call the libraries of other releases.

It compiles the shim against each folder of headers, and compares the machine code with that of the first
folder. Equal code means equal vtable slots, arguments, enumerators and sizes. Only the functions in GUARDED
may differ, and only before the release that `tensorrt/shim/arrivals.h` gives.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SHIM = Path(__file__).resolve().parent.parent / "tensorrt" / "shim"
SOURCES = "builder.cpp", "parser.cpp", "plugin.cpp", "runtime.cpp"
#: The functions that ask the library's version first, and the arrival that each asks about.
GUARDED = {
    "t2t_attention": "T2T_ATTENTION",
    "t2t_build": "T2T_STREAMING",
    "t2t_cache_update": "T2T_CACHE_UPDATE",
    "t2t_config_set_hardware_compatibility": "T2T_SAME_CAPABILITY",
    "t2t_cumulative_sum": "T2T_CUMULATIVE",
    "t2t_normalization": "T2T_NORMALIZATION_V2",
}


def compiler(headers: Path) -> list[str]:
    return ["c++", "-std=c++17", f"-I{SHIM / 'include'}", f"-isystem{headers}", "-w"]


def macros(headers: Path) -> dict[str, int]:
    """The arrivals, and the headers' own version as `VERSION`."""
    names = ["NV_TENSORRT_MAJOR", "NV_TENSORRT_MINOR", *GUARDED.values()]
    probe = f'#include "{SHIM / "arrivals.h"}"\n{" ".join(names)}'
    text = subprocess.check_output([*compiler(headers), "-E", "-P", "-xc++", "-"], input=probe, text=True)
    major, minor, *arrivals = map(int, text.splitlines()[-1].split())
    return {"VERSION": major * 10000 + minor * 100, **dict(zip(GUARDED.values(), arrivals))}


def code(headers: Path) -> dict[str, str]:
    """The assembly of each function and each vtable, by its symbol."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for source in SOURCES:
            listing = Path(folder, "listing.s")
            flags = ["-O2", "-S", "-fno-asynchronous-unwind-tables", "-fno-ipa-icf", "-o", str(listing)]
            subprocess.run([*compiler(headers), *flags, SHIM / source], check=True)
            for name, body in re.findall(r"^(\w+):\n(.*?)\t\.size\t\1,", listing.read_text(), re.M | re.S):
                found[name] = re.sub(r"\.L\w+", ".L", body)
            for name, body in re.findall(r"^(_ZTV\w+):\n((?:\t\.quad.*\n)+)", listing.read_text(), re.M):
                found[name] = body
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shim", type=Path, help="the headers that the shim is compiled against")
    parser.add_argument(
        "libraries", type=Path, nargs="+", help="the headers of each library that it is to call"
    )
    args = parser.parse_args()
    ours = code(args.shim)
    status = 0
    for headers in args.libraries:
        values = macros(headers)
        predated = {name for name, arrival in GUARDED.items() if values["VERSION"] < values[arrival]}
        theirs = code(headers)
        if not (headers / "NvOnnxParser.h").exists():
            predated |= {name for name in ours if "parser" in name}
        differing = [name for name in ours if name not in predated and theirs.get(name) != ours[name]]
        print(f"{headers}: {len(ours) - len(differing)} of {len(ours)} agree", *differing)
        status |= bool(differing)
    return status


if __name__ == "__main__":
    sys.exit(main())
