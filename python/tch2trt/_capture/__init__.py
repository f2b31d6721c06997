"""From a live module to an exported program, with all that export alone would miss.

The model is borrowed (`loan`), and called in plain PyTorch first (`rehearsal`). That shows its `state`, how
it takes its `arguments`, and its `decisions` on values. It is then exported (`export`), which shows what it
does with `sizes`. Verification compares the network with the user's own object (`original`).
"""

from .loan import Loan, is_training, require_no_python_hooks, require_values, unwrapped
from .method import Method
from .module import Captured, bind, capture, defaults_of, result_of
from .original import Original
from .shapes import stand_ins

__all__ = [
    "Captured",
    "Loan",
    "Method",
    "Original",
    "bind",
    "capture",
    "defaults_of",
    "is_training",
    "require_no_python_hooks",
    "require_values",
    "result_of",
    "stand_ins",
    "unwrapped",
]
