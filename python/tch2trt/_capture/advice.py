"""What to say when `torch.export` cannot capture a model."""

import traceback
from pathlib import Path

from . import source

#: Words in PyTorch's message or in the name of its exception, and what to try then.
_ADVICE = [
    (
        ("DataDependent", "data-dependent"),
        "The model decides something in Python by a tensor's values. Write that with `torch.where` or "
        "`torch.cond`, or convert `torch.jit.script(model)`, which keeps branches and loops.",
    ),
    (
        ("Constraints violated", "ConstraintViolation"),
        "The model fixes a size that `shapes` lets vary. Give a range to every input that shares that size, "
        "fix the size in `shapes`, or keep the model from making a Python `int` of it, as `len(x)` does.",
    ),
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
    (
        ("numpy", "data pointer"),
        "The model leaves PyTorch, as for NumPy. Write that part in PyTorch's operators.",
    ),
]
_GENERAL_ADVICE = (
    "Make `torch.export.export` take the model, or convert `torch.jit.script(model)` or a trace."
)
_LONGEST_REASON = 600


def explanation(error: Exception) -> str:
    reason = str(error).strip().split("\n\n")[0][:_LONGEST_REASON]
    text = f"{type(error).__name__}: {reason}"
    advice = next((advice for words, advice in _ADVICE if any(w in text for w in words)), _GENERAL_ADVICE)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not source.is_pytorchs(frame.filename)
        and not source.is_ours(frame.filename)
        and Path(frame.filename).name not in ("contextlib.py", "<string>")
    ]
    place = f", at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"torch.export cannot capture the model{place}: {text}\nhelp: {advice}"
