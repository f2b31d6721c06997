"""The `tch2trt` command, with the installed torch as its host."""

import sys
import warnings

from . import _errors, _native


def main() -> None:
    # PyTorch's warnings are about its own deprecations, and say nothing of the conversion.
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["self-test"]:
        from ._self_test import command

        sys.exit(command.main(sys.argv[2:]))
    _native.command(["tch2trt", *sys.argv[1:]], _errors.WAYS_ON)


if __name__ == "__main__":
    main()
