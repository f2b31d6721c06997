"""From a live module to a program.

The model is borrowed (`loan`), and called in plain PyTorch first (`study`). That shows its `state`, how it
takes its `arguments`, and its `decisions` on values. It is then exported (`exporting`), which shows what it
does with `sizes`. A model that export cannot capture whole is run instead (`recording`). Verification
compares the network with the user's own object (`original`).
"""

from .exporting import Captured, exported
from .loan import Loan, is_training, require_no_python_hooks, require_values, unwrapped
from .method import Method
from .module import bind, defaults_of
from .original import Original
from .shapes import stand_ins
from .study import Study, result_of

__all__ = [
    "Captured",
    "Loan",
    "Method",
    "Original",
    "Study",
    "bind",
    "defaults_of",
    "exported",
    "is_training",
    "require_no_python_hooks",
    "require_values",
    "result_of",
    "stand_ins",
    "unwrapped",
]
