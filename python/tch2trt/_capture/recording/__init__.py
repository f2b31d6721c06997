"""Capturing a model that `torch.export` cannot, by running it.

The model runs on real tensors, and a `recorder` writes down its `operators`. Sizes and values that it reads
are symbolic `numbers`, which Python's own `names` keep so. Whenever Python needs a plain truth or number,
that is noted as an assumption. The `search` has the compiler prove each, or runs the model again for the
other answers. Runs join where their `snapshot`s are equal, which makes a graph of `paths`, and from that a
program.
"""

from .paths import Tangled
from .recorder import Lessons
from .search import OpenQuestionError, Search

__all__ = ["Lessons", "OpenQuestionError", "Search", "Tangled"]
