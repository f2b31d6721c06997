"""What to say when a model cannot be captured."""

import traceback
from pathlib import Path

from . import source

#: Words in PyTorch's message or in the name of its exception, and what to try then.
_ADVICE = [
    (
        ("Cache",),
        "A cache of keys and values cannot be an input or an output. To generate text, use "
        "`tch2trt.causal_lm`. Otherwise pass `use_cache=False` in `kwargs`.",
    ),
    (
        ("not a known type", "Unsupported input type", "Expected only supported"),
        "Inputs and outputs must be tensors and constants, in lists, tuples, dicts or dataclasses. Register "
        "any other class with `torch.utils._pytree.register_pytree_node`.",
    ),
    (
        ("register_fake", "fake impl", "Meta kernel"),
        "A custom operator must say what shapes it returns. Give it `torch.library.register_fake`, or "
        "a `tch2trt.decomposition`.",
    ),
]
_GENERAL_ADVICE = (
    "Make `torch.export.export` take the model, or convert `torch.jit.script(model)` or a trace."
)
_LONGEST_REASON = 600


def explanation(error: Exception) -> str:
    """Of what `torch.export` has raised."""
    return f"torch.export cannot capture the model{_with_advice(error)}"


def of_recording(error: Exception) -> str:
    """Of what the model has raised while it was recorded, and does not otherwise."""
    return f"the model cannot be captured{_with_advice(error)}"


def _with_advice(error: Exception) -> str:
    text = in_brief(error)
    advice = next((advice for words, advice in _ADVICE if any(w in text for w in words)), _GENERAL_ADVICE)
    return f"{_place_of(error)}: {text}\nhelp: {advice}"


def in_brief(error: Exception) -> str:
    reason = str(error).strip().split("\n\n")[0][:_LONGEST_REASON]
    return f"{type(error).__name__}: {reason}"


def _place_of(error: Exception) -> str:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not source.is_pytorchs(frame.filename)
        and not source.is_ours(frame.filename)
        and Path(frame.filename).name not in ("contextlib.py", "<string>")
    ]
    return f", at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
