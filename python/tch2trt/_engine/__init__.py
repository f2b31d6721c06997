"""An engine: its parts, calling it, saving and loading it, and generating text with it."""

from .engine import Engine

__all__ = ["Engine"]
