from typing import Any


class Script: ...


def load_script(file: Any, gpu: int | None) -> Script:
    raise NotImplementedError
