"""The `tch2trt` command, with the installed torch as its host."""

import sys
import warnings

from . import _native
from ._base import errors


def main() -> None:
    # PyTorch's warnings are about its own deprecations, and say nothing of the conversion.
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["self-test"]:
        from ._integrations.self_test import command

        sys.exit(command.main(sys.argv[2:]))
    _native.command(["tch2trt", *sys.argv[1:]], errors.WAYS_ON)


if __name__ == "__main__":
    main()
